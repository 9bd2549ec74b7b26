"""The methods "fp8" and "mxfp4", and the FP8 matrices of other methods."""

import numpy as np

from ..._library import Error
from ..._source import Source
from .._settings import ANY_VALUE, Harmless, Settings, unsupported
from .._tensors import BYTES, E4M3, FLOATS, Parts, Tensors
from .base import Scheme

_BLOCK = 128
_HARMLESS_IN_FP8: Harmless = {
    "activation_scheme": ("dynamic", "static"),  # Activations keep the model's type.
    "act_per_tensor": ANY_VALUE,
    "dequantize": ANY_VALUE,
    "expert_dtype": ("fp8",),
    "fmt": ("e4m3",),
    "modules_to_convert": ANY_VALUE,
    "scale_fmt": ("float", "ue8m0"),
    "weight_per_tensor": (False,),
}


def expect_block_size(settings: Settings, key: str) -> None:
    if settings.items(key, int)[:2] != [_BLOCK] * 2 or settings.values[key] != [_BLOCK] * 2:
        raise unsupported(f"{settings.describe(key)}, which is not supported; expected {[_BLOCK] * 2}")


def fp8_source(matrix: Parts, part: str, strategy: str | None, setting: str) -> Source:
    """`setting` says that there is a scale for the "tensor", each "channel" or each "block". None allows them all."""
    codes, scales = matrix.read("weight", E4M3), matrix.read(part, (*FLOATS, "F8_E8M0"))
    if scales.itemsize == 1:
        scales = scales.astype(np.float32)
    if strategy is not None:
        n, k = Source.from_fp8(codes, scales).shape
        shape = {"tensor": (1,), "channel": (n, 1), "block": (-(-n // _BLOCK), -(-k // _BLOCK))}[strategy]
        # Writers differ in the extents of 1 that they keep.
        if scales.squeeze().shape != tuple(extent for extent in shape if extent != 1):
            raise Error(f"{setting}, but {matrix.describe(part)} has shape {scales.shape}; expected {shape}")
        scales = scales.reshape(shape)
    return Source.from_fp8(codes, scales)


class Fp8(Scheme):
    parts = "weight", "weight_scale_inv", "weight_scale", "input_scale", "activation_scale"

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._blocks = settings.describe("weight_block_size") if settings.has("weight_block_size") else ""
        if self._blocks:
            expect_block_size(settings, "weight_block_size")
        if settings.has("kv_cache_scheme"):
            settings.choice("kv_cache_scheme", among=["static"])
            self.cache = settings.describe("kv_cache_scheme")
        self._exclude(settings, "modules_to_not_convert", "ignored_layers")
        settings.account(_HARMLESS_IN_FP8)

    def parts_of(self, matrix: Parts) -> tuple[str, ...]:
        """Either name of the scales means the same."""
        scales = "weight_scale" if "weight_scale" in matrix else "weight_scale_inv"
        return "weight", scales, "input_scale", "activation_scale"

    def source(self, matrix: Parts) -> Source:
        return fp8_source(matrix, self.parts_of(matrix)[1], "block" if self._blocks else None, self._blocks)

    def cache_scales(self, tensors: Tensors, attention: str) -> tuple[str, str] | None:
        both = f"{attention}.kv_scale"  # The first writers kept one scale for keys and values.
        return (both, both) if self.cache and both in tensors else super().cache_scales(tensors, attention)


class Mxfp4(Scheme):
    """gpt-oss's stacks of experts."""

    parts = "blocks", "scales"
    marks = ("blocks",)

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._exclude(settings, "modules_to_not_convert")
        settings.account({"dequantize": ANY_VALUE})

    def source(self, matrix: Parts) -> Source:
        return Source.from_mxfp4(matrix.read("blocks", BYTES), matrix.read("scales", BYTES))
