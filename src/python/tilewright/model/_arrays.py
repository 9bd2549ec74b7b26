"""The array module for sums and factorisations beside a model: CuPy on a GPU if it is installed, and else NumPy."""

import contextlib
import importlib
import importlib.util
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._frameworks import framework_of
from .._tensor import Tensor, device_fields
from ._device import Device

Array = Any  # Of NumPy or of CuPy.


class Arrays:
    """For work on the results of these devices.

    Attributes:
        xp: The module.
        place: The device that its arrays are on.
        piece: The elements to take through a chain of operations at once: what a CPU's cache holds, or fills a GPU.
    """

    def __init__(self, *devices: str) -> None:
        self.on_gpu = len(set(devices)) == 1 and devices[0] != "cpu" and importlib.util.find_spec("cupy") is not None
        self.xp: Any = importlib.import_module("cupy") if self.on_gpu else np
        self.place, self.piece = (devices[0], 2**25) if self.on_gpu else ("cpu", 2**16)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Around all work on arrays. Overflows pass silently, as on a GPU, so the caller checks its results."""
        with self.xp.cuda.Device(device_fields(self.place)[1]) if self.on_gpu else np.errstate(all="ignore"):
            try:
                yield
            finally:
                self.trim()

    def trim(self) -> None:
        """Gives the memory of dead arrays back, since the library cannot allocate from CuPy's pool."""
        if self.on_gpu:
            self.xp.get_default_memory_pool().free_all_blocks()

    def wait(self) -> None:
        """For the work on arrays so far, which is on another stream than a model's."""
        if self.on_gpu:
            self.xp.cuda.get_current_stream().synchronize()

    def floats(self, array: NDArray[Any]) -> Array:
        """A compact FP32 copy of a host array."""
        if self.on_gpu and array.dtype.name == "bfloat16":  # The host would take a second to widen a large layer.
            halves = self.xp.asarray(np.ascontiguousarray(array).view(np.uint16))
            return (halves.astype(np.uint32) << np.uint32(16)).view(np.float32)
        return self.xp.asarray(np.array(array, np.float32, order="C"))

    def host(self, array: Array) -> NDArray[Any]:
        return np.asarray(self.xp.ascontiguousarray(array).get()) if self.on_gpu else np.ascontiguousarray(array)

    def read(self, device: Device, tensor: Tensor) -> Array:
        """A copy of a compact tensor, after all of the device's work so far."""
        array = self.xp.empty(tensor.shape, tensor.dtype)
        self._copy(device, _address(array), tensor.address, array.nbytes)
        return array

    def write(self, device: Device, tensor: Tensor, array: Array) -> None:
        """Both are compact, and of one type."""
        self._copy(device, tensor.address, _address(array), array.nbytes)

    def _copy(self, device: Device, destination: int, source: int, size: int) -> None:
        self.wait()
        device.copy(destination, source, size)
        device.wait()


def _address(array: Array) -> int:
    return framework_of(array, "array").address(array)
