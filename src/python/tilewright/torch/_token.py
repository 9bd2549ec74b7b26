"""An operator takes only tensors. Each layer has a byte on its device, whose address stands for its weight, so that
layers can share compiled code."""

import weakref
from typing import Any

import torch


class Binding:
    """Lasts while its layer keeps it. It holds the byte's memory, so no other tensor can take that address."""

    def __init__(self, token: torch.Tensor, weight: Any) -> None:
        self.weight = weight
        self.address = token.data_ptr()
        self._storage = token.untyped_storage()
        _BINDINGS[self.address] = self


_BINDINGS: weakref.WeakValueDictionary[int, Binding] = weakref.WeakValueDictionary()


def weight_of(token: torch.Tensor) -> Any:
    """A Weight, or a layer's Experts."""
    binding = _BINDINGS.get(token.data_ptr())
    if binding is None:
        raise RuntimeError(
            "a Tilewright layer has changed or is gone since this call was recorded, or its buffer 'token' was copied "
            "or moved behind its back; move a layer with .to(), and neither freeze it nor copy or save a program that "
            "was exported from it"
        )
    return binding.weight
