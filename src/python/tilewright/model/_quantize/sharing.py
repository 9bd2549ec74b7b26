"""Shares a layer's Ortho entries among its matrices, in proportion to the harm that rounding each one does.

The harm is the change in the residual stream, relative to its size: an error of that kind reaches the model's
prediction about equally from most layers.
"""

from collections.abc import Mapping
from typing import Any

from .._arrays import Array, Arrays
from .._blocks.product import Product
from .calibration import Blocks, Stream

_TOKENS = 1024
_STEP = 0.35  # Of a 4-bit grid, in standard deviations of a row.
_DENSEST = 0.05  # A denser stream slows its product down too much.


def harm(
    arrays: Arrays, stream: Stream, part: Blocks, product: Product, tensors: Mapping[str, Any], factors: Array
) -> dict[str, float]:
    """Of each matrix of a product whose input will be divided by `factors`. `tensors` are those of the stream."""
    xp, exact, found = arrays.xp, stream.outputs(part, _TOKENS), {}
    sizes = xp.maximum(xp.square(exact).sum(1), 1e-30)
    for name in product.names:
        matrix = arrays.floats(tensors[name]) * factors
        steps = xp.maximum(_STEP * matrix.std(1, keepdims=True), 1e-30)
        stream.load(product, {**tensors, name: arrays.host(xp.rint(matrix / steps) * steps / factors)})
        found[name] = float((xp.square(stream.outputs(part, _TOKENS) - exact).sum(1) / sizes).sum())
    stream.load(product, tensors)
    return found


def shares(entries: int, harms: Mapping[str, float], sizes: Mapping[str, int]) -> dict[str, int]:
    """What a matrix cannot take goes to the others. `sizes` are their numbers of weights."""
    result: dict[str, int] = {}
    for name in sorted(harms, key=lambda name: -harms[name] / sizes[name]):
        rest = sum(value for other, value in harms.items() if other not in result)
        result[name] = int(min(entries * harms[name] / rest, _DENSEST * sizes[name])) if rest > 0 else 0
        entries -= result[name]
    return result
