"""Finds how a checkpoint describes and names its quantized matrices. A new method is a Scheme and a row of _METHODS."""

from collections.abc import Callable
from pathlib import Path

from ..._library import Error
from .._settings import Settings, unsupported
from .._tensors import FLOATS, Tensors
from .base import Scheme
from .bitsandbytes import BitsAndBytes
from .compressed_tensors import CompressedTensors
from .floats import Fp8, Mxfp4
from .modelopt import ModelOpt
from .qweight import read_auto_round, read_awq, read_gptq

__all__ = ["OWN_FILES", "Scheme", "expect_format", "read_scheme"]

_METHODS: dict[str, Callable[[Settings], Scheme]] = {
    "gptq": read_gptq,
    "awq": read_awq,
    "auto-round": read_auto_round,
    "compressed-tensors": CompressedTensors,
    "fp8": Fp8,
    "mxfp4": Mxfp4,
    "modelopt": ModelOpt,
    "bitsandbytes": BitsAndBytes,
}
# Writers also keep their settings in a file of their own. Some do not name the method there.
OWN_FILES = {
    "quantize_config.json": "gptq",
    "quant_config.json": "awq",
    "hf_quant_config.json": "modelopt",
    "quantization_config.json": None,
}
# The ends of tensors' names that show a format, whatever the settings say.
_TELLTALES = {
    ".qweight": "GPTQ or AWQ",
    ".weight_packed": "compressed-tensors",
    ".biases": "MLX",
    ".absmax": "bitsandbytes",
    ".weight_scale_inv": "FP8",
    ".weight_scale_2": "ModelOpt",
    "_proj_blocks": "MXFP4",
    ".weight_scale": "compressed-tensors, ModelOpt or FP8",
}


def read_scheme(config: Settings, folder: Path) -> Scheme | None:
    """From all the files that have settings, since each engine reads another of them."""
    if config.values.get("quantization"):
        raise unsupported(
            f"{config.describe('quantization')}, as in a model that MLX quantized, whose layout is not supported; "
            "start from its 16-bit original"
        )
    own = {name: Settings.read(folder / name, optional=True) for name in OWN_FILES}
    keys = "quantization_config", "compression_config"
    settings = Settings.joined([config.section(*keys), config.section("text_config").section(*keys), *own.values()], "")
    if not settings:
        return None
    implied = next((OWN_FILES[name] for name in own if own[name]), None)
    method = settings.choice("quant_method", "method", among=_METHODS, default=implied)
    place = settings.place.rstrip(".: ")
    if method == "modelopt":  # Its own file has most keys one level down.
        outer = settings.only(lambda key: key not in ("quantization", "quant_method", "method"))
        settings = Settings.joined([outer, settings.section("quantization")], settings.place)
    scheme = _METHODS[method](settings)
    scheme.place = place
    return scheme


def expect_format(tensors: Tensors, scheme: Scheme | None) -> None:
    """Refuses tensors of another method than the settings name, and settings that no tensor follows."""
    for ending, method in _TELLTALES.items():
        name = next((name for name in tensors if name.endswith(ending)), None)
        if name and scheme is None:
            raise Error(
                f"{tensors.describe(name)} was quantized by {method}, but its settings are missing: "
                f"config.json has no quantization_config, and there is no {' or '.join(OWN_FILES)}"
            )
        if name and scheme and not name.endswith(scheme.parts):
            raise Error(f"{tensors.describe(name)} was quantized by {method}, unlike what {scheme.place} says")
    if scheme and scheme.has_weights and all(tensors.entry(name).kind in FLOATS for name in tensors):
        raise Error(
            f"{scheme.place} describes a quantized model, but {tensors.place} has no {scheme.parts[0]} tensor of one; "
            "remove the settings if the weights have 16 bits"
        )
