"""Takes calibration text through a model one layer at a time, so that only that layer is ever loaded."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._library import Error
from ._config import PRODUCTS, Config
from ._device import Device, Step
from ._layer import Buffers, Layer
from ._matrix import Module
from ._model import CHUNK
from ._products import Mode


class Inputs:
    """What one product was given: each column's largest magnitude and sum of squares, and if asked all of x^T x."""

    def __init__(self, columns: int, with_moments: bool) -> None:
        self.peaks = np.zeros(columns, np.float32)
        self.squares = np.zeros(columns)
        self.moments = np.zeros((columns, columns)) if with_moments else None

    def add(self, x: NDArray[np.float32]) -> None:
        np.maximum(self.peaks, np.abs(x).max(0), out=self.peaks)
        self.squares += np.square(x).sum(0, np.float64)
        if self.moments is not None:
            self.moments += x.T @ x

    def divide(self, factors: NDArray[np.float32]) -> None:
        self.peaks /= factors
        self.squares /= factors**2
        if self.moments is not None:
            self.moments /= np.outer(factors, factors)


class Calibration:
    """It holds each token's residual stream before the next layer."""

    def __init__(
        self, device: Device, config: Config, embedding: NDArray[Any], sequences: Sequence[NDArray[np.int32]]
    ) -> None:
        self._device = device
        self._config = config
        self._mode = Mode(embedding.dtype.name, CHUNK)
        self._buffers = Buffers(device, config, self._mode, max(map(len, sequences)))
        self._cache = self._buffers.new_cache()
        self._chunks = [
            (first, tokens[first : first + CHUNK], embedding[tokens[first : first + CHUNK]].astype(np.float32))
            for tokens in sequences
            for first in range(0, len(tokens), CHUNK)
        ]

    def observe(self, module: Module, window: int, with_moments: bool) -> dict[str, Inputs]:
        """The inputs of the layer's products."""
        seen = {key: Inputs(self._config.matrices[names[0]][1], with_moments) for key, names in PRODUCTS.items()}
        for _, steps in self._runs(module, window):
            done, products = 0, [at for at, step in enumerate(steps) if step.plan.operation == "linear"]
            for at, (key, inputs) in zip(products, seen.items(), strict=True):
                self._device.run(steps[done:at])
                x, done = self._device.read(steps[at].tensors["x"]).astype(np.float32), at
                if not np.isfinite(x).all():
                    raise Error(f"the input of {module.prefix}{PRODUCTS[key][0]} is not finite in {self._mode.dtype}")
                inputs.add(x)
        return seen

    def advance(self, module: Module, window: int) -> None:
        """Through the layer as it will be stored, so that the next ones see its errors."""
        for hidden, steps in self._runs(module, window):
            self._device.run(steps)
            hidden[...] = self._device.read(self._buffers.chunk(len(hidden)).hidden)

    def _runs(self, module: Module, window: int) -> Iterator[tuple[NDArray[np.float32], list[Step]]]:
        layer = Layer(self._device, self._config, self._mode, module, window)
        for first, tokens, hidden in self._chunks:
            chunk = self._buffers.chunk(len(tokens))
            self._buffers.place(tokens, first)
            self._device.write(chunk.hidden, hidden)
            yield hidden, layer.steps(self._buffers, chunk, self._cache)
