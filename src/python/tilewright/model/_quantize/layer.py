"""Quantizes one layer, and takes the calibration text through it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._library import Error
from ..._quantizer import quantize_arrays
from .._arrays import Array, Arrays
from .._blocks import Layer, Mixture
from .._blocks.contents import Parameter, converted
from .._blocks.product import Product
from .._config import Config
from .._matrix import Module, Packed
from .calibration import Input, Stream
from .experts import ExpertRounder, Routed, assembled, listed
from .gptq import Piece, round_matrices
from .grids import Layout
from .moments import Moments, tempering
from .packing import pack
from .recipe import Plan
from .sharing import harm, shares
from .smoothing import Smoothing, column_sizes

_SMOOTHING_TOKENS = 8192  # Enough for one figure a column.


def loadable(config: Config, layer: Layer, module: Module) -> dict[str, Any]:
    """A quantized layer's tensors, as its blocks take them."""
    tensors = module.tensors
    return tensors | {
        name: assembled(config, name, shape.experts, tensors) for name, shape in layer.contents.experts.items()
    }


class LayerQuantizer:
    """`exact` is the original model's stream, if there is text, and `ours` the quantized model's, for GPTQ.

    Attributes:
        unreached: The experts that no token was routed to.
    """

    def __init__(
        self, arrays: Arrays, plan: Plan, layer: Layer, original: Module, exact: Stream | None, ours: Stream | None
    ) -> None:
        self._arrays, self._plan, self._layer, self._original = arrays, plan, layer, original
        self._exact, self._ours, self._prefix, self._recipe = exact, ours, original.prefix, plan.recipe
        self._floats = {
            name: arrays.floats(converted(dense := np.asarray(matrix), dense.dtype.name, self._prefix + name))
            for name, matrix in original.matrices.items()
        }
        self._experts = {name: listed(plan.config, name, stored) for name, stored in original.experts.items()}
        self._result = Module(self._prefix, {}, dict(original.vectors))
        self._loudness: dict[str, Array] = {}
        self._factors: dict[str, Array] = {}
        self.unreached = 0

    def run(self) -> Module:
        layer, exact, ours = self._layer, self._exact, self._ours
        if exact:
            exact.enter(layer.contents, self._original.tensors)
            if self._recipe.smoothing or not ours:
                self._listen(exact)
        for name in self._floats.keys() - self._plan.layouts.keys():
            dtype = np.asarray(self._original.matrices[name]).dtype.name
            self._result.matrices[name] = converted(
                self._arrays.host(self._floats.pop(name)), dtype, self._prefix + name
            )
        if exact and ours:
            self._by_gptq(exact, ours)
        else:
            self._to_nearest()
            if exact:
                exact.advance(layer)
        return self._result

    def _is_rounded(self, owner: Parameter) -> bool:
        return isinstance(owner, Mixture) or (isinstance(owner, Product) and owner.names[0] in self._plan.layouts)

    def _listen(self, exact: Stream) -> None:
        """Finds how loud each input is, and smooths by that."""
        arrays, config, strength = self._arrays, self._plan.config, self._recipe.smoothing
        for owner, loudness in exact.loudness(self._layer, _SMOOTHING_TOKENS if self._ours else None).items():
            if not bool(arrays.xp.isfinite(loudness).all()):
                raise Error(f"the input of {self._prefix}{_names(owner)[0]} is not finite")
            self._loudness |= dict.fromkeys(_names(owner), loudness)
        if not strength:
            return
        smoothing = Smoothing(arrays, config, self._floats, self._result.vectors, strength)
        for norm, part in zip(config.input_norms, self._layer.parts, strict=True):
            readers = [name for owner, reads_norm in exact.taps(part) if reads_norm for name in _names(owner)]
            sizes = column_sizes(arrays, (matrix for name in readers for matrix in self._to_round(name)))
            smoothing.into_norm(norm, readers, self._loudness[readers[0]], sizes)
        smoothing.into_rows(self._loudness)
        self._factors = smoothing.factors

    def _to_round(self, name: str) -> Iterator[Array]:
        """The matrices that take the input of this matrix or mixture, unless they stay dense."""
        if name in self._plan.layouts:
            yield self._floats[name]
        for expert in self._experts.get(name, ()):
            yield from map(self._arrays.floats, expert.matrices[:2])

    def _to_nearest(self) -> None:
        def rounded(name: str, matrix: Array, layout: Layout, density: float, importance: Array) -> Packed:
            selection = self._recipe.ortho_selection if round(density * matrix.size) else "residuals"
            options: dict[str, Any] = {"symmetric": layout.symmetric, "scale_dtype": layout.scale_dtype}
            try:
                own = quantize_arrays(matrix, layout.group_size, density, importance, selection=selection, **options)
            except Error as problem:
                raise Error(f"{self._prefix}{name}: {problem}", problem.status) from None
            return pack(own.codes, own.scales, own.zeros, own.group_size, own.ortho)

        def importance(name: str) -> Array:
            """One row of activations that has the squares of them all."""
            loudness = self._loudness.get(name)
            return loudness / self._factors.get(name, 1) if loudness is not None and loudness.any() else None

        for name, matrix in self._floats.items():
            layout, density = self._plan.layouts[name], self._recipe.ortho_density
            self._result.matrices[name] = rounded(name, matrix, layout, density, importance(name))
        for module, experts in self._experts.items():
            inputs = [(self._factors.get(module, 1), importance(module))] * 2 + [(1, None)]
            for expert in experts:
                for name, matrix, (factors, own) in zip(expert.names, expert.matrices, inputs, strict=True):
                    floats = converted(np.ascontiguousarray(matrix), "float32", self._prefix + name) * factors
                    self._result.matrices[name] = rounded(name, floats, self._plan.experts, 0, own)
            self._keep_biases(module)

    def _by_gptq(self, exact: Stream, ours: Stream) -> None:
        """Each product is rounded for the input that it gets from those that are rounded already."""
        contents, entries = self._layer.contents, self._entries(exact)
        ours.borrow(contents, exact)
        for parameter in contents.parameters:
            if not self._is_rounded(parameter):
                ours.load(parameter, self._result.tensors)
        for part in self._layer.parts:
            owners = [owner for owner, _ in exact.taps(part) if self._is_rounded(owner)]
            for owner in owners:
                inputs = zip(ours.inputs(part, owner), exact.inputs(part, owner, owner is owners[-1]), strict=True)
                if isinstance(owner, Mixture):
                    self._round_mixture(owner, inputs)
                    ours.load(owner, loadable(self._plan.config, self._layer, self._result))
                else:
                    self._round_product(_names(owner), inputs, entries)
                    ours.load(owner, self._result.tensors)
            ours.advance(part)

    def _entries(self, exact: Stream) -> dict[str, int]:
        """The length of each matrix's Ortho stream."""
        sizes, density = {name: matrix.size for name, matrix in self._floats.items()}, self._recipe.ortho_density
        if not (self._recipe.bits and density):
            return {name: round(density * size) for name, size in sizes.items()}
        harms: dict[str, float] = {}
        for part in self._layer.parts:
            for owner, _ in exact.taps(part):
                if isinstance(owner, Product) and self._is_rounded(owner):
                    factors = self._factors.get(owner.names[0], 1)
                    harms |= harm(self._arrays, exact, part, owner, self._original.tensors, factors)
        return shares(int(density * sum(sizes.values())), harms, sizes)

    def _round_product(
        self, names: tuple[str, ...], inputs: Iterator[tuple[Input, Input]], entries: dict[str, int]
    ) -> None:
        arrays, title, factors = self._arrays, self._prefix + names[0], self._factors.get(names[0], 1)
        pieces = [Piece(len(self._floats[name]), entries[name]) for name in names]
        moments = Moments(arrays, arrays.xp.concatenate([self._floats.pop(name) for name in names]), title)
        for ours, exact in inputs:
            shortfall = None
            if ours.residual is not None:
                shortfall = (exact.residual - ours.residual) * tempering(arrays, exact.residual)
            moments.add(ours.x, exact.x / factors, shortfall)
        outliers = self._recipe.ortho_selection == "outliers"
        (rounded,) = round_matrices(arrays, [moments.problem()], self._plan.layouts[names[0]], pieces, outliers, title)
        self._result.matrices.update(zip(names, rounded, strict=True))

    def _round_mixture(self, mixture: Mixture, inputs: Iterator[tuple[Input, Input]]) -> None:
        arrays, experts, module = self._arrays, self._experts[mixture.module], mixture.module
        chunks = zip(*((ours.x, exact.x, *ours.routes) for ours, exact in inputs), strict=True)
        routed = Routed(*map(arrays.xp.concatenate, chunks))
        self.unreached += len(experts) - int((arrays.xp.unique(routed.ids) >= 0).sum())
        factors, strength = self._factors.get(module, 1), self._recipe.smoothing
        rounder = ExpertRounder(arrays, mixture, self._plan.experts, routed, factors, strength, self._prefix)
        self._result.matrices.update(rounder(experts))
        self._keep_biases(module)

    def _keep_biases(self, module: str) -> None:
        experts, required = self._experts[module], self._layer.contents.experts[module].interleaved
        if required or any(bias.any() for expert in experts for bias in expert.biases):
            for expert in experts:
                for name, bias, matrix in zip(expert.names, expert.biases, expert.matrices, strict=True):
                    self._result.vectors[f"{name}.bias"] = converted(
                        bias, matrix.dtype.name, f"{self._prefix}{name}.bias"
                    )


def _names(owner: Parameter) -> tuple[str, ...]:
    assert isinstance(owner, (Mixture, Product))
    return (owner.module,) if isinstance(owner, Mixture) else owner.names
