"""A whole model on one device, which takes parts of many sequences through its layers at once.

A pass is only enqueued. So the host can enqueue the next decode step, which finds its tokens on the device, before it
reads them.
"""

import functools
import math
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import abi
from .._event import Event
from .._library import Error
from .._tensor import Tensor
from ._checkpoint import Checkpoint
from ._device import Device, Mode, Step, rows
from ._footprint import working_bytes
from ._passes import Passes, Shape
from ._progress import tracked
from ._sampler import Draw
from ._sequences import PAGE, UNREAD, Part, Sequence

_KEPT_PREFILLS = 8


class Flight(NamedTuple):
    """An enqueued pass, and the sequences that get a token from it. It can be read until two more are enqueued."""

    sequences: list[Sequence]
    draws: list[Draw]
    done: Event
    outcome: NDArray[Any]


class Network:
    def __init__(self, checkpoint: Checkpoint, device: Device, mode: Mode, progress: bool) -> None:
        self._device, self._config, self._name, self.mode = device, checkpoint.config, checkpoint._origin.name, mode
        self._graphs: dict[Shape, Callable[[], None]] = {}
        self._prefills: dict[Shape, list[Step]] = {}  # The most recently used come last.
        weights, (working, workspace) = checkpoint._device_bytes(mode.dtype), working_bytes(self._config, mode)
        need = (
            f"{self._name} needs about {(total := weights + working + workspace):,} bytes: {weights:,} for its "
            f"weights, {workspace:,} for the kernels' workspace, and {working:,} for caches and buffers, which grow "
            "with max_tokens, max_sequences, cache_tokens and chunk"
        )
        if total > (size := device.memory_size()):
            raise Error(f"{need}; {device.name} has {size:,}", abi.ERROR_OUT_OF_MEMORY)
        try:
            self._load(checkpoint, progress)
        except Error as problem:
            if problem.status != abi.ERROR_OUT_OF_MEMORY:
                raise
            raise Error(
                f"{need}; {device.name} has too little of its {size:,} free: {problem}", problem.status
            ) from None
        self._placed = device.event()  # The last pass's indices and settings have left the host's memory.
        self._landings = [(device.event(), device.pinned((2, mode.sequences), "int32")) for _ in range(2)]
        for done, _ in self._landings:  # A pass that nobody reads may outlive its model, but not the model's memory.
            weakref.finalize(self, done.synchronize).atexit = False

    def advance(self, parts: list[Part], draws: list[Draw]) -> Flight:
        """`draws` has one for each part that ends its sequence."""
        is_plain = all(draw.is_plain for draw in draws)
        work = self._work(Shape(sum(part.size for part in parts), len(parts), len(draws), is_plain))
        ended = [part.sequence for part in parts if part.is_last]
        self._placed.synchronize()
        if not is_plain:
            self._sampler.settings.place(list(zip(ended, draws, strict=True)))
        self._launch(parts, work)
        self._landings.reverse()
        done, outcome = self._landings[0]
        if draws:
            self._device.copy(outcome.ctypes.data, self._runtime.indices.outcome.address, outcome.nbytes)
        self._device.mark(done)
        return Flight(ended, draws, done, outcome)

    def ahead_of(self, flight: Flight, keep_logits: bool = False) -> Flight | None:
        """The decode step after the last pass, unless it needs the host or would only hold it up.

        Each sequence gets the token UNREAD, which `tokens` replaces.
        """
        if (
            not self._device.works_alone
            or any(draw.reads_tokens for draw in flight.draws)
            or any(sequence.restarts_with(1) for sequence in flight.sequences)
        ):
            return None
        if keep_logits:
            self._device.copy(self._sampler.kept.address, self._sampler.logits.address, 4 * self._config.vocabulary)
        for sequence in flight.sequences:
            sequence.extend([UNREAD])
        return self.advance([Part(sequence, 1) for sequence in flight.sequences], flight.draws)

    def tokens(self, flight: Flight, wanted: Iterable[int]) -> list[int]:
        """Waits for those that were chosen for these rows. The others may hold anything."""
        flight.done.synchronize()
        firsts, chosen, tokens = flight.outcome[0].view(np.float32).tolist(), flight.outcome[1].tolist(), []
        for row in wanted:
            self.expect_finite(math.isfinite(firsts[row]))
            if chosen[row] < 0:
                raise Error("the repetition penalty and the model's rules for generating leave no token to choose")
            if flight.sequences[row].tokens[-1] == UNREAD:
                flight.sequences[row].tokens[-1] = chosen[row]
            tokens.append(chosen[row])
        return tokens

    def score(self, part: Part) -> Tensor:
        """Enqueues the logits after each of its tokens."""
        steps, logits = self._passes.scoring(part.size)
        self._placed.synchronize()
        self._launch([part], functools.partial(self._device.run, steps))
        return logits

    def cut(self, sequence: Sequence, length: int) -> None:
        """Forgets its later tokens. If the next would need a state or keys that are gone, it starts again."""
        del sequence.tokens[length:]
        if length < sequence.cached:
            first_kept = sequence.reached - self.mode.ring * PAGE if self.mode.ring else 0
            is_lost = self._runtime.has_states or first_kept > max(length + 1 - max(self._config.windows), 0)
            sequence.cached = 0 if is_lost else length

    def logits(self, kept: bool) -> NDArray[np.float32]:
        """Those from which the last pass chose its first token, or those that `ahead_of` has kept."""
        return self.read(self._sampler.kept if kept else rows(self._sampler.logits, 1)).reshape(-1)

    def read(self, logits: Tensor) -> NDArray[np.float32]:
        values = self._device.read(logits)
        self.expect_finite(bool(np.isfinite(values).all()))
        return values

    def expect_finite(self, are_finite: bool) -> None:
        if not are_finite:
            advice = "; dtype bfloat16 has a wider range" if self.mode.dtype == "float16" else ""
            raise Error(f"the logits of {self._name} are not finite in {self.mode.dtype}{advice}")

    def _load(self, checkpoint: Checkpoint, progress: bool) -> None:
        config, mode = self._config, self.mode
        self._passes = passes = Passes(self._device, mode, config)
        self._runtime, self._sampler = passes.runtime, passes.sampler
        self._runtime.load(config.ends.contents, checkpoint._read(config.ends.contents))
        self.layer_bytes = 0
        for layer in tracked(config.stack, "loading", "layer", progress):
            tensors = checkpoint._read(layer.contents)
            self._runtime.load(layer.contents, tensors)
            self.layer_bytes += checkpoint._matrix_bytes(layer.contents, tensors, mode.ortho_alpha != 0)
        passes.choosing(Shape(mode.rows, mode.sequences, mode.sequences, True))  # What the device refuses shows now.
        if mode.a8 and mode.rows == mode.sequences:  # That was a decode step, which may have kept to a16.
            passes.choosing(Shape(1, 1, 0, True))
        if mode.a8 and not self._runtime.uses_a8:
            raise ValueError(f"compute is 'a8', but no product of {self._name} has only INT4 or INT8 weights")
        self._device.workspace()

    def _work(self, shape: Shape) -> Callable[[], None]:
        """Passes with prompts have too many shapes, and take too long, for a graph to pay."""
        if shape.tokens > shape.predicted:
            steps = self._prefills[shape] = self._prefills.pop(shape, []) or self._passes.choosing(shape)
            if len(self._prefills) > _KEPT_PREFILLS:
                del self._prefills[next(iter(self._prefills))]
            return functools.partial(self._device.run, steps)
        if shape not in self._graphs:
            self._graphs[shape] = self._device.record(self._passes.choosing(shape))
        return self._graphs[shape]

    def _launch(self, parts: list[Part], work: Callable[[], None]) -> None:
        self._runtime.indices.place(parts)
        self._device.mark(self._placed)
        ends = [part.sequence.cached + part.size for part in parts]
        for (sequence, _), end in zip(parts, ends, strict=True):
            sequence.reached = max(sequence.reached, end) if sequence.cached else end
            sequence.cached = 0  # An interruption would leave some layers' states ahead of the others.
        work()
        for part, end in zip(parts, ends, strict=True):
            part.sequence.cached = end
