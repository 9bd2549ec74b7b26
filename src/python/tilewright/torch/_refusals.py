"""Refusals of what PyTorch lets pass for a custom operator, with a wrong result."""

import torch


def refuse_meta(first: torch.Tensor, **tensors: torch.Tensor | None) -> None:
    """For a fake kernel, which runs in place of the real one if any operand is on that device."""
    for name, tensor in tensors.items():
        if tensor is not None and tensor.device.type == "meta" and first.device.type != "meta":
            raise ValueError(f"{name} is on the device meta; expected {first.device}")


# torch.compile traces the backward pass even if none follows. As an operator, this fails only in one that runs.
@torch.library.custom_op("tilewright::missing_gradient", mutates_args=())
def missing_gradient(y_gradient: torch.Tensor, name: str) -> torch.Tensor:
    raise RuntimeError(f"autograd needs the gradient of {name}, but a Tilewright Linear has none; detach it")


@missing_gradient.register_fake
def _(y_gradient: torch.Tensor, name: str) -> torch.Tensor:
    return y_gradient.new_empty(())
