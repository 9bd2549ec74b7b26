"""GPTQ, AWQ and AutoRound. They share two layouts of the tensors qweight, qzeros and scales, and most of their keys."""

import dataclasses
import re

import numpy as np

from ..._source import Source
from .._settings import ANY_VALUE, Harmless, Settings
from .._tensors import FLOATS, HEAD, INTEGERS, Parts
from .base import Scheme, expect_groups, not_symmetric, read_bits
from .rules import Rules

_HOW_IT_WAS_MADE = """
    act_group_aware amp autoround_version batch_size cache_block_outputs damp_auto_increment damp_percent dataset
    enable_minmax_tuning enable_norm_bias_tuning enable_quanted_input gradient_accumulate_steps iters low_gpu_mem_usage
    lr meta minmax_lr model_file_base_name model_free model_name_or_path model_seqlen module_name_preceding_first_block
    mse nsamples pad_token_id provider scale_dtype seqlen static_groups supported_types tokenizer train_bs
    true_sequential use_quant_input
"""
_HOW_OTHER_ENGINES_RUN_IT = """
    disable_exllama do_fuse exllama_config fuse_max_seq_len max_input_length modules_to_fuse use_cuda_fp16 use_exllama
"""
_WHAT_THE_TENSORS_SHOW = "block_name_to_quantize modules_in_block_to_quantize quant_block_list to_quant_block_names"
_IDLE_AT_16_ACT_BITS = "act_data_type act_dynamic act_group_size act_sym"
_BACKENDS = """
    auto auto_trainable autoawq bitblas cuda exllama_v1 exllama_v2 gemm gemm_triton ipex machete marlin torch torch_awq
    torch_fused torch_fused_awq triton
"""
_HARMLESS: Harmless = {
    **dict.fromkeys(
        " ".join((_HOW_IT_WAS_MADE, _HOW_OTHER_ENGINES_RUN_IT, _WHAT_THE_TENSORS_SHOW, _IDLE_AT_16_ACT_BITS)).split(),
        ANY_VALUE,
    ),
    "act_bits": (16, 32),
    "backend": tuple(_BACKENDS.split()),  # Kernels that read the usual layout. AWQ's "llm-awq" means another layout.
    "data_type": ("int", "int_asym", "int_sym"),
    "is_marlin_format": (False,),
    "pack_dtype": ("int32",),
}
_BITS = "bits", "wbits", "w_bit"
_GROUP_SIZE = "group_size", "groupsize", "q_group_size"
_AUTO_ROUND_LAYOUTS = {
    "auto_round:auto_gptq": "gptq",
    "auto_round:gptq": "gptq",
    "auto_round:auto_awq": "awq",
    "auto_round:awq": "awq",
    "auto_round:gptqmodel": "gptq_v2",
    "auto_round": "gptq_v2",
}
# By the bits, either version's words of symmetric zero points. The library finds a file that is labelled as the other.
_SYMMETRIC_WORDS = {4: (0x77777777, 0x88888888), 8: (0x7F7F7F7F, 0x80808080)}


@dataclasses.dataclass(frozen=True)
class _Rule:
    """What may differ from one module to another."""

    bits: int
    group_size: int
    grouping: str = ""  # The setting which gives that size.
    act_order: bool = False
    symmetry: str = ""  # The setting which says that the weights are symmetric.
    exclusion: str | None = None  # The setting which leaves the module in 16 bits.

    def changed(self, settings: Settings, widths: tuple[int, ...]) -> "_Rule":
        return _Rule(
            read_bits(settings, *_BITS, among=widths, default=self.bits),
            settings.integer(*_GROUP_SIZE, default=self.group_size, low=-1),
            settings.describe(*_GROUP_SIZE) if settings.has(*_GROUP_SIZE) else self.grouping,
            settings.flag("desc_act", self.act_order),
            (settings.describe("sym") if settings.flag("sym") else "") if settings.has("sym") else self.symmetry,
        )


class _Qweight(Scheme):
    """`layout` is "gptq", "gptq_v2" or "awq"."""

    marks = ("qweight",)

    def __init__(self, settings: Settings, layout: str, default_group_size: int) -> None:
        super().__init__()
        self._widths = (4,) if layout == "awq" else (4, 8)
        bits = read_bits(settings, *_BITS, among=self._widths)
        self._layout = layout
        self.has_gptq_zeros = layout != "awq"
        self.parts = ("qweight", "qzeros", "scales", *(("g_idx",) if self.has_gptq_zeros else ()))
        self._writer = _gptq_writer(settings.section("meta")) if layout == "gptq" else None
        self._usual = _Rule(bits, default_group_size).changed(settings, self._widths)
        if layout == "awq":
            # transformers writes GPTQ's "sym": true into every AWQ config, where zero_point is what counts.
            symmetry = "" if settings.flag("zero_point", True) else settings.describe("zero_point")
            self._usual = dataclasses.replace(self._usual, symmetry=symmetry)
        self._rules = Rules[_Rule]()
        self._read_exceptions(settings)
        settings.account(_HARMLESS)

    def source(self, matrix: Parts) -> Source:
        rule = self._rule(matrix)
        codes, zeros = (matrix.read(part, INTEGERS) for part in ("qweight", "qzeros"))
        scales = matrix.read("scales", FLOATS)
        if rule.symmetry and not any((zeros.astype(np.uint32) == word).all() for word in _SYMMETRIC_WORDS[rule.bits]):
            raise not_symmetric(rule.symmetry, matrix, "qzeros")
        if self._layout == "awq":
            return Source.from_awq(codes, zeros, scales, rule.group_size)
        groups = matrix.optional("g_idx", INTEGERS, rule.act_order)
        version = 2 if self._layout == "gptq_v2" else 1
        source = Source.from_gptq(
            codes, zeros, scales, groups, rule.group_size, version, writer=self._writer, bits=rule.bits
        )
        return expect_groups(rule.grouping, source, len(scales), matrix.describe("scales"))

    def exclusion(self, matrix: Parts) -> str | None:
        return super().exclusion(matrix) or self._rule(matrix).exclusion

    def _rule(self, matrix: Parts) -> _Rule:
        return self._rules.find(matrix) or self._usual

    def _read_exceptions(self, settings: Settings) -> None:
        if not settings.flag("lm_head", True):
            self._exclusions.add_name(HEAD, settings.describe("lm_head"))
        self._exclude(settings, "modules_to_not_convert")
        dynamic = settings.section("dynamic")  # GPTQModel's patterns, of which "-:" marks those left in 16 bits.
        for key in dynamic.values:
            if key.startswith("-:"):
                self._exclusions.add_pattern(key[2:], f"{dynamic.place}{key} leaves it out", dynamic)
            else:
                self._rules.add_pattern(key.removeprefix("+:"), self._read_rule(dynamic.section(key)), dynamic)
        extra = settings.section("extra_config")  # AutoRound's names and patterns, of which the names come first.
        for key in sorted(extra.values, key=lambda key: not _is_name(key)):
            if _is_name(key):
                self._rules.add_within(key, self._read_rule(extra.section(key)))
            else:
                self._rules.add_pattern(f".*(?:{key})", self._read_rule(extra.section(key)), extra)

    def _read_rule(self, settings: Settings) -> _Rule:
        if settings.positive("bits", default=4) >= 16:
            settings.only(lambda key: key == "act_bits").account(_HARMLESS)
            return dataclasses.replace(self._usual, exclusion=settings.describe("bits"))
        rule = self._usual.changed(settings, self._widths)
        settings.account(_HARMLESS)
        return rule


def _is_name(key: str) -> bool:
    return re.fullmatch(r"[\w.]+", key) is not None


def _gptq_writer(meta: Settings) -> str | None:
    """Entries are such as "gptqmodel:1.4.2"."""
    for entry in meta.items("quantizer", str):
        name, _, version = re.sub("[-_]", "", entry.lower()).partition(":")
        if name == "autogptq" or (name == "gptqmodel" and not re.match(r"0\.[0-8](?!\d)", version)):
            return str(name)
    return None


def read_gptq(settings: Settings) -> Scheme:
    layout = settings.choice("checkpoint_format", "format", among=("gptq", "gptq_v2"), default="gptq")
    return _Qweight(settings, layout, -1)


def read_awq(settings: Settings) -> Scheme:
    settings.choice("version", "format", "checkpoint_format", among=["gemm"], default="gemm")
    return _Qweight(settings, "awq", 128)


def read_auto_round(settings: Settings) -> Scheme:
    packing = settings.choice("packing_format", among=_AUTO_ROUND_LAYOUTS, default="auto_round:auto_gptq")
    return _Qweight(settings, _AUTO_ROUND_LAYOUTS[packing], 128)
