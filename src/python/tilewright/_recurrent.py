"""Layers with a state for each sequence: the causal convolution and the gated delta rule."""

from typing import Any

from . import abi
from ._arguments import unless_default
from ._call import Array, Call, bound
from ._stages import activation_number, output
from ._tensor import Tensor


def _batch(
    call: Call, states: Array, slots: Array, query_starts: Array, seq_lens: Array, skipped: Array
) -> dict[str, Tensor | None]:
    return {
        "states": call.write(states, "states"),
        "slots": call.read(slots, "slots"),
        "query_starts": call.read(query_starts, "query_starts"),
        "seq_lens": call.optional(seq_lens, "seq_lens"),
        "skipped": None if skipped is None else call.write(skipped, "skipped"),
    }


def causal_conv(
    x: Array,
    weight: Array,
    states: Array,
    slots: Array,
    query_starts: Array,
    seq_lens: Array = None,
    *,
    bias: Array = None,
    activation: str | None = "silu",
    skipped: Array = None,
    dtype: Any = None,
    out: Array = None,
    overlap: bool = False,
) -> Array:
    """A depthwise convolution of each token with those before it, for any mix of prefill and decode.

    Args:
        x: [T, C], float16, bfloat16 or float32.
        weight: [C, W], with W from 2 to 4. The last tap is the token's own.
        states: [slots, W - 1, C], float32 or of the type of x: each sequence's last inputs, oldest first. Updated.
        slots: int32 or int64 [S]: where each sequence's state is. One that is negative or past the pool does nothing.
        query_starts: int32 [S + 1]: sequence s has the rows of x from [s] to before [s + 1]. Rows of y that nothing
            writes are zeros, but those of `out` are left as they are.
        seq_lens: int32 [S]: each sequence's tokens, the new ones included. One that has no others starts from zeros.
            By default all go on from their states.
        activation: Any of `epilogue` that needs no slope or cap.
        skipped: One int32 or int64, to which the number of sequences with a slot past the pool is added.
        dtype: Of y. By default that of x.
    """
    call = Call(x, "x")
    number = activation_number(activation)
    y, view = output(call, call.first.shape, call.first.dtype, dtype, out, zeroed=True)
    operands = {"x": call.first, "weight": call.read(weight, "weight"), "y": view, "bias": call.optional(bias, "bias")}
    operands |= _batch(call, states, slots, query_starts, seq_lens, skipped)
    call.run("causal_conv", number, lambda: abi.CausalConvAttrs(activation=number), operands, overlap)
    return y


def delta_rule(
    q: Array,
    k: Array,
    v: Array,
    a: Array,
    b: Array,
    states: Array,
    slots: Array,
    query_starts: Array,
    seq_lens: Array = None,
    *,
    a_log: Array = None,
    dt_bias: Array = None,
    scale: float | None = None,
    batch_invariant: bool = False,
    skipped: Array = None,
    dtype: Any = None,
    out: Array = None,
    overlap: bool = False,
) -> Array:
    """The gated delta rule, for any mix of prefill and decode. `causal_conv` describes the batch and its indices.

    For each token and head, with q and k scaled to length 1:
    S = alpha * S, then S += beta * outer(k, v - k @ S), and y = scale * q @ S.

    Args:
        q: [T, G, K], float16, bfloat16 or float32, with K up to 256. So is k.
        v: [T, H, V] of that type, as y is by default. Each H / G heads in a row share a head of q and k.
        a: [T, H], as is b. alpha = exp(-exp(a_log) * softplus(a + dt_bias)), and beta = sigmoid(b).
        states: float32 [slots, H, K, V]. Updated.
        a_log: [H], as is `dt_bias`. Without it, a is ln(alpha) and b is beta.
        scale: By default 1 / sqrt(K).
        batch_invariant: A token's bits do not depend on how its prompt was chunked. They never depend on the others.
    """
    call = Call(q, "q")
    query, value = call.first, call.read(v, "v")
    if len(query.shape) != 3:
        raise ValueError(f"q has shape {query.shape}; expected [T, G, K]")
    options: dict[str, Any] = {
        "flags": abi.DELTA_RULE_BATCH_INVARIANT if batch_invariant else 0,
        "max_m": bound(query.shape[0]),
        "scale": unless_default(scale, "scale"),
    }
    y, view = output(call, value.shape, query.dtype, dtype, out, zeroed=True)
    operands = {
        "query": query,
        "key": call.read(k, "k"),
        "value": value,
        "a": call.read(a, "a"),
        "b": call.read(b, "b"),
        "y": view,
        "a_log": call.optional(a_log, "a_log"),
        "dt_bias": call.optional(dt_bias, "dt_bias"),
    }
    operands |= _batch(call, states, slots, query_starts, seq_lens, skipped)
    key = (*options.values(), query.shape[1:], value.shape[1:], query.dtype)
    call.run("delta_rule", key, lambda: abi.DeltaRuleAttrs(**options), operands, overlap)
    return y
