"""Continues many sequences at once. A waiting one joins as soon as another leaves it room."""

import collections
from collections.abc import Iterable, Iterator
from typing import Any

from .._arguments import instance
from ._generate import Continuation
from ._model import Model, Tokens, each_sequence
from ._network import Flight
from ._sequences import Part, Sequence, pages_for


class Batch:
    """Prompts that share a model's steps. Iterating takes steps until all have finished, and yields what they give.

    It takes over the model's cache, until the model is reset or fed, or another Batch is made for it.
    """

    def __init__(self, model: Model) -> None:
        self._model = instance(model, "model", Model)
        model.reset()
        self._resets = model._resets
        self._mode = model._network.mode
        self._states, self._pages = list(range(self._mode.sequences)), list(range(self._mode.pages))  # The free ones.
        self._waiting: collections.deque[Continuation] = collections.deque()
        self._running: dict[Continuation, Sequence] = {}
        self._ahead: tuple[list[Continuation], Flight] | None = None  # The next step, if it is under way.

    def add(self, prompt: Tokens, max_new_tokens: int = 128, **options: Any) -> Continuation:
        """At any time. The options are those of `generate`."""
        self._waiting.append(Continuation(self._model, prompt, max_new_tokens, **options))
        return self._waiting[-1]

    def cancel(self, continuation: Continuation) -> None:
        """Ends it, unless it has finished."""
        if instance(continuation, "continuation", Continuation).finished:
            return
        if continuation in self._running:
            self._release(continuation)
        elif continuation in self._waiting:
            self._waiting.remove(continuation)
        else:
            raise ValueError("continuation belongs to another batch")
        continuation.finished = "cancelled"

    def __len__(self) -> int:
        """Those that have not finished."""
        return len(self._waiting) + len(self._running)

    def __iter__(self) -> Iterator[tuple[Continuation, int]]:
        while self:
            yield from self.step()

    def step(self) -> list[tuple[Continuation, int]]:
        """One pass through the layers. It returns each continuation that got a new token, with that token."""
        model = self._model
        if model._resets != self._resets or model.length:
            raise ValueError("the model has started another sequence, or a step has failed; make a new Batch")
        self._admit()
        if not self._running:
            return []
        self._resets = -1  # Until the step is whole.
        ready, flight = self._take_step()
        live = {row: own for row, own in enumerate(ready) if not own.finished}
        # A step that starts before its tokens are read has the same sequences in the same rows.
        is_steady = len(live) == len(ready) == len(self._running) and all(own._goes_on for own in ready)
        ahead = model._network.ahead_of(flight) if is_steady else None
        self._ahead = ahead and (ready, ahead)
        new = []
        for own, token in zip(live.values(), model._network.tokens(flight, live) if live else [], strict=True):
            if own._accept(token):
                new.append((own, token))
            if own.finished:
                self._release(own)
            elif not ahead:
                self._running[own].extend([token])
        self._resets = model._resets
        return new

    def _take_step(self) -> tuple[list[Continuation], Flight]:
        """With the continuations that get a token from it."""
        if self._ahead and not all(own.finished for own in self._ahead[0]):
            return self._ahead
        parts = self._parts()
        ready = [continuation for continuation, part in parts.items() if part.is_last]
        return ready, self._model._network.advance(list(parts.values()), [own._draw for own in ready])

    def _admit(self) -> None:
        """In order. A sequence gets all the pages that it may need, so none ever has to give way."""
        while self._waiting and self._states and (count := pages_for(self._waiting[0]._room)) <= len(self._pages):
            continuation, pages = self._waiting.popleft(), self._pages[-count:]
            del self._pages[-count:]
            self._running[continuation] = sequence = Sequence(self._states.pop(), pages, self._model.config.rope.switch)
            sequence.extend(continuation.prompt)

    def _parts(self) -> dict[Continuation, Part]:
        """Sequences that decode come first, so that a long prompt never holds them up. Prompts fill the other rows."""
        return self._parts_of(sorted(self._running, key=lambda own: self._running[own].waiting > 1))

    def _parts_of(self, continuations: Iterable[Continuation]) -> dict[Continuation, Part]:
        parts, room = {}, self._mode.rows
        for continuation in continuations:
            sequence = self._running[continuation]
            if size := min(sequence.waiting, room):
                parts[continuation], room = Part(sequence, size), room - size
        return parts

    def _release(self, continuation: Continuation) -> None:
        """A step that is under way may still write its pages, but their next owner's steps come after that."""
        sequence = self._running.pop(continuation)
        self._states.append(sequence.state)
        self._pages += sequence.pages


def generate_many(
    model: Model, prompts: Iterable[Tokens], max_new_tokens: int = 128, **options: Any
) -> list[list[int]]:
    """The tokens that follow each prompt. The options are those of `generate`, and each prompt gets the same."""
    batch = Batch(model)
    continuations = [batch.add(prompt, max_new_tokens, **options) for prompt in each_sequence(prompts, "prompts")]
    while batch:
        batch.step()
    return [continuation.tokens for continuation in continuations]
