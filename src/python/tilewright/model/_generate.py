"""Continues a sequence."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from .._arguments import instance, integer
from ._model import Model, Tokens, checked_tokens
from ._rules import Rules
from ._sampler import Draw

_SAMPLING = "temperature", "top_k", "top_p", "min_p", "seed"


class Continuation:
    """A prompt, and what has been generated after it. `Batch.add` makes one, and its options are those of `generate`.

    Attributes:
        tokens: The new ones so far.
        finished: None, and then why it ended: "stop", "length" or "cancelled".
    """

    def __init__(
        self,
        model: Model,
        prompt: Tokens,
        max_new_tokens: int,
        *,
        stop: Collection[int] | None = None,
        repetition_penalty: float | None = None,
        **sampling: Any,
    ) -> None:
        instance(model, "model", Model)
        if unknown := sorted(sampling.keys() - _SAMPLING):
            raise TypeError(
                f"there is no option {unknown[0]}; expected {', '.join(_SAMPLING)}, stop or repetition_penalty"
            )
        self.prompt: list[int] = checked_tokens(prompt, model.config.vocabulary).tolist()
        self._most = integer(max_new_tokens, "max_new_tokens", 1)
        self._room = len(self.prompt) + self._most - 1  # The last token never enters the cache.
        if self._room > model.max_tokens:
            raise ValueError(
                f"{len(self.prompt)} tokens and {max_new_tokens} more do not fit: max_tokens is {model.max_tokens}"
            )
        if stop is not None and not isinstance(stop, Iterable):
            raise TypeError(f"stop is {stop!r}; expected a collection of tokens")
        ends = None if stop is None else {integer(token, "a token in stop") for token in stop}
        rules = Rules(model.checkpoint, len(self.prompt), ends)
        penalty = rules.penalty() if repetition_penalty is None else repetition_penalty
        banned = rules.banned if rules.can_ban else None
        self._draw = Draw(**sampling, repetition_penalty=penalty, banned=banned, reads_tokens=rules.reads_tokens)
        self._ends = rules.ends
        self.tokens: list[int] = []
        self.finished: str | None = None

    @property
    def _goes_on(self) -> bool:
        """Whether there is room for another token after the next."""
        return len(self.tokens) + 1 < self._most

    def _accept(self, token: int) -> bool:
        """Whether it is one of the text, and not its end."""
        if token in self._ends:
            self.finished = "stop"
            return False
        self.tokens.append(token)
        if len(self.tokens) == self._most:
            self.finished = "length"
        return True


def follow(model: Model, continuation: Continuation, reuse: bool = False) -> Iterator[int]:
    """In the model's own sequence. With `reuse`, the start that this shares with the prompt is not computed again."""
    prompt, held = continuation.prompt, model._sequence.tokens if reuse else []
    shared = min(len(held), len(prompt) - 1)
    model._restart(next((at for at in range(shared) if held[at] != prompt[at]), shared))
    resets = model._resets

    def expect_sequence() -> None:
        if model._resets != resets:
            raise ValueError("the model has started another sequence; finish one `generate` before the next")

    def tokens(token: int) -> Iterator[int]:
        expect_sequence()
        while continuation._accept(token):
            yield token
            if continuation.finished:
                return
            expect_sequence()
            token = model._feed(model._fitting([token]), continuation._draw, continuation._goes_on)

    return tokens(model._feed(prompt[model.length :], continuation._draw, continuation._goes_on))


def generate(
    model: Model,
    prompt: Tokens,
    max_new_tokens: int = 128,
    *,
    temperature: float = 0.0,
    top_k: int = 0,
    top_p: float = 1.0,
    min_p: float = 0.0,
    seed: int | None = None,
    stop: Collection[int] | None = None,
    repetition_penalty: float | None = None,
) -> Iterator[int]:
    """Starts a new sequence with the prompt, and yields the tokens that follow. They are chosen on the device.

    Args:
        temperature: At 0, each token is the likeliest. Above, it is drawn, by `seed` if that is given.
        top_k: Draws among so many of the likeliest tokens. 0 is all.
        top_p: Draws among the fewest likeliest tokens whose probabilities add up to this.
        min_p: Draws among the tokens that have at least this share of the likeliest one's probability.
        stop: Tokens that end it, and are not yielded. By default the model's own.
        repetition_penalty: Above 1, it makes the tokens of the sequence so far less likely. By default the model's own.
    """
    sampling = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p, "seed": seed}
    own = Continuation(model, prompt, max_new_tokens, stop=stop, repetition_penalty=repetition_penalty, **sampling)
    return follow(model, own)
