"""Norms, and the gate that multiplies an output by an activation."""

from typing import Any

from . import abi
from ._arguments import choice, real
from ._call import Array, Call, as_rows
from ._stages import activation_number, output

_GATES = {"silu": 0, "sigmoid": abi.NORM_SIGMOID_GATE}


def rms_norm(
    x: Array,
    weight: Array = None,
    epsilon: float = 1e-6,
    residual: Array = None,
    *,
    return_sum: bool = False,
    one_plus: bool = False,
    before_residual: bool = False,
    subtract_mean: bool = False,
    bias: Array = None,
    gate: Array = None,
    gate_activation: str = "silu",
    scale: float = 1.0,
    dtype: Any = None,
    out: Array = None,
    sum_out: Array = None,
    overlap: bool = False,
) -> Array:
    """v / sqrt(mean(v ** 2) + epsilon) * weight + bias along the last dimension, where v = x + residual.

    Args:
        x: [..., N], float16, bfloat16 or float32. A view [T, heads, D] normalises each head.
        return_sum: Returns (y, v), with v in the residual's type. y is then that of the rounded v.
        one_plus: Multiplies by 1 + weight, as Gemma 3 and Qwen3.5 do.
        before_residual: Normalises x alone, and adds the residual afterwards.
        subtract_mean: Takes its mean from v first, as `layer_norm` does.
        gate: Shaped like x. The norm is multiplied by its `gate_activation`, "silu" or "sigmoid".
        scale: Multiplies y, last of all.
        dtype: Of y. By default that of x.
        out: Takes y, and `sum_out` takes v. Each may be x, the residual or the gate.
    """
    call = Call(x, "x")
    given = call.first
    if real(epsilon, "epsilon") == 0:
        raise ValueError("epsilon is 0; expected 2^-126 to 1")
    if real(scale, "scale") == 0:
        raise ValueError("scale is 0; expected any other finite number")
    flags = (
        choice(gate_activation, "gate_activation", _GATES)
        | (abi.NORM_ONE_PLUS_WEIGHT if one_plus else 0)
        | (abi.NORM_BEFORE_RESIDUAL if before_residual else 0)
        | (abi.NORM_SUBTRACT_MEAN if subtract_mean else 0)
    )
    y, view = output(call, given.shape, given.dtype, dtype, out)
    added = call.optional(residual, "residual")
    operands = {
        "x": given,
        "y": view,
        "weight": call.optional(weight, "weight"),
        "residual": added,
        "bias": call.optional(bias, "bias"),
        "gate": call.optional(gate, "gate"),
    }
    if sum_out is not None:
        operands["sum"] = call.write(sum_out, "sum_out")
    elif return_sum:
        sum_out, operands["sum"] = call.result(given.shape, (added or given).dtype)
    as_rows(operands, "x", ("x", "y", "residual", "sum", "gate"))
    key = (flags, float(epsilon), float(scale))
    call.run("rms_norm", key, lambda: abi.RmsNormAttrs(flags=flags, epsilon=epsilon, scale=scale), operands, overlap)
    return (y, sum_out) if return_sum else y


def layer_norm(
    x: Array, weight: Array = None, bias: Array = None, epsilon: float = 1e-5, residual: Array = None, **options: Any
) -> Array:
    """(v - mean(v)) / sqrt(variance(v) + epsilon) * weight + bias, where v = x + residual. Options are `rms_norm`'s."""
    return rms_norm(x, weight, epsilon, residual, subtract_mean=True, bias=bias, **options)


def gate(
    x: Array,
    gate: Array,
    activation: str | None = "sigmoid",
    *,
    residual: Array = None,
    dtype: Any = None,
    out: Array = None,
    overlap: bool = False,
) -> Array:
    """x * activation(gate) + residual.

    Args:
        x: [..., N], float16, bfloat16 or float32.
        gate: Shaped like x, or [..., 1].
        activation: Any of `epilogue` that needs no slope or cap.
        dtype: Of y. By default that of x.
        out: Takes y. It may be any of the inputs that has its shape.
    """
    call = Call(x, "x")
    number = activation_number(activation)
    y, view = output(call, call.first.shape, call.first.dtype, dtype, out)
    operands = {
        "x": call.first,
        "gate": call.read(gate, "gate"),
        "y": view,
        "residual": call.optional(residual, "residual"),
    }
    as_rows(operands, "x", ("x", "gate", "y", "residual"))
    call.run("gate", number, lambda: abi.GateAttrs(activation=number), operands, overlap)
    return y
