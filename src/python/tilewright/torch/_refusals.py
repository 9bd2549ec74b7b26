"""Refusals of what PyTorch lets pass for a custom operator, with a wrong result."""

import torch


def refuse_meta(first: torch.Tensor, **tensors: torch.Tensor | None) -> None:
    """For a fake kernel, which runs in place of the real one if any operand is on that device."""
    for name, tensor in tensors.items():
        if tensor is not None and tensor.device.type == "meta" and first.device.type != "meta":
            raise ValueError(f"{name} is on the device meta; expected {first.device}")
