"""GPTQ (Frantar et al., 2022): each column is rounded so as to undo what the earlier ones' errors do to the output.

With the inputs' second moments H = R D R^T, where R is upper triangular with ones on its diagonal, a row's errors e
cost the sum of D[j] * (e @ R)[j]^2. Term j depends on the errors up to column j alone, so the columns take turns.
"""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._quantizer import Quantized

_DAMPING = 0.01  # Of the mean second moment. It keeps the result from fitting the calibration text alone.
_BLOCK = 128


class Gptq:
    """For the matrices that take one input. `importance` is what a squared rounding error costs in each column."""

    def __init__(self, moments: NDArray[np.float64]) -> None:
        # Loud columns go first, while the most others are left to make up for them.
        self._order = np.argsort(-moments.diagonal(), kind="stable")
        backwards = moments[np.ix_(self._order[::-1], self._order[::-1])]
        backwards[np.diag_indices_from(backwards)] += _DAMPING * (moments.diagonal().mean() or 1)
        factor = np.linalg.cholesky(backwards)[::-1, ::-1]
        self._feedback = np.ascontiguousarray((factor / factor.diagonal()).T, np.float32)  # R^T
        self.importance = np.empty(len(moments))
        self.importance[self._order] = factor.diagonal() ** 2

    def round(self, matrix: NDArray[np.float32], nearest: Quantized) -> Quantized:
        """New codes and Ortho values. Scales, zeros and the entries' places stay, so it needs no group index."""
        n, k = matrix.shape
        width = k if nearest.group_size == -1 else nearest.group_size
        scales = np.ascontiguousarray(nearest.scales.T, np.float32)
        inverses = np.divide(1, scales, out=np.zeros_like(scales), where=scales > 0)
        zeros = np.full_like(scales, 8) if nearest.zeros is None else np.ascontiguousarray(nearest.zeros.T, np.float32)
        starts, columns, values = nearest.ortho or (np.zeros(n + 1, int), np.zeros(0, int), np.zeros(0))
        values = values.copy()
        entry_rows = np.repeat(np.arange(n), np.diff(starts))
        entries_of = np.split(np.argsort(columns, kind="stable"), np.bincount(columns, minlength=k).cumsum()[:-1])

        codes = np.empty((k, n), np.uint8)
        errors: NDArray[Any] = np.ascontiguousarray(matrix.T[self._order])  # Weights, until their turn has come.
        for first in range(0, k, _BLOCK):
            carried = self._feedback[first : first + _BLOCK, :first] @ errors[:first]
            for turn in range(first, min(first + _BLOCK, k)):
                column = self._order[turn]
                group, entries = column // width, entries_of[column]
                wanted = errors[turn] + carried[turn - first] + self._feedback[turn, first:turn] @ errors[first:turn]
                codes[column] = code = np.clip(np.rint(wanted * inverses[group]) + zeros[group], 0, 15)
                rounded = (code - zeros[group]) * scales[group]
                if entries.size:
                    corrected = entry_rows[entries]
                    values[entries] = wanted[corrected] - rounded[corrected]
                    rounded[corrected] += values[entries].astype(np.float32)
                errors[turn] -= rounded
        ortho = nearest.ortho and (starts, columns, values)
        return dataclasses.replace(nearest, codes=np.ascontiguousarray(codes.T), ortho=ortho)
