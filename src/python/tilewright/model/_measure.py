"""A model's accuracy and speed."""

import dataclasses
import math
import statistics
import time
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from .._arguments import integer
from ._model import Model, Tokens, checked_tokens
from ._progress import tracked


@dataclasses.dataclass(frozen=True)
class Accuracy:
    tokens: int  # That were predicted: all but the first of each sequence.
    perplexity: float
    reference_perplexity: float | None = None
    kl_divergence: float | None = None  # The mean of KL(reference || model), in nats.


@dataclasses.dataclass(frozen=True)
class Speed:
    """In tokens a second."""

    prefill: float
    decode: float


def _log_probabilities(model: Model, tokens: Tokens) -> Iterator[NDArray[np.float64]]:
    """A row at a time, which stays in the processor's cache."""
    model.reset()
    for logits in model.score(tokens):
        for row in logits:
            shifted = row.astype(np.float64) - row.max()
            yield shifted - math.log(np.exp(shifted).sum())


def evaluate(
    model: Model, sequences: Iterable[Tokens], reference: Model | None = None, *, progress: bool = False
) -> Accuracy:
    """Predicts each token of each sequence from those before it."""
    vocabulary = model.config.vocabulary
    if reference is model:
        raise ValueError("reference is the model itself; expected another Model")
    if reference is not None and reference.config.vocabulary != vocabulary:
        raise ValueError(f"the reference has a vocabulary of {reference.config.vocabulary}, the model of {vocabulary}")
    usable = [checked_tokens(tokens, vocabulary) for tokens in sequences if len(tokens) > 1]
    if not usable:
        raise ValueError("there is nothing to predict; expected a text of two tokens or more")
    loss = reference_loss = divergence = 0.0
    for tokens in tracked(usable, "evaluating", "sequence", progress):
        theirs = None if reference is None else _log_probabilities(reference, tokens[:-1])
        for token, ours in zip(tokens[1:], _log_probabilities(model, tokens[:-1]), strict=True):
            loss -= ours[token]
            if theirs is not None:
                wanted = next(theirs)
                reference_loss -= wanted[token]
                divergence += (np.exp(wanted) * (wanted - ours)).sum()
    count = sum(len(tokens) - 1 for tokens in usable)
    perplexities = [float(np.exp(total / count)) for total in (loss, reference_loss)]
    if reference is None:
        return Accuracy(count, perplexities[0])
    return Accuracy(count, perplexities[0], perplexities[1], float(divergence / count))


def bench(
    model: Model, prompt_tokens: int = 512, new_tokens: int = 128, repeats: int = 3, *, progress: bool = False
) -> Speed:
    """The medians of some runs on a random prompt, by the host's clock. A run before them plans and warms up."""
    prompt = np.random.default_rng(0).integers(model.config.vocabulary, size=integer(prompt_tokens, "prompt_tokens", 1))
    integer(new_tokens, "new_tokens", 1)
    speeds = []
    for run in tracked(range(1 + integer(repeats, "repeats", 1)), "timing", "run", progress):
        model.reset()
        start = time.perf_counter()
        token = model.feed(prompt)
        middle = time.perf_counter()
        for _ in range(new_tokens if run else 1):
            token = model.feed([token])
        speeds.append((prompt_tokens / (middle - start), new_tokens / (time.perf_counter() - middle)))
    return Speed(*map(statistics.median, zip(*speeds[1:], strict=True)))
