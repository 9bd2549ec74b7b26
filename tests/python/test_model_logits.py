"""Every family's logits against those of transformers, and the ways to get them."""

import numpy as np
import pytest

import tilewright as tw
from models import (
    decoded_logits,
    edit_json,
    load_tensors,
    log_softmax,
    logits_of,
    mean_kl,
    random_model,
    save_tensors,
    transformers_logits,
    twm,
)
from reference import error

LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}
SLIDING = {"use_sliding_window": True, "sliding_window": 9}
CASES = {
    "llama": ("llama", {}),
    "tied": ("llama", {"tie_word_embeddings": True, "head_dim": 80, "num_key_value_heads": 1, "rms_norm_eps": 0.01}),
    "biases": ("llama", {"attention_bias": True, "mlp_bias": True, "hidden_act": "gelu_pytorch_tanh"}),
    "linear": ("llama", {"rope_theta": 500.0, "rope_scaling": {"type": "linear", "factor": 3.0}}),
    "llama3": ("llama", {"rope_theta": 5e5, "rope_scaling": {"rope_type": "llama3", **LLAMA3}}),
    "mistral": ("mistral", {"sliding_window": 9}),
    "mistral-whole": ("mistral", {"sliding_window": None}),
    "qwen2": ("qwen2", {"sliding_window": 9, "max_window_layers": 0, "rope_scaling": YARN}),
    "qwen2-sliding": ("qwen2", {**SLIDING, "max_window_layers": 1}),
    "qwen3": ("qwen3", {"head_dim": 64, "rope_parameters": {"rope_type": "default", "rope_theta": 1e6}}),
    "mistral-layers": (
        "mistral",
        {"head_dim": 32, "sliding_window": 9, "layer_types": ["sliding_attention", "full_attention"]},
    ),
    "qwen3-layers": ("qwen3", {"head_dim": 48, **SLIDING, "layer_types": ["sliding_attention", "full_attention"]}),
    "yarn": ("qwen3", {"head_dim": 32, "rope_parameters": {**YARN, "rope_theta": 1e3, "truncate": False}}),
    "trained": ("llama", {"rope_scaling": YARN, "original_max_position_embeddings": 64}),
    "empty-scaling": ("llama", {"rope_scaling": {}, "rope_parameters": {**YARN, "rope_theta": 1e3}}),
    "mscale": ("llama", {"rope_scaling": {**YARN, "beta_fast": 8.0, "mscale": 2.0, "mscale_all_dim": 0.5}}),
}


@pytest.mark.parametrize("case", CASES)
def test_logits_are_those_of_transformers(tmp_path, rng, case):
    family, settings = CASES[case]
    random_model(tmp_path, rng, family, **settings)
    tokens = rng.integers(272, size=100)
    wanted = transformers_logits(tmp_path, tokens)
    assert error(logits_of(tmp_path, tokens, dtype="float32"), wanted) < 1e-4
    for dtype in (None, "float16"):
        assert mean_kl(wanted, logits_of(tmp_path, tokens, dtype=dtype)) <= 1e-3


@pytest.mark.parametrize(("chunk", "prompt"), [(1, 5), (32, 65), (32, 64), (512, 1)])
def test_chunks_and_decode_steps_change_nothing(tmp_path, rng, chunk, prompt):
    random_model(tmp_path, rng, "qwen3", "float32", head_dim=32, max_window_layers=1, **SLIDING)
    tokens = rng.integers(272, size=70)
    wanted, model = logits_of(tmp_path, tokens), twm.Model(tmp_path, "cpu", chunk=chunk, max_tokens=70)
    assert error(np.concatenate(list(model.score(tokens))), wanted) < 1e-5
    assert error(decoded_logits(model, tokens, prompt), wanted[prompt - 1 :]) < 1e-5


def test_generation(tmp_path, rng):
    model = twm.Model(random_model(tmp_path, rng), "cpu", max_tokens=22)
    greedy = list(twm.generate(model, [3, 4, 5], 20))
    assert greedy == list(logits_of(tmp_path, [3, 4, 5, *greedy[:-1]])[2:].argmax(-1))
    for options in ({"temperature": 1e-300}, {"temperature": 1, "top_p": 1e-6}):
        assert list(twm.generate(model, [3, 4, 5], 20, **options)) == greedy
    drawn = [list(twm.generate(model, [3], 20, temperature=1, seed=seed)) for seed in (1, 1, 2)]
    assert drawn[0] == drawn[1] != drawn[2]
    (tmp_path / "generation_config.json").write_text(f'{{"eos_token_id": [999, {greedy[6]}]}}')
    assert list(twm.generate(twm.Model(tmp_path, "cpu"), [3, 4, 5], 20)) == greedy[: greedy.index(greedy[6])]


def test_a_generation_keeps_to_its_own_sequence(tmp_path, rng):
    model = twm.Model(random_model(tmp_path, rng), "cpu")
    unstarted, started = twm.generate(model, [3], 5, temperature=1), twm.generate(model, [4], 5)
    next(started)
    last = twm.generate(model, [5], 5)
    for stale in (unstarted, started):
        with pytest.raises(ValueError, match="has started another sequence"):
            next(stale)
    assert list(last) == list(twm.generate(model, [5], 5))
    for stop in (43, ["</s>"]):
        with pytest.raises(TypeError, match="stop is"):
            twm.generate(model, [5], stop=stop)


def test_tokens_are_drawn_by_their_probabilities(tmp_path, rng):
    model = twm.Model(random_model(tmp_path, rng, vocab_size=12, num_hidden_layers=1), "cpu")
    model.feed([3])
    wanted = np.exp(log_softmax(model.logits() / 2))
    wanted[(wanted * (wanted > wanted[:, None])).sum(1) >= 0.8] = 0
    drawn = [next(twm.generate(model, [3], 1, temperature=2, top_p=0.8, seed=seed)) for seed in range(1000)]
    shares = np.bincount(drawn, minlength=12) / 1000
    assert np.abs(shares - wanted / wanted.sum()).max() < 0.08 and not shares[wanted == 0].any()


def test_evaluation(tmp_path, rng):
    folders = [random_model(tmp_path / name, rng) for name in "ab"]
    sequences = [rng.integers(272, size=size) for size in (40, 1, 9)]
    model, reference = twm.Model(folders[0], "cpu", chunk=16), twm.Model(folders[1], "cpu")
    ours, theirs = (np.concatenate([logits_of(folder, part)[:-1] for part in sequences]) for folder in folders)
    following = np.concatenate([part[1:] for part in sequences])
    perplexities = [np.exp(-log_softmax(logits)[np.arange(47), following].mean()) for logits in (ours, theirs)]
    wanted = twm.Accuracy(47, *map(pytest.approx, (*perplexities, mean_kl(theirs, ours))))
    assert twm.evaluate(model, sequences, reference) == wanted
    assert twm.evaluate(model, sequences) == twm.Accuracy(47, wanted.perplexity)


def test_an_overflow_is_reported(tmp_path, rng):
    tensors = load_tensors(random_model(tmp_path, rng))
    tensors["model.layers.1.post_attention_layernorm.weight"] *= 4096
    save_tensors(tmp_path / "model.safetensors", tensors)
    assert len(list(twm.generate(twm.Model(tmp_path, "cpu"), [1, 2], 3))) == 3
    with pytest.raises(tw.Error, match="not finite in float16; dtype bfloat16"):
        list(twm.generate(twm.Model(tmp_path, "cpu", dtype="float16"), [1, 2], 3))


def test_a_name_a_text_or_one_sequence_in_the_wrong_place(tmp_path, rng):
    model, saved = twm.Model(folder := random_model(tmp_path / "model", rng), "cpu"), tmp_path / "saved"
    for words, action in [
        ("model is a str", lambda: twm.generate("name", [1])),
        ("model is a str", lambda: twm.evaluate("name", [[1, 2]])),
        ("model is a str", lambda: twm.bench("name")),
        ("reference is a str", lambda: twm.evaluate(model, [[1, 2]], "name")),
        ("tokens is a str.* Tokenizer", lambda: twm.generate(model, "Hello")),
        ("prompts holds text", lambda: twm.generate_many(model, ["Hello"])),
        ("sequences holds text", lambda: twm.evaluate(model, "Hello")),
        ("sequences holds single tokens", lambda: twm.evaluate(model, np.array([1, 2]))),
        ("calibration holds single tokens", lambda: twm.quantize(folder, saved, None, [1, 2])),
        ("recipe is a list", lambda: twm.quantize(folder, saved, [[1, 2]])),
        ("no option do_sample; expected temperature", lambda: twm.generate_many(model, [[1]], do_sample=True)),
    ]:
        with pytest.raises(TypeError, match=words):
            action()


def test_misuse_is_named_and_leaves_the_sequence(tmp_path, rng):
    model = twm.Model(random_model(tmp_path, rng), "cpu", max_tokens=8)
    with pytest.raises(ValueError, match="call feed first"):
        model.logits()
    model.feed([1, 2])
    before = model.logits()
    for kind, words, action in [
        (ValueError, "token 272 is outside", lambda: model.feed([1, 272])),
        (ValueError, "token -1 is outside", lambda: model.score([-1])),
        (ValueError, "no tokens", lambda: model.feed([])),
        (TypeError, "sequence of integers", lambda: model.feed("text")),
        (ValueError, "7 tokens do not fit after 2", lambda: model.feed([1] * 7)),
        (ValueError, "9 more do not fit", lambda: twm.generate(model, [1], 9)),
        (ValueError, "token 300 is outside", lambda: twm.generate(model, [300], 1)),
        (ValueError, "temperature is nan", lambda: twm.generate(model, [1], 1, temperature=np.nan)),
        (ValueError, "top_p is 0", lambda: twm.generate(model, [1], 1, temperature=1, top_p=0)),
        (ValueError, "need a temperature", lambda: twm.generate(model, [1], 1, top_p=0.5)),
        (ValueError, "nothing to predict", lambda: twm.evaluate(model, [[1]])),
        (ValueError, "the model itself", lambda: twm.evaluate(model, [[1, 2]], model)),
        (ValueError, "no 4-bit weights", lambda: twm.Model(tmp_path, compute="a8")),
        (ValueError, "no Ortho stream", lambda: twm.Model(tmp_path, ortho_alpha=0.5)),
        (ValueError, "dtype is 'int8'", lambda: twm.Model(tmp_path, dtype="int8")),
        (ValueError, "the 1024 positions", lambda: twm.Model(tmp_path, max_tokens=1025)),
    ]:
        with pytest.raises(kind, match=words):
            action()
    assert model.length == 2 and np.array_equal(model.logits(), before)
    edit_json(tmp_path / "config.json", rope_scaling=YARN | {"factor": 8})
    assert twm.Model(tmp_path, "cpu").max_tokens == 2048
