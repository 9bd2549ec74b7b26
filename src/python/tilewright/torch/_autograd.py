"""Refusals of the derivatives that the operators lack."""

import torch
from torch.autograd import forward_ad


def refuse_tangents(**tensors: torch.Tensor | None) -> None:
    """PyTorch takes a custom operator's forward derivative for zero, without a warning."""
    for name, tensor in tensors.items():
        if tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None:  # type: ignore[no-untyped-call]
            raise NotImplementedError(f"{name} has a tangent, but Tilewright has no forward-mode derivatives (jvp)")


# torch.compile traces the backward pass even if none follows. As an operator, this fails only in one that runs.
@torch.library.custom_op("tilewright::missing_gradient", mutates_args=())
def missing_gradient(y_gradient: torch.Tensor, name: str) -> torch.Tensor:
    raise RuntimeError(f"autograd needs the gradient of {name}, but a Tilewright Linear has none; detach it")


@missing_gradient.register_fake
def _(y_gradient: torch.Tensor, name: str) -> torch.Tensor:
    return y_gradient.new_empty(())
