"""What a user asks of the quantizer, and what that comes to for one model."""

import bisect
import dataclasses
import math
from collections.abc import Collection, Iterable

from ..._arguments import LeftOut, choice, integer, real
from .._blocks import Contents
from .._blocks.product import Product
from .._checkpoint import Checkpoint
from .._device import element_bytes
from .grids import Layout

_USUAL_GROUPS = 128, 64, 32, 16
_SHAPE_BYTES = 16  # Of the tensor weight_shape.
# For `bits`. Below the first density, the streams' row starts are most of their size.
_SPARSEST, _DENSEST, _SMOOTHING = 0.0005, 0.02, 0.5
_NONE = LeftOut(0)


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How a model is quantized.

    Args:
        method: "rtn" rounds to nearest, and "gptq" makes up for each column's error in the later ones. By default it
            is GPTQ if there is calibration text.
        group_size: It divides every matrix's columns, as compressed-tensors requires, or is -1 for one group a row.
            By default each matrix gets the largest of 128, 64, 32 and 16 that divides its own, or else -1.
        symmetric: Stores no zero points. Experts never have any.
        ortho_density: The share of each matrix's weights that get an entry in its Ortho stream. Experts have none.
        ortho_selection: "residuals" or "outliers", as in `quantize_arrays`.
        smoothing: The strength of the smoothing for mode a8, up to 1; usually 0.5. It needs calibration text.
        bits: The most that a weight of the layers may take on average, such as 4.6. It chooses the group size, the
            Ortho density and the smoothing, unless they are given, and shares out the entries by where they help.
        int8_ends: Stores the embedding and the head in 8 bits. Otherwise they stay as they are.
    """

    method: str | None = None
    group_size: int | None = None
    symmetric: bool = False
    ortho_density: float = _NONE
    ortho_selection: str = "residuals"
    smoothing: float = _NONE
    bits: float | None = None
    int8_ends: bool = False


def _usual_size(widths: Collection[int], largest: int = _USUAL_GROUPS[0]) -> int:
    return next((size for size in _USUAL_GROUPS if size <= largest and not any(k % size for k in widths)), -1)


def _checked_size(size: int, widths: list[int]) -> int:
    if integer(size, "group_size") != -1 and (size < 16 or any(k % size for k in widths)):
        usual = [size for size in _USUAL_GROUPS if not any(k % size for k in widths)] + [-1]
        raise ValueError(
            f"group_size is {size}; it has to be 16 or more and divide rows of {' and '.join(map(str, widths))} "
            f"weights, or be -1: try {' or '.join(map(str, usual))}, or leave it out to have one chosen for each matrix"
        )
    return int(size)


def _checked(recipe: Recipe, calibrated: bool) -> Recipe:
    """In types that JSON has, and with its method."""
    method = choice(recipe.method, "method", {None: "gptq" if calibrated else "rtn", "rtn": "rtn", "gptq": "gptq"})
    density, strength = real(recipe.ortho_density, "ortho_density"), real(recipe.smoothing, "smoothing")
    for name, value in (("ortho_density", density), ("smoothing", strength)):
        if not 0 <= value <= 1:
            raise ValueError(f"{name} is {value}; expected 0 to 1")
    if not calibrated and (method == "gptq" or strength):
        raise ValueError(f"{'smoothing' if strength else 'GPTQ'} needs calibration text")
    choice(recipe.ortho_selection, "ortho_selection", {"residuals": False, "outliers": True})
    bits = None if recipe.bits is None else real(recipe.bits, "bits")
    if bits is not None and not 4 <= bits <= 16:
        raise ValueError(f"bits is {bits}; expected 4 to 16")
    if bits and calibrated and isinstance(recipe.smoothing, LeftOut):
        strength = _SMOOTHING
    symmetric, int8_ends = bool(recipe.symmetric), bool(recipe.int8_ends)
    return Recipe(method, recipe.group_size, symmetric, density, recipe.ortho_selection, strength, bits, int8_ends)


def _packed_bytes(n: int, k: int, layout: Layout) -> int:
    groups = k // layout.width(k)
    return 4 * n * math.ceil(k / 8) + 2 * n * groups + (0 if layout.symmetric else 4 * math.ceil(n / 8) * groups)


def _rounded(contents: Contents) -> dict[str, tuple[int, int]]:
    """The shapes of its matrices that go to 4 bits. The runner would keep any other in 16 bits on its device."""
    names = (name for owner in contents.parameters if isinstance(owner, Product) for name in owner.names)
    return {name: contents.matrices[name] for name in names if name not in contents.precise}


class Plan:
    """The layout of every matrix of one model.

    Attributes:
        recipe: With its defaults filled in. Its `group_size` is None if the matrices got different ones.
        layouts: Of the layers' matrices that go to 4 bits, by their names after a layer's prefix.
        experts: That of all experts. transformers reads them with one layout, and without zero points.
        dense: The names of the layers' other matrices.
    """

    def __init__(self, source: Checkpoint, recipe: Recipe, calibrated: bool) -> None:
        self._source, self.config = source, source.config
        self._layers = [layer.contents for layer in self.config.stack]
        self._shapes = [(name, shape) for contents in self._layers for name, shape in _rounded(contents).items()]
        self._expert_widths = {k for own in self._layers for e in own.experts.values() for k in (e.inner, e.hidden)}
        self.has_experts = bool(self._expert_widths)
        # Other engines convert scales to the model's type, which must not round them.
        self._scale_dtype = "bfloat16" if source._store.dtype == "bfloat16" else "float16"
        self.ends = Layout(_usual_size([self.config.hidden]), True, self._scale_dtype)

        fills = isinstance(recipe.ortho_density, LeftOut)
        self.recipe = recipe = _checked(recipe, calibrated)
        for largest in (32, 64, 128) if recipe.bits else (128,):
            self._lay_out(largest)
            if not recipe.bits or self.bits(self._stream_bytes(recipe.ortho_density)) <= recipe.bits:
                break
        self.dense = sorted({name for own in self._layers for name in own.matrices} - self.layouts.keys())
        density = self._density(recipe.bits, fills) if recipe.bits else recipe.ortho_density
        if recipe.ortho_selection == "outliers" and not density:
            raise ValueError("ortho_selection is 'outliers', but ortho_density is 0")
        sizes = set(self.group_sizes.values())
        self.recipe = dataclasses.replace(
            recipe, group_size=None if len(sizes) > 1 else min(sizes), ortho_density=density
        )

    @property
    def group_sizes(self) -> dict[str, int]:
        sizes = {name: layout.group_size for name, layout in self.layouts.items()}
        return sizes | ({"experts": self.experts.group_size} if self.has_experts else {})

    @property
    def for_a8(self) -> bool:
        """Whether GPTQ fits the model as it runs in mode a8, and not in mode a16."""
        return self.recipe.smoothing > 0

    def bits(self, stream_bytes: int) -> float:
        """As `Model.bits_per_weight` counts them."""
        return 8 * (self._base_bytes() + stream_bytes) / self._source._layer_weights

    def file_bytes(self) -> tuple[int, int]:
        """About those of the layers, and of the embedding and the head."""
        stored, small = self._source._stored, 0
        for contents in self._layers:
            small += sum(own.nbytes for name, own in stored[contents].items() if name not in contents.multiplied)
        ends = stored[self.config.ends.contents].values()
        eight = 1 + 2 / self.ends.width(self.config.hidden)
        ends_bytes = sum(own.weights * eight if self.recipe.int8_ends else own.nbytes for own in ends)
        return self._base_bytes() + self._stream_bytes(self.recipe.ortho_density) + small, math.ceil(ends_bytes)

    def _lay_out(self, largest: int) -> None:
        widths: dict[str, set[int]] = {}
        for name, (_, k) in self._shapes:
            widths.setdefault(name, set()).add(k)
        given, every = self.recipe.group_size, sorted(self._expert_widths.union(*widths.values()))

        def layout(own: Iterable[int], symmetric: bool) -> Layout:
            size = _usual_size([*own], largest) if given is None else _checked_size(given, every)
            return Layout(size, symmetric, self._scale_dtype, self.for_a8)

        self.layouts = {name: layout(own, self.recipe.symmetric) for name, own in widths.items()}
        self.experts = layout(self._expert_widths, True)

    def _base_bytes(self) -> int:
        total = sum(_packed_bytes(*shape, self.layouts[name]) for name, shape in self._shapes)
        for contents in self._layers:
            stored = self._source._stored[contents]
            total += sum(stored[name].nbytes for name in contents.matrices if name not in self.layouts)
            for count, inner, hidden, biased in contents.experts.values():
                bias_bytes = element_bytes(self._source._store.dtype) if biased else 0
                for n, k in ((inner, hidden), (inner, hidden), (hidden, inner)):
                    total += count * (_packed_bytes(n, k, self.experts) + _SHAPE_BYTES + n * bias_bytes)
        return total

    def _stream_bytes(self, density: float) -> int:
        """The most, at that density."""
        entry = 4 if all(k <= 2**16 for _, (_, k) in self._shapes) else 6
        return sum(4 * (n + 1) + entry * math.ceil(density * n * k) for _, (n, k) in self._shapes) if density else 0

    def _density(self, bits: float, fills: bool) -> float:
        """The given one, or with `fills` what the bits leave room for beside Base, in steps of 0.001%."""
        given, base = self.recipe.ortho_density, self._base_bytes()
        room = bits * self._source._layer_weights / 8 - base
        if self._stream_bytes(given) > room:
            least = math.ceil(1000 * self.bits(self._stream_bytes(given))) / 1000
            raise ValueError(f"bits is {bits}, but with these options the model takes {least} at least")
        if not fills:
            return given
        steps = range(round(_SPARSEST * 1e5), round(_DENSEST * 1e5) + 1)
        fitting = bisect.bisect_right(steps, room, key=lambda step: self._stream_bytes(step / 1e5))
        return steps[fitting - 1] / 1e5 if fitting else 0.0
