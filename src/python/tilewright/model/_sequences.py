"""Sequences, and the indices that tell the device which of their tokens a pass has."""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .._tensor import Tensor
from ._device import Device, Mode, Staged, columns, view

PAGE = 64  # Tokens in a page of the cache.
UNREAD = -1  # Stands for a token that the device has chosen, until the host has read it.


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)


def ring_pages(window: int, mode: Mode) -> int:
    """For `Mode.ring`: room for a pass's tokens and the window of its first, if that takes less than all tokens do."""
    pages = pages_for(window - 1 + mode.rows)
    return pages if window and pages * mode.sequences < mode.pages else 0


@dataclasses.dataclass(eq=False)
class Sequence:
    """Its first `cached` tokens have gone through the layers, and the others wait."""

    state: int  # Its slot in the pools of states and of rings.
    pages: list[int]
    switch: int = 0  # The length past which LongRoPE turns all its tokens by other angles. 0 if there is none.
    tokens: list[int] = dataclasses.field(default_factory=list)
    cached: int = 0
    reached: int = 0  # The most that `cached` has been since it was 0.
    first_row: int = 0  # Of its angles in the rotary tables.

    @property
    def waiting(self) -> int:
        return len(self.tokens) - self.cached

    def extend(self, tokens: Iterable[int], coming: int = 0) -> None:
        """`coming` more are known to follow."""
        self.tokens += tokens
        if self.restarts_with(coming):
            self.first_row, self.cached = self.switch - self.first_row, 0

    def restarts_with(self, more: int) -> bool:
        """Whether so many more tokens change the angles of all."""
        return self.first_row != (self.switch if len(self.tokens) + more > self.switch else 0)


def first_sequence(mode: Mode, switch: int) -> Sequence:
    """An empty one, in the first state and the first pages."""
    return Sequence(0, list(range(pages_for(mode.max_tokens))), switch)


class Part(NamedTuple):
    """So many of a sequence's waiting tokens."""

    sequence: Sequence
    size: int

    @property
    def is_last(self) -> bool:
        return self.size == self.sequence.waiting


class Views(NamedTuple):
    # For each token.
    tokens: Tensor
    positions: Tensor
    slots: Tensor
    ring_slots: Tensor
    # For each sequence.
    query_starts: Tensor
    seq_lens: Tensor
    states: Tensor
    picked: Tensor  # The rows of the sequences' last tokens, where the pass has them.
    block_table: Tensor
    ring_table: Tensor


class Indices:
    """All that changes from one pass to the next, which goes to the device in one copy.

    Attributes:
        outcome: [2, sequences], which a pass writes. The second row has the tokens that it chose. It lies over the
            pass's own tokens, so the next pass can take them without the host.
    """

    def __init__(self, device: Device, mode: Mode) -> None:
        self._width, self._ring = pages_for(mode.max_tokens), mode.ring
        self._turns = np.arange(self._width if mode.ring else 0, dtype=np.int32) % max(mode.ring, 1)
        self._pitch = self._width + len(self._turns)  # A sequence's rows of the two tables lie side by side.
        sizes = [mode.sequences] + [mode.rows] * 4 + [mode.sequences + 1] * 4
        *self._offsets, self._tables = itertools.accumulate(sizes)
        self._staged = Staged(device, (self._tables + mode.sequences * self._pitch,), "int32")
        self.outcome = view(self._staged.tensor, 0, (2, mode.sequences))
        self._rows: list[Sequence | None] = [None] * mode.sequences  # Whose pages the tables list.

    def views(self, count: int, sequences: int) -> Views:
        tensor, sizes = self._staged.tensor, [count] * 4 + [sequences + 1] + [sequences] * 3
        lists = (view(tensor, at, (size,)) for at, size in zip(self._offsets, sizes, strict=True))
        tables = view(tensor, self._tables, (sequences, self._pitch))
        return Views._make([*lists, columns(tables, 0, self._width), columns(tables, self._width, len(self._turns))])

    def place(self, parts: list[Part]) -> None:
        """The last pass's must have been copied. If the tokens are UNREAD, those on the device stay."""
        lists: list[list[int]] = [[], [], [], [], [0], [], [], []]
        tokens, positions, slots, ring_slots, starts, lengths, states, picked = lists
        ring = self._ring * PAGE
        for row, (sequence, size) in enumerate(parts):
            if self._rows[row] is not sequence:
                self._fill_tables(row, sequence)
            first, end = sequence.cached, sequence.cached + size
            tokens += sequence.tokens[first:end]
            for at in range(first, end):
                positions.append(sequence.first_row + at)
                slots.append(sequence.pages[at // PAGE] * PAGE + at % PAGE)
                ring_slots.append(ring and sequence.state * ring + at % ring)
            starts.append(len(tokens))
            lengths.append(end)
            states.append(sequence.state)
            if end == len(sequence.tokens):
                picked.append(len(tokens) - 1)
        for at, values in zip(self._offsets, lists, strict=True):
            self._staged.host[at : at + len(values)] = values
        start = self._offsets[tokens[0] == UNREAD]
        self._staged.push(start, self._tables + len(parts) * self._pitch - start)

    def _fill_tables(self, row: int, sequence: Sequence) -> None:
        tables = self._staged.host[self._tables + row * self._pitch :]
        tables[: len(sequence.pages)] = sequence.pages
        tables[self._width : self._pitch] = sequence.state * self._ring + self._turns
        self._rows[row] = sequence
