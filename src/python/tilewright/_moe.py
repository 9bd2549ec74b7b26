"""Mixture of experts: routing, the whole layer, and the grouped product alone."""

import math
from typing import Any, NamedTuple

from . import abi
from ._arguments import choice, instance, integer, not_zero
from ._call import Array, Call, bound
from ._experts import Experts, Stack
from ._library import Handle
from ._linear import _FAMILIES
from ._plan import Operands
from ._stages import _ACTIVATIONS, leaky_slope, output
from ._tensor import Tensor, merged
from ._weight import compute_mode, still_followed

_SCORINGS = {"softmax": abi.SCORING_SOFTMAX, "sigmoid": abi.SCORING_SIGMOID}
_GROUP_RANKS = {"top2": 0, "best": abi.ROUTE_GROUPS_BY_BEST}
_EXPERT_ACTIVATIONS = _ACTIVATIONS | {"clamped_swiglu": abi.ACTIVATION_CLAMPED_SWIGLU}


def _as_tokens(tensors: dict[str, Tensor | None], first: str, shape: tuple[int, ...]) -> dict[str, Tensor]:
    """All but the last dimension become one. `shape` is that of the first."""
    if not shape:
        raise ValueError(f"{first} has no dimensions; expected at least one")
    given = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    for name, tensor in given.items():
        if not tensor.shape or tensor.shape[:-1] != shape[:-1]:
            raise ValueError(f"{name} has shape {tensor.shape}, whose rows are not those of {first}, {shape}")
    return {name: merged(tensor, 2, "out" if name == "y" else name) for name, tensor in given.items()}


def _follow(call: Call, stack: Stack, name: str) -> Handle:
    handle = stack._open(name)
    call.sources += still_followed(handle.sources)
    return handle


class _Options(NamedTuple):
    """As the caller gave them. They are part of a plan's key, and are checked when it is made."""

    activation: str | None
    slope: float | None
    limit: float | None
    compute: str | None
    family: str | None
    batch_invariant: bool
    max_m: int
    x_dtype: str

    def attrs(self) -> abi.ExpertAttrs:
        return abi.ExpertAttrs(
            flags=abi.EXPERT_BATCH_INVARIANT if self.batch_invariant else 0,
            max_m=self.max_m,
            compute=compute_mode(self.compute, self.x_dtype),
            family=choice(self.family, "family", _FAMILIES),
            activation=choice(self.activation, "activation", _EXPERT_ACTIVATIONS),
            leaky_slope=leaky_slope(self.slope),
            limit=0 if self.limit is None else not_zero(self.limit, "limit"),
        )


def route(
    logits: Array,
    top_k: int,
    *,
    scoring: str = "softmax",
    normalize: bool = True,
    choice_bias: Array = None,
    groups: int | None = None,
    kept_groups: int | None = None,
    group_rank: str = "top2",
    scale: float = 1.0,
    router: Array = None,
    router_bias: Array = None,
    batch_invariant: bool = False,
    dtype: Any = "float32",
    overlap: bool = False,
) -> tuple[Array, Array]:
    """Each token's best experts, the best first, and their weights: int32 ids and weights [..., top_k].

    By default the weights are the softmax of the chosen logits. Ties go to the lower id, and a NaN is the lowest logit.

    Args:
        logits: [..., E], with E up to 1024. `top_k` is at most 16.
        scoring: "softmax" over all E, or "sigmoid" of each.
        normalize: Divides the chosen scores by their sum.
        choice_bias: [E], added to the scores for the choice, but not for the weights.
        groups: Cuts the experts into so many equal runs, of which only the best `kept_groups` are chosen from.
        group_rank: A group ranks by the sum of its "top2" experts, or by its "best".
        scale: Multiplies the weights.
        router: [E, K]. The first argument is then x [..., K], and the logits are x @ router.T + router_bias. For a few
            tokens a GPU does both in one launch, unless `batch_invariant` is set.
        dtype: Of the weights.
    """
    call = Call(logits, "logits")
    given = call.first
    shape = (*given.shape[:-1], integer(top_k, "top_k", 1, 16))
    ids, id_view = call.result(shape, "int32")
    weights, weight_view = output(call, shape, "float32", dtype, None)
    inputs: dict[str, Tensor | None] = {"logits": given}
    matrix, product, max_m = call.optional(router, "router"), None, 0
    if matrix is not None:
        if len(matrix.shape) != 2:
            raise ValueError(f"router has shape {matrix.shape}; expected [E, K]")
        inputs = {"x": given, "logits": call.result((*shape[:-1], matrix.shape[0]), "float32")[1]}
        product, max_m = (matrix.shape, matrix.dtype, given.dtype), bound(math.prod(shape[:-1]))
    rows = _as_tokens(inputs | {"ids": id_view, "weights": weight_view}, "logits", given.shape)

    def attrs() -> abi.RouteAttrs:
        return abi.RouteAttrs(
            flags=(0 if normalize else abi.ROUTE_UNNORMALIZED)
            | choice(group_rank, "group_rank", _GROUP_RANKS)
            | (abi.ROUTE_BATCH_INVARIANT if batch_invariant else 0),
            scoring=choice(scoring, "scoring", _SCORINGS),
            groups=0 if groups is None else integer(groups, "groups", 1),
            kept_groups=0 if kept_groups is None else integer(kept_groups, "kept_groups", 1),
            scale=not_zero(scale, "scale"),
            max_m=max_m,
        )

    key = (given.shape[-1], shape[-1], scoring, normalize, groups, kept_groups, group_rank, scale)
    biases = {
        "choice_bias": call.optional(choice_bias, "choice_bias"),
        "router_bias": call.optional(router_bias, "router_bias"),
    }
    call.run("route", (key, product, max_m, batch_invariant), attrs, {**rows, **biases, "router": matrix}, overlap)
    return ids, weights


def moe(
    x: Array,
    experts: Experts,
    ids: Array,
    weights: Array,
    activation: str | None = "silu",
    *,
    up_bias: Array = None,
    down_bias: Array = None,
    residual: Array = None,
    slope: float | None = None,
    limit: float | None = None,
    compute: str | None = None,
    family: str | None = None,
    batch_invariant: bool = False,
    skipped: Array = None,
    dtype: Any = None,
    out: Array = None,
    overlap: bool = False,
) -> Array:
    """The weighted sum of each token's experts, plus the residual. An id outside 0 to E - 1 adds nothing.

    Args:
        x: [..., H], float16, bfloat16 or float32.
        ids: int32 or int64 [..., k], with k up to 16. `weights` have that shape and a float type.
        activation: Any of `linear`, or gpt-oss's "clamped_swiglu". `slope` is that of "leaky_relu".
        up_bias: [E, 2I], the gate's and then the up projection's, or [E, I] without a gate. `down_bias` is [E, H].
        residual: Shaped like x, such as a shared expert's output. It may be `out`.
        limit: Clamps the gate from above, and the up projection on both sides. "clamped_swiglu" has 7 by default.
        compute: As in `linear`: a mode a16, "f32" or, for INT4 experts, "a8". So are `family` and `batch_invariant`.
        skipped: One int32 or int64, to which the number of ids from E on is added.
        dtype: Of y. By default that of x.
    """
    instance(experts, "experts", Experts)._open("experts")
    call = Call(x, "x")
    given = call.first
    y, view = output(call, given.shape, given.dtype, dtype, out)
    routes = {"ids": call.read(ids, "ids"), "weights": call.read(weights, "weights")}
    rows = _as_tokens(
        {"x": given, **routes, "y": view, "residual": call.optional(residual, "residual")}, "x", given.shape
    )
    operands = {
        **rows,
        "up": _follow(call, experts.up, "experts.up"),
        "down": _follow(call, experts.down, "experts.down"),
        "up_bias": call.optional(up_bias, "up_bias"),
        "down_bias": call.optional(down_bias, "down_bias"),
        "skipped": None if skipped is None else call.write(skipped, "skipped"),
    }
    tokens, top_k = rows["ids"].shape
    options = _Options(activation, slope, limit, compute, family, batch_invariant, bound(tokens), given.dtype)
    call.run(
        "moe", (options, experts.up._kind, experts.down._kind, top_k, view.dtype), options.attrs, operands, overlap
    )
    return y


def grouped_linear(
    x: Array,
    stack: Stack,
    offsets: Array,
    bias: Array = None,
    activation: str | None = None,
    *,
    slope: float | None = None,
    limit: float | None = None,
    compute: str | None = None,
    family: str | None = None,
    batch_invariant: bool = False,
    dtype: Any = None,
    out: Array = None,
    overlap: bool = False,
) -> Array:
    """activation(x @ stack[e].T + bias[e]) for the rows from offsets[e] up to offsets[e + 1]. Options are as in `moe`.

    Args:
        x: [R, K], sorted by expert.
        stack: A gated one gives activation(gate) * up, in N / 2 columns.
        offsets: int32 or int64 [E + 1]. Rows of no expert are zeros in a new result, and stay as they are in `out`.
    """
    instance(stack, "stack", Stack)
    call = Call(x, "x")
    given = call.first
    if len(given.shape) != 2:
        raise ValueError(f"x has shape {given.shape}; expected [R, K]")
    y, view = output(call, (given.shape[0], stack.outputs), given.dtype, dtype, out, zeroed=True)
    operands: Operands = {
        "x": given,
        "offsets": call.read(offsets, "offsets"),
        "stack": _follow(call, stack, "stack"),
        "y": view,
        "bias": call.optional(bias, "bias"),
    }
    options = _Options(activation, slope, limit, compute, family, batch_invariant, bound(given.shape[0]), given.dtype)
    call.run("grouped_linear", (options, stack._kind, view.dtype), options.attrs, operands, overlap)
    return y
