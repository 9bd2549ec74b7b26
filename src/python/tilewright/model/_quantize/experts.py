"""A mixture's experts, each calibrated on the tokens that are routed to it, and saved as modules of its own."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._experts import Stack
from ..._moe import _EXPERT_ACTIVATIONS, grouped_linear
from ..._source import Source
from .._arrays import Array, Arrays
from .._blocks import Mixture
from .._blocks.contents import converted
from .._config import Config
from .._matrix import ExpertMatrices, Packed
from .gptq import Piece, round_matrices
from .grids import Layout
from .moments import Moments, Problem, column_squares
from .smoothing import balance, column_sizes

_BATCH_PIECES = 128  # The most that a batch's weights and moments take, in units of `Arrays.piece`.
_MOST_ELEMENTS = 2**28
_ACTIVATIONS = {number: name for name, number in _EXPERT_ACTIVATIONS.items()}


class Expert(NamedTuple):
    """In host memory. The biases are zeros if it has none."""

    names: tuple[str, ...]  # Of gate, up and down.
    matrices: tuple[NDArray[Any], ...]
    biases: tuple[NDArray[np.float32], ...]


class Routed(NamedTuple):
    """A mixture's input for all tokens, in this model and the original, and this model's routes."""

    x: Array
    original: Array
    ids: Array
    weights: Array


def expert_names(config: Config, module: str, index: int) -> tuple[str, ...]:
    return tuple(f"{module}.experts.{index}.{name}".lstrip(".") for name in config.expert_names)


def listed(config: Config, module: str, stored: ExpertMatrices) -> list[Expert]:
    experts = []
    for index, (up, down) in enumerate(zip(stored.up, stored.down, strict=True)):
        if stored.gate:
            halves = [stored.gate[index].codes, up.codes]
        else:
            halves = [up.codes[0::2], up.codes[1::2]] if stored.fused == "interleaved" else np.split(up.codes, 2)
        hidden, inner = down.shape
        up_bias = np.zeros(2 * inner, np.float32) if stored.up_bias is None else stored.up_bias[index].copy()
        down_bias = np.zeros(hidden, np.float32) if stored.down_bias is None else stored.down_bias[index]
        biases = *np.split(up_bias, 2), down_bias
        experts.append(Expert(expert_names(config, module, index), (*halves, down.codes), biases))
    return experts


def assembled(config: Config, module: str, count: int, tensors: Mapping[str, Any]) -> ExpertMatrices:
    """From the quantized modules, as a Mixture loads them."""
    names = list(zip(*(expert_names(config, module, index) for index in range(count)), strict=True))
    gate, up, down = ([tensors[name].base for name in own] for own in names)
    up_bias = down_bias = None
    if f"{names[0][0]}.bias" in tensors:
        biases = [np.stack([tensors[f"{name}.bias"] for name in own]).astype(np.float32) for own in names]
        up_bias, down_bias = np.concatenate(biases[:2], 1), biases[2]
    return ExpertMatrices(gate, up, down, None, up_bias, down_bias, f"the experts of {module}")


class ExpertRounder:
    """GPTQ for batches of experts. `factors` are those that smoothing has put on the mixture's input."""

    def __init__(
        self,
        arrays: Arrays,
        mixture: Mixture,
        layout: Layout,
        routed: Routed,
        factors: Array,
        strength: float,
        prefix: str,
    ) -> None:
        self._arrays, self._mixture, self._layout, self._routed = arrays, mixture, layout, routed
        self._factors, self._prefix = factors, prefix
        self._strength = 0 if mixture.limit else strength  # A clamped up projection cannot be scaled.

    def __call__(self, experts: Sequence[Expert]) -> Iterator[tuple[str, Packed]]:
        """It also divides the biases of up, in place, if it smooths down's input."""
        inner, hidden = experts[0].matrices[0].shape
        room = min(_BATCH_PIECES * self._arrays.piece, _MOST_ELEMENTS)
        count = max(room // (hidden + inner) ** 2, 1)
        for first in range(0, len(experts), count):
            batch = dict(enumerate(experts[first : first + count], first))
            ups, later = zip(*(self._up_problem(index, expert) for index, expert in batch.items()), strict=True)
            pairs = self._rounded(ups, [Piece(inner)] * 2)
            downs = [
                self._down_problem(*own, pair, *rest)
                for own, pair, rest in zip(batch.items(), pairs, later, strict=True)
            ]
            for expert, pair, down in zip(batch.values(), pairs, self._rounded(downs, [Piece(hidden)]), strict=True):
                yield from zip(expert.names, pair + down, strict=True)

    def _rounded(self, problems: Sequence[Problem], pieces: list[Piece]) -> list[list[Packed]]:
        name = f"an expert of {self._prefix}{self._mixture.module}"
        return round_matrices(self._arrays, problems, self._layout, pieces, False, name)

    def _tokens(self, index: int) -> tuple[Array, Array]:
        """Its rows, and a column of their weights in the mixture, which also weigh their errors."""
        rows, places = self._arrays.xp.nonzero(self._routed.ids == index)
        return rows, self._routed.weights[rows, places][:, None]

    def _up_problem(self, index: int, expert: Expert) -> tuple[Problem, tuple[Array, Array]]:
        """With it come the original's weighted input to down, and down's matrix. Both are smoothed."""
        arrays, (rows, weights), title = self._arrays, self._tokens(index), self._prefix + expert.names[1]
        gate, up, down = (
            arrays.floats(converted(matrix, matrix.dtype.name, self._prefix + name))
            for name, matrix in zip(expert.names, expert.matrices, strict=True)
        )
        original = self._routed.original[rows]
        wanted = self._inner([Source.from_dense(gate), Source.from_dense(up)], expert, original) * weights
        if self._strength and rows.size >= up.shape[0]:  # Fewer tokens say too little about each column.
            loudness = arrays.xp.sqrt(column_squares(arrays, wanted))
            factors = balance(arrays, loudness, column_sizes(arrays, [down]), self._strength)
            up, down, wanted = up / factors[:, None], down * factors, wanted / factors
            expert.biases[1][:] /= arrays.host(factors)
        moments = Moments(arrays, arrays.xp.concatenate([gate, up]) * self._factors, title)
        if rows.size:
            moments.add(self._routed.x[rows] * weights, original * weights / self._factors)
        return moments.problem(), (wanted, down)

    def _down_problem(self, index: int, expert: Expert, pair: list[Packed], wanted: Array, down: Array) -> Problem:
        (rows, weights), moments = self._tokens(index), Moments(self._arrays, down, self._prefix + expert.names[2])
        if rows.size:
            moments.add(self._inner([own.base for own in pair], expert, self._routed.x[rows]) * weights, wanted)
        return moments.problem()

    def _inner(self, pair: list[Source], expert: Expert, x: Array) -> Array:
        arrays, mixture = self._arrays, self._mixture
        if not len(x):
            return arrays.xp.zeros((0, pair[0].shape[0]), "float32")
        offsets, bias = arrays.xp.asarray([0, len(x)], "int32"), arrays.floats(np.concatenate(expert.biases[:2])[None])
        arrays.trim()
        with Stack(pair[:1], arrays.place, up=pair[1:]) as stack:
            inner = grouped_linear(
                x, stack, offsets, bias, _ACTIVATIONS[mixture.activation], limit=mixture.limit or None
            )
            arrays.wait()  # Before the stack is freed.
        return inner
