"""PyTorch's tensors as a Framework. It is imported only once a tensor has been seen."""

from typing import Any

import torch
from torch.autograd import forward_ad

from . import _autograd
from ._frameworks import Framework, dtype_of
from ._tensor import DTYPES, Tensor


class Torch(Framework):
    """Its DLPack export takes longer than all the rest of a call, so the same fields are read directly."""

    waits = False

    def __init__(self) -> None:
        self._dtypes = {name: getattr(torch, name) for name in DTYPES if hasattr(torch, name)}
        self._stream = getattr(torch._C, "_cuda_getCurrentRawStream", None) or self._public_stream

    def _public_stream(self, number: int) -> int:
        return int(torch.cuda.current_stream(number).cuda_stream)

    def device(self, array: Any, name: str) -> str:
        if array.is_cuda:
            return f"cuda:{array.get_device()}"
        if array.is_cpu:
            return "cpu"
        raise ValueError(f"{name} is on the device {array.device}; expected the CPU or a CUDA GPU")

    def stream(self, device: str) -> int:
        return self._stream(int(device[5:]))

    def read(self, array: Any, name: str, device: str, stream: int) -> Tensor:
        dtype = dtype_of(array, name)
        if array.is_neg():
            raise ValueError(f"{name} is a negated view; call resolve_neg()")
        try:
            return Tensor(array.data_ptr(), array.shape, dtype, device, array.stride(), array)
        except (RuntimeError, ValueError) as problem:
            raise TypeError(f"{name} is no plain strided tensor: {problem}") from problem

    def source(self, array: Any, name: str) -> Any:
        if forward_ad._current_level >= 0:  # Checked here too, since every array of every call comes by.
            _autograd.refuse_tangents(**{name: array})
        return _autograd.source(array)

    def layout(self, array: Any) -> tuple[Any, ...]:
        if (array.requires_grad and torch.is_grad_enabled()) or forward_ad._current_level >= 0:
            raise TypeError  # Only the long way tells autograd.
        return (
            type(array),
            array.dtype,
            array.shape,
            array.stride(),
            array.is_cuda and array.get_device() + 1,
            array.is_cpu,
            array.is_neg(),
        )

    def address(self, array: Any) -> int:
        return int(array.data_ptr())

    def prepare_write(self, array: Any, name: str, stream: int) -> None:
        if array.requires_grad and torch.is_grad_enabled() and _autograd.whole(array).is_leaf:
            raise ValueError(f"{name} requires a gradient and is a leaf or a view of one; write it under no_grad()")
        if not array.is_inference():
            torch.autograd.graph.increment_version(array)

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        return like.new_empty(shape, dtype=self._dtypes[dtype])

    def zeros(self, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        return like.new_zeros(shape, dtype=self._dtypes[dtype])

    def workspace(self, like: Any, size: int, device: str, stream: int) -> tuple[int, object]:
        memory = like.new_empty(size, dtype=torch.uint8)
        return memory.data_ptr(), memory
