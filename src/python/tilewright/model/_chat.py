"""A conversation of several turns."""

from collections.abc import Iterator
from typing import Any

from .._arguments import instance
from ._generate import Continuation, follow
from ._model import Model
from ._text import Tokenizer

MAX_ANSWER = 256


class Chat:
    """Each turn puts the whole conversation through the chat template, and computes only what the cache lacks.

    Attributes:
        history: Each turn's message and answer so far. It may be edited.
    """

    def __init__(self, model: Model, system: str | None = None) -> None:
        self._model = instance(model, "model", Model)
        self._tokenizer, self._system = Tokenizer(model.checkpoint), system
        self.history: list[tuple[str, str]] = []

    def say(self, message: str, max_new_tokens: int | None = None, **options: Any) -> Iterator[str]:
        """Yields the answer's text, which enters `history` as it comes. The options are those of `generate`.

        By default the answer has up to 256 tokens, or as many as the model has room for.
        """
        prompt = self._tokenizer.chat(message, self._system, history=self.history)
        if max_new_tokens is None:
            max_new_tokens = max(min(MAX_ANSWER, self._model.max_tokens + 1 - len(prompt)), 1)
        tokens = follow(self._model, Continuation(self._model, prompt, max_new_tokens, **options), reuse=True)
        self.history.append((message, ""))
        return self._recorded(self._tokenizer.stream(tokens, prompt), message, len(self.history) - 1)

    def _recorded(self, pieces: Iterator[str], message: str, turn: int) -> Iterator[str]:
        answer = ""
        for piece in pieces:
            answer += piece
            self.history[turn] = message, answer
            yield piece
