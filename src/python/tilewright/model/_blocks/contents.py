"""What blocks expect of a checkpoint, and how that gets to a device."""

import abc
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._frameworks import numpy_dtype
from ..._library import Error
from .._device import Device, Mode

Floats = NDArray[np.float32]


def _is_finite(array: NDArray[Any]) -> bool:
    """For 16-bit floats by their bits, where infinities and NaNs are the largest. NumPy's own test is far slower."""
    if array.itemsize != 2:
        return bool(np.isfinite(array).all())
    infinity = int(np.array(np.inf, array.dtype).view(np.int16))
    return bool(array.view(np.int16).max() < infinity and array.view(np.uint16).max() < 0x8000 | infinity)


def converted(array: NDArray[Any], dtype: str, name: str) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        result = array.astype(numpy_dtype(dtype), copy=False)
    if not _is_finite(result):
        raise Error(f"{name} has values that are not finite in {dtype}")
    return result


class Bias(NamedTuple):
    """What a config says about a matrix's bias. By default nothing, and one in the files is applied."""

    required: bool = False
    denial: str = ""  # Describes the setting by which there is none.


class ExpertShape(NamedTuple):
    experts: int
    inner: int
    hidden: int
    interleaved: bool = False


class Loading(NamedTuple):
    device: Device
    mode: Mode
    prefix: str
    tensors: Mapping[str, Any]  # In host memory, by the names that were declared.

    def floats(self, name: str) -> Floats:
        return converted(self.tensors[name], "float32", self.prefix + name)


class Parameter(abc.ABC):
    """Something that takes memory on a device. It holds none itself, so that models can share a checkpoint."""

    def __init__(self, contents: "Contents") -> None:
        contents.parameters.append(self)

    @abc.abstractmethod
    def load(self, loading: Loading) -> dict[str, Any]:
        """Fields of its operation's tensors struct."""


@dataclasses.dataclass(eq=False)
class Contents:
    """Tensors by the names that follow `prefix`: matrices without ".weight", and the others in full."""

    prefix: str
    matrices: dict[str, tuple[int, int]] = dataclasses.field(default_factory=dict)
    biases: dict[str, Bias] = dataclasses.field(default_factory=dict)  # By matrix.
    vectors: dict[str, tuple[int, ...]] = dataclasses.field(default_factory=dict)
    experts: dict[str, ExpertShape] = dataclasses.field(default_factory=dict)
    precise: set[str] = dataclasses.field(default_factory=set)  # Small matrices that are sensitive to rounding.
    cached: list[str] = dataclasses.field(default_factory=list)  # Modules that may have scales for an FP8 cache.
    parameters: list[Parameter] = dataclasses.field(default_factory=list)

    @property
    def multiplied(self) -> list[str]:
        return [*self.matrices, *self.experts]

    def add_matrix(self, name: str, shape: tuple[int, int], bias: Bias) -> None:
        self.matrices[name], self.biases[name] = shape, bias


class Vector(Parameter):
    """A small tensor in FP32, as the operand `field`. `change` is applied once, on the host."""

    def __init__(
        self,
        contents: Contents,
        name: str,
        shape: tuple[int, ...],
        field: str,
        change: Callable[[Floats], Floats] | None = None,
    ) -> None:
        super().__init__(contents)
        contents.vectors[name] = shape
        self._name, self._field, self._change = name, field, change

    def load(self, loading: Loading) -> dict[str, Any]:
        values = loading.floats(self._name)
        return {self._field: loading.device.upload(self._change(values) if self._change else values)}


class Scalar(Parameter):
    """A factor that stays on the host, as `value`."""

    def __init__(self, contents: Contents, name: str) -> None:
        super().__init__(contents)
        contents.vectors[name] = (1,)
        self._name = name

    def load(self, loading: Loading) -> dict[str, Any]:
        value = loading.floats(self._name).item()
        if abs(value) < np.finfo(np.float32).smallest_normal:  # To the library, 0 means the default.
            raise Error(f"{loading.prefix}{self._name} is {value}, which would erase the model's state")
        return {"value": value}
