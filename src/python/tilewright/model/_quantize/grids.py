"""Each group's scale and zero point. Matrices are transposed here: [K, N], or [groups, group size, N]."""

from typing import NamedTuple

from .._arrays import Array, Arrays

_SHRINKS = [1 - 0.03 * step for step in range(15)]  # Of a group's range.
_LEAST_SCALES = {"float16": 2.0**-24, "bfloat16": 2.0**-100}


class Layout(NamedTuple):
    group_size: int  # -1 is a whole row.
    symmetric: bool
    scale_dtype: str
    for_a8: bool = False  # GPTQ fits the weights that mode a8 multiplies.

    def width(self, k: int) -> int:
        return k if self.group_size == -1 else self.group_size


def representable(arrays: Arrays, values: Array, dtype: str) -> Array:
    """The nearest values of a 16-bit type, in FP32."""
    xp = arrays.xp
    if dtype == "float16":
        return values.astype(xp.float16).astype(xp.float32)
    return ((values.view(xp.uint32) + xp.uint32(0x8000)) & xp.uint32(0xFFFF0000)).view(xp.float32)


def nearest(arrays: Arrays, steps: Array, zeros: Array) -> Array:
    """The codes less their zero points, for weights in units of their scales."""
    xp = arrays.xp
    codes = xp.rint(steps)
    return xp.minimum(xp.maximum(codes, -zeros, out=codes), 15 - zeros, out=codes)


def fit_grids(arrays: Arrays, weights: Array, costs: Array, layout: Layout) -> tuple[Array, Array]:
    """Scales and zero points, [groups, 1, N]. `costs` [groups, size, 1] weigh the columns' squared errors."""
    count = max(arrays.piece // weights[0].size, 1)
    pieces = [
        _fit_piece(arrays, weights[at : at + count], costs[at : at + count], layout)
        for at in range(0, len(weights), count)
    ]
    scales, zeros = map(arrays.xp.concatenate, zip(*pieces, strict=True))
    return scales, zeros


def _fit_piece(arrays: Arrays, weights: Array, costs: Array, layout: Layout) -> tuple[Array, Array]:
    xp = arrays.xp
    low, high = xp.minimum(weights.min(1, keepdims=True), 0), xp.maximum(weights.max(1, keepdims=True), 0)
    widest = xp.maximum(low / -8, high / 7) if layout.symmetric else (high - low) / 15
    tried = []
    for shrink in _SHRINKS:
        scales = xp.maximum(
            representable(arrays, shrink * widest, layout.scale_dtype), _LEAST_SCALES[layout.scale_dtype]
        )
        zeros = xp.full_like(scales, 8) if layout.symmetric else xp.minimum(xp.rint(-shrink * low / scales), 15)
        errors = weights / scales
        errors -= nearest(arrays, errors, zeros)
        errors *= errors
        tried.append((costs.swapaxes(1, 2) @ errors * scales * scales, scales, zeros))
    losses, scales, zeros = map(xp.stack, zip(*tried, strict=True))
    best = losses.argmin(0)[None]
    return xp.take_along_axis(scales, best, 0)[0], xp.take_along_axis(zeros, best, 0)[0]


def outlier_gains(arrays: Arrays, weights: Array, costs: Array, density: float) -> Array:
    """About what each weight saves if it is exact, and its group's grid need not reach it.

    A grid over +-r has steps of about r / 7.5, and a mean squared error of a twelfth of a step's square.
    """
    xp, size = arrays.xp, weights.shape[1]
    reach = xp.square(weights - weights.mean(1, keepdims=True))
    kept = xp.sort(reach, 1)[:, max(size - 3 - int(2 * density * size), 0), None]
    return (costs.sum(1, keepdims=True) * xp.maximum(reach - kept, 0) + costs * kept) / (7.5**2 * 12)
