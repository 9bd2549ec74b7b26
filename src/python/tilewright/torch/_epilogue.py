"""The epilogue as a PyTorch operator."""

from typing import Any

import torch

from .. import _epilogue
from .._arguments import real
from .._autograd import refuse_tangents
from ._refusals import refuse_meta

# The default keeps programs that were exported without a cap working.
_OPTIONS = (
    "str? activation, float dropout, float alpha, bool gated, float? slope, str bias_per, int? head_size, "
    "float? cap=None"
)
_NAMES = [option.split()[1].partition("=")[0] for option in _OPTIONS.split(", ")]


def _named(options: tuple[Any, ...]) -> dict[str, Any]:
    return dict(zip(_NAMES, options, strict=False))  # PyTorch leaves out a last option that has its default.


@torch.library.custom_op(
    "tilewright::epilogue",
    mutates_args=(),
    schema=f"(Tensor x, Tensor? bias, Tensor? residual, Tensor? seed, {_OPTIONS}) -> Tensor",
)
def _forward(x: torch.Tensor, bias: Any, residual: Any, seed: Any, *options: Any) -> Any:
    return _epilogue.epilogue(x, bias, residual=residual, seed=seed, **_named(options))


@_forward.register_fake
def _(x: torch.Tensor, bias: Any, residual: Any, seed: Any, *options: Any) -> torch.Tensor:
    refuse_meta(x, bias=bias, residual=residual)
    return x.new_empty((*x.shape[:-1], x.shape[-1] // (2 if _named(options)["gated"] else 1)))


@torch.library.custom_op(
    "tilewright::epilogue_backward",
    mutates_args=(),
    schema=f"(Tensor y_gradient, Tensor? x, Tensor? bias, Tensor? seed, {_OPTIONS}) -> (Tensor, Tensor)",
)
def _backward(y_gradient: torch.Tensor, x: Any, bias: Any, seed: Any, *options: Any) -> Any:
    of_x, of_bias = _epilogue.epilogue_backward(_mergeable(y_gradient), x, bias, seed=seed, **_named(options))
    return of_x, of_x.new_empty(0) if of_bias is None else of_bias


@_backward.register_fake
def _(y_gradient: torch.Tensor, x: Any, bias: Any, seed: Any, *options: Any) -> tuple[torch.Tensor, torch.Tensor]:
    like = y_gradient if x is None else x
    return like.new_empty(like.shape), like.new_empty(0) if bias is None else bias.new_empty(bias.shape)


def _mergeable(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.dim() <= 3 else tensor.contiguous()


def _save(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    x, bias, residual, seed, *ctx.options = inputs
    named = _named(ctx.options)
    ctx.residual_dtype = None if residual is None else residual.dtype
    ctx.save_for_backward(x if named["activation"] or named["gated"] else None, bias, seed)


def _differentiate(ctx: Any, y_gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    refuse_tangents(y_gradient=y_gradient)
    x, bias, seed = ctx.saved_tensors
    of_x, of_bias = _backward(y_gradient, x, bias, seed, *ctx.options)
    of_residual = None if ctx.residual_dtype is None else y_gradient.to(ctx.residual_dtype)
    return of_x, None if bias is None else of_bias, of_residual, None, *[None] * len(_NAMES)


_forward.register_autograd(_differentiate, setup_context=_save)


def epilogue(
    x: torch.Tensor,
    bias: torch.Tensor | None = None,
    activation: str | None = None,
    dropout: float = 0.0,
    *,
    residual: torch.Tensor | None = None,
    training: bool = True,
    alpha: float = 1.0,
    gated: bool = False,
    slope: float | None = None,
    bias_per: str = "column",
    head_size: int | None = None,
    cap: float | None = None,
) -> torch.Tensor:
    """`tilewright.epilogue`, with gradients for x, the bias and the residual.

    Dropout applies only in `training`. Its seed comes from PyTorch's generator, and is saved in place of a mask.
    `alpha` is a number. There are no forward-mode derivatives.
    """
    refuse_tangents(x=x, bias=bias, residual=residual)
    # The operator would turn a tensor into a number, and lose its gradient.
    alpha, dropout = real(alpha, "alpha"), real(dropout, "dropout") if training else 0.0
    slope = None if slope is None else real(slope, "slope")
    cap = None if cap is None else real(cap, "cap")
    seed = torch.randint(2**62, (2,), device=x.device) if dropout else None
    residual = None if residual is None else _mergeable(residual)
    options = (activation, dropout, alpha, gated, slope, bias_per, head_size, cap)
    y: torch.Tensor = _forward(_mergeable(x), bias, residual, seed, *options)
    return y
