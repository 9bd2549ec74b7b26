"""Smoothing: loud inputs are divided by factors, and their columns of weights multiplied by them.

Mode a8 then gets flatter rows of x. The divisions fold into norms and into the rows of other matrices, so the model
computes the same, at the same cost, in any engine.
"""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays import Array, Arrays
from .._blocks.attention import MODULE, OUT, V
from .._blocks.contents import converted
from .._config import Config
from .._matrix import Module

_VALUES = V, f"{MODULE}.qkv_proj"  # The matrices whose last rows may be V.
_LEAST = 0.03  # Of the median. A column that is all but unused gets no extreme factor.
# So many median mean squares are added to each input's. Which ordinary inputs are louder depends on the text, and
# factors that follow it only make the weights of a group uneven.
_BACKGROUND = 2


def column_sizes(arrays: Arrays, matrices: Iterable[Array]) -> Array:
    """The norm of each column, after each row is brought to one norm, as its own scales do."""
    xp, total = arrays.xp, 0
    for matrix in matrices:
        squares = xp.square(matrix)
        total += (1 / xp.maximum(squares.sum(1), 1e-30)) @ squares
    return xp.sqrt(total)


def balance(arrays: Arrays, loudness: Array, sizes: Array, strength: float) -> Array:
    """At a strength of 0.5, these factors about minimise the outputs' error from rounding with even steps."""
    xp = arrays.xp

    def relative(values: Array) -> Array:
        median = float(xp.sort(values)[len(values) // 2])
        return xp.maximum(values / median, _LEAST) if median > 0 else xp.ones_like(values)

    squares = (xp.square(relative(loudness)) + _BACKGROUND) / (1 + _BACKGROUND)
    return squares ** (strength / 2) / relative(sizes) ** (1 - strength)


def mix_values(config: Config, layer: Module) -> Module:
    """The same function, with each head of values turned by an orthogonal matrix that spreads its loud elements."""
    maker = next((name for name in _VALUES if name in layer.matrices), None)
    if maker is None or not config.linear_values or config.gated_values:
        return layer
    size, count = config.head_size, config.kv_heads * config.head_size
    angles = 2 * np.pi / size * np.outer(range(size), range(size))
    hartley = ((np.cos(angles) + np.sin(angles)) / np.sqrt(size)).astype(np.float32)  # It is its own inverse.

    def mixed(array: NDArray[Any], rows: int, name: str) -> NDArray[Any]:
        floats = np.array(array, np.float32, order="C")
        floats[-rows:] = (hartley @ floats[-rows:].reshape(rows // size, size, -1)).reshape(floats[-rows:].shape)
        return converted(floats, array.dtype.name, layer.prefix + name)

    values, out = (np.asarray(layer.matrices[name]) for name in (maker, OUT))
    matrices = {maker: mixed(values, count, maker), OUT: mixed(out.T, out.shape[1], OUT).T.copy()}
    bias = {name: mixed(layer.vectors[name], count, name) for name in layer.vectors.keys() & {f"{maker}.bias"}}
    return dataclasses.replace(layer, matrices=layer.matrices | matrices, vectors=layer.vectors | bias)


class Smoothing:
    """It changes a layer's FP32 `matrices` and its `vectors` in place.

    Attributes:
        factors: By the name of a matrix or a mixture, what its input is now divided by.
    """

    def __init__(
        self,
        arrays: Arrays,
        config: Config,
        matrices: dict[str, Array],
        vectors: dict[str, NDArray[Any]],
        strength: float,
    ) -> None:
        self._arrays, self._config, self._strength = arrays, config, strength
        self._matrices, self._vectors = matrices, vectors
        self.factors: dict[str, Array] = {}

    def into_norm(self, norm: str, readers: Sequence[str], loudness: Array, sizes: Array) -> None:
        """The factors are those by which the norm's weights do change, once they are rounded to their type."""
        wanted, offset = (
            self._arrays.host(balance(self._arrays, loudness, sizes, self._strength)),
            self._config.norm_offset,
        )
        stored = self._vectors[norm]
        before = stored.astype(np.float32) + offset
        divided = converted(before / wanted - offset, stored.dtype.name, f"{norm}, after smoothing,")
        after = divided.astype(np.float32) + offset
        changes = (before != 0) & (after != 0)
        self._vectors[norm] = np.where(changes, divided, stored)
        factors = self._arrays.floats(np.divide(before, after, out=np.ones_like(before), where=changes))
        for name in readers:
            self._multiply(name, factors)

    def into_rows(self, loudness: Mapping[str, Array]) -> None:
        """For each matrix whose input is linear in the last rows of another: O after V, and down after up."""
        xp, config = self._arrays.xp, self._config
        for name, own in loudness.items():
            if name == OUT and config.linear_values:
                # The query heads that share a head of values have to share its factors.
                makers, shape = list(_VALUES), (config.kv_heads, -1, config.head_size)
            elif name.endswith(".down_proj"):
                makers, shape = [re.sub("down_proj$", f"{kind}_proj", name) for kind in ("up", "gate_up")], (1, 1, -1)
            else:
                continue
            for maker in self._matrices.keys() & makers:
                both = own, column_sizes(self._arrays, [self._matrices[name]])
                shared = (xp.sqrt(xp.square(values).reshape(shape).sum(1)).reshape(-1) for values in both)
                factors = balance(self._arrays, next(shared), next(shared), self._strength)
                self._multiply(name, factors.reshape(shape[0], 1, -1).repeat(len(own) // len(factors), 1).reshape(-1))
                self._divide_rows(maker, factors)

    def _multiply(self, name: str, factors: Array) -> None:
        self.factors[name] = factors
        if name in self._matrices:  # A mixture's experts are not in memory yet.
            self._matrices[name] *= factors

    def _divide_rows(self, name: str, factors: Array) -> None:
        self._matrices[name][-len(factors) :] /= factors[:, None]
        if (stored := self._vectors.get(f"{name}.bias")) is not None:
            bias = stored.astype(np.float32)
            bias[-len(factors) :] /= self._arrays.host(factors)
            self._vectors[f"{name}.bias"] = converted(bias, stored.dtype.name, f"{name}.bias, after smoothing,")
