"""Lowers the cost of matrices that are rounded already: first each scale in turn is refitted, and then each code."""

from typing import NamedTuple

from .._arrays import Array, Arrays
from .columns import BLOCK, Block, round_columns
from .grids import representable


class Rounded(NamedTuple):
    """A batch of transposed matrices, in FP32."""

    codes: Array  # [matrices, K, N], less their zero points.
    entries: Array  # The same shape, and 0 where the Ortho stream has none.
    scales: Array  # [matrices, groups, N]
    zeros: Array


def refine(arrays: Arrays, rounded: Rounded, weights: Array, second: Array, scale_dtype: str) -> None:
    """In place. A row's errors e cost e @ second @ e. `weights` are replaced by their errors."""
    xp, (codes, entries, scales, zeros) = arrays.xp, rounded
    k, errors = codes.shape[1], weights
    width = k // scales.shape[1]
    errors -= codes * scales.repeat(width, 1) + entries

    for group in range(scales.shape[1]):
        own, before = slice(group * width, (group + 1) * width), scales[:, group]
        slope = (codes[:, own] * (second[:, own] @ errors)).sum(1)
        curvature = (codes[:, own] * (second[:, own, own] @ codes[:, own])).sum(1)
        step = xp.clip(slope / xp.maximum(curvature, 1e-30), -before / 4, before / 4)
        after = representable(arrays, before + step, scale_dtype)
        errors[:, own] -= codes[:, own] * (after - before)[:, None]
        scales[:, group] = after

    # Coordinate descent has the form of GPTQ's turns: a column takes on a share of each earlier one's change.
    groups, diagonal = xp.arange(k) // width, second.diagonal(0, 1, 2)[..., None]
    for own in (slice(first, first + BLOCK) for first in range(0, k, BLOCK)):
        shares, own_scales = second[:, own] / diagonal[:, own], scales[:, groups[own]]
        limits, values = xp.where(entries[:, own] != 0, 0, xp.inf), codes[:, own] * own_scales + entries[:, own]
        block = round_columns(
            arrays, Block(shares[..., own], shares @ errors, own_scales, zeros[:, groups[own]], limits, values)
        )
        codes[:, own], entries[:, own] = block.codes, block.entries
        errors[:, own] += block.errors
