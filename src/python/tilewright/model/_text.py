"""Text to tokens and back."""

import copy
import functools
import os
import re
import secrets
from collections.abc import Iterable, Iterator, Sequence

from .._arguments import choice, instance, integer
from .._library import Error
from ._checkpoint import Checkpoint, opened
from ._reasoning import Markers, Piece
from ._transformers import package

# The variables that templates read, for each way to reason.
_REASONING: dict[str, dict[str, bool | str]] = {
    **{name: dict.fromkeys(("enable_thinking", "thinking"), name == "on") for name in ("on", "off")},
    **{name: {"reasoning_effort": name} for name in ("low", "medium", "high")},
}


def checked_text(text: str, name: str) -> str:
    try:
        instance(text, name, str).encode()
    except UnicodeEncodeError as problem:
        raise ValueError(f"{name} is not valid Unicode: {problem}") from None
    return text


class Tokenizer:
    """A checkpoint's tokenizer and chat template, as transformers runs them.

    Text that spells a special token stays text.
    """

    def __init__(self, checkpoint: Checkpoint | str | os.PathLike[str]) -> None:
        checkpoint = opened(checkpoint)
        self._name = checkpoint._origin.name
        self._inner = checkpoint._tokenizer

    def encode(self, text: str) -> list[int]:
        """With the tokens that the model expects around a text, such as its first."""
        return self._encode(text, framed=True)

    def windows(self, text: str, size: int, most: int | None = None) -> list[list[int]]:
        """Its first `most` tokens as sequences of up to `size`, each of which starts as the model expects."""
        sample = self._inner("a", return_special_tokens_mask=True)
        start = sample.input_ids[: [*sample.special_tokens_mask, 0].index(0)]
        if integer(size, "size") < len(start) + 2:
            raise ValueError(f"the context is {size}; expected at least {len(start) + 2} tokens")
        tokens = self._encode(text) if most is None else self._first_tokens(text, integer(most, "most", 1))
        step = size - len(start)
        return [start + tokens[first : first + step] for first in range(0, len(tokens), step)]

    def chat(
        self,
        prompt: str,
        system: str | None = None,
        *,
        history: Iterable[tuple[str, str]] = (),
        reasoning: str | None = None,
    ) -> list[int]:
        """A user's message in the model's chat template, up to the start of the answer.

        Args:
            history: The earlier turns, each as the user's message and its answer.
            reasoning: "on" or "off", as for Qwen; or "low", "medium" or "high", as for gpt-oss. By default the
                template decides.
        """
        messages = [] if system is None else [("system", checked_text(system, "system"))]
        for turn in history:
            if not isinstance(turn, (tuple, list)) or len(turn) != 2:
                raise TypeError(f"history has {turn!r}; expected pairs of a message and its answer")
            texts = (checked_text(text, "a text in history") for text in turn)
            messages += zip(("user", "assistant"), texts, strict=True)
        messages.append(("user", checked_text(prompt, "prompt")))
        if reasoning is not None:
            choice(reasoning, "reasoning", _REASONING)
            other = {"on": "off", "off": "on", "low": "high"}.get(reasoning, "low")
            if self._render(messages, reasoning) == self._render(messages, other):
                raise ValueError(
                    f"reasoning is {reasoning!r}, but the chat template of {self._name} has no such choice"
                )
        if all(self._encode(text) == self._encode(text, specials=True) for _, text in messages):
            return self._encode(self._render(messages, reasoning), specials=True)
        return self._chat_with_spelled_specials(messages, reasoning)

    def decode(self, tokens: Iterable[int]) -> str:
        return str(self._inner.backend_tokenizer.decode(list(tokens)))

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

    def reply(self, tokens: Iterable[int], prompt: Sequence[int]) -> Iterator[Piece]:
        """As `stream`, for the tokens after those of `chat`. It tells a model's reasoning from its answer."""
        return self._markers.pieces(tokens, prompt, self.stream)

    @functools.cached_property
    def _markers(self) -> Markers:
        return Markers(self._inner)

    def _continuation(self, shown: list[int], new: list[int]) -> str:
        before, text = self.decode(shown), self.decode(shown + new)
        return text[len(before) :] if text.startswith(before) else self.decode(new)

    def _encode(self, text: str, framed: bool = False, specials: bool = False) -> list[int]:
        options = {"add_special_tokens": framed, "split_special_tokens": not specials, "verbose": False}
        return list(self._inner.encode(checked_text(text, "text"), **options))

    def _render(self, messages: list[tuple[str, str]], reasoning: str | None) -> str:
        if not self._inner.chat_template:
            raise Error(f"{self._name} has no chat template")
        conversation = [{"role": role, "content": text} for role, text in messages]
        options = {"add_generation_prompt": True, "tokenize": False, **(_REASONING[reasoning] if reasoning else {})}
        try:
            return str(self._inner.apply_chat_template(conversation, **options))
        except Exception as problem:  # A template is a program, and can fail in any way.
            raise Error(f"the chat template of {self._name} failed: {problem}") from None

    def _chat_with_spelled_specials(self, messages: list[tuple[str, str]], reasoning: str | None) -> list[int]:
        """Only the template's own special tokens count, so they get secret names, and the usual names become text.

        Encoding the text in pieces instead would move the spaces that some tokenizers add at the start of each.
        """
        specials = {token.content: token for token in self._inner.added_tokens_decoder.values() if token.special}
        spelling = re.compile("|".join(map(re.escape, sorted(specials, key=len, reverse=True))))
        fence, secret = secrets.token_hex(16), secrets.token_hex(16)
        names = {content: f"{secret}{index}x" for index, content in enumerate(specials)}
        fenced = [(role, spelling.sub(lambda found: fence + found[0] + fence, text)) for role, text in messages]
        pieces = self._render(fenced, reasoning).split(fence)
        pieces[::2] = [spelling.sub(lambda found: names[found[0]], piece) for piece in pieces[::2]]

        renamed = copy.deepcopy(self._inner.backend_tokenizer)
        renamed.encode_special_tokens = True
        renamed.add_tokens(
            [
                package().AddedToken(names[content], lstrip=t.lstrip, rstrip=t.rstrip, normalized=t.normalized)
                for content, t in specials.items()
            ]
        )
        ids = {renamed.token_to_id(name): renamed.token_to_id(content) for content, name in names.items()}
        return [ids.get(token, token) for token in renamed.encode("".join(pieces), add_special_tokens=False).ids]

    def _first_tokens(self, text: str, count: int) -> list[int]:
        """A whole corpus would take gigabytes to encode. The spare tokens are those that a cut may change."""
        end = enough = count + 64
        while len(tokens := self._encode(text[:end])) < enough and end < len(text):
            end *= 2
        return tokens[:count]
