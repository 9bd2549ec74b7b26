"""A view of memory at a raw address, and the names of types and devices."""

import ctypes
import functools
import re
import struct
from collections.abc import Sequence
from typing import Any

from . import abi

MAX_DIMS = 8
DTYPES = {
    "float16": (abi.TYPE_FLOAT, 16),
    "bfloat16": (abi.TYPE_BFLOAT, 16),
    "float32": (abi.TYPE_FLOAT, 32),
    "float64": (abi.TYPE_FLOAT, 64),
    "float8_e4m3fn": (abi.TYPE_FLOAT8_E4M3, 8),
    "float8_e5m2": (abi.TYPE_FLOAT8_E5M2, 8),
    "bool": (abi.TYPE_BOOL, 8),
    **{f"int{bits}": (abi.TYPE_INT, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (abi.TYPE_UINT, bits) for bits in (8, 16, 32, 64)},
}

# A tw_tensor, then its shape and strides. Packing them at once is several times faster than setting fields.
_HEAD_BYTES = ctypes.sizeof(abi.Tensor)
_LAYOUTS = [struct.Struct(f"=QiiiBBHQQQ{2 * ndim}q").pack_into for ndim in range(MAX_DIMS + 1)]
_Storage = ctypes.c_uint64 * (_HEAD_BYTES // 8 + 2 * MAX_DIMS)


def dtype_name(dtype: Any, name: str = "dtype") -> str:
    """From a string, or from NumPy's, PyTorch's, CuPy's or JAX's type."""
    text = getattr(dtype, "__name__", None) or str(dtype).removeprefix("torch.")
    if text not in DTYPES:
        raise TypeError(f"{name} is {text}; expected one of {', '.join(DTYPES)}")
    return text


def device_name(device: Any) -> str:
    """ "cpu" or "cuda:N", from those, "cuda", or an object that prints as one of them."""
    kind, number = device_fields(str(device))
    return "cpu" if kind == abi.DEVICE_CPU else f"cuda:{number}"


@functools.lru_cache(256)
def device_fields(device: str) -> tuple[int, int]:
    if device in ("cpu", "cpu:0"):
        return abi.DEVICE_CPU, 0
    match = re.fullmatch(r"cuda(?::([0-9]{1,9}))?", device)
    if match is None:
        raise ValueError(f"device is {device!r}; expected 'cpu', 'cuda' or one such as 'cuda:1'")
    return abi.DEVICE_CUDA, int(match[1] or 0)


class Tensor:
    """A `tw_tensor`. Nothing can check that the address is right, and only `owner` keeps its memory alive.

    Strides are in elements; without them it is compact. `pointer` is the address of the struct. Treat it as read-only.
    """

    __slots__ = ("_storage", "address", "device", "dtype", "owner", "pointer", "shape", "strides")

    def __init__(
        self,
        address: int,
        shape: Sequence[int],
        dtype: str,
        device: str = "cpu",
        strides: Sequence[int] | None = None,
        owner: object = None,
    ) -> None:
        self.address = address
        self.shape = shape = tuple(shape)
        self.dtype = dtype
        self.device = device
        self.strides = strides
        self.owner = owner
        self._storage = storage = _Storage()
        self.pointer = pointer = ctypes.addressof(storage)
        ndim = len(shape)
        extents = pointer + _HEAD_BYTES
        at, steps = (0, shape) if strides is None else (extents + 8 * ndim, strides)
        kind, number = device_fields(device)
        try:
            code, bits = DTYPES[dtype]
            pack = _LAYOUTS[ndim]
            pack(storage, 0, address, kind, number, ndim, code, bits, 1, extents, at, 0, *shape, *steps)
        except (KeyError, IndexError, struct.error):
            raise ValueError(
                f"{self!r} needs an address, up to {MAX_DIMS} extents, as many strides, and one of {', '.join(DTYPES)}"
            ) from None

    def __repr__(self) -> str:
        return f"Tensor({self.address!r}, {self.shape}, {self.dtype!r}, {self.device!r}, {self.strides})"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a Tensor holds addresses, and cannot be pickled or copied")


def merged(tensor: Tensor, ndim: int, name: str) -> Tensor:
    """The same memory in `ndim` dimensions: the first ones become one."""
    shape = (1,) * (ndim - len(tensor.shape)) + tensor.shape
    count = len(shape) - ndim + 1
    rows, step = 1, 0
    strides = None if tensor.strides is None else (0,) * (len(shape) - len(tensor.shape)) + tuple(tensor.strides)
    for dim in reversed(range(count)):
        if strides is not None and shape[dim] > 1 and 0 not in shape:
            step = strides[dim] if rows == 1 else step
            if strides[dim] != rows * step:
                raise ValueError(f"{name} has strides with which its first {count} dimensions do not merge; copy it")
        rows *= shape[dim]
    steps = None if strides is None else (step, *strides[count:])
    return Tensor(tensor.address, (rows, *shape[count:]), tensor.dtype, tensor.device, steps, tensor)


def host_scalar(value: float) -> Tensor:
    number = ctypes.c_float(value)
    return Tensor(ctypes.addressof(number), (), "float32", owner=number)
