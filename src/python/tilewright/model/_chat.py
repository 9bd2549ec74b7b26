"""A conversation of several turns."""

from collections.abc import Iterator
from typing import Any

from .._arguments import instance
from ._generate import Continuation, follow
from ._model import Model
from ._reasoning import Piece
from ._text import Tokenizer

MAX_ANSWER = 256


class Chat:
    """Each turn puts the whole conversation through the chat template, and computes only what the cache lacks.

    Args:
        reasoning: As in `Tokenizer.chat`.

    Attributes:
        history: Each turn's message and answer so far, without the reasoning. It may be edited.
    """

    def __init__(self, model: Model, system: str | None = None, *, reasoning: str | None = None) -> None:
        self._model = instance(model, "model", Model)
        self._tokenizer, self._system, self._reasoning = Tokenizer(model.checkpoint), system, reasoning
        self.history: list[tuple[str, str]] = []

    def say(self, message: str, max_new_tokens: int | None = None, **options: Any) -> Iterator[str]:
        """Yields the answer's text, which enters `history` as it comes. The options are those of `generate`.

        By default there are up to 256 tokens, or for a model that reasons, as many as it has room for.
        """
        return (piece.text for piece in self.reply(message, max_new_tokens, **options) if not piece.is_reasoning)

    def reply(self, message: str, max_new_tokens: int | None = None, **options: Any) -> Iterator[Piece]:
        """The same, with the reasoning."""
        prompt = self._tokenizer.chat(message, self._system, history=self.history, reasoning=self._reasoning)
        if max_new_tokens is None:
            room = max(self._model.max_tokens + 1 - len(prompt), 1)
            max_new_tokens = room if self._tokenizer._markers.exist else min(MAX_ANSWER, room)
        tokens = follow(self._model, Continuation(self._model, prompt, max_new_tokens, **options), reuse=True)
        self.history.append((message, ""))
        return self._recorded(self._tokenizer.reply(tokens, prompt), self.history[-1])

    def _recorded(self, pieces: Iterator[Piece], turn: tuple[str, str]) -> Iterator[Piece]:
        for piece in pieces:
            if not piece.is_reasoning and self.history and self.history[-1] is turn:  # The caller may have dropped it.
                self.history[-1] = turn = turn[0], turn[1] + piece.text
            yield piece
