"""The memory that a model will take beside its weights, found without taking any."""

import collections
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import abi
from .._tensor import Tensor
from ._config import Config
from ._device import Device, Mode, element_bytes
from ._passes import Passes, Shape

# The bounds of a workspace, from docs/api.md and docs/experts.md.
_PIECE_BYTES, _PIECE_TOKENS, _PIECE_ROWS, _EXPERT_BYTES = 32 << 20, 256, 768, 1 << 30


def _piece(rows: int, columns: int, least_rows: int) -> int:
    """What a product may copy of one operand."""
    return min(4 * rows * columns, max(_PIECE_BYTES, 4 * least_rows * columns))


class _Tally(Device):
    """Stands in for a device, and only adds up what it is asked for. Plans need weights, so it estimates theirs."""

    def __init__(self, widest_expert: int) -> None:
        self._widest_expert = widest_expert
        self.bytes = self.workspace_bytes = 0

    def empty(self, shape: Sequence[int], dtype: str) -> Tensor:
        self.bytes += math.prod(shape) * element_bytes(dtype)
        return Tensor(0, shape, dtype)

    def pinned(self, shape: Sequence[int], dtype: str) -> NDArray[Any]:
        return np.broadcast_to(np.zeros((), dtype), shape)

    def computed(self, shape: Sequence[int], dtype: str, make: Callable[[], NDArray[Any]]) -> Tensor:
        return self.empty(shape, dtype)

    def step(self, operation: str, attrs: abi.Sized | None, /, **tensors: Any) -> Any:
        size = 0
        if operation == "linear":
            *_, m, k = tensors["x"].shape
            size = _piece(m, k, _PIECE_TOKENS) + _piece(tensors["y"].shape[-1], k, _PIECE_ROWS)
        elif operation == "moe":
            route_bytes = 4 * (tensors["x"].shape[1] + self._widest_expert)
            size = min(math.prod(tensors["ids"].shape) * route_bytes, _EXPERT_BYTES)
        self.workspace_bytes = max(self.workspace_bytes, size)


def working_bytes(config: Config, mode: Mode) -> tuple[int, int]:
    """Those of the caches, states, buffers and logits; and about those of the kernels' workspace."""
    experts = (shape for layer in config.stack for shape in layer.contents.experts.values())
    tally = _Tally(max((shape.inner for shape in experts), default=0))
    passes = Passes(tally, mode, config)
    passes.runtime.loaded = collections.defaultdict(dict)
    passes.choosing(Shape(mode.rows, mode.sequences, mode.sequences, is_plain=False))
    passes.scoring(mode.rows)
    return tally.bytes, tally.workspace_bytes
