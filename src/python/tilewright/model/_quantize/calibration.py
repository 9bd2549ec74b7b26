"""Takes calibration text through a model a part of a layer at a time, so that only that layer is ever loaded."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._arrays import Array, Arrays
from .._blocks import Contents, Pass, Runtime
from .._blocks.contents import Loading, Parameter
from .._blocks.runtime import Tap
from .._config import Config
from .._device import Device, Mode
from .._sequences import Part, first_sequence, pages_for
from .moments import column_squares

Blocks = Callable[[Pass], None]  # A layer, or one of its parts.
_CHUNK = 1024


class Input(NamedTuple):
    """What a product or a mixture is given for one chunk, in FP32."""

    x: Array
    residual: Array  # Over the product's factor, or None.
    routes: tuple[Array, ...]


class Stream:
    """One model's residual stream for every token, and the layer that it is about to enter.

    A `limit` leaves out sequences, evenly over the text, until about so many tokens are left.
    """

    def __init__(
        self,
        device: Device,
        arrays: Arrays,
        config: Config,
        dtype: str,
        sequences: Sequence[NDArray[np.int32]],
        a8: bool,
    ) -> None:
        self._device, self._arrays, self._config = device, arrays, config
        longest = max(map(len, sequences))
        self._mode = Mode(dtype, dtype, min(longest, _CHUNK), longest, pages_for(longest), a8=a8, fuses=False)
        self._sequences = [(own.tolist(), arrays.xp.empty((len(own), config.hidden), "float32")) for own in sequences]
        self._tokens = sum(map(len, sequences))

    def embed(self, tensors: Mapping[str, Any]) -> None:
        self.enter(self._config.ends.contents, tensors)
        self.advance(self._config.ends.embed)

    def enter(self, contents: Contents, tensors: Mapping[str, Any]) -> None:
        self._begin(contents)
        self._runtime.load(contents, tensors)

    def borrow(self, contents: Contents, other: "Stream") -> None:
        """Enters the layer that the other has loaded. `load` then replaces one parameter after another."""
        self._begin(contents)
        self._runtime.loaded = dict(other._runtime.loaded)

    def load(self, parameter: Parameter, tensors: Mapping[str, Any]) -> None:
        self._arrays.trim()
        self._runtime.loaded[parameter] = parameter.load(Loading(self._device, self._mode, self._prefix, tensors))

    def taps(self, blocks: Blocks) -> list[tuple[Parameter, bool]]:
        """Its products and mixtures in the order in which they run, and whether each reads the part's first norm."""
        run = Pass(self._runtime, 1, 1)
        blocks(run)
        return [(tap.owner, tap.x.address == run.normed.address) for tap in run.taps]

    def advance(self, blocks: Blocks) -> None:
        for hidden, run in self._runs(blocks):
            self._device.run(run.steps)
            hidden[...] = self._arrays.read(self._device, run.hidden)

    def inputs(self, blocks: Blocks, owner: Parameter, advance: bool = False) -> Iterator[Input]:
        for hidden, run in self._runs(blocks):
            tap = next(tap for tap in run.taps if tap.owner is owner)
            self._device.run(run.steps[: tap.at])
            residual = tap.residual and self._arrays.read(self._device, tap.residual) / tap.factor
            routes = tuple(self._arrays.read(self._device, tensor) for tensor in tap.routes)
            seen = Input(self._x(run, tap), residual, routes)
            if advance:
                self._device.run(run.steps[tap.at :])
                hidden[...] = self._arrays.read(self._device, run.hidden)
            yield seen

    def loudness(self, blocks: Blocks, limit: int | None) -> dict[Parameter, Array]:
        """The root of the sum of the squares of each column of each input."""
        xp, sums = self._arrays.xp, dict[Parameter, Array]()
        for _, run in self._runs(blocks, limit):
            done = 0
            for tap in run.taps:
                self._device.run(run.steps[done : tap.at])
                sums[tap.owner] = sums.get(tap.owner, 0) + column_squares(self._arrays, self._x(run, tap))
                done = tap.at
        return {owner: xp.sqrt(squares) for owner, squares in sums.items()}

    def outputs(self, blocks: Blocks, limit: int) -> Array:
        """What the stream would become."""
        chunks = []
        for _, run in self._runs(blocks, limit):
            self._device.run(run.steps)
            chunks.append(self._arrays.read(self._device, run.hidden))
        return self._arrays.xp.concatenate(chunks)

    def _begin(self, contents: Contents) -> None:
        self._runtime, self._prefix = Runtime(self._device, self._mode, self._config.hidden), contents.prefix
        self._arrays.trim()

    def _x(self, run: Pass, tap: Tap) -> Array:
        floats = run.buffer("tapped", tap.x.shape[1], dtype="float32")
        self._device.run([self._device.step("copy", None, x=tap.x, y=floats)])
        return self._arrays.read(self._device, floats)

    def _runs(self, blocks: Blocks, limit: int | None = None) -> Iterator[tuple[Array, Pass]]:
        """Each chunk's rows of the stream, and a pass that is ready for them."""
        runtime, runs = self._runtime, dict[int, Pass]()
        for tokens, hidden in self._sequences[:: math.ceil(self._tokens / limit) if limit else 1]:
            sequence = first_sequence(self._mode, self._config.rope.switch)
            sequence.extend(tokens)
            while count := min(sequence.waiting, self._mode.rows):
                if count not in runs:
                    runs[count] = Pass(runtime, count, 1)
                    blocks(runs[count])
                own = hidden[sequence.cached :][:count]
                runtime.indices.place([Part(sequence, count)])
                self._arrays.write(self._device, runs[count].hidden, own)
                yield own, runs[count]
                sequence.cached += count
