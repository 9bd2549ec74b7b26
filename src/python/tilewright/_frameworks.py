"""What differs between kinds of array: their memory, their stream, and how to make more. Nothing here imports one."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _dlpack
from ._context import shared_context
from ._tensor import DTYPES, MAX_DIMS, Tensor, dtype_name


class Framework:
    """As it stands, any producer of DLPack. Its stream is unknown, so work runs on another and is waited for."""

    waits = True

    def device(self, array: Any, name: str) -> str:
        return _dlpack.device_of(array, name)

    def stream(self, device: str) -> int:
        return _private_stream(device)

    def read(self, array: Any, name: str, device: str, stream: int) -> Tensor:
        return _dlpack.read(array, name, stream)[0]

    def source(self, array: Any, name: str) -> Any:
        """The tensor for which PyTorch's autograd would want a gradient of what is computed from this, or None."""
        return None

    def layout(self, array: Any) -> tuple[Any, ...]:
        """All that `read` finds but the `address`. It raises for an array whose call cannot be repeated from those."""
        raise TypeError

    def address(self, array: Any) -> int:
        raise TypeError

    def prepare_write(self, array: Any, name: str, stream: int) -> None:
        if not _dlpack.read(array, name, stream)[1]:
            raise ValueError(f"{name} is read-only")

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        namespace = _namespace(like)
        return namespace.empty(shape, dtype=getattr(namespace, dtype), device=like.device)

    def zeros(self, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        namespace = _namespace(like)
        return namespace.zeros(shape, dtype=getattr(namespace, dtype), device=like.device)

    def workspace(self, like: Any, size: int, device: str, stream: int) -> tuple[int, object]:
        """Its address on a GPU, and its owner. The framework's allocator knows which stream or graph still needs it."""
        memory = Allocation(size, device)
        return memory.address, memory


def _namespace(like: Any) -> Any:
    if not hasattr(like, "__array_namespace__"):
        raise TypeError(f"there is no way to make a {type(like).__name__} for the result; pass out")
    return like.__array_namespace__()


class Allocation:
    def __init__(self, size: int, device: str) -> None:
        self.address = 0
        self._context = shared_context(device)
        self.address = self._context.allocate(size)

    def __del__(self) -> None:
        if self.address:  # Without one, the context may be missing too.
            self._context.free(self.address)


@functools.cache
def _private_stream(device: str) -> int:
    return shared_context(device).create_stream()


class Jax(Framework):
    def device(self, array: Any, name: str) -> str:
        if isinstance(array, sys.modules["jax"].core.Tracer):
            raise TypeError(f"{name} is traced by JAX, but Tilewright does not run under jit, grad, jvp or vmap")
        return super().device(array, name)

    def prepare_write(self, array: Any, name: str, stream: int) -> None:
        raise ValueError(f"{name} is read-only, as all JAX arrays are")

    def workspace(self, like: Any, size: int, device: str, stream: int) -> tuple[int, object]:
        memory = self.read(self.empty(like, (size,), "uint8"), "workspace", device, stream)
        return memory.address, memory


def dtype_of(array: Any, name: str) -> str:
    try:
        return _known_dtype(array.dtype)
    except TypeError:
        raise TypeError(f"{name} has type {array.dtype}; expected one of {', '.join(DTYPES)}") from None


_known_dtype = functools.lru_cache(64)(dtype_name)


class NumPy(Framework):
    waits = False

    def device(self, array: Any, name: str) -> str:
        return "cpu"

    def read(self, array: Any, name: str, device: str, stream: int) -> Tensor:
        dtype = dtype_of(array, name)
        size = array.itemsize
        strides = [stride // size for stride in array.strides]
        if any(stride % size for stride in array.strides) or len(strides) > MAX_DIMS:
            raise ValueError(f"{name} has the strides {array.strides}; expected up to {MAX_DIMS}, of whole elements")
        return Tensor(self.address(array), array.shape, dtype, device, strides, array)

    def prepare_write(self, array: Any, name: str, stream: int) -> None:
        if not array.flags.writeable:
            raise ValueError(f"{name} is read-only")

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        return np.empty(shape, numpy_dtype(dtype))

    def zeros(self, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        return np.zeros(shape, numpy_dtype(dtype))

    def layout(self, array: Any) -> tuple[Any, ...]:
        return type(array), array.dtype, array.shape, array.strides

    def address(self, array: Any) -> int:
        return int(array.ctypes.data)


@functools.cache
def numpy_dtype(name: str) -> Any:
    if not name.startswith(("bfloat", "float8")):
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise TypeError(f"NumPy has no {name} without the package ml_dtypes") from None
    return np.dtype(getattr(ml_dtypes, name))


class CuPy(NumPy):
    def __init__(self) -> None:
        self._cupy = sys.modules["cupy"]

    def device(self, array: Any, name: str) -> str:
        return f"cuda:{array.data.device_id}"

    def stream(self, device: str) -> int:
        return int(self._cupy.cuda.get_current_stream(int(device[5:])).ptr)

    def prepare_write(self, array: Any, name: str, stream: int) -> None:
        pass

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        if self._is_elsewhere(like):
            with like.device:
                return self.empty(like, shape, dtype)
        return self._cupy.ndarray(shape, numpy_dtype(dtype))

    def zeros(self, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        with like.device:
            return self._cupy.zeros(shape, numpy_dtype(dtype))

    def workspace(self, like: Any, size: int, device: str, stream: int) -> tuple[int, object]:
        if self._is_elsewhere(like):
            with like.device:
                return self.workspace(like, size, device, stream)
        cuda = self._cupy.cuda
        # CuPy's pool would hand a graph's memory out again. What this allocates, the graph owns.
        capturing = stream != 0 and cuda.runtime.streamIsCapturing(stream)
        memory = cuda.malloc_async(size) if capturing else cuda.alloc(size)
        return memory.ptr, memory

    def layout(self, array: Any) -> tuple[Any, ...]:
        return type(array), array.dtype, array.shape, array.strides, array.data.device_id

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def _is_elsewhere(self, array: Any) -> bool:
        """Making its device current takes as long as allocating."""
        return bool(array.data.device_id != self._cupy.cuda.runtime.getDevice())


def workspace(framework: Framework, like: Any, size: int, device: str, stream: int) -> tuple[int, object]:
    """Its address, and its owner."""
    if size == 0:
        return 0, None
    if device != "cpu":
        return framework.workspace(like, size, device, stream)
    memory = np.empty(size, np.uint8)
    return memory.ctypes.data, memory


def _torch() -> Framework:
    from ._torch_arrays import Torch

    return Torch()


_BY_TYPE: dict[type, Framework] = {}
_KINDS: dict[tuple[str, str], Callable[[], Framework]] = {
    ("numpy", "ndarray"): NumPy,
    ("torch", "Tensor"): _torch,
    ("cupy", "ndarray"): CuPy,
    ("jax", "Array"): Jax,
}
_INSTANCES: dict[Callable[[], Framework], Framework] = {}


def framework_of(array: Any, name: str) -> Framework:
    return _BY_TYPE.get(type(array)) or _BY_TYPE.setdefault(type(array), _find(array, name))


def _find(array: Any, name: str) -> Framework:
    for (module, attribute), kind in _KINDS.items():
        if isinstance(array, getattr(sys.modules.get(module), attribute, ())):
            return _INSTANCES.setdefault(kind, kind())
    if not hasattr(array, "__dlpack__"):
        raise TypeError(f"{name} is a {type(array).__name__}; expected a NumPy array, or one that speaks DLPack")
    return Framework()
