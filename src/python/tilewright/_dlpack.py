"""Reads any array that speaks DLPack."""

import ctypes
from typing import Any

from . import abi
from ._tensor import DTYPES, Tensor

_PINNED, _MANAGED = 3, 13
_READ_ONLY = 1
_NAMES = {fields: name for name, fields in DTYPES.items()}

_is_valid = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_IsValid", ctypes.pythonapi))
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", abi.Tensor),
    )


def device_of(array: Any, name: str) -> str:
    try:
        kind, number = array.__dlpack_device__()
    except Exception as problem:
        raise TypeError(f"{name} has no memory to share: {problem}") from problem
    if kind in (abi.DEVICE_CPU, _PINNED):
        return "cpu"
    if kind in (abi.DEVICE_CUDA, _MANAGED):
        return f"cuda:{number}"
    raise ValueError(f"{name} is on a device of DLPack's type {int(kind)}; expected the CPU or a CUDA GPU")


def _export(array: Any, stream: int | None) -> Any:
    try:
        return array.__dlpack__(stream=stream, max_version=(1, 1), copy=False)
    except TypeError:
        return array.__dlpack__(stream=stream)  # A producer from before DLPack 1.0.


def read(array: Any, name: str, stream: int) -> tuple[Tensor, bool]:
    """A view that is ready on the stream, and whether it may be written. It keeps the capsule, whose end frees it."""
    device = device_of(array, name)
    try:
        capsule = _export(array, None if device == "cpu" else stream or 1)  # DLPack's number for the default stream.
    except Exception as problem:
        raise TypeError(f"{name} cannot be passed by DLPack: {problem}") from problem
    if _is_valid(capsule, b"dltensor_versioned"):
        managed = _Versioned.from_address(_pointer(capsule, b"dltensor_versioned"))
        if managed.version[0] != 1:
            raise TypeError(f"{name} comes as DLPack {managed.version[0]}; expected version 1")
        view, writable = managed.tensor, not managed.flags & _READ_ONLY
    elif _is_valid(capsule, b"dltensor"):
        view, writable = abi.Tensor.from_address(_pointer(capsule, b"dltensor")), True
    else:
        raise TypeError(f"{name}.__dlpack__ gave no DLPack capsule")
    dtype = _NAMES.get((view.dtype.code, view.dtype.bits))
    if dtype is None or view.dtype.lanes != 1:
        raise TypeError(f"{name} has DLPack's type {view.dtype.code} of {view.dtype.bits} bits, which is not supported")
    extents = ctypes.c_int64 * view.ndim
    shape = tuple(extents.from_address(view.shape)) if view.ndim else ()
    strides = tuple(extents.from_address(view.strides)) if view.strides else None
    return Tensor((view.data or 0) + view.byte_offset, shape, dtype, device, strides, capsule), writable
