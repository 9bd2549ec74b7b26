"""Quantized checkpoints as ordinary transformers models, whose linear layers and experts run on Tilewright."""

import importlib.util

if _missing := [name for name in ("torch", "transformers") if importlib.util.find_spec(name) is None]:
    raise ImportError(
        f"tilewright.transformers needs {' and '.join(_missing)}: install the package with its extra, as "
        "'tilewright[transformers]'"
    )

from ._loading import from_pretrained

__all__ = ["from_pretrained"]
