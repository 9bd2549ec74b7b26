"""compressed-tensors' integers, FP8, NVFP4 and MXFP4: how its settings are read, and how Tilewright writes them."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._library import Error
from ..._source import Source
from .._settings import ANY_VALUE, Harmless, Settings, unsupported
from .._tensors import BYTES, E4M3, EMBEDDING, FLOATS, INTEGERS, Parts
from .base import Scheme, expect_groups, not_symmetric, read_bits, read_cache
from .floats import expect_block_size, fp8_source
from .rules import Rules

# The type and the format of a Base that is unfit without its Ortho streams. Other engines validate them, and fail.
# An unknown quant_method would not do: transformers only warns of one, and runs on random weights.
_NEEDS_ORTHO = "needs-tilewright-ortho"
# The type of experts that are plain integers, but that transformers would skip, and replace by random ones.
_NEEDS_READER = "int-experts-for-tilewright"

_HARMLESS: Harmless = dict.fromkeys(
    ("global_compression_ratio", "provider", "quantization_status", "version"), ANY_VALUE
)
_HARMLESS_IN_WEIGHTS: Harmless = {
    **dict.fromkeys(("observer", "observer_kwargs", "scale_dtype", "zp_dtype"), ANY_VALUE),
    "actorder": (False, True, "dynamic", "group", "static", "weight"),
    "dynamic": (False,),
}
# Zeros that are stored like any other weight.
_HARMLESS_IN_SPARSITY: Harmless = {
    **dict.fromkeys(("global_sparsity", "ignore", "registry_requires_subclass"), ANY_VALUE),
    **dict.fromkeys(("sparsity_structure", "targets"), ANY_VALUE),
    "format": ("dense",),
}
# Activations keep the model's type, which is at least as exact as any way to quantize them.
_ABOUT_ACTIVATIONS = "block_structure dynamic group_size num_bits strategy symmetric type"
_HARMLESS_IN_ACTIVATIONS: Harmless = {**_HARMLESS_IN_WEIGHTS, **dict.fromkeys(_ABOUT_ACTIVATIONS.split(), ANY_VALUE)}
_ACTIVATION_PARTS = "input_scale", "input_zero_point", "input_global_scale"


class _Encoding(NamedTuple):
    bits: tuple[int, ...]
    strategies: tuple[str, ...]  # The default first.
    parts: tuple[str, ...]
    group_size: int | None = None  # If it allows only one.


_SCALED = "weight_scale", "weight_zero_point"
_INTEGER_STRATEGIES = "group", "channel", "tensor"
_WORDS = _Encoding((4, 8), _INTEGER_STRATEGIES, ("weight_packed", *_SCALED, "weight_shape", "weight_g_idx"))
_INT8 = _Encoding((8,), _INTEGER_STRATEGIES, ("weight", *_SCALED, "weight_g_idx"))
_FP8 = _Encoding((8,), ("tensor", "channel", "block"), ("weight", *_SCALED))
_NVFP4 = _Encoding((4,), ("tensor_group",), ("weight_packed", *_SCALED, "weight_global_scale"), 16)
_MXFP4 = _Encoding((4,), ("group",), ("weight_packed", *_SCALED), 32)
# By the format, and then by the weights' type.
_FORMATS = {
    "pack-quantized": {"int": _WORDS, _NEEDS_READER: _WORDS},
    "int-quantized": {"int": _INT8},
    "float-quantized": {"float": _FP8},
    "naive-quantized": {"int": _INT8, "float": _FP8},
    "nvfp4-pack-quantized": {"float": _NVFP4},
    "mxfp4-pack-quantized": {"float": _MXFP4},
}


class _Group(NamedTuple):
    encoding: _Encoding
    bits: int
    strategy: str
    group_size: int
    grouping: str  # The setting which says what a scale covers.
    act_order: bool
    symmetry: str  # The setting which says that the weights are symmetric.
    idle_parts: tuple[str, ...]


class CompressedTensors(Scheme):
    parts = *_WORDS.parts, "weight_global_scale"
    marks = ("weight_packed",)

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.needs_ortho = settings.text("format", default="") == _NEEDS_ORTHO
        self.cache = read_cache(settings.section("kv_cache_scheme"))
        self._groups = groups = settings.section("config_groups")
        self._targets: dict[str, _Group] = {}
        for group in map(groups.section, groups.values):
            self._targets |= dict.fromkeys(group.items("targets", str), self._read_group(group, settings))
            group.account({})
        self.has_weights = bool(self._targets)
        if not self._targets and (groups or not self.cache):
            raise unsupported(f"{settings.describe('config_groups')}; expected groups of weights with targets")
        self._patterns = Rules[str]()
        for key in sorted(key for key in self._targets if key.startswith("re:")):  # The order of its own reader.
            self._patterns.add_pattern(key[3:], key, groups)
        for name in settings.items("ignore", str):
            setting = f"{settings.place}ignore names {name}"
            if name.startswith("re:"):
                self._exclusions.add_pattern(name[3:], setting, settings)
            else:
                self._exclusions.add_name(name, setting)
        settings.section("sparsity_config").account(_HARMLESS_IN_SPARSITY)
        settings.account(_HARMLESS)

    def parts_of(self, matrix: Parts) -> tuple[str, ...]:
        group = self.group(matrix)
        return group.encoding.parts + group.idle_parts

    def source(self, matrix: Parts) -> Source:
        group = self.group(matrix)
        zeros = matrix.optional("weight_zero_point", (*INTEGERS, *E4M3), not group.symmetry)
        # Older releases stored a symmetric matrix's zero points too: each is 0, or half the range if they are packed.
        middles = 0x88888888 if group.bits == 4 else 0x80808080
        if group.symmetry and zeros is not None and zeros.any() and (zeros.astype(np.uint32) != middles).any():
            raise not_symmetric(group.symmetry, matrix, "weight_zero_point")
        if group.encoding is _FP8:
            return fp8_source(matrix, "weight_scale", group.strategy, group.grouping)
        if group.encoding is _MXFP4:
            return Source.from_mxfp4(matrix.read("weight_packed", BYTES), matrix.read("weight_scale", BYTES))
        if group.encoding is _NVFP4:
            codes, scales = matrix.read("weight_packed", BYTES), matrix.read("weight_scale", E4M3)
            global_scale = matrix.read("weight_global_scale", FLOATS)
            return Source.from_nvfp4(codes, scales, global_scale, writer="compressed_tensors")

        in_words = group.encoding is _WORDS
        scales = matrix.read("weight_scale", FLOATS)
        codes = matrix.read("weight_packed", INTEGERS) if in_words else matrix.read("weight", ("I8",))
        shape = matrix.read("weight_shape", INTEGERS) if in_words else codes.shape
        groups = matrix.optional("weight_g_idx", INTEGERS, group.act_order)
        source = Source.from_compressed_tensors(codes, scales, shape, zeros, groups, group.group_size, bits=group.bits)
        return expect_groups(group.grouping, source, math.prod(scales.shape[1:]), matrix.describe("weight_scale"))

    def group(self, matrix: Parts) -> _Group:
        """A module's own name comes before a pattern, and that before its class."""
        own_class = "Embedding" if matrix.module == EMBEDDING else "Linear"
        for target in (*matrix.spellings, self._patterns.find(matrix), own_class):
            if target in self._targets:
                return self._targets[target]
        raise Error(f"{self._groups.place[:-1]} has no target that matches {matrix.module}")

    def _read_group(self, group: Settings, settings: Settings) -> _Group:
        weights, activations = group.section("weights"), group.section("input_activations")
        types = {_NEEDS_ORTHO: _WORDS}
        if not self.needs_ortho or group.has("format"):
            types = _FORMATS[(group if group.has("format") else settings).choice("format", among=_FORMATS)]
        encoding = types[weights.choice("type", among=types, default="int")]
        bits = read_bits(weights, "num_bits", among=encoding.bits)
        strategy = weights.choice("strategy", among=encoding.strategies, default=encoding.strategies[0])
        size = weights.integer("group_size", default=-1, low=-1)
        if "group" not in strategy and size != -1:
            raise Error(f"{weights.describe('strategy')}, but {weights.describe('group_size')}")
        if encoding.group_size not in (None, size):
            raise unsupported(f"{weights.describe('group_size')}; expected {encoding.group_size} in this format")
        if strategy == "block":
            expect_block_size(weights, "block_structure")
        symmetry = f"{weights.place}symmetric is true" if weights.flag("symmetric", True) else ""
        if not symmetry and "weight_g_idx" not in encoding.parts:
            raise unsupported(f"{weights.describe('symmetric')}, but floats with zero points are not supported")
        weights.account(_HARMLESS_IN_WEIGHTS)
        activations.account(_HARMLESS_IN_ACTIVATIONS)
        act_order = weights.values.get("actorder") in (True, "group", "dynamic")
        key = "strategy" if encoding is _FP8 else "group_size"
        grouping = weights.describe(key) if weights.has(key) or encoding is _FP8 else ""
        idle = _ACTIVATION_PARTS if activations else ()
        return _Group(encoding, bits, strategy, size, grouping, act_order, symmetry, idle)


class Written(NamedTuple):
    """A config group of integers. Unless it is `for_others`, other engines refuse the model."""

    targets: list[str]
    group_size: int
    symmetric: bool
    bits: int = 4
    for_others: bool = True


def written_settings(groups: list[Written], ignored: list[str], needs_ortho: bool) -> dict[str, Any]:
    """A quantization_config."""
    written = {}
    for index, (targets, size, symmetric, bits, for_others) in enumerate(groups):
        grouping = {"strategy": "channel"} if size == -1 else {"strategy": "group", "group_size": size}
        kind = _NEEDS_ORTHO if needs_ortho and bits == 4 else "int" if for_others else _NEEDS_READER
        weights = {"num_bits": bits, "type": kind, "symmetric": symmetric, **grouping}
        # transformers cannot load an embedding whose codes are packed into words.
        own_format = {"format": "int-quantized"} if bits == 8 else {}
        written[f"group_{index}"] = {"targets": targets, "weights": weights, **own_format}
    return {
        "quant_method": "compressed-tensors",
        "format": _NEEDS_ORTHO if needs_ortho else "pack-quantized",
        "quantization_status": "compressed",
        "config_groups": written,
        "ignore": ignored,
    }
