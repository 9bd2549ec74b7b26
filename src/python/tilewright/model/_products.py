"""A model's matrices on a device, each fused with those that take the same input."""

import ctypes
import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import abi
from .._frameworks import numpy_dtype
from .._library import Error
from .._tensor import Tensor, host_scalar
from .._weight import Csr, Weight
from ._device import Device, Step
from ._matrix import Module, Packed
from ._settings import unsupported

# The library's advice names its own fields. These say where a model's user sets them.
_HINTS = {
    "gptq_writer": "in the config: meta.quantizer",
    "tw_format_gptq": "in the config: checkpoint_format",
    "trust_zeros": "to take the zero points as they are: --trust-zeros, or Checkpoint(..., trust_zeros=True)",
}


@dataclasses.dataclass(frozen=True)
class Mode:
    dtype: str  # Of activations, caches and dense matrices.
    rows: int  # The most that one run has.
    a8: bool = False
    ortho_alpha: float = 1.0


def converted(array: NDArray[Any], dtype: str, name: str) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        result = array.astype(numpy_dtype(dtype), copy=False)
    if not np.isfinite(result).all():
        raise Error(f"{name} has values that are not finite in {dtype}")
    return result


def _stacked(parts: Sequence[Packed]) -> Csr | None:
    """The Ortho stream of their concatenation."""
    streams = [part.ortho for part in parts if part.ortho is not None]
    if not streams:
        return None
    counts = [np.diff(part.ortho[0]) if part.ortho else np.zeros(part.base.shape[0], np.int64) for part in parts]
    return (
        np.concatenate([[0], *counts], dtype=np.int64).cumsum(),
        np.concatenate([stream[1] for stream in streams], dtype=np.int64),
        np.concatenate([stream[2].astype(np.float32) for stream in streams]),
    )


class Product:
    """`activation` makes it gated. `weights` are its fields of tw_linear_tensors."""

    def __init__(self, device: Device, mode: Mode, weights: dict[str, Any], activation: int | None = None) -> None:
        self._device = device
        self._weights = weights
        self._epilogue = abi.EpilogueAttrs()
        if activation is not None:
            self._epilogue = abi.EpilogueAttrs(flags=abi.EPILOGUE_GATED, activation=activation)
        packed = weights.get("weight")
        compute = abi.COMPUTE_A8 if mode.a8 and packed else abi.COMPUTE_DEFAULT
        self._attrs = abi.LinearAttrs(max_m=mode.rows, compute=compute, epilogue=ctypes.addressof(self._epilogue))
        self._key = packed._kind if packed else weights["dense_weight"].shape, compute, activation

    @classmethod
    def load(
        cls, device: Device, mode: Mode, module: Module, names: Sequence[str], activation: int | None = None
    ) -> "Product":
        title = module.prefix + ", ".join(names)
        parts = [module.matrices[name] for name in names]
        packed = [part for part in parts if isinstance(part, Packed)]
        dense = [part for part in parts if not isinstance(part, Packed)]
        weights: dict[str, Any] = {}
        if packed and dense:
            raise unsupported(f"{title} are multiplied as one, but only some of them are quantized")
        if dense:
            weights["dense_weight"] = device.upload(np.concatenate([converted(m, mode.dtype, title) for m in dense]))
        else:
            weights["weight"] = weight = _weight(device, packed, activation is not None, mode.ortho_alpha != 0, title)
            if weight.ortho is not None:
                weights |= {"ortho": weight.ortho, "ortho_alpha": host_scalar(mode.ortho_alpha)}
        sizes = [part.base.shape[0] if isinstance(part, Packed) else len(part) for part in parts]
        biases = [module.vectors.get(f"{name}.bias", np.zeros(size)) for name, size in zip(names, sizes, strict=True)]
        bias = np.concatenate([converted(part, "float32", f"the bias of {title}") for part in biases])
        if bias.any():
            weights["bias"] = device.upload(bias)
        return cls(device, mode, weights, activation)

    def step(self, x: Tensor, y: Tensor, residual: Tensor | None = None) -> Step:
        key = self._key, y.dtype
        return self._device.step("linear", self._attrs, key, x=x, y=y, residual=residual, **self._weights)


def _weight(device: Device, parts: Sequence[Packed], gated: bool, with_ortho: bool, title: str) -> Weight:
    try:
        ortho = _stacked(parts) if with_ortho else None
        return Weight([part.base for part in parts], device.name, gated=gated, ortho=ortho)
    except Error as problem:
        message = str(problem)
        if at := re.search(r"sources\[(\d+)\]: ", message):
            title, message = parts[int(at[1])].origin or title, message.replace(at[0], "")
        elif len(parts) == 1:
            title = parts[0].origin or title
        hints = "; ".join(hint for word, hint in _HINTS.items() if word in message.lower())
        raise Error(f"{title}: {message}{f' ({hints})' if hints else ''}", problem.status) from None
