"""compressed-tensors' 4-bit integers: how its settings are read, and how Tilewright writes them."""

import math
import re
from typing import Any, NamedTuple

import numpy as np

from ..._library import Error
from ..._source import Source
from .._config import HEAD, Q
from .._settings import ANY_VALUE, Harmless, Settings, unsupported
from .._tensors import FLOATS, INTEGERS, Tensors
from .base import Scheme, compiled, expect_four_bits, expect_groups, not_symmetric

# The type and the format of a Base that is unfit without its Ortho streams. Other engines validate them, and fail.
# An unknown quant_method would not do: transformers only warns of one, and runs on random weights.
_NEEDS_ORTHO = "needs-tilewright-ortho"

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


class _Group(NamedTuple):
    group_size: int
    grouping: str  # The setting which gives that size.
    act_order: bool
    symmetry: str  # The setting which says that the weights are symmetric.


class CompressedTensors(Scheme):
    parts = "weight_packed", "weight_scale", "weight_shape", "weight_zero_point", "weight_g_idx"

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        layout = settings.text("format", default="")
        self.needs_ortho = layout == _NEEDS_ORTHO
        self._groups = groups = settings.section("config_groups")
        self._targets: dict[str, _Group] = {}
        for group in map(groups.section, groups.values):
            self._targets |= dict.fromkeys(group.items("targets", str), self._read_weights(group.section("weights")))
            if not self.needs_ortho:
                (group if group.has("format") else settings).choice("format", among=["pack-quantized"])
            group.account({})
        if not self._targets:
            raise unsupported(f"{settings.describe('config_groups')}; expected groups of 4-bit weights with targets")
        self._patterns = {key: compiled(key[3:], groups) for key in self._targets if key.startswith("re:")}
        for name in settings.items("ignore", str):
            pattern = compiled(name[3:] if name.startswith("re:") else f"{re.escape(name)}$", settings)
            self._exclusions.append((pattern, f"{settings.place}ignore names {name}"))
        settings.section("sparsity_config").account(_HARMLESS_IN_SPARSITY)
        settings.account(_HARMLESS)

    def source(self, tensors: Tensors, module: str) -> Source:
        group = self.group(module)
        zeros = tensors.optional(f"{module}.weight_zero_point", INTEGERS, not group.symmetry)
        # Older releases stored a symmetric matrix's zero points too: each is 0, or 8 if they are packed.
        if group.symmetry and zeros is not None and zeros.any() and (zeros.astype(np.uint32) != 0x88888888).any():
            raise not_symmetric(group.symmetry, tensors, f"{module}.weight_zero_point")
        scales = tensors.read(f"{module}.weight_scale", FLOATS)
        source = Source.from_compressed_tensors(
            tensors.read(f"{module}.weight_packed", INTEGERS),
            scales,
            tensors.read(f"{module}.weight_shape", INTEGERS),
            zeros,
            tensors.optional(f"{module}.weight_g_idx", INTEGERS, group.act_order),
            group.group_size,
        )
        groups = math.prod(scales.shape[1:])
        return expect_groups(group.grouping, source, groups, tensors.describe(f"{module}.weight_scale"))

    def group(self, module: str) -> _Group:
        """A module's own name comes before a pattern, and that before its class."""
        for target in (module, *(key for key, pattern in self._patterns.items() if pattern.match(module)), "Linear"):
            if target in self._targets:
                return self._targets[target]
        raise Error(f"{self._groups.place[:-1]} has no target that matches {module}")

    def _read_weights(self, weights: Settings) -> _Group:
        expect_four_bits(weights, "num_bits")
        weights.choice("type", among=[_NEEDS_ORTHO if self.needs_ortho else "int"], default="int")
        strategy = weights.choice("strategy", among=("group", "channel", "tensor"), default="group")
        size = weights.integer("group_size", default=-1, low=-1)
        if strategy != "group" and size != -1:
            raise Error(f"{weights.describe('strategy')}, but {weights.describe('group_size')}")
        symmetry = f"{weights.place}symmetric is true" if weights.flag("symmetric", True) else ""
        weights.account(_HARMLESS_IN_WEIGHTS)
        act_order = weights.values.get("actorder") in (True, "group", "dynamic")
        return _Group(size, weights.describe("group_size") if weights.has("group_size") else "", act_order, symmetry)


def written_settings(group_sizes: dict[str, int], symmetric: bool, needs_ortho: bool) -> dict[str, Any]:
    """The quantization_config of layers whose matrices have these group sizes."""
    # vLLM fuses Q, K and V, and gate and up, and then finds them by their class. All five have Q's width.
    targets = {group_sizes[Q]: ["Linear"]}
    for name, size in group_sizes.items():
        if size != group_sizes[Q]:
            targets.setdefault(size, []).append(rf"re:.*\.{re.escape(name)}$")
    groups = {}
    for index, size in enumerate(targets):
        grouping = {"strategy": "channel"} if size == -1 else {"strategy": "group", "group_size": size}
        weights = {"num_bits": 4, "type": _NEEDS_ORTHO if needs_ortho else "int", "symmetric": symmetric, **grouping}
        groups[f"group_{index}"] = {"targets": targets[size], "weights": weights}
    return {
        "quant_method": "compressed-tensors",
        "format": _NEEDS_ORTHO if needs_ortho else "pack-quantized",
        "quantization_status": "compressed",
        "config_groups": groups,
        "ignore": [HEAD],
    }
