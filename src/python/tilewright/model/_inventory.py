"""Holds a checkpoint's tensors against its settings: every tensor is used, or is known to hold no weights."""

import re
from pathlib import Path

from .._library import Error
from ._config import EMBEDDING, FINAL_NORM, HEAD, Config, layer_prefix
from ._schemes import OWN_FILES, TELLTALES, Scheme
from ._settings import unsupported
from ._tensors import Tensors

ADAPTER = "adapter_config.json"
_ADAPTER_FILES = ADAPTER, "adapter_model.safetensors", "adapter_model.bin"
# Older releases of transformers saved these tables, which follow from the config.
_BUFFERS = [re.compile(r".*\.rotary_emb\.(inv_freq|original_inv_freq|cos_cached|sin_cached)")]


def refuse_adapter(folder: Path) -> None:
    for path in (folder / name for name in _ADAPTER_FILES):
        if path.exists():
            raise unsupported(
                f"{path} belongs to an adapter, such as a LoRA, which would not be applied; merge it into the weights "
                "(merge_and_unload in PEFT), or move it out of the folder to run the model without it"
            )


def packed_modules(tensors: Tensors, config: Config, scheme: Scheme | None) -> set[str]:
    """The modules that are stored at 4 bits. It refuses tensors that the settings contradict or have no use for."""
    _expect_format(tensors, scheme)
    prefixes = [layer_prefix(index) for index in range(config.layers)]
    modules = [*(prefix + name for prefix in prefixes for name in config.matrices), HEAD]
    packed = _packed(tensors, modules, scheme) if scheme else set()

    used = {EMBEDDING, FINAL_NORM, *(prefix + name for prefix in prefixes for name in config.norms)}
    for module in modules:
        parts = scheme.parts if scheme and module in packed else ("weight",)
        used.update(f"{module}.{part}" for part in (*parts, "bias"))
    if unused := sorted(name for name in tensors if name not in used and not any(b.fullmatch(name) for b in _BUFFERS)):
        layer = re.match(r"model\.layers\.(\d+)\.", unused[0])
        key = "num_hidden_layers" if layer and int(layer[1]) >= config.layers else "model_type"
        others = f", nor {len(unused) - 1} other tensors" if unused[1:] else ""
        raise Error(
            f"nothing uses {tensors.describe(unused[0])}{others}, so the files hold another model than the config "
            f"describes ({config.settings.describe(key)})"
        )
    return packed


def _expect_format(tensors: Tensors, scheme: Scheme | None) -> None:
    for name in tensors:
        module, _, part = name.rpartition(".")
        if part in TELLTALES and scheme is None:
            raise Error(
                f"{tensors.describe(name)} was quantized by {TELLTALES[part]}, but its settings are missing: "
                f"config.json has no quantization_config, and there is no {' or '.join(OWN_FILES)}"
            )
        if part in TELLTALES and scheme and part not in scheme.parts:
            raise Error(f"{tensors.describe(name)} was quantized by {TELLTALES[part]}, unlike what {scheme.place} says")
        if part in TELLTALES and f"{module}.weight" == EMBEDDING:
            raise unsupported(f"{tensors.file(name)}: {module} is quantized, which is not supported")


def _packed(tensors: Tensors, modules: list[str], scheme: Scheme) -> set[str]:
    """Writers do not always list the modules that they skipped, so the tensors decide."""
    packed = {module for module in modules if f"{module}.{scheme.parts[0]}" in tensors}
    if not packed:
        raise Error(
            f"{scheme.place} describes a quantized model, but {tensors.place} has no {scheme.parts[0]} tensor of one; "
            "remove the settings if the weights have 16 bits"
        )
    for module in sorted(packed):
        if setting := scheme.exclusion(module):
            raise Error(f"{tensors.describe(f'{module}.{scheme.parts[0]}')} is quantized, but {setting}")
    # A layer's matrix that has neither form has lost its codes, which reading it reports.
    return packed | {m for m in modules if m != HEAD and f"{m}.weight" not in tensors and not scheme.exclusion(m)}
