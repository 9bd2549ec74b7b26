"""The experts' products as PyTorch operators: the whole layer, and a grouped product that has a gradient."""

import functools
import itertools
from typing import Any

import torch

from .._autograd import refuse_tangents
from .._experts import Stack
from .._moe import grouped_linear, moe
from ..torch._gates import gate_and_up
from ..torch._token import weight_of

_COLUMNS_AT_A_TIME = 4096


def whole_layer(
    x: torch.Tensor,
    token: torch.Tensor,
    ids: torch.Tensor,
    weights: torch.Tensor,
    up_bias: torch.Tensor | None,
    down_bias: torch.Tensor | None,
    activation: str,
    limit: float | None,
    compute: str | None,
) -> torch.Tensor:
    y: torch.Tensor = moe(
        x,
        weight_of(token),
        ids,
        weights,
        activation,
        up_bias=up_bias,
        down_bias=down_bias,
        limit=limit,
        compute=compute,
    )
    return y


whole_layer_operator = torch.library.custom_op("tilewright::moe", whole_layer, mutates_args=())


@whole_layer_operator.register_fake
def _(x: torch.Tensor, *others: Any) -> torch.Tensor:
    return x.new_empty(x.shape)


def _sums(x: torch.Tensor, stack: Stack, offsets: torch.Tensor, bias: Any = None, compute: str | None = None) -> Any:
    """x @ stack[e].T + bias[e], with the gate's columns and then the up projection's if the stack is gated."""
    if not stack.gated:
        return grouped_linear(x, stack, offsets, bias, compute=compute)
    product = functools.partial(grouped_linear, x, stack, offsets, compute=compute, dtype="float32")
    return gate_and_up(product, x.new_zeros(stack.shape[:2]) if bias is None else bias).to(x.dtype)


@torch.library.custom_op("tilewright::grouped_linear", mutates_args=())
def grouped_product(
    x: torch.Tensor,
    token: torch.Tensor,
    stack: str,
    columns: int,
    offsets: torch.Tensor,
    bias: torch.Tensor | None,
    compute: str | None,
) -> torch.Tensor:
    """`stack` is "up" or "down". The bias is a float32 constant."""
    y: torch.Tensor = _sums(x, getattr(weight_of(token), stack), offsets, bias, compute)
    return y


@torch.library.custom_op("tilewright::grouped_linear_backward", mutates_args=())
def _backward(
    y_gradient: torch.Tensor, token: torch.Tensor, stack: str, columns: int, offsets: torch.Tensor
) -> torch.Tensor:
    """A product with rows of the identity gives columns of an expert's matrix, on the device and a few at a time."""
    matrices = getattr(weight_of(token), stack)
    x_gradient = y_gradient.new_zeros((y_gradient.shape[0], columns))
    spans = list(itertools.pairwise(offsets.tolist()))
    experts = torch.arange(len(offsets), device=offsets.device)
    for first in range(0, columns, _COLUMNS_AT_A_TIME):
        count = min(_COLUMNS_AT_A_TIME, columns - first)
        identity = y_gradient.new_zeros((count, columns))
        identity.diagonal(first).fill_(1)
        for expert, (start, end) in enumerate(spans):
            if start < end:
                transposed = _sums(identity, matrices, (experts > expert) * count)
                x_gradient[start:end, first : first + count] = y_gradient[start:end] @ transposed.T
    return x_gradient


@grouped_product.register_fake
@_backward.register_fake
def _(x: torch.Tensor, token: torch.Tensor, stack: str, columns: int, *others: Any) -> torch.Tensor:
    return x.new_empty((x.shape[0], columns))


def _save(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    x, ctx.token, ctx.stack, _, offsets, *_ = inputs
    ctx.columns = x.shape[1]
    ctx.save_for_backward(offsets)


def _differentiate(ctx: Any, y_gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    refuse_tangents(y_gradient=y_gradient)
    x_gradient = _backward(y_gradient, ctx.token, ctx.stack, ctx.columns, *ctx.saved_tensors)
    return x_gradient, *[None] * (len(ctx.needs_input_grad) - 1)


grouped_product.register_autograd(_differentiate, setup_context=_save)
