"""A model's matrices and layers in host memory."""

import dataclasses
from typing import Any

from numpy.typing import NDArray

from .._source import ARRAYS, Source
from .._weight import Csr


@dataclasses.dataclass(frozen=True, eq=False)
class Packed:
    """A 4-bit matrix."""

    base: Source
    ortho: Csr | None = None
    origin: str = ""  # Its file and module, for messages.

    def stored_bytes(self, with_ortho: bool) -> int:
        arrays = [getattr(self.base, name) for name in ARRAYS] + [*(self.ortho if self.ortho and with_ortho else ())]
        return sum(array.nbytes for array in arrays if array is not None)


Matrix = NDArray[Any] | Packed


@dataclasses.dataclass(frozen=True, eq=False)
class Module:
    """Tensors by the names that follow `prefix`: matrices without ".weight"; norms and biases in full."""

    prefix: str
    matrices: dict[str, Matrix]
    vectors: dict[str, NDArray[Any]]
