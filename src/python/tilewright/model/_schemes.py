"""How GPTQ, AWQ and compressed-tensors checkpoints describe and name their 4-bit matrices."""

import abc
import re
from pathlib import Path

from .._library import Error
from .._source import Source
from ._settings import Settings, unsupported
from ._tensors import FLOATS, INTEGERS, Tensors


class Scheme(abc.ABC):
    codes = "qweight"  # The last part of that tensor's name.

    @abc.abstractmethod
    def source(self, tensors: Tensors, module: str) -> Source: ...


def _expect_four_bits(settings: Settings, *keys: str) -> None:
    if settings.positive(*keys) != 4:
        raise unsupported(f"{settings.describe(*keys)}; only 4 bits are supported")


def _matches(pattern: str, module: str, settings: Settings) -> bool:
    try:
        return re.match(pattern, module) is not None
    except re.error as problem:
        raise Error(f"{settings.place}{pattern} is not a regular expression: {problem}") from None


def _gptq_writer(meta: Settings) -> str | None:
    """Entries are such as "gptqmodel:1.4.2"."""
    for entry in meta.items("quantizer", str):
        name, _, version = re.sub("[-_]", "", entry.lower()).partition(":")
        if name == "autogptq" or (name == "gptqmodel" and not re.match(r"0\.[0-8](?!\d)", version)):
            return str(name)
    return None


class Gptq(Scheme):
    def __init__(self, settings: Settings) -> None:
        _expect_four_bits(settings, "bits", "wbits")
        settings.refuse("is_marlin_format", "adapter")
        settings.choice("pack_dtype", among=["int32"], default="int32")
        layout = settings.choice("checkpoint_format", "format", among=("gptq", "gptq_v2"), default="gptq")
        self._version = 2 if layout == "gptq_v2" else 1
        self._writer = _gptq_writer(settings.section("meta"))
        self._group_size = settings.integer("group_size", "groupsize", default=-1, low=-1)
        self._act_order = settings.flag("desc_act")
        self._dynamic = dynamic = settings.section("dynamic")
        # A rule that starts with "-:" leaves its modules in 16 bits, which their tensors show.
        self._rules = {rule: dynamic.section(rule) for rule in dynamic.values if not rule.startswith("-:")}
        for rule in self._rules.values():
            if rule.has("bits"):
                _expect_four_bits(rule, "bits")

    def source(self, tensors: Tensors, module: str) -> Source:
        rules = (rule for key, rule in self._rules.items() if _matches(key.removeprefix("+:"), module, self._dynamic))
        rule = next(rules, Settings({}, ""))
        return Source.from_gptq(
            tensors.read(f"{module}.qweight", INTEGERS),
            tensors.read(f"{module}.qzeros", INTEGERS),
            tensors.read(f"{module}.scales", FLOATS),
            tensors.optional(f"{module}.g_idx", INTEGERS, rule.flag("desc_act", self._act_order)),
            rule.integer("group_size", default=self._group_size, low=-1),
            self._version,
            writer=self._writer if self._version == 1 else None,
        )


class Awq(Scheme):
    def __init__(self, settings: Settings) -> None:
        _expect_four_bits(settings, "bits", "w_bit")
        settings.choice("version", "format", among=["gemm"], default="gemm")
        if settings.text("backend", default="").lower() == "llm-awq":
            raise unsupported(f"{settings.describe('backend')}, whose layout is not supported; expected autoawq")
        self._group_size = settings.integer("group_size", "q_group_size", default=128, low=-1)

    def source(self, tensors: Tensors, module: str) -> Source:
        codes, zeros = (tensors.read(f"{module}.{name}", INTEGERS) for name in ("qweight", "qzeros"))
        return Source.from_awq(codes, zeros, tensors.read(f"{module}.scales", FLOATS), self._group_size)


class CompressedTensors(Scheme):
    codes = "weight_packed"

    def __init__(self, settings: Settings) -> None:
        self._groups = groups = settings.section("config_groups")
        self._targets: dict[str, Settings] = {}
        for group in map(groups.section, groups.values):
            weights = group.section("weights")
            _expect_four_bits(weights, "num_bits")
            weights.choice("type", among=["int"], default="int")
            weights.choice("strategy", among=("group", "channel", "tensor"), default="group")
            (group if group.has("format") else settings).choice("format", among=["pack-quantized"])
            group.refuse("input_activations", "output_activations")
            self._targets |= dict.fromkeys(group.items("targets", str), weights)
        if not self._targets:
            raise unsupported(f"{settings.describe('config_groups')}; expected groups of 4-bit weights with targets")
        settings.refuse("kv_cache_scheme", "transform_config")
        settings.section("sparsity_config").choice("format", among=["dense"], default="dense")

    def source(self, tensors: Tensors, module: str) -> Source:
        weights = self._weights(module)
        return Source.from_compressed_tensors(
            tensors.read(f"{module}.weight_packed", INTEGERS),
            tensors.read(f"{module}.weight_scale", FLOATS),
            tensors.read(f"{module}.weight_shape", INTEGERS),
            tensors.optional(f"{module}.weight_zero_point", INTEGERS, not weights.flag("symmetric", True)),
            tensors.optional(
                f"{module}.weight_g_idx", INTEGERS, weights.values.get("actorder") in (True, "group", "dynamic")
            ),
            weights.integer("group_size", default=-1, low=-1),
        )

    def _weights(self, module: str) -> Settings:
        """A module's own name comes before a pattern, and that before its class."""
        patterns = [key for key in self._targets if key.startswith("re:") and _matches(key[3:], module, self._groups)]
        for target in (module, *patterns, "Linear"):
            if target in self._targets:
                return self._targets[target]
        raise Error(f"{self._groups.place[:-1]} has no target that matches {module}")


_METHODS: dict[str, type[Gptq | Awq | CompressedTensors]] = {
    "gptq": Gptq,
    "awq": Awq,
    "compressed-tensors": CompressedTensors,
}
# Older writers kept their settings in a file of their own, which did not name the method.
OWN_FILES = {"quantize_config.json": "gptq", "quant_config.json": "awq"}


def read_scheme(config: Settings, folder: Path) -> Scheme | None:
    settings, implied = config.section("quantization_config", "compression_config"), None
    for name, method in OWN_FILES.items():
        if not settings and (folder / name).exists():
            settings, implied = Settings.read(folder / name), method
    if not settings:
        return None
    return _METHODS[settings.choice("quant_method", among=_METHODS, default=implied)](settings)
