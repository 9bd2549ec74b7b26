"""What a packed layer has in the place of its `weight`."""

from typing import Any, NoReturn

import torch

_REFUSAL = (
    "a layer on Tilewright keeps its weight packed, so the values can be neither read nor changed. To merge an adapter "
    "or to use DoRA, call model.dequantize() first. If the model's own code reads a layer's weight, name that layer "
    "in from_pretrained(..., dequantize=[...])"
)


class PackedWeight:
    """Models and PEFT ask a weight for its shape, type and device. Any use of its values raises."""

    requires_grad = False
    _is_hf_initialized = True  # transformers then draws no random values for it.

    def __init__(self, shape: torch.Size, dtype: torch.dtype, device: torch.device) -> None:
        self.shape, self.dtype, self.device = shape, dtype, device

    def moved(self, fn: Any) -> "PackedWeight":
        """After `.to()` or the like, which applies that function to each tensor."""
        like = fn(torch.empty(0, dtype=self.dtype, device=self.device))
        return PackedWeight(self.shape, like.dtype, like.device)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"there is no weight.{name}: {_REFUSAL}")

    @classmethod
    def __torch_function__(cls, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError(_REFUSAL)

    __getitem__ = __matmul__ = __rmatmul__ = __add__ = __mul__ = __torch_function__

    def __repr__(self) -> str:
        return f"<a packed weight of shape {tuple(self.shape)}>"
