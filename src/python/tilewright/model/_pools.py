"""Random matrices that cost neither time nor memory: their rows are overlapping windows of a small pool."""

import math
import zlib
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from .._frameworks import numpy_dtype
from .._source import Source

GROUP = 128
_STEP = 8  # Elements from one row to the next.
_INT4_RMS, _FP4_RMS = 4.32, 2.93  # Of the codes below.

_Array = NDArray[Any]
_Draw = Callable[[np.random.Generator, int], _Array]


def _int4_words(random: np.random.Generator, count: int) -> _Array:
    """Without the code 0, their mean is the zero point. A common part in all rows would send all tokens one way."""
    low, high = random.integers(1, 16, (2, 4 * count), np.uint8)
    words: _Array = (high << 4 | low).view(np.int32)
    return words


class Pools:
    """A matrix depends only on its name and shape. `rms` is that of its weights."""

    def __init__(self, dtype: str) -> None:
        self._dtype = numpy_dtype(dtype)
        self._windows: dict[Hashable, _Array] = {}
        self._orders: dict[int, _Array] = {}

    def dense(self, name: str, shape: tuple[int, int], rms: float) -> _Array:
        return self._rows(name, shape, ("dense", rms), lambda own, size: own.normal(0, rms, size).astype(self._dtype))

    def int4(self, name: str, shape: tuple[int, int], rms: float, act_order: bool) -> Source:
        def scales(random: np.random.Generator, count: int) -> _Array:
            return (random.uniform(0.75, 1.25, count) * rms / _INT4_RMS).astype(self._dtype)

        n, k = shape
        return Source.from_compressed_tensors(
            self._rows(name, (n, -(-k // 8)), "int4", _int4_words),
            self._rows(name, (n, -(-k // GROUP)), ("scales", rms), scales),
            shape,
            g_idx=self._order(k) if act_order else None,
            group_size=GROUP,
        )

    def mxfp4(self, name: str, shape: tuple[int, int], rms: float) -> Source:
        (n, k), low = shape, 127 + math.floor(math.log2(rms / _FP4_RMS))
        return Source.from_mxfp4(
            self._rows(name, (n, k // 2), "bytes", lambda own, size: own.integers(256, size=size, dtype=np.uint8)),
            self._rows(name, (n, k // 32), low, lambda own, size: own.integers(low, low + 2, size, np.uint8)),
        )

    def _order(self, k: int) -> _Array:
        """As in a real checkpoint, matrices that take the same input have the same."""
        if k not in self._orders:
            self._orders[k] = np.random.default_rng(k).permutation(k).astype(np.int32) // GROUP
        return self._orders[k]

    def _rows(self, name: str, shape: tuple[int, int], kind: Hashable, draw: _Draw) -> _Array:
        (n, width), key = shape, (kind, shape)
        starts = max(n * _STEP, 2**16)
        if key not in self._windows:
            pool = draw(np.random.default_rng(shape), starts + n * _STEP + width)
            self._windows[key] = sliding_window_view(pool, width)
        return self._windows[key][zlib.crc32(name.encode()) % starts :: _STEP][:n]
