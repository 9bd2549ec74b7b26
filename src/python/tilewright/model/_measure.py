"""A model's accuracy and speed."""

import dataclasses
import itertools
import statistics
import time
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arguments import instance, integer
from ._arrays import Array, Arrays
from ._batch import Batch
from ._device import rows
from ._generate import Continuation
from ._model import Model, Tokens, checked_tokens, each_sequence
from ._progress import tracked
from ._sequences import Part, pages_for


@dataclasses.dataclass(frozen=True)
class Accuracy:
    tokens: int  # That were predicted: all but the first of each sequence.
    perplexity: float
    reference_perplexity: float | None = None
    kl_divergence: float | None = None  # The mean of KL(reference || model), in nats.


@dataclasses.dataclass(frozen=True)
class Speed:
    """In tokens a second, of all sequences together."""

    prefill: float
    decode: float


def _log_probabilities(arrays: Arrays, model: Model, tokens: Tokens, cuts: list[int]) -> Iterator[Array]:
    """For the tokens from each cut to the next. Every chunk of the model starts at a cut."""
    xp, network = arrays.xp, model._network
    model.reset()
    chunks = model._scores(tokens)
    for first, end in itertools.pairwise(cuts):
        if first % model.chunk == 0:
            chunk = next(chunks)
        logits = arrays.read(network._device, rows(chunk, end - first, first % model.chunk)).astype(xp.float64)
        network.expect_finite(bool(xp.isfinite(logits).all()))
        logits -= logits.max(1, keepdims=True)
        yield logits - xp.log(xp.exp(logits).sum(1, keepdims=True))


def _sums(arrays: Arrays, models: list[Model], tokens: NDArray[np.int32]) -> NDArray[np.float64]:
    """Over one sequence: the first model's loss, the last one's, and the first one's divergence from the last."""
    xp, count = arrays.xp, len(tokens) - 1
    steps = max(arrays.piece // models[0].config.vocabulary, 1), *(model.chunk for model in models)
    cuts = sorted({count}.union(*(range(0, count, step) for step in steps)))
    following, terms = xp.asarray(tokens[1:]), xp.zeros((3, count))
    predictions = (_log_probabilities(arrays, model, tokens[:-1], cuts) for model in models)
    for (first, end), *each in zip(itertools.pairwise(cuts), *predictions, strict=True):
        ours, wanted, true = each[0], each[-1], (xp.arange(end - first), following[first:end])
        terms[0, first:end], terms[1, first:end] = -ours[true], -wanted[true]
        if wanted is not ours:
            terms[2, first:end] = (xp.exp(wanted) * (wanted - ours)).sum(1)
    return arrays.host(terms.sum(1))


def evaluate(
    model: Model, sequences: Iterable[Tokens], reference: Model | None = None, *, progress: bool = False
) -> Accuracy:
    """Predicts each token of each sequence from those before it."""
    vocabulary = instance(model, "model", Model).config.vocabulary
    if reference is model:
        raise ValueError("reference is the model itself; expected another Model")
    if reference is not None and instance(reference, "reference", Model).config.vocabulary != vocabulary:
        raise ValueError(f"the reference has a vocabulary of {reference.config.vocabulary}, the model of {vocabulary}")
    usable = [checked_tokens(tokens, vocabulary) for tokens in each_sequence(sequences, "sequences") if len(tokens) > 1]
    if not usable:
        raise ValueError("there is nothing to predict; expected a text of two tokens or more")
    models = [model] if reference is None else [model, reference]
    arrays = Arrays(*(own.device for own in models))
    with arrays.in_use():
        sums = [_sums(arrays, models, tokens) for tokens in tracked(usable, "evaluating", "sequence", progress)]
    loss, reference_loss, divergence = np.sum(sums, 0)
    count = sum(len(tokens) - 1 for tokens in usable)
    perplexities = [float(np.exp(total / count)) for total in (loss, reference_loss)]
    if reference is None:
        return Accuracy(count, perplexities[0])
    return Accuracy(count, perplexities[0], perplexities[1], float(divergence / count))


class _PromptsFirst(Batch):
    """No sequence decodes until all can, so that prefill and decode are timed apart."""

    def _parts(self) -> dict[Continuation, Part]:
        return self._parts_of([own for own in self._running if not own.tokens] or self._running)


def bench(
    model: Model,
    prompt_tokens: int = 512,
    new_tokens: int = 128,
    repeats: int = 3,
    *,
    batch_size: int = 1,
    progress: bool = False,
    **sampling: Any,
) -> Speed:
    """The medians of some runs of a Batch on random prompts, by the host's clock. A run before them warms up.

    Args:
        new_tokens: The decode steps.
        sampling: Options of `generate`. By default it takes the likeliest tokens, with no penalty.
    """
    instance(model, "model", Model)
    count = integer(batch_size, "batch_size", 1)
    length = integer(prompt_tokens, "prompt_tokens", 1) + integer(new_tokens, "new_tokens", 1)
    fits_cache = count * pages_for(length) <= model._network.mode.pages
    if count > model.max_sequences or length > model.max_tokens or not fits_cache:
        raise ValueError(
            f"{count} sequences of {length} tokens do not fit at once; raise the model's max_sequences "
            f"({model.max_sequences}), max_tokens ({model.max_tokens}) or cache_tokens"
        )
    prompts = np.random.default_rng(0).integers(model.config.vocabulary, size=(count, prompt_tokens))
    speeds = []
    for run in tracked(range(1 + integer(repeats, "repeats", 1)), "timing", "run", progress):
        batch, steps = _PromptsFirst(model), new_tokens if run else 1
        added = [batch.add(prompt, 1 + steps, stop=(), **{"repetition_penalty": 1} | sampling) for prompt in prompts]
        start = time.perf_counter()
        while not added[-1].tokens:
            batch.step()
        middle = time.perf_counter()
        while batch:
            batch.step()
        speeds.append((prompts.size / (middle - start), count * steps / (time.perf_counter() - middle)))
    return Speed(*map(statistics.median, zip(*speeds[1:], strict=True)))
