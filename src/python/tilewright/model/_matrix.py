"""A model's matrices and layers in host memory, and what stands for them until they are read."""

import dataclasses
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._frameworks import numpy_dtype
from .._source import ARRAYS, Source
from .._weight import Csr

_T_co = TypeVar("_T_co", covariant=True)


@dataclasses.dataclass(frozen=True, eq=False)
class Stored(Generic[_T_co]):
    """Tensors that are known to be in the files."""

    read: Callable[[], _T_co]
    weights: int  # Their number.
    nbytes: int  # In the files.
    device_bytes: int  # An estimate, with dense weights in the files' own type.
    quantized: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class Packed:
    """A quantized matrix."""

    base: Source
    ortho: Csr | None = None
    origin: str = ""  # Its file and module, for messages.

    @property
    def shape(self) -> tuple[int, int]:
        return self.base.shape

    def stored_bytes(self, with_ortho: bool) -> int:
        arrays = [getattr(self.base, name) for name in ARRAYS] + [*(self.ortho if self.ortho and with_ortho else ())]
        return int(sum(array.nbytes for array in arrays if array is not None))


Matrix = NDArray[Any] | Packed


@dataclasses.dataclass(frozen=True, eq=False)
class ExpertMatrices:
    """A layer's experts, as `Experts` and `moe` take them."""

    gate: list[Source] | None
    up: list[Source]
    down: list[Source]
    fused: str | None
    up_bias: NDArray[np.float32] | None  # [E, 2I], the gate's columns first.
    down_bias: NDArray[np.float32] | None
    origin: str  # Their file and module, for messages.

    def converted(self, dtype: str) -> "ExpertMatrices":
        """With the dense ones in that type. The library refuses a value that overflows it."""

        def cast(sources: list[Source]) -> list[Source]:
            with np.errstate(over="ignore"):
                return [
                    Source.from_dense(s.codes.astype(numpy_dtype(dtype), copy=False)) if s.format == "dense" else s
                    for s in sources
                ]

        return dataclasses.replace(self, gate=self.gate and cast(self.gate), up=cast(self.up), down=cast(self.down))


@dataclasses.dataclass(frozen=True, eq=False)
class Module:
    """Tensors by the names that follow `prefix`: matrices without ".weight"; norms and biases in full."""

    prefix: str
    matrices: dict[str, Matrix]
    vectors: dict[str, NDArray[Any]]
    experts: dict[str, ExpertMatrices] = dataclasses.field(default_factory=dict)

    @property
    def tensors(self) -> dict[str, Any]:
        return {**self.matrices, **self.vectors, **self.experts}
