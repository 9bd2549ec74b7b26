"""Memory, a stream and plans on one device, through the ABI's own helpers."""

import ctypes
import dataclasses
import functools
import math
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import abi
from .._context import devices, shared_context
from .._event import Event
from .._frameworks import Allocation, numpy_dtype
from .._graph import Graph
from .._library import info
from .._plan import Plan
from .._tensor import DTYPES, Tensor, device_fields, device_name


@dataclasses.dataclass(frozen=True)
class Mode:
    """How a model runs."""

    dtype: str  # Of activations and dense matrices.
    cache_dtype: str
    rows: int  # The most tokens in one pass.
    max_tokens: int  # Of one sequence.
    pages: int  # Of the cache.
    sequences: int = 1
    a8: bool = False
    ortho_alpha: float = 1.0
    batch_invariant: bool = False
    ring: int = 0  # The pages that each sequence reuses in turn, in layers with a window. At 0 they keep all tokens.
    a16_decodes: int = 0  # A decode step of up to so many sequences stays in a16, even with `a8`.
    fuses: bool = True  # Whether a norm may join the next product, and a router's product its routing.


class Step(NamedTuple):
    plan: Plan
    tensors: dict[str, Any]


def element_bytes(dtype: str) -> int:
    return DTYPES[dtype][1] // 8


def view(tensor: Tensor, offset: int, shape: Sequence[int], strides: Sequence[int] | None = None) -> Tensor:
    """From `offset` elements on."""
    address = tensor.address + offset * element_bytes(tensor.dtype)
    return Tensor(address, shape, tensor.dtype, tensor.device, strides, tensor)


def rows(tensor: Tensor, count: int, first: int = 0) -> Tensor:
    """Of a compact tensor."""
    return view(tensor, first * math.prod(tensor.shape[1:]), (count, *tensor.shape[1:]))


def _strides(tensor: Tensor) -> Sequence[int]:
    return tensor.strides or [math.prod(tensor.shape[at + 1 :]) for at in range(len(tensor.shape))]


def columns(tensor: Tensor, first: int, count: int) -> Tensor:
    """A slice of the last dimension."""
    return view(tensor, first, (*tensor.shape[:-1], count), _strides(tensor))


def heads_of(matrix: Tensor, first: int, heads: int, size: int, pitch: int | None = None) -> Tensor:
    """[rows, heads, size], from the column `first` on, with `pitch` columns from one head to the next."""
    return view(matrix, first, (matrix.shape[0], heads, size), (_strides(matrix)[0], pitch or size, 1))


def heads_first(tensor: Tensor) -> Tensor:
    """[rows, heads, size] as [heads, rows, size]."""
    (count, heads, size), (row, head, _) = tensor.shape, _strides(tensor)
    return view(tensor, 0, (heads, count, size), (head, row, 1))


def _kind(operand: Any) -> Hashable:
    """What a plan may depend on. The leading extents count tokens or sequences, or are the same in all layers."""
    if isinstance(operand, Tensor):
        return operand.dtype, operand.shape[1:][-1:]
    return getattr(operand, "_kind", None)


class Device:
    """By default the first GPU, or the CPU if there is none. A tensor's memory lives as long as a view of it."""

    def __init__(self, name: Any = None) -> None:
        self.name = device_name(name) if name is not None else "cuda:0" if "cuda:0" in devices() else "cpu"
        self._context = shared_context(self.name)
        self._stream = self._context.create_stream()
        weakref.finalize(self, self._context.destroy_stream, self._stream).atexit = False
        self._plans: dict[Hashable, Plan] = {}
        self._most_workspace = 0
        # The last is in use. A graph may still point into an earlier, smaller one.
        self._workspaces = [self.empty((0,), "uint8")]

    @property
    def works_alone(self) -> bool:
        """Whether the host is free while its stream works. The CPU's streams run each call at once."""
        return self.name != "cpu"

    def memory_size(self) -> int:
        device = abi.Device(*device_fields(self.name))
        return int(info("tw_device_get_info", abi.DeviceInfo, ctypes.byref(device)).memory_size)

    def empty(self, shape: Sequence[int], dtype: str) -> Tensor:
        memory = Allocation(math.prod(shape) * element_bytes(dtype), self.name)
        return Tensor(memory.address, shape, dtype, self.name, owner=memory)

    def pinned(self, shape: Sequence[int], dtype: str) -> NDArray[Any]:
        """Zeros in host memory that the device copies without making the caller wait."""
        size = math.prod(shape) * element_bytes(dtype)
        address = self._context.allocate_host(size)
        memory = (ctypes.c_byte * size).from_address(address)
        weakref.finalize(memory, self._context.free_host, address).atexit = False
        ctypes.memset(address, 0, size)
        return np.frombuffer(memoryview(memory), dtype).reshape(shape)

    def upload(self, array: NDArray[Any]) -> Tensor:
        return self.computed(array.shape, array.dtype.name, lambda: array)

    def computed(self, shape: Sequence[int], dtype: str, make: Callable[[], NDArray[Any]]) -> Tensor:
        tensor = self.empty(shape, dtype)
        self.write(tensor, make())
        return tensor

    def write(self, tensor: Tensor, array: NDArray[Any]) -> None:
        """Fills a compact tensor."""
        source = np.ascontiguousarray(array, numpy_dtype(tensor.dtype)).reshape(tensor.shape)
        self.copy(tensor.address, source.ctypes.data, source.nbytes)
        self.wait()

    def read(self, tensor: Tensor) -> NDArray[Any]:
        """A compact tensor, after all the work so far."""
        array = np.empty(tensor.shape, numpy_dtype(tensor.dtype))
        self.copy(array.ctypes.data, tensor.address, array.nbytes)
        self.wait()
        return array

    def copy(self, destination: int, source: int, size: int) -> None:
        self._context.copy(destination, source, size, self._stream)

    def wait(self) -> None:
        self._context.synchronize(self._stream)

    def event(self) -> Event:
        return Event(self._context)

    def mark(self, event: Event) -> None:
        """Moves it to the end of the work so far."""
        event.record(self._stream)

    def step(self, operation: str, attrs: abi.Sized | None, /, **tensors: Any) -> Step:
        """Steps with equal attrs and like tensors share a plan."""
        tensors = {name: operand for name, operand in tensors.items() if operand is not None}
        key = operation, attrs and bytes(attrs), *tensors, *map(_kind, tensors.values())
        if key not in self._plans:
            self._plans[key] = plan = Plan(self._context, operation, attrs, **tensors)
            self._most_workspace = max(self._most_workspace, plan.workspace_size)
        return Step(self._plans[key], tensors)

    def workspace(self) -> Tensor:
        """One that serves all plans so far."""
        if self._most_workspace > self._workspaces[-1].shape[0]:
            self._workspaces.append(self.empty((self._most_workspace,), "uint8"))
        return self._workspaces[-1]

    def run(self, steps: Sequence[Step]) -> None:
        """No step writes a weight, so each may overlap the one before."""
        workspace = self.workspace()
        address, (size,) = workspace.address, workspace.shape
        for plan, tensors in steps:
            plan.run(stream=self._stream, workspace=address, workspace_size=size, overlap=True, **tensors)

    def record(self, steps: Sequence[Step]) -> Callable[[], None]:
        """What launches the steps as one graph. The caller keeps their tensors alive."""
        self.workspace()  # Nothing may be allocated during the capture.
        graph = Graph(self._context, self._stream, functools.partial(self.run, steps))
        return functools.partial(graph.launch, self._stream)


class Staged:
    """A tensor, and its twin in host memory, which must not change until the last push has been copied."""

    def __init__(self, device: Device, shape: Sequence[int], dtype: str) -> None:
        self._device = device
        self.tensor, self.host = device.empty(shape, dtype), device.pinned(shape, dtype)
        self._address = self.host.ctypes.data

    def push(self, first: int = 0, count: int | None = None) -> None:
        """Enqueues a copy of so many elements, by default all."""
        offset, size = first * self.host.itemsize, self.host.nbytes if count is None else count * self.host.itemsize
        self._device.copy(self.tensor.address + offset, self._address + offset, size)
