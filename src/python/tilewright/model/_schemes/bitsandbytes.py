"""bitsandbytes' NF4, with or without double quantization."""

import json

import numpy as np

from ..._library import Error
from ..._source import Source
from .._settings import ANY_VALUE, Harmless, Settings, unsupported
from .._tensors import BYTES, FLOATS, Parts
from .base import Scheme

_STATE = "weight.quant_state.bitsandbytes__nf4"
_NESTED = "weight.nested_absmax", "weight.nested_quant_map"
_IDLE_AT_4_BITS = "llm_int8_enable_fp32_cpu_offload", "llm_int8_has_fp16_weight", "llm_int8_threshold"
_HARMLESS: Harmless = {
    **dict.fromkeys((*_IDLE_AT_4_BITS, "bnb_4bit_compute_dtype", "bnb_4bit_quant_storage"), ANY_VALUE),
    **dict.fromkeys(("load_in_4bit", "_load_in_4bit"), (True,)),
    **dict.fromkeys(("load_in_8bit", "_load_in_8bit"), (False,)),
}
_HARMLESS_IN_STATE: Harmless = {
    "dtype": ANY_VALUE,
    "nested_blocksize": (256,),
    "nested_dtype": ("float32",),
    "quant_type": ("nf4",),
}


class BitsAndBytes(Scheme):
    parts = "weight", "weight.absmax", "weight.quant_map", _STATE, *_NESTED
    marks = ("weight.absmax",)

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        if settings.flag("load_in_8bit"):
            raise unsupported(f"{settings.describe('load_in_8bit')}, which is not supported; expected 4-bit NF4")
        settings.choice("bnb_4bit_quant_type", among=["nf4"])
        self._nested = settings.flag("bnb_4bit_use_double_quant")
        self._exclude(settings, "llm_int8_skip_modules")
        settings.account(_HARMLESS)

    def parts_of(self, matrix: Parts) -> tuple[str, ...]:
        return self.parts if self._nested else self.parts[: -len(_NESTED)]

    def source(self, matrix: Parts) -> Source:
        state = _read_state(matrix)
        nested_absmax, nested_map = (matrix.optional(part, FLOATS, self._nested) for part in _NESTED)
        offset = state.items("nested_offset", float)[:1] if self._nested else []
        source = Source.from_nf4(
            # bnb_4bit_quant_storage may give the same bytes another type.
            matrix.read("weight", (*BYTES, "I8", *FLOATS)).reshape(-1).view(np.uint8).reshape(-1, 1),
            matrix.read("weight.absmax", BYTES if self._nested else FLOATS),
            state.items("shape", int),
            matrix.read("weight.quant_map", FLOATS),
            blocksize=state.integer("blocksize"),
            nested_absmax=nested_absmax,
            nested_quant_map=nested_map,
            nested_offset=offset[0] if offset else None,
        )
        state.account(_HARMLESS_IN_STATE)
        return source


def _read_state(matrix: Parts) -> Settings:
    try:
        values = json.loads(matrix.read(_STATE, BYTES).tobytes())
    except (ValueError, RecursionError):
        values = None
    if not isinstance(values, dict):
        raise Error(f"{matrix.describe(_STATE)} is not a JSON object")
    return Settings(values, f"{matrix.describe(_STATE)}: ")
