"""The modules that hold a loaded model's packed weights."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from ..model._blocks.product import _stacked
from ..model._matrix import Packed
from ..torch._linear import Linear
from ..torch._packed import PackedModule
from ._files import shared_tensor
from ._stand_in import PackedWeight


class LoadedModule(PackedModule[Any]):
    """`place` is its name in the model, for as long as it has the weights that the checkpoint has there."""

    place: str | None

    def has_state(self, state: Any) -> bool:
        return state is self._state or _same(state, self._state)

    def _change(self, state: dict[str, Any], packed: Any) -> None:
        if not self.has_state(state):
            self.place = None
        super()._change(state, packed)


class PackedLinear(LoadedModule, Linear, nn.Linear):  # type: ignore[misc]
    """It is an nn.Linear too, since PEFT adapts no layer of a class that it does not know."""

    weight: Any
    _keep = staticmethod(shared_tensor)

    def __init__(self, matrix: Packed, like: nn.Module, device: torch.device, compute: str | None) -> None:
        """`like` is transformers' layer, with its bias."""
        stored: Any = like
        super().__init__(matrix.base, stored.bias, device=device, ortho=_stacked([matrix]), compute=compute)
        self.weight = PackedWeight(stored.weight.shape, stored.weight.dtype, self.token.device)

    def dense(self, dtype: torch.dtype) -> nn.Linear:
        layer = nn.Linear(self.in_features, self.out_features, False, "meta")
        # Frozen, as the packed one was, so that an adapter's training goes on unchanged.
        layer.weight = nn.Parameter(self.dequantize().to(self.token.device, dtype), False)
        if self.bias is not None:
            layer.bias = nn.Parameter(self.bias.detach().to(dtype), self.bias.requires_grad)
        return layer.train(self.training)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> "PackedLinear":
        super()._apply(fn, recurse)
        self.weight = self.weight.moved(fn)
        return self


def _same(first: Any, second: Any) -> bool:
    """For states, and the lists and tensors in them."""
    if type(first) is not type(second):
        return False
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(_same(first[key], second[key]) for key in first)
    if isinstance(first, (list, tuple)):
        return len(first) == len(second) and all(map(_same, first, second))
    if isinstance(first, torch.Tensor):
        return (first.dtype, first.shape) == (second.dtype, second.shape) and torch.equal(first, second)
    return bool(first == second)
