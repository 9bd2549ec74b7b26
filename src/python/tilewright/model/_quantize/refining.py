"""Lowers the cost of matrices that are rounded already: first each scale in turn is refitted, and then each code.

Coordinate descent on the codes has the form of GPTQ's turns: a column takes on a share of each earlier one's change.
"""

from collections.abc import Iterator
from typing import NamedTuple

from .._arrays import Array, Arrays
from .columns import BLOCK, Block, round_columns
from .grids import Layout, representable
from .levels import Levels

_LEEWAY = 0.375  # In steps: how far an entry may lie from its INT8 level, and still round to it from 16 bits.
_IMMOVABLE = 1e30  # A stride that no weight takes.


class Rounded(NamedTuple):
    """A batch of transposed matrices, in FP32."""

    codes: Array  # [matrices, K, N], less their zero points.
    entries: Array  # The same shape, and 0 where the Ortho stream has none.
    scales: Array  # [matrices, groups, N]
    zeros: Array


def refine(arrays: Arrays, rounded: Rounded, weights: Array, second: Array, layout: Layout) -> None:
    """In place. A row's errors e cost e @ second @ e. `weights` are replaced by their errors."""
    errors = weights
    errors -= rounded.codes * rounded.scales.repeat(layout.width(weights.shape[1]), 1) + rounded.entries
    _refit_scales(arrays, rounded, errors, second, layout)
    (_descend_in_a8 if layout.for_a8 else _descend)(arrays, rounded, errors, second, layout)


def _refit_scales(arrays: Arrays, rounded: Rounded, errors: Array, second: Array, layout: Layout) -> None:
    xp, codes, scales, width = arrays.xp, rounded.codes, rounded.scales, layout.width(errors.shape[1])
    for group in range(scales.shape[1]):
        own, before = slice(group * width, (group + 1) * width), scales[:, group]
        slope = (codes[:, own] * (second[:, own] @ errors)).sum(1)
        curvature = (codes[:, own] * (second[:, own, own] @ codes[:, own])).sum(1)
        step = xp.clip(slope / xp.maximum(curvature, 1e-30), -before / 4, before / 4)
        after = representable(arrays, before + step, layout.scale_dtype)
        errors[:, own] -= codes[:, own] * (after - before)[:, None]
        scales[:, group] = after


def _blocks(arrays: Arrays, k: int, layout: Layout) -> Iterator[tuple[slice, Array]]:
    """Each one's columns, and their groups."""
    groups = arrays.xp.arange(k) // layout.width(k)
    for first in range(0, k, BLOCK):
        yield slice(first, first + BLOCK), groups[first : first + BLOCK]


def _shares(second: Array, own: slice) -> Array:
    """Of each column's error, what one of these columns would best take on."""
    return second[:, own] / second.diagonal(0, 1, 2)[:, own, None]


def _descend(arrays: Arrays, rounded: Rounded, errors: Array, second: Array, layout: Layout) -> None:
    xp, (codes, entries, scales, zeros) = arrays.xp, rounded
    for own, groups in _blocks(arrays, codes.shape[1], layout):
        shares, own_scales = _shares(second, own), scales[:, groups]
        limits, values = xp.where(entries[:, own] != 0, 0, xp.inf), codes[:, own] * own_scales + entries[:, own]
        block = round_columns(
            arrays, Block(shares[..., own], shares @ errors, own_scales, zeros[:, groups], limits, values)
        )
        codes[:, own], entries[:, own] = block.codes, block.entries
        errors[:, own] += block.errors


def _descend_in_a8(arrays: Arrays, rounded: Rounded, errors: Array, second: Array, layout: Layout) -> None:
    """The errors become those of the weights that mode a8 multiplies.

    A code's levels are unevenly spaced there, so each weight is offered one stride: to the next level on the side that
    it is pulled to. An entry moves by whole steps instead. A row's largest entry stays, since the step depends on it.
    """
    xp, (codes, entries, scales, zeros) = arrays.xp, rounded
    entries[...] = representable(arrays, entries, layout.scale_dtype)
    largest = abs(entries).max(1, keepdims=True)
    levels = Levels(arrays, scales, zeros, largest)
    for own, groups in _blocks(arrays, codes.shape[1], layout):
        errors[:, own] += codes[:, own] * scales[:, groups] - levels.of_codes(codes[:, own], groups)
        errors[:, own] += entries[:, own] - levels.of_entries(entries[:, own])

    step, leeway = levels.step, _LEEWAY * levels.step
    for own, groups in _blocks(arrays, codes.shape[1], layout):
        shares, own_codes, own_entries = _shares(second, own), codes[:, own], entries[:, own]
        pull, own_zeros = shares @ errors, zeros[:, groups]
        base, correction = levels.of_codes(own_codes, groups), levels.of_entries(own_entries)
        others = xp.clip(own_codes + xp.sign(pull), -own_zeros, 15 - own_zeros)
        strides, is_free = levels.of_codes(others, groups) - base, (own_entries != 0) & (abs(own_entries) < largest)
        offered = xp.where(is_free, step, xp.where(strides != 0, strides, _IMMOVABLE))
        # The turns count strides from the present level: 0 or more for a code, and -8 to 7 for an entry.
        block = Block(shares[..., own], pull, offered, 8 * is_free, xp.full_like(pull, xp.inf), xp.zeros_like(pull))
        moves = round_columns(arrays, block).codes

        # Of the values that round to an entry's new level, mode a16 gets the one that suits it best.
        level, wanted = correction + moves * step, base + correction + pull - own_codes * scales[:, groups]
        moved = xp.clip(xp.clip(wanted, level - leeway, level + leeway), -largest, largest)
        moved = xp.where(is_free, representable(arrays, moved, layout.scale_dtype), own_entries)
        is_taken = (moves > 0) & ~is_free
        errors[:, own] -= strides * is_taken + levels.of_entries(moved) - correction
        codes[:, own], entries[:, own] = xp.where(is_taken, others, own_codes), moved
