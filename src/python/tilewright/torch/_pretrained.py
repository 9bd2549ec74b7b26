"""Keeps transformers' `save_pretrained` from losing packed layers.

Its files hold only plain tensors, and `from_pretrained` would put random weights in the place of these layers. So a
model from `tilewright.transformers` is saved by its quantizer, and any other that has one is refused before anything is
written. The check wraps the method of the base class: a layer does not know the models that contain it, and
transformers has no hook that runs before it starts to write. Other models are saved as before.
"""

import functools
import inspect
import sys
from typing import Any

from torch import nn

_GUARDED: set[type] = set()


def guard_save_pretrained(layer_type: type[nn.Module]) -> None:
    """It imports nothing: a program that has not imported transformers has none of its models."""
    base: Any = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", None)
    if base is None or base in _GUARDED:
        return
    _GUARDED.add(base)
    save = base.save_pretrained

    @functools.wraps(save)
    def guarded(self: nn.Module, *arguments: Any, **options: Any) -> Any:
        call = inspect.signature(save).bind(self, *arguments, **options)
        state = call.arguments.get("state_dict")
        if not getattr(self, "_hf_peft_config_loaded", False):  # Then only the adapters are saved.
            if own := getattr(getattr(self, "hf_quantizer", None), "save_tilewright_model", None):
                return own(save, call)
            for name, layer in self.named_modules():
                if isinstance(layer, layer_type) and (state is None or f"{name}._extra_state" in state):
                    raise NotImplementedError(_refusal(name))
        return save(self, *arguments, **options)

    base.save_pretrained = guarded


def _refusal(name: str) -> str:
    return (
        f"save_pretrained cannot store Tilewright's 4-bit layers, such as {name!r}, and from_pretrained could not load "
        "them. Use torch.save(model.state_dict(), path); to load that, call quantize_model on the float model with "
        "the same skip, then load_state_dict. For a 4-bit model folder, run `python -m tilewright quantize` on the "
        "float model's folder. A model from tilewright.transformers.from_pretrained can be saved, but only whole."
    )
