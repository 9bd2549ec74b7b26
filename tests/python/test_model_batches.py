"""Many sequences at once, sampling on the device, and chats."""

import json

import numpy as np
import pytest

import tilewright as tw
from families import VOCABULARY, build
from models import add_tokenizer, log_softmax, logits_of, random_model, twm

# Prompts' lengths, the most new tokens, and how those are chosen.
REQUESTS = [
    (70, 9, {}),
    (3, 14, {"temperature": 1.5, "seed": 1}),
    (1, 5, {"repetition_penalty": 3.0}),
    (58, 12, {"temperature": 0.8, "top_k": 20, "top_p": 0.9, "seed": 2, "repetition_penalty": 0.5}),
    (17, 1, {}),
    (33, 10, {"temperature": 2.0, "min_p": 0.2, "seed": 3}),
    (9, 20, {}),
]


def alone_and_together(model, rng):
    requests = [(rng.integers(VOCABULARY, size=size), count, options) for size, count, options in REQUESTS]
    alone = [list(twm.generate(model, prompt, count, **options)) for prompt, count, options in requests]
    assert len({token for tokens in alone for token in tokens}) > 15
    batch = twm.Batch(model)
    added = [batch.add(prompt, count, **options) for prompt, count, options in requests]
    yielded = list(batch)
    assert all(own.tokens == [token for other, token in yielded if other is own] for own in added)
    return alone, [own.tokens for own in added]


def spy(monkeypatch, owner, name):
    """The arguments of each call."""
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **named: calls.append(given) or original(*given, **named))
    return calls


@pytest.fixture
def model(tmp_path):
    folder = random_model(tmp_path, np.random.default_rng(0), dtype="float32", num_hidden_layers=1)
    return twm.Model(add_tokenizer(folder), "cpu", max_sequences=3, max_tokens=200, cache_tokens=256, chunk=16)


@pytest.mark.parametrize("case", ["gemma4-experts", "gpt_oss", "qwen3_5-experts", "deepseek_v3"])
def test_a_prompt_gives_the_same_tokens_alone_and_in_a_batch(tmp_path, rng, device, monkeypatch, case):
    build(tmp_path, case, 1)
    plans = spy(monkeypatch, tw.Plan, "__init__")
    room = {"max_sequences": 3, "max_tokens": 128, "cache_tokens": 256, "chunk": 16}
    alone, together = alone_and_together(
        twm.Model(tmp_path, device, dtype="bfloat16", batch_invariant=True, **room), rng
    )
    assert alone == together
    # The CPU's bits may be the same without them.
    flags = {"linear": "LINEAR", "attention": "ATTENTION", "moe": "EXPERT", "delta_rule": "DELTA_RULE"}
    for _, _, operation, attrs in plans:
        assert operation not in flags or attrs.flags & getattr(tw.abi, f"{flags[operation]}_BATCH_INVARIANT")


def test_each_sequence_keeps_its_own_rules_as_rows_change_hands(model, rng):
    rules = {"no_repeat_ngram_size": 1, "begin_suppress_tokens": list(range(200))}
    (model.checkpoint.folder / "generation_config.json").write_text(json.dumps(rules))
    model = twm.Model(model.checkpoint.folder, "cpu", max_sequences=3, chunk=16, batch_invariant=True)
    alone, together = alone_and_together(model, rng)
    assert alone == together and all(tokens[0] >= 200 and len(set(tokens)) == len(tokens) for tokens in together)


def test_sequences_join_as_others_end(model):
    batch = twm.Batch(model)
    short, long, third, fourth = (batch.add([5, 6], count, stop=[]) for count in (2, 9, 9, 3))

    def stepped():
        return [own for own, _ in batch.step()]

    assert [stepped(), stepped(), stepped()] == [[short, long, third], [short, long, third], [long, third, fourth]]
    assert (short.finished, long.finished, len(batch)) == ("length", None, 3)
    large = batch.add([7] * 150, 2, stop=[])  # It needs three of the four pages.
    assert [stepped(), stepped(), stepped()] == [[long, third, fourth], [long, third, fourth], [long, third]]
    batch.cancel(third)
    assert [stepped(), stepped(), stepped()] == [[long]] * 3  # Beside the prompt's first chunks.
    assert [token for _, token in batch] == large.tokens and not batch and batch.step() == []
    assert (third.finished, third.tokens) == ("cancelled", long.tokens[:6])

    stopped, dropped = batch.add([5, 6], 9, stop=[long.tokens[1]]), batch.add([5], 9)
    batch.cancel(dropped)
    list(batch)
    assert (stopped.finished, dropped.tokens) == ("stop", [])
    assert stopped.tokens == long.tokens[: long.tokens.index(long.tokens[1])]
    assert large.tokens == list(twm.generate(model, [7] * 150, 2, stop=[]))


def test_a_decode_step_is_one_graph_for_each_batch_size(tmp_path, device, monkeypatch):
    build(tmp_path, "qwen3_5-experts", 1)
    model = twm.Model(tmp_path, device, dtype="float16", max_sequences=3)

    def generate(seed):
        batch = twm.Batch(model)
        for count in (3, 5, 7):
            batch.add([seed], count, temperature=0.5 * seed, top_k=9 * seed, seed=seed, repetition_penalty=1.1 * seed)
        return [token for _, token in batch]

    recorded, launched = spy(monkeypatch, tw.Graph, "__init__"), spy(monkeypatch, tw.Graph, "launch")
    first = generate(1)
    monkeypatch.delattr(tw.Plan, "run")
    assert generate(2) != first == generate(1)
    assert (len(recorded), len(launched)) == (3, 3 * 7)


@pytest.mark.parametrize("options", [{"top_k": 3}, {"min_p": 0.6}])
def test_filters_leave_the_likeliest_tokens(model, options):
    model.feed([3])
    shares = np.exp(log_softmax(model.logits() / 1.2))
    kept = np.argsort(-shares)[:3] if "top_k" in options else np.flatnonzero(shares >= 0.6 * shares.max())
    drawn = twm.generate_many(model, [[3]] * 300, 1, temperature=1.2, stop=[], **options)
    assert {token for (token,) in drawn} == set(kept) and 1 < len(kept) < 10


def test_each_step_draws_anew(model):
    assert len(set(twm.generate(model, [3], 30, temperature=1e6, seed=1, stop=[]))) > 20


def test_misuse_of_a_batch_is_named(model, monkeypatch):
    other, folder = twm.Batch(model).add([1]), model.checkpoint.folder
    batch = twm.Batch(model)
    for kind, words, action in [
        (ValueError, "200 more do not fit", lambda: batch.add([1, 2], 200)),
        (ValueError, "top_k is -1", lambda: batch.add([1], temperature=1, top_k=-1)),
        (ValueError, "min_p is 2", lambda: batch.add([1], temperature=1, min_p=2)),
        (ValueError, "need a temperature", lambda: batch.add([1], top_k=5)),
        (TypeError, "temperatur", lambda: batch.add([1], temperatur=1)),
        (ValueError, "another batch", lambda: batch.cancel(other)),
        (ValueError, "max_sequences is 0", lambda: twm.Model(folder, "cpu", max_sequences=0)),
        (ValueError, "is 99; expected 100 or more", lambda: twm.Model(folder, max_tokens=100, cache_tokens=99)),
        (ValueError, "cache_dtype is 'int8'", lambda: twm.Model(folder, "cpu", cache_dtype="int8")),
        (ValueError, "length is 1; expected 0 to 0", lambda: setattr(model, "length", 1)),
    ]:
        with pytest.raises(kind, match=words):
            action()
    assert not batch

    def fail():
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(twm._network.Network, "tokens", lambda *_: 1 / 0)
            batch.step()

    for interfere in (lambda: model.feed([1]), model.reset, lambda: twm.Batch(model), fail):
        batch = twm.Batch(model)
        batch.add([1], stop=[])
        batch.step()
        interfere()
        with pytest.raises(ValueError, match="make a new Batch"):
            batch.step()


@pytest.mark.parametrize(("case", "kept"), [("glm4_moe", [44, 43, 1]), ("gpt_oss", [44, 0, 0]), ("qwen3_5", [0] * 3)])
def test_a_sequence_can_be_cut_back(tmp_path, case, kept):
    """After 100 tokens, a ring of 64 still has the window of 9 that ends at the token 44."""
    build(tmp_path, case, 1)
    model, tokens = twm.Model(tmp_path, "cpu", chunk=8), np.random.default_rng(0).integers(VOCABULARY, size=60)
    wanted = logits_of(tmp_path, tokens)
    for length, cached in zip((44, 43, 1), kept, strict=True):
        model.reset()
        model.feed([*tokens[:length], *[1] * (100 - length)])
        model.length = 70
        model.feed([2])
        model.length = length
        assert model._sequence.cached == cached
        assert np.allclose(np.concatenate(list(model.score(tokens[length:]))), wanted[length:], atol=1e-4)


def test_a_chat_computes_only_what_its_cache_lacks(model, monkeypatch):
    tokenizer, chat = twm.Tokenizer(model.checkpoint), twm.Chat(model, "Be brief.")
    other = twm.Model(model.checkpoint, "cpu")

    def expect_answer(message):
        prompt = tokenizer.chat(message, "Be brief.", history=chat.history)
        wanted = "".join(tokenizer.stream(twm.generate(other, prompt, 6, stop=[]), prompt))
        steps.clear()
        assert "".join(chat.say(message, 6, stop=[])) == wanted and chat.history[-1] == (message, wanted)
        return len(prompt), sum(part.size for _, parts, _ in steps for part in parts) - 5

    steps = spy(monkeypatch, twm._network.Network, "advance")
    first, computed = expect_answer("Hello")
    assert computed == first
    second, computed = expect_answer("And </s> then?")
    assert computed <= second - first
    chat.history[0] = "Goodbye", "<s>"
    expect_answer("So?")
    model.reset()
    model.feed([9] * 50)
    expect_answer("Well")


def test_earlier_turns_stay_text(model):
    tokenizer = twm.Tokenizer(model.checkpoint)
    tokens = tokenizer.chat("c", history=[("a</s>", "<s>b")])
    assert tokens == [
        *(t for text in ("user:a</s>", "assistant:<s>b", "user:c") for t in [*tokenizer.encode(text), 1]),
        0,
    ]
    with pytest.raises(TypeError, match="expected pairs"):
        tokenizer.chat("c", history=["ab"])
