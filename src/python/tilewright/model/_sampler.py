"""Chooses each sequence's next token on the device."""

import dataclasses
import functools
import math
from collections.abc import Callable, Collection

import numpy as np

from .. import abi
from .._arguments import integer, real
from .._tensor import Tensor
from ._blocks import Pass
from ._device import Device, Mode, Staged, rows, view
from ._sequences import UNREAD, Sequence

_REALS = "temperature", "top_p", "min_p", "repetition_penalty"
_INTEGERS = "top_k", "seed", "offset"
_GAP = 2**15
_FP32 = np.finfo(np.float32)


@dataclasses.dataclass(eq=False)
class Draw:
    """How one sequence's tokens are chosen.

    `banned` gives those that must not follow some tokens. Unless it `reads_tokens`, only their number matters.
    """

    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    seed: int | None = None
    repetition_penalty: float = 1.0
    banned: Callable[[list[int]], Collection[int]] | None = None
    reads_tokens: bool = False

    def __post_init__(self) -> None:
        if not 0 <= real(self.temperature, "temperature") < math.inf:
            raise ValueError(f"temperature is {self.temperature}; expected 0 or more")
        if not 0 < real(self.top_p, "top_p") <= 1:
            raise ValueError(f"top_p is {self.top_p}; expected more than 0, up to 1")
        if not 0 <= real(self.min_p, "min_p") <= 1:
            raise ValueError(f"min_p is {self.min_p}; expected 0 to 1")
        if not 0 < real(self.repetition_penalty, "repetition_penalty") < math.inf:
            raise ValueError(f"repetition_penalty is {self.repetition_penalty}; expected more than 0")
        filters = integer(self.top_k, "top_k", 0) or self.top_p < 1 or self.min_p
        if self.temperature == 0 and (filters or self.seed is not None):
            raise ValueError("top_k, top_p, min_p and seed need a temperature above 0")
        seed = None if self.seed is None else integer(self.seed, "seed", 0)
        self.seed = int(np.random.default_rng().integers(2**63)) if seed is None else seed
        penalty = min(max(self.repetition_penalty, float(_FP32.smallest_normal)), float(_FP32.max))
        self.reals = min(self.temperature, float(_FP32.max)), self.top_p, self.min_p, penalty
        self.is_plain = self.temperature == 0 and penalty == 1 and self.banned is None


class _Settings:
    """What `sample` reads, with a row for each sequence that is drawn from. Only what has changed is copied."""

    def __init__(self, device: Device, mode: Mode, vocabulary: int) -> None:
        self._vocabulary = vocabulary
        self._reals = Staged(device, (len(_REALS), mode.sequences), "float32")
        self._integers = Staged(device, (len(_INTEGERS), mode.sequences), "int64")
        self._history = Staged(device, (mode.sequences, mode.max_tokens + 1), "int32")  # With a column for `latest`.
        self._allowed = Staged(device, (mode.sequences, -(-vocabulary // 32)), "uint32")
        self._draws: list[Draw | None] = [None] * mode.sequences
        self._known = [0] * mode.sequences  # The tokens in each row's history.
        self._banned: list[Collection[int]] = [()] * mode.sequences

    def operands(self, count: int) -> dict[str, Tensor]:
        settings = {
            name: view(staged.tensor, row * len(self._draws), (count,))
            for staged, names in ((self._reals, _REALS), (self._integers, _INTEGERS))
            for row, name in enumerate(names)
        }
        return settings | {"history": rows(self._history.tensor, count), "allowed": rows(self._allowed.tensor, count)}

    def latest(self, count: int) -> Tensor:
        """Where the history takes a token that the host may not have read yet. A repeated one counts once."""
        width = self._history.host.shape[1]
        return view(self._history.tensor, width - 1, (count,), (width,))

    def place(self, chosen: list[tuple[Sequence, Draw]]) -> None:
        stale = []
        has_new = any(old is not draw for old, (_, draw) in zip(self._draws, chosen, strict=False))
        for row, (sequence, draw) in enumerate(chosen):
            is_new, self._draws[row] = self._draws[row] is not draw, draw
            if is_new:
                self._reals.host[:, row], self._integers.host[:2, row] = draw.reals, (draw.top_k, draw.seed)
                self._history.host[row], self._known[row] = -1, 0
            if is_new or draw.repetition_penalty != 1:
                stale.append(self._remember(row, sequence.tokens, is_new))
            banned = draw.banned(sequence.tokens) if draw.banned else ()
            if is_new or banned != self._banned[row]:
                self._ban(row, banned)
        # With the length as its offset, a draw depends neither on its row nor on the other sequences.
        self._integers.host[2, : len(chosen)] = [len(sequence.tokens) for sequence, _ in chosen]
        if has_new:
            self._reals.push()
        self._integers.push()
        # A call costs more than copying the histories between two changes, unless those are far apart.
        while stale:
            first, end = stale.pop()
            while stale and first - stale[-1][1] < _GAP:
                first = stale.pop()[0]
            self._history.push(first, end - first)

    def _remember(self, row: int, tokens: list[int], is_new: bool) -> tuple[int, int]:
        """It returns the range of the history's elements that the device lacks."""
        first, width = self._known[row], self._history.host.shape[1]
        self._known[row] = len(tokens) - (tokens[-1] == UNREAD)
        self._history.host[row, first : len(tokens)] = tokens[first:]
        return row * width + first, row * width + (width if is_new else len(tokens))

    def _ban(self, row: int, banned: Collection[int]) -> None:
        words = self._allowed.host[row]
        bits = np.ones(32 * len(words), bool)
        bits[[token for token in banned if 0 <= token < self._vocabulary]] = False
        words[:] = np.packbits(bits, bitorder="little").view(np.uint32)
        self._allowed.push(row * len(words), len(words))
        self._banned[row] = banned


class Sampler:
    """If all sequences just take their likeliest token, the cheaper `argmax` does it.

    Attributes:
        logits: A row for each sequence. `kept` can save one from the next pass.
    """

    def __init__(self, device: Device, mode: Mode, vocabulary: int, outcome: Tensor) -> None:
        self._device, self._mode, self._outcome = device, mode, outcome
        self.logits = device.empty((mode.sequences, vocabulary), "float32")
        self.kept = device.empty((1, vocabulary), "float32")

    @functools.cached_property
    def settings(self) -> _Settings:
        return _Settings(self._device, self._mode, self.logits.shape[1])

    def __call__(self, run: Pass, count: int, is_plain: bool) -> None:
        """The outcome gets the bits of each row's first logit, and its token, or -1 if none could be drawn."""
        logits, tokens = rows(self.logits, count), view(self._outcome, self._mode.sequences, (count,))
        if is_plain:
            run.add("argmax", None, x=logits, indices=tokens)
        else:
            if count == run.count:
                run.add("copy", None, x=run.indices.tokens, y=self.settings.latest(count))
            attrs = abi.SampleAttrs(max_m=self._mode.sequences)
            run.add("sample", attrs, logits=logits, tokens=tokens, **self.settings.operands(count))
        # An overflow in the layers spoils all logits of its row, so the first one comes back to show it.
        first = Tensor(logits.address, (count,), "int32", logits.device, logits.shape[1:], logits)
        run.add("copy", None, x=first, y=view(self._outcome, 0, (count,)))
