"""The epilogue alone, and its gradients."""

from typing import Any

from ._call import Array, Call, as_rows
from ._stages import Stages, merge_batches, output, rng


def epilogue(
    x: Array,
    bias: Array = None,
    activation: str | None = None,
    dropout: float = 0.0,
    seed: int | Array = None,
    return_mask: bool = False,
    *,
    residual: Array = None,
    alpha: float | Array = 1.0,
    beta: float | Array = 0.0,
    offset: int = 0,
    gated: bool = False,
    slope: float | None = None,
    cap: float | None = None,
    bias_per: str = "column",
    head_size: int | None = None,
    bit_mask: bool = False,
    dtype: Any = None,
    out: Array = None,
    overlap: bool = False,
) -> Array:
    """alpha * dropout(activation(x + bias)) + beta * out + residual, in FP32 and rounded once.

    Args:
        x: [..., N], float16, bfloat16 or float32.
        bias: [N]. With `bias_per="row"` it is [M], and with "head" [N / head_size]. For an x of
            [..., M, N] it may have all those first dimensions too.
        activation: "relu", "leaky_relu" (with `slope`, by default 0.01), "gelu", "gelu_tanh", "silu", "sigmoid",
            "relu_squared", or "tanh_cap", which is cap * tanh(v / cap).
        dropout: The probability of dropping an element. What is kept is divided by 1 - dropout.
        seed: With `offset`, it decides the mask on every device. By default it is random. An int64 array of seed and
            offset on the GPU is read when the kernel runs, so that a replayed graph can draw anew.
        return_mask: Returns (y, mask): bool, True where kept, or with `bit_mask` uint8 with a bit for each element.
        alpha: A number, or one float32 element. So is `beta`.
        gated: y has N / 2 columns: the activation of the first half times the second.
        dtype: Of y. By default that of x.
        out: Takes y. It may be x or the residual.
        overlap: Lets the kernel start before the preceding one has ended, where a GPU can.
    """
    call = Call(x, "x")
    given = call.first
    stages = Stages(activation, slope, gated, bias_per, head_size, dropout, bit_mask, cap)
    shape = given.shape and (*given.shape[:-1], given.shape[-1] // (2 if gated else 1))
    y, view = output(call, shape, given.dtype, dtype, out, beta)
    operands = {
        "x": given,
        "y": view,
        "bias": call.optional(bias, "bias"),
        "residual": call.optional(residual, "residual"),
        "alpha": call.scalar(alpha, "alpha", 1),
        "beta": call.scalar(beta, "beta", 0),
        "rng": rng(call, seed, offset) if dropout else None,
    }
    if return_mask and shape:
        mask, operands["mask"] = stages.mask(call, shape)
    merge_batches(operands, "x", bias=1)
    as_rows(operands, "x", ("x", "y", "residual", "mask"), ("bias",) if bias_per == "row" else ())
    call.run("epilogue", (stages, given.shape[-1], given.dtype, view.dtype), stages.attrs, operands, overlap)
    return (y, mask) if return_mask else y


def epilogue_backward(
    y_gradient: Array,
    x: Array = None,
    bias: Array = None,
    activation: str | None = None,
    dropout: float = 0.0,
    seed: int | Array = None,
    *,
    mask: Array = None,
    alpha: float | Array = 1.0,
    offset: int = 0,
    gated: bool = False,
    slope: float | None = None,
    cap: float | None = None,
    bias_per: str = "column",
    head_size: int | None = None,
    bit_mask: bool = False,
    overlap: bool = False,
) -> tuple[Array, Array]:
    """The gradients of x and of the bias, in their types; the second is None without a bias.

    The other arguments are those of the forward call. Dropout needs its `seed` or its `mask`. `x` may be left out if
    there is neither an activation nor a gate.
    """
    call = Call(y_gradient, "y_gradient")
    given = call.first
    stages = Stages(activation, slope, gated, bias_per, head_size, dropout, bit_mask, cap)
    inputs = call.optional(x, "x")
    biases = call.optional(bias, "bias")
    x_gradient, view = call.result((inputs or given).shape, (inputs or given).dtype)
    operands = {
        "y_gradient": given,
        "x": inputs,
        "bias": biases,
        "alpha": call.scalar(alpha, "alpha", 1),
        "rng": None if seed is None else rng(call, seed, offset),
        "mask": call.optional(mask, "mask"),
        "x_gradient": view,
    }
    bias_gradient = None
    if biases is not None:
        bias_gradient, operands["bias_gradient"] = call.result(biases.shape, biases.dtype)
    by_row = ("bias", "bias_gradient") if bias_per == "row" else ()
    merge_batches(operands, "y_gradient", bias=1, bias_gradient=1)
    as_rows(operands, "y_gradient", ("y_gradient", "x", "mask", "x_gradient"), by_row)
    call.run("epilogue_backward", (stages, given.shape[-1], given.dtype), stages.attrs, operands, overlap)
    return x_gradient, bias_gradient
