"""Continues a sequence."""

import math
from collections.abc import Collection, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from .._arguments import integer, real
from ._model import Model, Tokens, checked_tokens
from ._rules import Rules


def _draw(logits: NDArray[np.float32], temperature: float, top_p: float, random: np.random.Generator) -> int:
    with np.errstate(over="ignore"):
        weights = np.exp((logits.astype(np.float64) - logits.max()) / temperature)
    order = np.argsort(-weights) if top_p < 1 else np.arange(len(weights))
    sums = weights[order].cumsum()
    kept = sums[np.searchsorted(sums, top_p * sums[-1])]
    return int(order[np.searchsorted(sums, random.random() * kept, "right")])


def generate(
    model: Model,
    prompt: Tokens,
    max_new_tokens: int = 128,
    *,
    temperature: float = 0.0,
    top_p: float = 1.0,
    seed: int | None = None,
    stop: Collection[int] | None = None,
    repetition_penalty: float | None = None,
) -> Iterator[int]:
    """Starts a new sequence with the prompt, and yields the tokens that follow.

    Args:
        temperature: At 0, each token is the likeliest. Above, it is drawn, by `seed` if that is given.
        top_p: Draws among the fewest likeliest tokens whose probabilities add up to this.
        stop: Tokens that end it, and are not yielded. By default the model's own.
        repetition_penalty: Above 1, it makes the tokens of the sequence so far less likely. By default the model's own.
    """
    if not 0 <= real(temperature, "temperature") < math.inf:
        raise ValueError(f"temperature is {temperature}; expected 0 or more")
    if not 0 < real(top_p, "top_p") <= 1:
        raise ValueError(f"top_p is {top_p}; expected more than 0, up to 1")
    if temperature == 0 and (top_p < 1 or seed is not None):
        raise ValueError("top_p and seed need a temperature above 0")
    prompt = checked_tokens(prompt, model.config.vocabulary)
    if len(prompt) + integer(max_new_tokens, "max_new_tokens", 1) - 1 > model.max_tokens:
        raise ValueError(f"{len(prompt)} tokens and {max_new_tokens} more do not fit: max_tokens is {model.max_tokens}")
    random = np.random.default_rng(None if seed is None else integer(seed, "seed", 0))
    if stop is not None and not isinstance(stop, Iterable):
        raise TypeError(f"stop is {stop!r}; expected a collection of tokens")
    if repetition_penalty is not None and not 0 < real(repetition_penalty, "repetition_penalty") < math.inf:
        raise ValueError(f"repetition_penalty is {repetition_penalty}; expected more than 0")
    ends = None if stop is None else {integer(token, "a token in stop") for token in stop}
    rules = Rules(model.checkpoint, len(prompt), ends, repetition_penalty)
    sequence = prompt.tolist()

    def expect_sequence() -> None:
        if model._resets != resets:
            raise ValueError("the model has started another sequence; finish one `generate` before the next")

    def tokens(token: int) -> Iterator[int]:
        expect_sequence()
        for left in reversed(range(max_new_tokens)):
            if temperature > 0 or rules.change_logits:
                logits = rules.applied(model.logits(), sequence)
                token = _draw(logits, temperature, top_p, random) if temperature > 0 else int(logits.argmax())
            elif token == 0:
                model.logits()  # An overflow makes them all NaN, of which the first wins. This reports it.
            if token in rules.ends:
                return
            sequence.append(token)
            yield token
            if left:
                expect_sequence()
                token = model.feed([token])

    model.reset()
    resets = model._resets
    return tokens(model.feed(prompt))
