"""Decode steps that are enqueued before the host has read their tokens give what plain ones give."""

import collections
import functools
import json

import numpy as np
import pytest

import tilewright as tw
from families import VOCABULARY, build
from models import add_tokenizer, load_tensors, random_model, save_tensors, twm

Device = twm._device.Device
ROOM = {"max_sequences": 3, "max_tokens": 160, "cache_tokens": 256, "chunk": 16, "batch_invariant": True}
OPTIONS = [
    {},
    {"repetition_penalty": 5.0},
    {"temperature": 1.5, "seed": 1},
    {"temperature": 0.8, "top_k": 20, "seed": 2, "repetition_penalty": 0.5},
]


class LateStream:
    """Holds the CPU's work back until the host waits for it, which is the latest that a GPU may do it."""

    def __init__(self, patch):
        self.queue, self.is_running = collections.deque(), False
        for owner, name in ((Device, "copy"), (Device, "run"), (tw.Graph, "launch")):
            patch.setattr(owner, name, self._queued(getattr(owner, name)))
        patch.setattr(Device, "mark", lambda _, event: self.queue.append(event))
        patch.setattr(Device, "wait", lambda _: self._run(lambda: self.queue))
        patch.setattr(tw.Event, "synchronize", lambda event: self._run(lambda: event in self.queue))
        record = Device.record
        patch.setattr(Device, "record", lambda *given: self._at_once(functools.partial(record, *given)))

    def _queued(self, call):
        return lambda *given: call(*given) if self.is_running else self.queue.append(functools.partial(call, *given))

    def _at_once(self, work):
        was_running, self.is_running = self.is_running, True
        result = work()
        self.is_running = was_running
        return result

    def _run(self, is_pending):
        while is_pending():
            if callable(work := self.queue.popleft()):
                self._at_once(work)


@pytest.fixture(params=["at once", "late", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def both_ways(request, monkeypatch):
    """Runs a program on a model with plain steps and then with steps ahead. It returns the result, and their number."""

    def run(folder, program, **room):
        model = twm.Model(folder, request.param if "cuda" in request.param else "cpu", **ROOM | room)
        with monkeypatch.context() as patch:
            patch.setattr(Device, "works_alone", False)
            wanted = program(model)
            patch.setattr(Device, "works_alone", True)
            if request.param == "late":
                LateStream(patch)
                model._network._graphs.clear()
            flights, ahead_of = [], model._network.ahead_of
            patch.setattr(model._network, "ahead_of", lambda *a, **k: flights.append(ahead_of(*a, **k)) or flights[-1])
            np.testing.assert_equal(program(model), wanted)
            model._network._device.wait()
        return wanted, len(list(filter(None, flights)))

    return run


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    @functools.cache
    def folder(case):
        build(path := tmp_path_factory.mktemp(case), case, 1)
        return path

    return folder


@pytest.mark.parametrize("case", ["gpt_oss", "qwen3_5"])
def test_sequences_stop_join_and_are_cancelled(both_ways, folders, case):
    prompts = [np.random.default_rng(size).integers(VOCABULARY, size=size) for size in (3, 60, 1, 17, 40, 9, 5, 2)]

    def program(model):
        batch = twm.Batch(model)
        requests = [(prompt, 8 + len(prompt) % 11, OPTIONS[at % 4]) for at, prompt in enumerate(prompts)]
        added = [batch.add(prompt, count, stop=range(9), **options) for prompt, count, options in requests[:6]]
        added.append(dropped := batch.add([4], 50, stop=[]))
        for own, _ in batch:
            if own is dropped and len(own.tokens) in (20, 25):
                prompt, count, options = requests[6 + (len(own.tokens) == 25)]
                added.append(batch.add(prompt, count, stop=[], **options))
            if own is dropped and len(own.tokens) == 28:
                batch.cancel(own)
        return [(own.finished, own.tokens) for own in added]

    results, steps_ahead = both_ways(folders(case), program)
    assert {finished for finished, _ in results} == {"stop", "length", "cancelled"} and steps_ahead > 25


@pytest.mark.parametrize("case", ["gpt_oss", "qwen3_5"])
def test_a_step_ahead_does_not_show_in_the_model(both_ways, folders, case):
    def program(model):
        seen = []
        for options in OPTIONS:
            tokens = list(twm.generate(model, [5, 6, 7], 9, stop=[], **options))
            for token in twm.generate(model, [5, 6, 7], 12, stop=[tokens[-1]], **options):
                seen.append((token, model.length, model.logits()))
            seen += [model.length, model.logits(), model.feed([8]), model.logits()]
            for at, token in enumerate(twm.generate(model, [9], 6, stop=[], **options)):
                seen.append((token, model.feed([3]) if at == 2 else None))
        return seen

    assert both_ways(folders(case), program)[1] > 50


def test_the_penalty_sees_the_token_that_the_host_has_not(both_ways, tmp_path):
    """With its head tied to a loud embedding, this model repeats its last token unless the penalty stops it."""
    tensors = load_tensors(random_model(tmp_path, np.random.default_rng(0), tie_word_embeddings=True))
    tensors["model.embed_tokens.weight"] *= 64
    save_tensors(tmp_path / "model.safetensors", tensors)

    def program(model):
        return [twm.generate_many(model, [[1], [2]], 9, repetition_penalty=penalty) for penalty in (1, 100)]

    (plain, penalized), steps_ahead = both_ways(tmp_path, program)
    assert plain == [[1] * 9, [2] * 9] and [len(set(tokens)) for tokens in penalized] == [9, 9] and steps_ahead == 16


@pytest.mark.parametrize(
    ("rules", "steps"),
    [
        ({"no_repeat_ngram_size": 1}, 0),
        ({"bad_words_ids": [[first, second] for first in range(272) for second in range(first % 2, 272, 16)]}, 0),
        ({"suppress_tokens": list(range(100)), "min_new_tokens": 4, "eos_token_id": list(range(100, 271))}, 5),
    ],
)
def test_only_rules_that_read_the_tokens_wait_for_them(both_ways, tmp_path, rules, steps):
    random_model(tmp_path, np.random.default_rng(0), num_hidden_layers=1)
    (tmp_path / "generation_config.json").write_text(json.dumps(rules))
    assert both_ways(tmp_path, lambda model: list(twm.generate(model, [1, 2], 12)))[1] == steps


def test_no_step_runs_ahead_into_other_rotary_angles(both_ways, folders):
    def program(model):
        return list(twm.generate(model, range(124), 9, stop=[])), twm.generate_many(model, [range(124)], 9, stop=[])

    assert both_ways(folders("phi3-longrope"), program)[1] == 2 * 7


def test_a_chat_goes_on_after_a_stop(both_ways, tmp_path):
    add_tokenizer(random_model(tmp_path, np.random.default_rng(0), num_hidden_layers=1))

    def program(model):
        chat = twm.Chat(model)
        return [("".join(chat.say(message, 9, stop=range(40))), model.length) for message in ("Hi", "And?", "So")]

    assert both_ways(tmp_path, program)[1] > 3


def test_an_overflow_counts_only_before_the_stop(both_ways, tmp_path):
    tensors = load_tensors(random_model(tmp_path, np.random.default_rng(0), dtype="float32", num_hidden_layers=1))
    last = 7
    tensors["model.embed_tokens.weight"][last] = np.eye(128)[0]
    tensors["model.layers.0.input_layernorm.weight"][0] = 1e4  # Only that token is so loud here as to overflow.
    tensors["model.embed_tokens.weight"][np.arange(272) != last, 0] = 0
    tensors["lm_head.bias"] = 100 * np.eye(272, dtype="f4")[last]
    save_tensors(tmp_path / "model.safetensors", tensors)

    def program(model):
        with pytest.raises(tw.Error, match="not finite in float16"):
            twm.generate_many(model, [[1]], 3)
        batch = twm.Batch(model)
        stopped, other = batch.add([1], 5, stop=[last]), batch.add([1], 2, temperature=1e6, seed=1)
        list(batch)
        return stopped.finished, other.finished

    assert both_ways(tmp_path, program, dtype="float16")[0] == ("stop", "length")
