"""The weights that mode a8 multiplies: whole steps of one INT8 grid for each row, by the arithmetic of docs/a8.md."""

from .._arrays import Array, Arrays

_STEPS, _SIXTEENTHS = 125.5, 2008  # In a row's range.
_LEAST_RANGE = 2.0**-100
_MOST_ROUNDED = 63  # Steps. Mode a8 multiplies a larger Ortho entry as it is.


class Levels:
    """For a batch of transposed matrices, with `scales` and `zeros` [matrices, groups, N].

    `largest` [matrices, 1, N] is the magnitude of each row's largest Ortho entry, as it will be stored.

    Attributes:
        step: Of each row, [matrices, 1, N].
    """

    def __init__(self, arrays: Arrays, scales: Array, zeros: Array, largest: Array) -> None:
        self._xp = xp = arrays.xp
        bound = (scales * xp.maximum(zeros, 15 - zeros)).max(1, keepdims=True)
        ranges = xp.maximum(bound + xp.minimum(bound, largest), _LEAST_RANGE)
        pairs = xp.floor(scales * (_SIXTEENTHS / ranges) / 2)
        self.step, self._slopes, self._halves = ranges / _STEPS, (2 * pairs + 1) / 16, (7 + pairs % 2) / 16

    def of_codes(self, codes: Array, groups: Array) -> Array:
        """`codes` are less their zero points, and `groups` has the group of each of their columns."""
        return self._xp.floor(codes * self._slopes[:, groups] + self._halves[:, groups]) * self.step

    def of_entries(self, entries: Array) -> Array:
        steps = entries / self.step
        return self._xp.where(abs(steps) <= _MOST_ROUNDED, self._xp.rint(steps) * self.step, entries)
