"""Puts together the steps of a whole pass: the embedding, the layers, the head and the choice of tokens."""

from typing import NamedTuple

from .._tensor import Tensor
from ._blocks import Pass, Runtime
from ._config import Config
from ._device import Device, Mode, Step, rows
from ._sampler import Sampler


class Shape(NamedTuple):
    """All that the steps of a pass depend on."""

    tokens: int
    sequences: int
    predicted: int  # The sequences that get a token.
    is_plain: bool  # Each gets its likeliest.


class Passes:
    def __init__(self, device: Device, mode: Mode, config: Config) -> None:
        self._config = config
        self.runtime = Runtime(device, mode, config.hidden)
        self.sampler = Sampler(device, mode, config.vocabulary, self.runtime.indices.outcome)

    def choosing(self, shape: Shape) -> list[Step]:
        keeps_a16 = shape.tokens == shape.predicted <= self.runtime.mode.a16_decodes
        run = self._through_layers(shape.tokens, shape.sequences, keeps_a16)
        if shape.predicted:
            self._config.ends.predict(run, rows(self.sampler.logits, shape.predicted))
            self.sampler(run, shape.predicted, shape.is_plain)
        return run.steps

    def scoring(self, count: int) -> tuple[list[Step], Tensor]:
        """For so many tokens of one sequence. The tensor gets the logits after each."""
        run = self._through_layers(count, 1)
        logits = run.buffer("logits", self._config.vocabulary, dtype="float32")
        self._config.ends.predict(run, logits)
        return run.steps, logits

    def _through_layers(self, count: int, sequences: int, keeps_a16: bool = False) -> Pass:
        run = Pass(self.runtime, count, sequences, keeps_a16)
        self._config.ends.embed(run)
        for layer in self._config.stack:
            layer(run)
        return run
