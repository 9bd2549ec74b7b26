"""Text to tokens and back."""

import os
import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import tokenizers

from .._arguments import instance, integer
from .._library import Error
from ._chat import render
from ._checkpoint import Checkpoint, opened
from ._files import read_text


class Tokenizer:
    """A checkpoint's tokenizer.json. Text that spells a special token stays text."""

    def __init__(self, checkpoint: Checkpoint | str | os.PathLike[str]) -> None:
        self._folder = opened(checkpoint).folder
        path = self._folder / "tokenizer.json"
        description = read_text(path)
        try:
            self._inner: Any = tokenizers.Tokenizer.from_str(description)
        except Exception as problem:  # It raises nothing narrower.
            raise Error(f"{path} is not a tokenizer: {problem}") from None
        self._inner.no_truncation()
        self._inner.no_padding()

    def encode(self, text: str) -> list[int]:
        """With the tokens that the model expects around a text, such as its first."""
        return self._encode(text, framed=True)

    def windows(self, text: str, size: int, most: int | None = None) -> list[list[int]]:
        """Its first `most` tokens as sequences of up to `size`, each of which starts as the model expects."""
        sample = self._inner.encode("a")
        start = sample.ids[: [*sample.special_tokens_mask, 0].index(0)]
        if integer(size, "size") < len(start) + 2:
            raise ValueError(f"the context is {size}; expected at least {len(start) + 2} tokens")
        tokens = self._encode(text) if most is None else self._first_tokens(text, integer(most, "most", 1))
        step = size - len(start)
        return [start + tokens[first : first + step] for first in range(0, len(tokens), step)]

    def chat(self, prompt: str, system: str | None = None) -> list[int]:
        """A user's message in the model's chat template, up to the start of the answer."""
        specials = [token.content for token in self._inner.get_added_tokens_decoder().values() if token.special]
        spelling = re.compile("|".join(map(re.escape, sorted(specials, key=len, reverse=True))) or "(?!)")
        # Only the template's own special tokens count, so those in a message are fenced off.
        fence = secrets.token_hex(16)
        messages = [
            {"role": role, "content": spelling.sub(lambda found: fence + found[0] + fence, instance(text, role, str))}
            for role, text in ([] if system is None else [("system", system)]) + [("user", prompt)]
        ]
        pieces = enumerate(render(self._folder, messages).split(fence))
        return [token for index, piece in pieces for token in self._encode(piece, specials=index % 2 == 0)]

    def decode(self, tokens: Iterable[int]) -> str:
        return str(self._inner.decode(list(tokens)))

    def stream(self, tokens: Iterable[int], after: Sequence[int] = ()) -> Iterator[str]:
        """Text as it becomes whole. `after` are the tokens before, on which a leading space may depend."""
        # The library's DecodeStream fails where a stray byte follows a whole one, which turns both into U+FFFD.
        shown, held = list(after), []
        for token in tokens:
            held.append(token)
            if (piece := self._continuation(shown, held)) and not piece.endswith("\ufffd"):
                yield piece
                shown, held = held, []
        if piece := self._continuation(shown, held):
            yield piece

    def _continuation(self, shown: list[int], new: list[int]) -> str:
        before, text = self.decode(shown), self.decode(shown + new)
        return text[len(before) :] if text.startswith(before) else self.decode(new)

    def _encode(self, text: str, framed: bool = False, specials: bool = False) -> list[int]:
        try:
            instance(text, "text", str).encode()
        except UnicodeEncodeError as problem:
            raise ValueError(f"the text is not valid Unicode: {problem}") from None
        self._inner.encode_special_tokens = not specials
        return list(self._inner.encode(text, add_special_tokens=framed).ids)

    def _first_tokens(self, text: str, count: int) -> list[int]:
        """A whole corpus would take gigabytes to encode. The spare tokens are those that a cut may change."""
        end = enough = count + 64
        while len(tokens := self._encode(text[:end])) < enough and end < len(text):
            end *= 2
        return tokens[:count]
