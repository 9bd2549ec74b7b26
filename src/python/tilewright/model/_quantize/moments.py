"""What calibration says about one product, and the least-squares problem that follows from it.

x is the product's input in the model as quantized so far. As in GPTAQ and Qronos, the weights are first moved so that
they give the original model's outputs from that x, which takes back a part of all earlier errors.
"""

from typing import NamedTuple

from ..._library import Error
from .._arrays import Array, Arrays

# Each column's second moment is raised by this share, which keeps the result from fitting the calibration text alone.
# The share grows with the columns for each token, since an expert may see very few.
_DAMPING, _SCARCITY = 0.05, 0.5
_AIM_DAMPING = 24  # Times that. Moving the weights fits the text more closely than rounding does.
# For rounding, so many median second moments are added too. Other kinds of text are louder in the directions
# where the calibration text is quiet, and those are where GPTQ puts its errors.
_OTHER_TEXT = 1.5
_QUIETEST = 0.1  # Of the median second moment. A column that calibration hardly uses may matter in other text.
_LOUDEST_TOKEN = 16  # In median norms.


def tempering(arrays: Arrays, tokens: Array) -> Array:
    """A factor for each row, [tokens, 1], which brings the few very loud ones down and leaves the others alone.

    An attention sink can be ten thousand times as loud as other tokens, and a fit would serve it at their cost. Yet
    its error counts only relative to its size, since whatever reads the residual stream normalizes it first.
    """
    xp = arrays.xp
    norms = xp.sqrt(xp.square(tokens).sum(1))
    limit = _LOUDEST_TOKEN * xp.sort(norms)[len(norms) // 2]
    return xp.where(limit > 0, limit / xp.maximum(xp.maximum(norms, limit), 1e-30), 1)[:, None]


def column_squares(arrays: Arrays, tokens: Array) -> Array:
    """The sum of each column's squares, after tempering."""
    return arrays.xp.square(tokens * tempering(arrays, tokens)).sum(0)


class Problem(NamedTuple):
    """With H = R D R^T, where R is upper triangular with ones on its diagonal, a row's errors e cost the sum of
    D[j] * (e @ R)[j]^2. Term j depends on the errors up to column j alone, so the columns can take turns."""

    weights: Array  # [K, N], to be rounded.
    second: Array  # H
    order: Array  # The columns by their turns. Loud ones go first, while the most others are left to make up for them.
    feedback: Array  # R^T, by turns.
    costs: Array  # D, by columns.


class Moments:
    """For a matrix [N, K] that is called `name` in messages."""

    def __init__(self, arrays: Arrays, matrix: Array, name: str) -> None:
        self._arrays, self._matrix, self._name = arrays, matrix, name
        self._second = arrays.xp.zeros((matrix.shape[1],) * 2, "float32")  # x^T x
        self._sums: dict[bool, Array] = {}  # x^T times what it lacks: in the outputs, or else in the inputs.
        self._tokens = 0

    def add(self, x: Array, original: Array, shortfall: Array = None) -> None:
        """`original` is the original model's x, and `shortfall` what the outputs have to make up for besides."""
        self._tokens += len(x)
        lack, factors = original - x, tempering(self._arrays, original)
        if in_outputs := shortfall is not None:
            lack = lack @ self._matrix.T + shortfall
        x = x * factors
        lack *= factors
        self._second += x.T @ x
        if in_outputs in self._sums:
            self._sums[in_outputs] += x.T @ lack
        else:
            self._sums[in_outputs] = x.T @ lack

    def problem(self) -> Problem:
        """It uses up the moments. Without tokens, the problem is that of rounding to nearest."""
        xp, second, weights = self._arrays.xp, self._second, self._matrix.T
        del self._second
        diagonal, squares = xp.arange(len(second)), second.diagonal().copy()
        if not all(bool(xp.isfinite(sums).all()) for sums in (squares, *self._sums.values())):
            raise Error(f"the input of {self._name} is not finite")
        median = float(xp.sort(squares)[len(squares) // 2])
        floor = _QUIETEST * median or float(squares.mean()) or 1
        damping = xp.maximum(squares, floor) * (_DAMPING + _SCARCITY * len(squares) / max(self._tokens, 1))

        if self._sums:
            pull = sum(sums if in_outputs else sums @ weights for in_outputs, sums in self._sums.items())
            self._sums = {}
            second[diagonal, diagonal] = squares + _AIM_DAMPING * damping
            weights = weights + xp.linalg.solve(second, pull)

        second[diagonal, diagonal] = squares + damping + _OTHER_TEXT * median
        backwards = xp.argsort(squares)
        factor = xp.linalg.cholesky(second[backwards][:, backwards])[::-1, ::-1]
        order, costs = backwards[::-1], xp.empty_like(squares)
        costs[order] = xp.square(factor.diagonal())
        feedback = xp.ascontiguousarray(factor.T) / factor.diagonal()[:, None]
        return Problem(xp.ascontiguousarray(weights), second, order, feedback, costs / costs.max())
