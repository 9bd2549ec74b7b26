"""The product with a packed weight as a PyTorch operator, and its gradients."""

from typing import Any

import torch

from .._autograd import refuse_tangents
from .._epilogue import epilogue_backward
from .._linear import linear
from .._linear_backward import linear_backward
from ._gates import gate_and_up
from ._refusals import refuse_meta
from ._token import weight_of


@torch.library.custom_op("tilewright::linear", mutates_args=())
def linear_operator(
    x: torch.Tensor,
    token: torch.Tensor,
    columns: int,
    bias: torch.Tensor | None,
    residual: torch.Tensor | None,
    smoothing: torch.Tensor | None,
    activation: str | None,
    compute: str | None,
    ortho_alpha: float,
    gated: bool = False,  # The weight's own setting, which a tracer cannot look up.
) -> torch.Tensor:
    y: torch.Tensor = linear(x, weight_of(token), bias, activation, residual, compute, ortho_alpha, smoothing=smoothing)
    return y


@linear_operator.register_fake
def _(x: torch.Tensor, token: torch.Tensor, columns: int, bias: Any, residual: Any, *others: Any) -> torch.Tensor:
    refuse_meta(x, token=token, bias=bias, residual=residual)
    return x.new_empty((x.shape[0], columns))


@torch.library.custom_op("tilewright::linear_sums_gradient", mutates_args=())
def _sums_gradient(
    y_gradient: torch.Tensor,
    x: torch.Tensor,
    token: torch.Tensor,
    bias: torch.Tensor | None,
    smoothing: torch.Tensor | None,
    activation: str | None,
    compute: str | None,
    ortho_alpha: float,
    gated: bool,
) -> torch.Tensor:
    """That of what goes into the activation and the gate. The fused kernel stored none of it, so it is made again."""
    weight = weight_of(token)

    def product(added: torch.Tensor | None) -> Any:
        return linear(x, weight, added, None, None, compute, ortho_alpha, smoothing=smoothing, dtype="float32")

    sums = gate_and_up(product, x.new_zeros(weight.shape[0]) if bias is None else bias) if gated else product(bias)
    gradient: torch.Tensor = epilogue_backward(y_gradient.float(), sums, None, activation, gated=gated)[0]
    return gradient


@_sums_gradient.register_fake
def _(y_gradient: torch.Tensor, *others: Any) -> torch.Tensor:
    rows, columns = y_gradient.shape
    return y_gradient.new_empty((rows, columns * (2 if others[-1] else 1)), dtype=torch.float32)


@torch.library.custom_op("tilewright::linear_backward", mutates_args=())
def _backward(y_gradient: torch.Tensor, token: torch.Tensor, columns: int, ortho_alpha: float) -> torch.Tensor:
    x_gradient: torch.Tensor = linear_backward(y_gradient.contiguous(), weight_of(token), ortho_alpha)
    return x_gradient


@_backward.register_fake
def _(y_gradient: torch.Tensor, token: torch.Tensor, columns: int, ortho_alpha: float) -> torch.Tensor:
    return y_gradient.new_empty((y_gradient.shape[0], columns))


def _save(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    # The layer's own constants may come from inference mode, and save_for_backward refuses such tensors.
    x, ctx.token, _, bias, _, ctx.smoothing, activation, compute, ctx.ortho_alpha, gated = inputs
    ctx.columns, ctx.bias_dtype = x.shape[1], None if bias is None else bias.dtype
    ctx.stages = (activation, compute, ctx.ortho_alpha, gated) if gated or activation not in (None, "none") else None
    if ctx.stages and (ctx.needs_input_grad[0] or ctx.needs_input_grad[3]):
        ctx.save_for_backward(x, bias)


def _differentiate(ctx: Any, y_gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    refuse_tangents(y_gradient=y_gradient)
    needs_x, _, _, needs_bias, needs_residual, *others = ctx.needs_input_grad
    of_sums, of_x, of_bias = y_gradient, None, None
    if ctx.stages and (needs_x or needs_bias):
        x, bias = ctx.saved_tensors
        of_sums = _sums_gradient(y_gradient, x, ctx.token, bias, ctx.smoothing, *ctx.stages)
    if needs_x:
        of_x = _backward(of_sums.to(y_gradient.dtype), ctx.token, ctx.columns, ctx.ortho_alpha)
        if ctx.smoothing is not None:
            of_x = (of_x / ctx.smoothing.float()).to(y_gradient.dtype)
    if needs_bias:
        of_bias = of_sums.sum(0, dtype=torch.float32).to(ctx.bias_dtype)
    return of_x, None, None, of_bias, y_gradient if needs_residual else None, *[None] * len(others)


linear_operator.register_autograd(_differentiate, setup_context=_save)
