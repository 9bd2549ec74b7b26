"""The linear layer, and its activations' way to INT8 or FP8."""

import ctypes
from numbers import Real
from typing import Any

from . import abi
from ._arguments import choice, not_zero
from ._call import Array, Call, as_rows, bound
from ._library import Handle
from ._repeat import find, record
from ._stages import Stages, merge_batches, output, rng
from ._weight import Weight, compute_mode, still_followed

_FAMILIES = {
    None: abi.FAMILY_DEFAULT,
    "tuned": abi.FAMILY_TUNED,
    "wmma": abi.FAMILY_WMMA,
    "standard": abi.FAMILY_STANDARD,
}
_NUMBERS = {float, int}
_QUANTIZED = {"a8": "int8", "fp8": "float8_e4m3fn", "fp8_blocks": "float8_e4m3fn"}
_BLOCK_COLUMNS = 128


def linear(
    x: Array,
    w: Weight | Array,
    bias: Array = None,
    activation: str | None = None,
    residual: Array = None,
    compute: str | None = None,
    ortho_alpha: float | Array = 1.0,
    batch_invariant: bool = False,
    out: Array = None,
    *,
    dtype: Any = None,
    x_scales: float | Array = None,
    smoothing: Array = None,
    norm_weight: Array = None,
    norm_epsilon: float = 1e-6,
    gated: bool | None = None,
    alpha: float | Array = 1.0,
    beta: float | Array = 0.0,
    dropout: float = 0.0,
    seed: int | Array = None,
    offset: int = 0,
    return_mask: bool = False,
    slope: float | None = None,
    cap: float | None = None,
    bias_per: str = "column",
    head_size: int | None = None,
    bit_mask: bool = False,
    family: str | None = None,
    overlap: bool = False,
) -> Array:
    """epilogue(x @ w.T), in one kernel. `epilogue` describes its own arguments.

    Args:
        x: [..., K], float16, bfloat16 or float32; or int8 or float8_e4m3fn, with `x_scales`.
        w: A Weight, or a dense array [N, K]. For an x of [..., M, K] it may be [..., N, K].
        compute: "a16" multiplies in the 16-bit type of x, or in float16. "a16_f16" and "a16_bf16" name the type, "f32"
            rounds nothing, and "a8" multiplies in INT8. For FP8 weights, "fp8" multiplies in FP8 with a scale for each
            row of x, and "fp8_blocks" with one for each 128 columns. By default the type of x decides, and then the
            shape of `x_scales`.
        ortho_alpha: Scales the weight's Ortho stream, if it has one: a number, or one float32 element.
        batch_invariant: Makes a row's bits independent of the other rows and of their number.
        dtype: Of y. By default that of x, or float16 if x is quantized.
        x_scales: For "a8" and "fp8": one scale, or one for each row. A float x finds its own by default. For
            "fp8_blocks" and a quantized x: [..., K/128], with any strides.
        smoothing: [K], by which x is divided first.
        norm_weight: [K]. Before all else x takes an RMSNorm with this weight and `norm_epsilon`. On a GPU that saves a
            launch where x is copied anyway: to quantize it, to smooth it, or for act-order.
        gated: By default the Weight's own setting.
        family: "tuned", "wmma" or "standard". By default the fastest.
        overlap: As in `epilogue`, and a promise that the preceding kernel does not write w.
    """
    arrays = {"x": x}
    if bias is not None:
        arrays["bias"] = bias
    if residual is not None:
        arrays["residual"] = residual
    if smoothing is not None:
        arrays["smoothing"] = smoothing
    if norm_weight is not None:
        arrays["norm_weight"] = norm_weight
    if out is not None:
        arrays["y"] = out
    handles: dict[str, Handle] = {}
    sources: tuple[tuple[str, Array], ...] = ()
    if isinstance(w, Weight):
        base, ortho = w._open_both("w")
        handles["weight"], sources = base, base.sources
        if ortho is not None:
            handles["ortho"], sources = ortho, sources + ortho.sources
        if sources:
            sources = still_followed(sources)
        kind, gated = w._kind, w.gated if gated is None else gated
    else:
        arrays["dense_weight"], kind = w, None
    static_scale = None
    if x_scales is not None and isinstance(x_scales, (float, int, Real)):
        static_scale = float(x_scales)
    elif x_scales is not None:
        arrays["x_scales"] = x_scales
    chosen = (activation, slope, bool(gated), bias_per, head_size, dropout, bit_mask, cap)
    epsilon = 0 if norm_weight is None else not_zero(norm_epsilon, "norm_epsilon")
    options = (kind, chosen, compute, family, batch_invariant, epsilon)

    key = None
    if (
        not (dropout or return_mask or sources)
        and type(alpha) in _NUMBERS
        and type(beta) in _NUMBERS
        and type(ortho_alpha) in _NUMBERS
    ):
        key, repeat = find(arrays, (options, len(handles), alpha, beta, ortho_alpha, static_scale, dtype, overlap))
        if repeat is not None:
            return repeat.run(arrays, handles)

    stages = Stages(*chosen)
    call = Call(x, "x")
    call.sources += sources
    given = call.first
    operands: dict[str, Any] = {"x": given, **handles}
    if isinstance(w, Weight):
        n, dense_kind = w.shape[0], None
    else:
        operands["dense_weight"] = dense = call.read(w, "w")
        if len(dense.shape) < 2:
            raise ValueError(f"w has shape {dense.shape}; expected [N, K] or [B, N, K]")
        n, dense_kind = dense.shape[-2], (dense.shape, dense.dtype)
    shape = (*given.shape[:-1], n // (2 if gated else 1))
    y, view = output(call, shape, "float16" if given.dtype in _QUANTIZED.values() else given.dtype, dtype, out, beta)
    operands |= {
        "y": view,
        "bias": call.optional(bias, "bias"),
        "residual": call.optional(residual, "residual"),
        "smoothing": call.optional(smoothing, "smoothing"),
        "norm_weight": call.optional(norm_weight, "norm_weight"),
        "x_scales": call.scalar(x_scales, "x_scales"),
        "alpha": call.scalar(alpha, "alpha", 1),
        "beta": call.scalar(beta, "beta", 0),
        "ortho_alpha": call.scalar(ortho_alpha, "ortho_alpha", 1) if "ortho" in handles else None,
        "rng": rng(call, seed, offset) if dropout else None,
    }
    if return_mask:
        mask, operands["mask"] = stages.mask(call, shape)
    merge_batches(operands, "x", dense_weight=2, bias=1)
    blocks = _scales_as_rows(operands, "x_scales")
    as_rows(operands, "x", ("x", "y", "residual", "mask"), ("bias",) if bias_per == "row" else ())

    rows = operands["x"].shape
    max_m, max_batches = bound(rows[-2]), bound(rows[0]) if len(rows) == 3 else 1

    def attrs() -> abi.LinearAttrs:
        kept.append(stages.attrs())
        return abi.LinearAttrs(
            flags=abi.LINEAR_BATCH_INVARIANT if batch_invariant else 0,
            max_m=max_m,
            max_batches=max_batches,
            compute=compute_mode(compute, given.dtype),
            family=choice(family, "family", _FAMILIES),
            epilogue=ctypes.addressof(kept[0]),
            norm_epsilon=epsilon,
        )

    kept: list[abi.EpilogueAttrs] = []
    plan = call.run(
        "linear", (options, dense_kind, max_m, max_batches, given.dtype, blocks, view.dtype), attrs, operands, overlap
    )
    record(key, call, plan, arrays, operands, view, overlap)
    return (y, mask) if return_mask else y


def _scales_as_rows(operands: dict[str, Any], name: str) -> int:
    """Merges their dimensions as `as_rows` will those of x. Returns how many a row has."""
    x, scales = operands["x"], operands[name]
    if scales is None:
        return 1
    is_matrix = bool(scales.shape) and scales.shape[:-1] == x.shape[:-1]
    own = {"x": x, name: scales}
    as_rows(own, "x", (name,) if is_matrix else (), () if is_matrix else (name,))
    operands[name] = own[name]
    return int(scales.shape[-1]) if is_matrix else 1


def quantize_rows(
    x: Array, *, compute: str = "a8", scales: float | Array = None, smoothing: Array = None, overlap: bool = False
) -> tuple[Array, Array]:
    """x quantized, and its float32 scales: the `x` and `x_scales` of one or several layers.

    `compute` is their mode. "a8" gives int8 and "fp8" float8_e4m3fn, with a scale for each row. "fp8_blocks" gives
    float8_e4m3fn with scales [..., K/128].

    `scales` are static ones, in place of each row's own. x is divided by `smoothing` first.
    """
    call = Call(x, "x")
    y, view = call.result(call.first.shape, choice(compute, "compute", _QUANTIZED))
    blocks = tuple(-(-k // _BLOCK_COLUMNS) for k in view.shape[-1:] if compute == "fp8_blocks")
    y_scales, scales_view = call.result(view.shape[:-1] + blocks, "float32")
    operands: dict[str, Any] = {
        "x": call.first,
        "x_scales": call.scalar(scales, "scales"),
        "smoothing": call.optional(smoothing, "smoothing"),
        "y": view,
        "y_scales": scales_view,
    }
    for name in ("x_scales", "y_scales"):
        _scales_as_rows(operands, name)
    as_rows(operands, "x", ("x", "y"))
    rows = operands["x"].shape
    bounds = {"max_m": bound(rows[-2]), "max_batches": bound(rows[0]) if len(rows) == 3 else 1}
    call.run("quantize_rows", tuple(bounds.values()), lambda: abi.QuantizeRowsAttrs(**bounds), operands, overlap)
    return y, y_scales
