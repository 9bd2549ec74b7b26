"""GPTQ (Frantar et al., 2022): each column is rounded so as to undo what the earlier ones' errors do to the output.

The Ortho entries are chosen along the way, since only then are the errors known. Matrices are transposed here, [K, N].
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._library import Error
from ..._weight import Csr
from .._arrays import Array, Arrays
from .._blocks.contents import converted
from .._matrix import Packed
from .columns import Block, round_columns
from .grids import Layout, fit_grids, nearest, outlier_gains
from .moments import Problem
from .packing import pack

_BLOCK = 64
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

    def csr(self, entries: Array, order: Array, dtype: str, name: str) -> Csr | None:
        """If the last block took too many, the least useful go."""
        arrays, rows = self._arrays, entries.shape[1]
        turns, own = arrays.xp.nonzero(entries)
        values = entries[turns, own]
        if not values.size:
            return None
        kept = _largest(arrays, values * values * self._costs[turns, 0], self._count)
        own, columns, values = (arrays.host(part[kept]) for part in (own, order[turns], values))
        by_rows = np.lexsort((columns, own))
        starts = np.concatenate([[0], np.bincount(own, minlength=rows).cumsum()])
        return starts, columns[by_rows], converted(values[by_rows], dtype, f"the Ortho stream of {name}")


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


def round_matrices(
    arrays: Arrays, problems: Sequence[Problem], layout: Layout, pieces: Sequence[Piece], outliers: bool, name: str
) -> list[list[Packed]]:
    """The pieces of each of some problems of one shape. With `outliers`, the scales leave out the entries."""
    xp, k = arrays.xp, len(problems[0].weights)
    bounds = list(itertools.pairwise([0, *itertools.accumulate(piece.rows for piece in pieces)]))
    by_rows = dict(zip(bounds, pieces, strict=True))
    own_scales, own_zeros, streams = zip(
        *(_prepared(arrays, p, layout, by_rows, outliers) for p in problems), strict=True
    )
    scales, zeros, matrices = xp.stack(own_scales), xp.stack(own_zeros), xp.arange(len(problems))[:, None]
    groups = xp.stack([problem.order for problem in problems]) // layout.width(k)
    feedback = xp.stack([problem.feedback for problem in problems]) if problems[1:] else problems[0].feedback[None]
    errors = xp.stack([problem.weights[problem.order] for problem in problems])  # Weights, until their turn.
    codes, entries = xp.empty(errors.shape, "uint8"), xp.empty(errors.shape if streams[0] else 0, "float32")

    for turns in (slice(first, first + _BLOCK) for first in range(0, k, _BLOCK)):
        own, done, places = errors[:, turns].copy(), slice(turns.start), (matrices, groups[:, turns])
        carried = feedback[:, turns, done] @ errors[:, done] if turns.start else xp.zeros_like(own)
        limits, written = xp.full_like(own, xp.inf), (own, xp.empty_like(own), xp.empty_like(own))
        for matrix, own_streams in enumerate(streams):
            for (first, end), stream in own_streams.items():
                limits[matrix, :, first:end] = stream.limits(turns)
        read = feedback[:, turns, turns], carried, scales[places], zeros[places], limits
        block = Block(*map(xp.ascontiguousarray, (*read, *written)))
        round_columns(arrays, block)
        errors[:, turns], codes[:, turns] = block.errors, block.codes + block.zeros
        for matrix, own_streams in enumerate(streams):
            for (first, end), stream in own_streams.items():
                entries[matrix, turns, first:end] = block.entries[matrix, :, first:end]
                stream.spend(block.entries[matrix, :, first:end])
    if not bool(xp.isfinite(errors).all()):
        raise Error(f"{name} cannot be rounded with {layout.scale_dtype} scales: its errors are not finite")

    def packed(matrix: int, first: int, end: int) -> Packed:
        def rows(array: Array) -> NDArray[Any]:
            return arrays.host(array[matrix, :, first:end].T)

        order, stream = problems[matrix].order, streams[matrix].get((first, end))
        ortho = stream and stream.csr(entries[matrix, :, first:end], order, layout.scale_dtype, name)
        own_codes = arrays.host(codes[matrix, :, first:end][xp.argsort(order)].T)
        own_zeros = None if layout.symmetric else rows(zeros).astype(np.uint8)
        return pack(own_codes, converted(rows(scales), layout.scale_dtype, name), own_zeros, layout.group_size, ortho)

    return [[packed(matrix, *rows) for rows in bounds] for matrix in range(len(problems))]
