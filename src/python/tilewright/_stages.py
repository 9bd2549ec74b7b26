"""The epilogue's options, which `linear` and `epilogue` share."""

import ctypes
import secrets
from numbers import Integral, Real
from typing import Any, NamedTuple

from . import abi
from ._arguments import choice, integer, real, unless_default
from ._call import Array, Call
from ._tensor import Tensor, dtype_name, merged

_ACTIVATIONS = {
    None: abi.ACTIVATION_NONE,
    "none": abi.ACTIVATION_NONE,
    "relu": abi.ACTIVATION_RELU,
    "leaky_relu": abi.ACTIVATION_LEAKY_RELU,
    "gelu": abi.ACTIVATION_GELU,
    "gelu_tanh": abi.ACTIVATION_GELU_TANH,
    "silu": abi.ACTIVATION_SILU,
    "sigmoid": abi.ACTIVATION_SIGMOID,
    "relu_squared": abi.ACTIVATION_RELU_SQUARED,
    "tanh_cap": abi.ACTIVATION_TANH_CAP,
}
_BIAS_KINDS = {"column": abi.BIAS_PER_COLUMN, "row": abi.BIAS_PER_ROW, "head": abi.BIAS_PER_HEAD}


def activation_number(activation: str | None) -> int:
    return choice(activation, "activation", _ACTIVATIONS)


def leaky_slope(slope: float | None) -> float:
    if slope is not None and ctypes.c_float(real(slope, "slope")).value == 0:
        raise ValueError(f"slope is {slope}, which is the activation 'relu'")
    return slope or 0


class Stages(NamedTuple):
    """As the caller gave them. They are part of a plan's key, and are checked when it is made."""

    activation: str | None
    slope: float | None
    gated: bool
    bias_per: str
    head_size: int | None
    dropout: float
    bit_mask: bool
    cap: float | None = None

    def attrs(self) -> abi.EpilogueAttrs:
        return abi.EpilogueAttrs(
            flags=(abi.EPILOGUE_GATED if self.gated else 0) | (abi.EPILOGUE_BIT_MASK if self.bit_mask else 0),
            activation=activation_number(self.activation),
            leaky_slope=leaky_slope(self.slope),
            bias_kind=choice(self.bias_per, "bias_per", _BIAS_KINDS),
            head_size=0 if self.head_size is None else integer(self.head_size, "head_size"),
            dropout=real(self.dropout, "dropout"),
            cap=unless_default(self.cap, "cap"),
        )

    def mask(self, call: Call, shape: tuple[int, ...]) -> tuple[Array, Tensor]:
        if self.bit_mask:
            return call.result((*shape[:-1], (shape[-1] + 7) // 8), "uint8")
        return call.result(shape, "bool")


def rng(call: Call, seed: Any, offset: int) -> Tensor:
    """From an integer, from an array that holds seed and offset, or from None for a random seed."""
    if seed is not None and not isinstance(seed, Integral):
        if offset != 0:
            raise ValueError(f"offset is {offset}, but seed is an array, which holds the offset too")
        return call.read(seed, "seed")
    seed = secrets.randbits(64) if seed is None else integer(seed, "seed", high=2**64 - 1)
    words = (ctypes.c_uint64 * 2)(seed, integer(offset, "offset", high=2**64 - 1))
    return Tensor(ctypes.addressof(words), (2,), "uint64", owner=words)


def merge_batches(operands: dict[str, Any], first: str, **own_dims: int) -> None:
    """Gives one batch dimension to the operands that have all of the first's. `own_dims` is their rank without any."""
    batches = operands[first].shape[:-2]
    if len(batches) < 2:
        return
    for name, ndim in own_dims.items():
        tensor = operands.get(name)
        if tensor is None or len(tensor.shape) <= ndim:
            continue
        label = "w" if name == "dense_weight" else name
        if tensor.shape[:-ndim] != batches:
            raise ValueError(
                f"{label} has shape {tensor.shape}; expected {tensor.shape[-ndim:]}, "
                f"or {batches + tensor.shape[-ndim:]} for the batches of {first}"
            )
        operands[name] = merged(tensor, ndim + 1, label)


def output(
    call: Call, shape: tuple[int, ...], default: str, dtype: Any, out: Array, beta: Any = 0, *, zeroed: bool = False
) -> tuple[Array, Tensor]:
    if out is None and beta is not None and not (isinstance(beta, (float, int, Real)) and beta == 0):
        raise ValueError("beta is set, but there is no out for it to scale")
    if dtype is None:
        return call.result(shape, default, out, zeroed=zeroed)
    array, tensor = call.result(shape, dtype_name(dtype), out, zeroed=zeroed)
    if tensor.dtype != dtype_name(dtype):
        raise TypeError(f"out has type {tensor.dtype}, but dtype is {dtype_name(dtype)}")
    return array, tensor
