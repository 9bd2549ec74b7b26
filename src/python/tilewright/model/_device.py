"""Memory, a stream and plans on one device, through the ABI's own helpers."""

import functools
import math
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import abi
from .._context import devices, shared_context
from .._frameworks import Allocation, numpy_dtype
from .._graph import Graph
from .._plan import Plan
from .._tensor import DTYPES, Tensor, device_name


class Step(NamedTuple):
    plan: Plan
    tensors: dict[str, Any]


def _bytes(dtype: str) -> int:
    return DTYPES[dtype][1] // 8


def view(tensor: Tensor, offset: int, shape: Sequence[int], strides: Sequence[int] | None = None) -> Tensor:
    """From `offset` elements on."""
    return Tensor(tensor.address + offset * _bytes(tensor.dtype), shape, tensor.dtype, tensor.device, strides, tensor)


def rows(tensor: Tensor, count: int, first: int = 0) -> Tensor:
    """Of a compact tensor."""
    return view(tensor, first * math.prod(tensor.shape[1:]), (count, *tensor.shape[1:]))


class Device:
    """By default the first GPU, or the CPU if there is none. A tensor's memory lives as long as a view of it."""

    def __init__(self, name: Any = None) -> None:
        self.name = device_name(name) if name is not None else "cuda:0" if "cuda:0" in devices() else "cpu"
        self._context = shared_context(self.name)
        self._stream = self._context.create_stream()
        weakref.finalize(self, self._context.destroy_stream, self._stream).atexit = False
        self._plans: dict[Hashable, Plan] = {}
        # The last is in use. A graph may still point into an earlier, smaller one.
        self._workspaces = [self.empty((0,), "uint8")]

    def empty(self, shape: Sequence[int], dtype: str) -> Tensor:
        memory = Allocation(math.prod(shape) * _bytes(dtype), self.name)
        return Tensor(memory.address, shape, dtype, self.name, owner=memory)

    def upload(self, array: NDArray[Any]) -> Tensor:
        tensor = self.empty(array.shape, array.dtype.name)
        self.write(tensor, array)
        return tensor

    def write(self, tensor: Tensor, array: NDArray[Any]) -> None:
        """Fills a compact tensor."""
        source = np.ascontiguousarray(array, numpy_dtype(tensor.dtype)).reshape(tensor.shape)
        self._copy(tensor.address, source.ctypes.data, source.nbytes)

    def read(self, tensor: Tensor) -> NDArray[Any]:
        """A compact tensor, after all the work so far."""
        array = np.empty(tensor.shape, numpy_dtype(tensor.dtype))
        self._copy(array.ctypes.data, tensor.address, array.nbytes)
        return array

    def step(self, operation: str, attrs: abi.Sized | None = None, key: Hashable = None, /, **tensors: Any) -> Step:
        """Steps of one operation and `key` share a plan. The default suits attrs without pointers and fixed types."""
        key = operation, (attrs and bytes(attrs)) if key is None else key
        if key not in self._plans:
            plan = Plan(self._context, operation, attrs, **tensors)
            if plan.workspace_size > self._workspaces[-1].shape[0]:
                self._workspaces.append(self.empty((plan.workspace_size,), "uint8"))
            self._plans[key] = plan
        return Step(self._plans[key], tensors)

    def run(self, steps: Sequence[Step]) -> None:
        """No step writes a weight, so each may overlap the one before."""
        address, (size,) = self._workspaces[-1].address, self._workspaces[-1].shape
        for plan, tensors in steps:
            plan.run(stream=self._stream, workspace=address, workspace_size=size, overlap=True, **tensors)

    def record(self, steps: Sequence[Step]) -> Callable[[], None]:
        """What runs the steps again and again: on a GPU, one graph. The caller keeps their tensors alive."""
        enqueue = functools.partial(self.run, steps)
        if self.name == "cpu":
            return enqueue
        return functools.partial(Graph(self._context, self._stream, enqueue).launch, self._stream)

    def _copy(self, destination: int, source: int, size: int) -> None:
        self._context.copy(destination, source, size, self._stream)
        self._context.synchronize(self._stream)
