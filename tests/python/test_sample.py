"""Sampling from Python. The conformance suite holds it against exact distributions."""

import numpy as np
import pytest

import tilewright as tw


def test_the_filters_keep_what_those_of_transformers_keep(rng):
    torch = pytest.importorskip("torch")
    filters = pytest.importorskip("transformers.generation.logits_process")
    logits, history = rng.normal(size=(1, 60)).astype("f"), rng.integers(60, size=(1, 25))
    scores = torch.from_numpy(logits.copy())
    for step in (
        filters.RepetitionPenaltyLogitsProcessor(1.5),
        filters.TemperatureLogitsWarper(0.7),
        filters.TopKLogitsWarper(20),
        filters.TopPLogitsWarper(0.9),
        filters.MinPLogitsWarper(0.1),
    ):
        scores = step(torch.from_numpy(history), scores)
    rows, histories = np.broadcast_to(logits, (8000, 60)), np.broadcast_to(history, (8000, 25))
    tokens = tw.sample(rows, 0.7, 20, 0.9, 0.1, repetition_penalty=1.5, history=histories)
    shares, wanted = np.bincount(tokens, minlength=60) / 8000, scores.softmax(1)[0].numpy()
    assert np.array_equal(shares > 0, wanted > 0)
    assert np.abs(shares - wanted).max() < 0.04


def test_a_seed_repeats_and_rows_have_their_own_settings(xp, rng):
    values = rng.normal(size=(2, 20, 300)).astype("f")
    logits = xp(values)
    first, again, other = (
        xp.values(tw.sample(logits, temperature=0.7, top_k=40, top_p=0.9, seed=s)) for s in (1, 1, 2)
    )
    assert first.shape == (2, 20)
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    temperatures = xp(np.repeat([[0], [5]], 20, 1), "float32")
    tokens, logprobs = map(xp.values, tw.sample(logits, temperatures, seed=2**64 - 1, return_logprobs=True))
    assert np.array_equal(tokens[0], values[0].argmax(1))
    assert not np.array_equal(tokens[1], values[1].argmax(1))
    chosen = np.take_along_axis(values, tokens.astype(int)[..., None], 2)[..., 0]
    np.testing.assert_allclose(logprobs, chosen - np.log(np.exp(values).sum(2)), atol=1e-5)


def test_one_row_and_a_mask(xp):
    assert xp.values(tw.sample(xp(np.arange(40), "float16"), allowed=xp([0, 2], "int32"))) == 33
    assert xp.values(tw.sample(xp(np.arange(40), "float16"), allowed=xp([0, 0], "int32"))) == -1


@pytest.mark.parametrize(
    ("kind", "words", "options"),
    [
        (tw.Error, "temperature is -1", {"temperature": -1}),
        (tw.Error, "top_p is 90", {"top_p": 90}),
        (TypeError, "top_k is 0.5", {"top_k": 0.5}),
        (tw.Error, "history is NULL", {"repetition_penalty": 1.2}),
        (ValueError, r"min_p has shape \(3,\)", {"min_p": np.zeros(3, "f")}),
        (tw.Error, "temperature has type float64", {"temperature": np.ones(2)}),
    ],
)
def test_misuse_names_the_argument(kind, words, options):
    out = np.full(2, 7, "i")
    with pytest.raises(kind, match=words):
        tw.sample(np.ones((2, 5), "f"), out=out, **options)
    assert (out == 7).all()
