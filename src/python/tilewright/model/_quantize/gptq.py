"""GPTQ (Frantar et al., 2022): each column is rounded so as to undo what the earlier ones' errors do to the output.

The Ortho entries are chosen along the way, since only then are the errors known. Matrices are transposed here, [K, N].
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..._library import Error
from .._arrays import Array, Arrays
from .._blocks.contents import converted
from .._matrix import Packed
from .columns import BLOCK, Block, round_columns
from .grids import Layout, fit_grids, nearest, outlier_gains
from .moments import Problem
from .packing import pack
from .refining import Rounded, refine

_CANDIDATES = 4  # For each entry: how many of the largest errors are kept in sight.


class Piece(NamedTuple):
    """One of the matrices whose rows a problem has."""

    rows: int
    entries: int = 0


def _largest(arrays: Arrays, values: Array, count: int) -> Array:
    """Their flat indices, the largest first."""
    xp, flat = arrays.xp, values.reshape(-1)
    count = min(count, flat.size)
    chosen = xp.argpartition(flat, flat.size - count)[flat.size - count :]
    return chosen[xp.argsort(flat[chosen])[::-1]]


class _Stream:
    """Spends one matrix's entries on its costliest errors, as they arise. Its arrays have the columns by turns.

    Rounding to nearest predicts how large the errors of the columns to come are, though not where they fall. From that,
    each block gets the threshold that would just use up the entries that are left.
    """

    def __init__(self, arrays: Arrays, count: int, costs: Array, predicted: Array, fixed: Array = None) -> None:
        self._arrays, self._count, self._costs, self._fixed = arrays, count, costs, fixed
        places = _largest(arrays, predicted, _CANDIDATES * count)
        self._gains, self._turns = predicted.reshape(-1)[places], places // predicted.shape[1]
        self._left = arrays.xp.asarray(count)

    def limits(self, turns: slice) -> Array:
        xp = self._arrays.xp
        if self._fixed is not None:
            return xp.where(self._fixed[turns], 0, xp.inf)
        within = ((self._turns >= turns.start).cumsum() < self._left).sum()
        threshold = self._gains.take(xp.minimum(within, len(self._gains) - 1))
        return xp.where(self._left > 0, threshold, xp.inf) / self._costs[turns]

    def spend(self, entries: Array) -> None:
        self._left -= (entries != 0).sum()

    def trim(self, entries: Array) -> None:
        """If the last block took too many, the least useful go."""
        turns, rows = self._arrays.xp.nonzero(entries)
        if len(rows) > self._count:
            gains = self._arrays.xp.square(entries[turns, rows]) * self._costs[turns, 0]
            dropped = _largest(self._arrays, -gains, len(rows) - self._count)
            entries[turns[dropped], rows[dropped]] = 0


def _prepared(
    arrays: Arrays, problem: Problem, layout: Layout, pieces: Mapping[tuple[int, int], Piece], outliers: bool
) -> tuple[Array, Array, dict[tuple[int, int], _Stream]]:
    """Its scales and zero points, [groups, N], and the streams by their first and last rows."""
    xp, (k, n), order = arrays.xp, problem.weights.shape, problem.order
    weights = problem.weights.reshape(-1, layout.width(k), n)
    costs = problem.costs.reshape(-1, layout.width(k), 1)
    counts = {rows: piece.entries for rows, piece in pieces.items() if piece.entries}
    fixed = {}
    for (first, end), count in counts.items() if outliers else ():
        gains = outlier_gains(arrays, weights[..., first:end], costs, count / (k * (end - first)))
        places = xp.zeros(gains.size, bool)
        places[_largest(arrays, gains, count)] = True
        fixed[first, end] = places.reshape(k, -1)
    fitted = weights.copy() if fixed else weights
    for (first, end), places in fixed.items():
        fitted.reshape(k, n)[:, first:end] *= ~places  # Every grid has 0.
    scales, zeros = fit_grids(arrays, fitted, costs, layout)

    streams = {}
    for (first, end), count in counts.items():
        own, own_scales, own_zeros = (array[..., first:end] for array in (weights, scales, zeros))
        errors = own - nearest(arrays, own / own_scales, own_zeros) * own_scales
        predicted = (errors * errors * costs).reshape(k, -1)[order]
        places = fixed[first, end][order] if fixed else None
        streams[first, end] = _Stream(arrays, count, problem.costs[order, None], predicted, places)
    return scales[:, 0], zeros[:, 0], streams


def _stacked(arrays: Arrays, parts: Sequence[Array]) -> Array:
    """One large matrix is not copied."""
    return arrays.xp.stack(parts) if parts[1:] else parts[0][None]


def _in_turns(
    arrays: Arrays, problems: Sequence[Problem], layout: Layout, pieces: Mapping[tuple[int, int], Piece], outliers: bool
) -> Rounded:
    xp, k = arrays.xp, len(problems[0].weights)
    *grids, found = zip(*(_prepared(arrays, problem, layout, pieces, outliers) for problem in problems), strict=True)
    streams = [(matrix, slice(*rows), stream) for matrix, own in enumerate(found) for rows, stream in own.items()]
    (scales, zeros), matrices = map(xp.stack, grids), xp.arange(len(problems))[:, None]
    orders = xp.stack([problem.order for problem in problems])
    feedback = _stacked(arrays, [problem.feedback for problem in problems])
    errors = _stacked(arrays, [problem.weights[problem.order] for problem in problems])  # Weights, until their turn.
    codes, entries = xp.empty_like(errors), xp.empty_like(errors)

    for turns in (slice(first, first + BLOCK) for first in range(0, k, BLOCK)):
        own, done, groups = errors[:, turns], slice(turns.start), (matrices, orders[:, turns] // layout.width(k))
        carried = feedback[:, turns, done] @ errors[:, done] if turns.start else xp.zeros_like(own)
        limits = xp.full_like(own, xp.inf)
        for matrix, rows, stream in streams:
            limits[matrix, :, rows] = stream.limits(turns)
        block = Block(feedback[:, turns, turns], carried, scales[groups], zeros[groups], limits, own)
        errors[:, turns], codes[:, turns], entries[:, turns] = round_columns(arrays, block)
        for matrix, rows, stream in streams:
            stream.spend(entries[matrix, turns, rows])
    for matrix, rows, stream in streams:
        stream.trim(entries[matrix, :, rows])
    by_columns = matrices, xp.argsort(orders, 1)
    return Rounded(codes[by_columns], entries[by_columns], scales, zeros)


def _packed(arrays: Arrays, rounded: Rounded, layout: Layout, name: str) -> Packed:
    """From one matrix's arrays."""
    xp, (codes, entries, scales, zeros) = arrays.xp, rounded
    ortho, (rows, columns) = None, xp.nonzero(entries.T)
    if rows.size:
        starts = np.concatenate([[0], np.bincount(arrays.host(rows), minlength=codes.shape[1]).cumsum()])
        values = converted(arrays.host(entries[columns, rows]), layout.scale_dtype, f"the Ortho stream of {name}")
        ortho = starts, arrays.host(columns), values
    codes = codes + zeros.repeat(layout.width(len(codes)), 0)
    own_codes, own_zeros = (arrays.host(array.astype("uint8").T) for array in (codes, zeros))
    own_scales = converted(arrays.host(scales.T), layout.scale_dtype, f"the scales of {name}")
    return pack(own_codes, own_scales, None if layout.symmetric else own_zeros, layout.group_size, ortho)


def round_matrices(
    arrays: Arrays, problems: Sequence[Problem], layout: Layout, pieces: Sequence[Piece], outliers: bool, name: str
) -> list[list[Packed]]:
    """The pieces of each of some problems of one shape. With `outliers`, the scales leave out the entries."""
    bounds = list(itertools.pairwise([0, *itertools.accumulate(piece.rows for piece in pieces)]))
    rounded = _in_turns(arrays, problems, layout, dict(zip(bounds, pieces, strict=True)), outliers)
    errors = arrays.xp.stack([problem.weights for problem in problems])
    refine(arrays, rounded, errors, _stacked(arrays, [problem.second for problem in problems]), layout)
    if not bool(arrays.xp.isfinite(errors).all()):
        raise Error(f"{name} cannot be rounded with {layout.scale_dtype} scales: its errors are not finite")
    return [
        [_packed(arrays, Rounded(*(own[matrix, :, slice(*rows)] for own in rounded)), layout, name) for rows in bounds]
        for matrix in range(len(problems))
    ]
