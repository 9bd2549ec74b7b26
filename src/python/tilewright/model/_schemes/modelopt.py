"""NVIDIA's Model Optimizer: NVFP4 and FP8, for the whole model or module by module."""

from typing import NamedTuple

from ..._library import Error
from ..._source import Source
from .._settings import ANY_VALUE, Harmless, Settings, unsupported
from .._tensors import BYTES, E4M3, FLOATS, Parts, Tensors
from .base import Scheme, read_cache
from .floats import fp8_source

# For each quant_algo, what its FP8 scales cover, or None for NVFP4.
_ALGORITHMS = {
    "nvfp4": None,
    "w4a16_nvfp4": None,
    "fp8": "tensor",
    "fp8_per_channel_per_token": "channel",
    "fp8_pb_wo": "block",
}
_HARMLESS: Harmless = {
    # config_groups restates quant_algo for other engines.
    **dict.fromkeys(("config_groups", "producer", "quant_library"), ANY_VALUE),
    **dict.fromkeys(("has_zero_point", "pre_quant_scale"), (False,)),
}


class _Rule(NamedTuple):
    fp8_strategy: str | None
    setting: str


class ModelOpt(Scheme):
    parts = "weight", "weight_scale", "input_scale", "weight_scale_2"

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        if isinstance(settings.values.get("kv_cache_scheme"), dict):
            self.cache = read_cache(settings.section("kv_cache_scheme"))
        keys = ["kv_cache_quant_algo", *([] if self.cache else ["kv_cache_scheme"])]
        if settings.choice(*keys, among=["fp8", "none"], default="none") == "fp8":
            self.cache = settings.describe(*keys)

        self._rules: dict[str, _Rule] = {}  # By the name of a module, or of one that contains it.
        self.has_weights = settings.has("quant_algo") or not self.cache
        if self.has_weights and settings.text("quant_algo").lower() != "mixed_precision":
            self._rules[""] = _read_rule(settings)
        elif self.has_weights:
            layers = settings.section("quantized_layers")
            for name in layers.values:
                self._rules[name] = _read_rule(layer := layers.section(name))
                layer.account(_HARMLESS)
        self._exclude(settings, "exclude_modules", "ignore")
        settings.account({**_HARMLESS, "group_size": (16,)})

    def parts_of(self, matrix: Parts) -> tuple[str, ...]:
        return self.parts[:-1] if self._rule(matrix).fp8_strategy else self.parts

    def source(self, matrix: Parts) -> Source:
        rule = self._rule(matrix)
        if rule.fp8_strategy:
            return fp8_source(matrix, "weight_scale", rule.fp8_strategy, rule.setting)
        codes, scales = matrix.read("weight", BYTES), matrix.read("weight_scale", E4M3)
        return Source.from_nvfp4(codes, scales, matrix.read("weight_scale_2", FLOATS), writer="modelopt")

    def cache_scales(self, tensors: Tensors, attention: str) -> tuple[str, str] | None:
        """It stores none for a cache that is cast to FP8 as it is."""
        names = f"{attention}.k_proj.k_scale", f"{attention}.v_proj.v_scale"
        return names if self.cache and any(name in tensors for name in names) else None

    def _rule(self, matrix: Parts) -> _Rule:
        for words in (name.split(".") for name in matrix.spellings):
            for count in range(len(words), -1, -1):
                if rule := self._rules.get(".".join(words[:count])):
                    return rule
        raise Error(f"quantized_layers in {self.place} lacks {matrix.module}, which has no 16-bit weight either")


def _read_rule(settings: Settings) -> _Rule:
    strategy = _ALGORITHMS[settings.choice("quant_algo", among=_ALGORITHMS)]
    size = 128 if strategy == "block" else 16
    if settings.integer("group_size", default=size) != size:
        raise unsupported(f"{settings.describe('group_size')}, which is not supported; expected {size}")
    return _Rule(strategy, settings.describe("quant_algo"))
