"""Quantizes the linear layers of a whole model."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from torch import nn

from .._arguments import instance
from ._linear import Linear

_READ_THEIR_WEIGHTS = (nn.MultiheadAttention, nn.TransformerEncoderLayer)
_CONVOLUTIONS = (nn.Conv1d, nn.ConvTranspose1d)
_CALL_HOOKS = (
    "_forward_pre_hooks",
    "_forward_pre_hooks_with_kwargs",
    "_forward_hooks",
    "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called",
    "_backward_pre_hooks",
    "_backward_hooks",
    "_is_full_backward_hook",
)
_STATE_HOOKS = (
    "_state_dict_pre_hooks",
    "_state_dict_hooks",
    "_load_state_dict_pre_hooks",
    "_load_state_dict_post_hooks",
)


def quantize_model(model: nn.Module, skip: str | Iterable[str] = (), **options: Any) -> nn.Module:
    """Replaces each nn.Linear inside it by `Linear.from_linear`, in place. Forward and backward hooks move along.

    Subclasses of nn.Linear stay. So do the layers of nn.MultiheadAttention and nn.TransformerEncoderLayer, which read
    their `.weight`. The feed-forward layers of nn.TransformerDecoderLayer are replaced.

    Experts that are fused into one tensor stay too. A warning names them and their share of the parameters, unless
    `skip` has them.

    Save the result with `torch.save`. The `save_pretrained` of transformers refuses it.

    Args:
        skip: Modules that stay, with all that is inside them: whole names, or their last parts. Each must match.
            Skip any other layer whose parent reads its `.weight`.
    """
    if isinstance(instance(model, "model", nn.Module), nn.Linear):
        raise TypeError("model is itself an nn.Linear, which cannot be replaced in place; use Linear.from_linear")
    if isinstance(options.get("calibration"), Iterator):  # Every layer reads it.
        options["calibration"] = list(options["calibration"])
    modules = dict(model.named_modules(remove_duplicate=False))
    kept = _skipped(modules, skip)
    replacements: dict[nn.Module, Linear] = {}
    places = []
    for name, layer in modules.items():
        path, _, own = name.rpartition(".")
        if type(layer) is nn.Linear and layer not in kept and not isinstance(modules[path], _READ_THEIR_WEIGHTS):
            if layer not in replacements:
                replacements[layer] = _replacement(layer, name, options)
            places.append((modules[path], own, replacements[layer]))
    _warn_of_experts(model, kept | set(replacements))
    for parent, own, replacement in places:  # Only now, so that a failure leaves the model whole.
        setattr(parent, own, replacement)
    return model


def _warn_of_experts(model: nn.Module, settled: set[nn.Module]) -> None:
    """They are stacks of matrices outside a convolution, or matrices in a module that is named for experts."""
    left: dict[str, int] = {}
    for name, parameter in model.named_parameters():
        owner = model.get_submodule(name.rpartition(".")[0])
        is_stack = parameter.ndim == 3 and min(parameter.shape) > 1 and not isinstance(owner, _CONVOLUTIONS)
        if owner not in settled and (is_stack or (parameter.ndim == 2 and "experts." in name)):
            left[name] = parameter.numel()
    if not left:
        return
    # Layers differ only in their numbers.
    names = dict.fromkeys(".".join("*" if part.isdigit() else part for part in name.split(".")) for name in left)
    share = sum(left.values()) / sum(parameter.numel() for parameter in model.parameters())
    warnings.warn(
        f"quantize_model leaves {len(left)} tensors of experts unquantized, which hold {share:.1%} of the model's "
        f"parameters: {', '.join(names)}. It replaces only nn.Linear. Import them with tilewright.Experts, or name "
        "their modules in skip to accept this",
        stacklevel=3,
    )


def _skipped(modules: dict[str, nn.Module], skip: str | Iterable[str]) -> set[nn.Module]:
    kept: set[nn.Module] = set()
    for given in [skip] if isinstance(skip, str) or not isinstance(skip, Iterable) else skip:
        ending = "." + instance(given, "a name in skip", str)
        found = [module for name, module in modules.items() if f".{name}".endswith(ending)]
        if not found:
            raise ValueError(f"skip has {given!r}, but no name in model.named_modules() is that or ends in {ending!r}")
        kept.update(inner for module in found for inner in module.modules())
    return kept


def _replacement(layer: nn.Linear, name: str, options: dict[str, Any]) -> Linear:
    if not {"weight", "bias"} <= layer._parameters.keys():
        raise ValueError(
            f"layer {name!r} computes its parameters, as under pruning or weight_norm; undo that or skip it"
        )
    if "forward" in vars(layer) or any(getattr(layer, hooks) for hooks in _STATE_HOOKS):
        raise ValueError(f"layer {name!r} has state_dict hooks or a patched forward, which would be lost; skip it")
    replacement = Linear.from_linear(layer, **options)
    for hooks in _CALL_HOOKS:  # The same dictionaries, so that the hooks' handles still remove them.
        setattr(replacement, hooks, getattr(layer, hooks))
    return replacement
