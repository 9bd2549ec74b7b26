"""Takes calibration text through a model one layer at a time, so that only that layer is ever loaded."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._library import Error
from ._blocks import Layer, Pass, Runtime
from ._blocks.attention import OUT, K, Q, V
from ._config import Config
from ._device import Device, Mode
from ._matrix import Module
from ._model import CHUNK
from ._sequences import Part, first_sequence, pages_for

GATE, UP, DOWN = (f"mlp.{name}_proj" for name in ("gate", "up", "down"))
# A layer's four products in the order in which they run, and the matrices that each one fuses.
PRODUCTS = {"qkv": (Q, K, V), "out": (OUT,), "gate_up": (GATE, UP), "down": (DOWN,)}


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
        longest, dtype = max(map(len, sequences)), embedding.dtype.name
        self._mode = Mode(dtype, dtype, CHUNK, longest, pages_for(longest), fuses=False)
        self._sequences = [(tokens.tolist(), embedding[tokens].astype(np.float32)) for tokens in sequences]

    def observe(self, layer: Layer, module: Module, with_moments: bool) -> dict[str, Inputs]:
        """The inputs of the layer's products."""
        seen = {key: Inputs(layer.contents.matrices[names[0]][1], with_moments) for key, names in PRODUCTS.items()}
        for _, run in self._runs(layer, module):
            steps = run.steps
            done, products = 0, [at for at, step in enumerate(steps) if step.plan.operation == "linear"]
            for at, (key, inputs) in zip(products, seen.items(), strict=True):
                self._device.run(steps[done:at])
                x, done = self._device.read(steps[at].tensors["x"]).astype(np.float32), at
                if not np.isfinite(x).all():
                    raise Error(f"the input of {module.prefix}{PRODUCTS[key][0]} is not finite in {self._mode.dtype}")
                inputs.add(x)
        return seen

    def advance(self, layer: Layer, module: Module) -> None:
        """Through the layer as it will be stored, so that the next ones see its errors."""
        for hidden, run in self._runs(layer, module):
            self._device.run(run.steps)
            hidden[...] = self._device.read(run.hidden)

    def _runs(self, layer: Layer, module: Module) -> Iterator[tuple[NDArray[np.float32], Pass]]:
        runtime = Runtime(self._device, self._mode, self._config.hidden)
        runtime.load(layer.contents, {**module.matrices, **module.vectors})
        for tokens, hidden in self._sequences:
            sequence = first_sequence(self._mode, self._config.rope.switch)
            sequence.extend(tokens)
            while sequence.waiting:
                run = Pass(runtime, min(sequence.waiting, CHUNK), 1)
                layer(run)
                own = hidden[sequence.cached :][: run.count]
                runtime.indices.place([Part(sequence, run.count)])
                self._device.write(run.hidden, own)
                yield own, run
                sequence.cached += run.count
