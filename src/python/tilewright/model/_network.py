"""A whole model on one device, which takes parts of many sequences through its layers at once."""

import collections
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import abi
from .._library import Error
from ._blocks import Pass, Runtime
from ._checkpoint import Checkpoint
from ._config import Config
from ._device import Device, Mode, Step, Tally, rows
from ._progress import tracked
from ._sampler import Draw, Sampler
from ._sequences import PAGE, Part, Sequence

_KEPT_PREFILLS = 8


class _Shape(NamedTuple):
    """All that the steps of a pass depend on."""

    tokens: int
    sequences: int
    predicted: int  # The sequences that get a token.
    is_plain: bool  # Each gets its likeliest.


def _through_layers(runtime: Runtime, config: Config, count: int, sequences: int) -> Pass:
    run = Pass(runtime, count, sequences)
    config.ends.embed(run)
    for layer in config.stack:
        layer(run)
    return run


def _steps(runtime: Runtime, config: Config, sampler: Sampler, shape: _Shape) -> list[Step]:
    run = _through_layers(runtime, config, shape.tokens, shape.sequences)
    if shape.predicted:
        config.ends.predict(run, rows(sampler.logits, shape.predicted))
        sampler(run, shape.predicted, shape.is_plain)
    return run.steps


def _working_bytes(config: Config, mode: Mode) -> int:
    """Of the caches, states and buffers. The kernels' workspace is not known before the weights are loaded."""
    tally = Tally()
    runtime = Runtime(tally, mode, config.hidden)
    runtime.loaded = collections.defaultdict(dict)
    largest = _Shape(mode.rows, mode.sequences, mode.sequences, is_plain=False)
    _steps(runtime, config, Sampler(tally, mode, config.vocabulary), largest)
    return tally.bytes


class Network:
    def __init__(self, checkpoint: Checkpoint, device: Device, mode: Mode, progress: bool) -> None:
        self._device, self._config, self._name, self.mode = device, checkpoint.config, checkpoint._origin.name, mode
        self._graphs: dict[_Shape, Callable[[], None]] = {}
        self._prefills: dict[_Shape, list[Step]] = {}  # The most recently used come last.
        weights, working = checkpoint._device_bytes(mode.dtype), _working_bytes(self._config, mode)
        need = (
            f"{self._name} needs about {weights + working:,} bytes: {weights:,} for its weights, and {working:,} for "
            f"caches and buffers, which grow with max_tokens, max_sequences and cache_tokens"
        )
        if weights + working > (size := device.memory_size()):
            raise Error(f"{need}; {device.name} has {size:,}", abi.ERROR_OUT_OF_MEMORY)
        try:
            self._load(checkpoint, progress)
        except Error as problem:
            if problem.status != abi.ERROR_OUT_OF_MEMORY:
                raise
            raise Error(
                f"{need}; {device.name} has too little of its {size:,} free: {problem}", problem.status
            ) from None

    def advance(self, parts: list[Part], draws: list[Draw]) -> list[int]:
        """Returns a token for each part that ends its sequence. `draws` has one for each of those."""
        is_plain = all(draw.is_plain for draw in draws)
        work = self._work(_Shape(sum(part.size for part in parts), len(parts), len(draws), is_plain))
        self._device.wait()
        if not is_plain:
            ended = [part.sequence for part in parts if part.is_last]
            self._sampler.settings.place(list(zip(ended, draws, strict=True)))
        self._launch(parts, work)
        if not draws:
            return []
        tokens, are_finite = self._sampler.results(len(draws))
        self._expect(are_finite)
        if min(tokens) < 0:
            raise Error("the repetition penalty and the model's rules for generating leave no token to choose")
        return tokens

    def score(self, part: Part) -> NDArray[np.float32]:
        """The logits after each of its tokens."""
        run = _through_layers(self._runtime, self._config, part.size, 1)
        logits = run.buffer("logits", self._config.vocabulary, dtype="float32")
        self._config.ends.predict(run, logits)
        self._device.wait()
        self._launch([part], functools.partial(self._device.run, run.steps))
        return self._finite(self._device.read(logits))

    def cut(self, sequence: Sequence, length: int) -> None:
        """Forgets its later tokens. If the next would need a state or keys that are gone, it starts again."""
        del sequence.tokens[length:]
        if length < sequence.cached:
            first_kept = sequence.reached - self.mode.ring * PAGE if self.mode.ring else 0
            is_lost = self._runtime.has_states or first_kept > max(length + 1 - max(self._config.windows), 0)
            sequence.cached = 0 if is_lost else length

    def logits(self) -> NDArray[np.float32]:
        """Those from which the last `advance` chose its first token."""
        return self._finite(self._device.read(rows(self._sampler.logits, 1))).reshape(-1)

    def _load(self, checkpoint: Checkpoint, progress: bool) -> None:
        config, mode = self._config, self.mode
        self._runtime = runtime = Runtime(self._device, mode, config.hidden)
        self._sampler = Sampler(self._device, mode, config.vocabulary)
        runtime.load(config.ends.contents, checkpoint._read(config.ends.contents))
        self.layer_bytes = 0
        for layer in tracked(config.stack, "loading", "layer", progress):
            tensors = checkpoint._read(layer.contents)
            runtime.load(layer.contents, tensors)
            self.layer_bytes += checkpoint._matrix_bytes(layer.contents, tensors, mode.ortho_alpha != 0)
        self._steps(_Shape(mode.rows, mode.sequences, mode.sequences, True))  # What the device refuses shows now.

    def _work(self, shape: _Shape) -> Callable[[], None]:
        """Passes with prompts have too many shapes, and take too long, for a graph to pay."""
        if shape.tokens > shape.predicted:
            steps = self._prefills[shape] = self._prefills.pop(shape, []) or self._steps(shape)
            if len(self._prefills) > _KEPT_PREFILLS:
                del self._prefills[next(iter(self._prefills))]
            return functools.partial(self._device.run, steps)
        if shape not in self._graphs:
            self._graphs[shape] = self._device.record(self._steps(shape))
        return self._graphs[shape]

    def _steps(self, shape: _Shape) -> list[Step]:
        return _steps(self._runtime, self._config, self._sampler, shape)

    def _launch(self, parts: list[Part], work: Callable[[], None]) -> None:
        self._runtime.indices.place(parts)
        ends = [part.sequence.cached + part.size for part in parts]
        for (sequence, _), end in zip(parts, ends, strict=True):
            sequence.reached = max(sequence.reached, end) if sequence.cached else end
            sequence.cached = 0  # An interruption would leave some layers' states ahead of the others.
        work()
        for part, end in zip(parts, ends, strict=True):
            part.sequence.cached = end

    def _finite(self, logits: NDArray[np.float32]) -> NDArray[np.float32]:
        self._expect(bool(np.isfinite(logits).all()))
        return logits

    def _expect(self, are_finite: bool) -> None:
        if not are_finite:
            advice = "; dtype bfloat16 has a wider range" if self.mode.dtype == "float16" else ""
            raise Error(f"the logits of {self._name} are not finite in {self.mode.dtype}{advice}")
