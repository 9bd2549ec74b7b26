"""Keeps PyTorch's autograd from taking a call's derivative for zero. It is imported only once a tensor has been seen.

The library writes through raw addresses, which autograd cannot follow. So whatever a call writes is joined to the
inputs that require a gradient, by a node that raises if a backward pass reaches it.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import torch
from torch.autograd import forward_ad

Named = Sequence[tuple[str, Any]]

# A uint8 cache holds FP8 numbers but can have no history, so its storage carries a tensor that has.
_HISTORY = "_tilewright_history"


class _NoTangent(torch.autograd.Function):
    """PyTorch calls `jvp` if a tangent reaches it at any level of nested transforms. `unpack_dual` sees only one."""

    generate_vmap_rule = True

    @staticmethod
    def forward(tensor: torch.Tensor, name: str) -> torch.Tensor:
        return torch.empty(0, device="cpu")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.argument = inputs[1]

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> NoReturn:
        raise NotImplementedError(f"{ctx.argument} has a tangent, but Tilewright has no forward-mode derivatives (jvp)")


def refuse_tangents(**tensors: torch.Tensor | None) -> None:
    """Forward mode needs its derivative during the call, so the refusal cannot wait."""
    if forward_ad._current_level >= 0:
        # The compiler would inline the probe, and drop its `jvp`.
        probe = torch.compiler.disable(_probe) if torch.compiler.is_compiling() else _probe  # type: ignore[no-untyped-call]
        probe(tensors)


def _probe(tensors: dict[str, torch.Tensor | None]) -> None:
    for name, tensor in tensors.items():
        if tensor is not None:
            _NoTangent.apply(tensor, name)


class _NoGradient(torch.autograd.Function):
    """Becomes the history of the first `count` tensors. Its edges to the others keep autograd from pruning it."""

    @staticmethod
    def forward(ctx: Any, message: str, count: int, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ctx.message = message
        ctx.set_materialize_grads(False)
        ctx.mark_dirty(*tensors[:count])
        return tensors[:count]

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> NoReturn:
        raise RuntimeError(ctx.message)


def source(tensor: torch.Tensor) -> torch.Tensor | None:
    """What a result that is computed from this tensor must be joined to, if anything."""
    if not torch.is_grad_enabled():
        return None
    if tensor.dtype is torch.uint8:
        return getattr(tensor.untyped_storage(), _HISTORY, None)
    return tensor if tensor.requires_grad else None


def whole(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor that it is a view of, or itself."""
    return tensor if tensor._base is None else tensor._base


def check_outputs(sources: Named, outputs: Named) -> None:
    """Before anything is written."""
    for name, array in outputs:
        if _is_float(array) and array.is_inference():
            raise ValueError(
                f"{name} was made in inference mode, so autograd cannot note that it comes from {_names(sources)}, "
                "which requires a gradient; call under torch.inference_mode() or torch.no_grad()"
            )


def refuse_backward(operation: str, sources: Named, outputs: Named) -> None:
    """Makes a backward pass through the outputs raise. Indices, counts and rounded integers have no derivative."""
    floats = [array for _, array in outputs if _is_float(array)]
    raw = [array for _, array in outputs if isinstance(array, torch.Tensor) and array.dtype is torch.uint8]
    # A function may change several tensors only if none is a view. Views take their history from the whole.
    targets = list({id(tensor): tensor for tensor in map(whole, floats)}.values())
    if raw:
        targets.append(torch.empty(0, device="cpu"))
    if not targets:
        return
    message = (
        f"a backward pass reached a result of Tilewright's {operation}, which has no gradient for {_names(sources)}; "
        "detach the inputs, call it under torch.no_grad(), or use the Linear or epilogue of tilewright.torch"
    )
    inputs = [_with_history(tensor) for _, tensor in sources]
    _NoGradient.apply(message, len(targets), *targets, *inputs)
    for tensor in raw:
        setattr(tensor.untyped_storage(), _HISTORY, targets[-1])
    for tensor in floats:
        # PyTorch would refuse any later use of a changed view from `split` or `unbind`, for fear of a wrong gradient.
        if tensor._base is not None:
            torch._C._autograd._set_creation_meta(tensor, torch._C._autograd.CreationMeta.DEFAULT)


def _with_history(tensor: torch.Tensor) -> torch.Tensor:
    """A view from `split` or `unbind` loses its history when any part of the whole is written."""
    try:
        _ = tensor.grad_fn
    except RuntimeError:
        return whole(tensor)
    return tensor


def _is_float(array: Any) -> bool:
    return isinstance(array, torch.Tensor) and array.is_floating_point()


def _names(tensors: Iterable[tuple[str, Any]]) -> str:
    return " and ".join(dict.fromkeys(name for name, _ in tensors))
