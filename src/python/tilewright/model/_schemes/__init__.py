"""Finds how a checkpoint describes and names its 4-bit matrices. A new method is a Scheme and a row of _METHODS."""

from collections.abc import Callable
from pathlib import Path

from .._settings import Settings, unsupported
from .base import Scheme
from .compressed_tensors import CompressedTensors
from .qweight import read_auto_round, read_awq, read_gptq

__all__ = ["OWN_FILES", "TELLTALES", "Scheme", "read_scheme"]

_METHODS: dict[str, Callable[[Settings], Scheme]] = {
    "gptq": read_gptq,
    "awq": read_awq,
    "auto-round": read_auto_round,
    "compressed-tensors": CompressedTensors,
}
# Writers also keep their settings in a file of their own. Older ones did not name the method there.
OWN_FILES = {"quantize_config.json": "gptq", "quant_config.json": "awq", "quantization_config.json": None}
# The last parts of tensors' names that show a format, whatever the settings say.
TELLTALES = {
    "qweight": "GPTQ or AWQ",
    "weight_packed": "compressed-tensors",
    "biases": "MLX",
    "absmax": "bitsandbytes",
    "weight_scale_inv": "FP8",
}


def read_scheme(config: Settings, folder: Path) -> Scheme | None:
    """From all the files that have settings, since each engine reads another of them."""
    if config.values.get("quantization"):
        raise unsupported(
            f"{config.describe('quantization')}, as in a model that MLX quantized, whose layout is not supported; "
            "start from its 16-bit original"
        )
    own = {name: Settings.read(folder / name, optional=True) for name in OWN_FILES}
    settings = Settings.joined([config.section("quantization_config", "compression_config"), *own.values()], "")
    if not settings:
        return None
    implied = next((OWN_FILES[name] for name in own if own[name]), None)
    scheme = _METHODS[settings.choice("quant_method", "method", among=_METHODS, default=implied)](settings)
    scheme.place = settings.place.rstrip(".: ")
    return scheme
