"""Tells a model's reasoning from its answer, by the markers that its vocabulary has."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

# What opens and closes the reasoning of Qwen, DeepSeek and GLM; of Mistral; and of Gemma 4.
_BRACKETS = ("<think>", "</think>"), ("[THINK]", "[/THINK]"), ("<|channel>", "<channel|>")
_HARMONY = "<|channel|>", "<|message|>", "<|end|>"  # gpt-oss's answer is several messages, each with a header.

_Marked = Iterator[tuple[bool, int]]  # Whether each token is reasoning.


class Piece(NamedTuple):
    """Some text of a reply."""

    text: str
    is_reasoning: bool


class Markers:
    """`tokenizer` is transformers'. Markers count only if the chat template uses them too."""

    def __init__(self, tokenizer: Any) -> None:
        self._inner, template = tokenizer.backend_tokenizer, str(tokenizer.chat_template)
        known = (
            names for names in (_HARMONY, *_BRACKETS) if names[1] in template and None not in self._tokens_of(names)
        )
        self._names: tuple[str, ...] = next(known, ())
        self.exist = bool(self._names)

    def pieces(
        self, tokens: Iterable[int], prompt: Sequence[int], stream: Callable[..., Iterator[str]]
    ) -> Iterator[Piece]:
        """`stream` turns tokens into text, as `Tokenizer.stream` does. The space around the markers is dropped."""
        if not self.exist:
            yield from (Piece(text, False) for text in stream(tokens, prompt))
            return
        marked = self._messages(tokens) if self._names == _HARMONY else self._bracketed(tokens, prompt)
        for is_reasoning, run in itertools.groupby(marked, lambda pair: pair[0]):
            has_begun = False
            for text in stream((token for _, token in run), prompt):
                if shown := text if has_begun else text.lstrip():
                    has_begun = True
                    yield Piece(shown, is_reasoning)

    def _messages(self, tokens: Iterable[int]) -> _Marked:
        _, start, end = self._tokens_of(_HARMONY)
        header: list[int] | None = []
        is_reasoning = False
        for token in tokens:
            if token == end:
                header = []
            elif header is None:
                yield is_reasoning, token
            elif token == start:
                is_reasoning, header = "<|channel|>analysis" in self._spelled(header), None
            else:
                header.append(token)

    def _bracketed(self, tokens: Iterable[int], prompt: Sequence[int]) -> _Marked:
        """Reasoning comes first, and the template may have opened it. Later on, a marker is only text."""
        opening, closing = self._tokens_of(self._names)
        is_reasoning = self._spelled(prompt[-8:]).rstrip().endswith(self._names[0])
        has_answer, in_title = False, False
        for token in tokens:
            if token == opening and not has_answer and not is_reasoning:
                is_reasoning, in_title = True, self._names[0] == "<|channel>"  # A line names Gemma's channel.
            elif token == closing and is_reasoning:
                is_reasoning, has_answer, in_title = False, True, False
            elif in_title:
                in_title = "\n" not in self._spelled([token])
            else:
                has_answer = has_answer or (not is_reasoning and not self._spelled([token]).isspace())
                yield is_reasoning, token

    def _tokens_of(self, names: Iterable[str]) -> list[int | None]:
        return [self._inner.token_to_id(name) for name in names]

    def _spelled(self, tokens: Sequence[int]) -> str:
        return str(self._inner.decode(list(tokens), skip_special_tokens=False))
