"""Chats with models that reason before they answer. What the model says is scripted."""

import io
import json
import sys

import numpy as np
import pytest
import tokenizers

from models import add_tokenizer, edit_json, random_model, twm
from tilewright.__main__ import main

THINK = (
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content.split('</think>')[-1] }}</s>{% endfor %}<s>assistant\n"
    "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% elif enable_thinking %}<think>\n{% endif %}"
)
HARMONY = (
    "Reasoning: {{ reasoning_effort | default('medium') }}{% for m in messages %}<|start|>{{ m.role }}"
    "{% if m.role == 'assistant' %}<|channel|>final{% endif %}<|message|>{{ m.content }}<|end|>{% endfor %}"
    "<|start|>assistant"
)
GEMMA = "{% for m in messages %}<s>{{ m.role }}\n{{ m.content.split('<channel|>')[-1] }}</s>{% endfor %}<s>model\n"
SPECIALS = ["<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|channel>", "<channel|>"]
ANALYSIS, FINAL = "<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"


@pytest.fixture
def scripted(tmp_path, monkeypatch):
    """A model's folder, and a list that gets the text of each prompt. The model says `said`, and then stops."""

    def make(template, said):
        add_tokenizer(random_model(tmp_path, np.random.default_rng(0), num_hidden_layers=1, eos_token_id=1))
        inner = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
        inner.no_truncation()
        inner.add_special_tokens(SPECIALS)
        inner.add_tokens(["<think>", "</think>"])
        inner.save(str(tmp_path / "tokenizer.json"))
        edit_json(tmp_path / "tokenizer_config.json", chat_template=template)
        script, prompts = [*inner.encode(said, add_special_tokens=False).ids, 1], []

        def banned(rules, sequence):
            if not (at := len(sequence) - rules._prompt):
                prompts.append(inner.decode(sequence, skip_special_tokens=False))
            return set(range(272)) - {script[at]}

        (tmp_path / "generation_config.json").write_text('{"no_repeat_ngram_size": 1}')
        monkeypatch.setattr(twm._rules.Rules, "banned", banned)
        return tmp_path, prompts

    return make


@pytest.mark.parametrize(
    ("template", "choice", "said", "reasoning", "answer"),
    [
        (THINK, None, "<think>\nHm, é.\n</think>\n\nUse <think>.", "Hm, é.\n", "Use <think>."),
        (THINK, "on", "Hm.</think>\n\nYes.", "Hm.", "Yes."),
        (THINK, "off", "Write <think>a</think>.", "", "Write <think>a</think>."),
        (THINK, None, "<think>Hm, and", "Hm, and", ""),
        (HARMONY, "high", f"{ANALYSIS}Hm{'m' * 300}.{FINAL}An analysis.", f"Hm{'m' * 300}.", "An analysis."),
        (HARMONY, None, "<|channel|>final<|message|>Yes.", "", "Yes."),
        (GEMMA, None, "<|channel>thought\nHm.<channel|>Yes.", "Hm.", "Yes."),
    ],
    ids=["qwen", "opened", "off", "unfinished", "gpt-oss", "gpt-oss-direct", "gemma"],
)
def test_only_the_answer_enters_the_history(scripted, template, choice, said, reasoning, answer):
    folder, prompts = scripted(template, said)
    chat = twm.Chat(twm.Model(folder, "cpu"), reasoning=choice)
    pieces = list(chat.reply("Well?"))
    assert "".join(piece.text for piece in pieces if piece.is_reasoning) == reasoning
    assert "".join(chat.say("So?")) == answer and chat.history == [("Well?", answer), ("So?", answer)]
    assert "Hm" not in prompts[1] and ("Reasoning: high" in prompts[1]) == (choice == "high")


def test_a_choice_that_the_template_lacks_is_refused(scripted):
    tokenizer = twm.Tokenizer(scripted(HARMONY, "")[0])
    assert tokenizer.chat("a", reasoning="medium") == tokenizer.chat("a")
    assert tokenizer.decode(tokenizer.chat("<|end|>", reasoning="low")).startswith("Reasoning: low")
    for choice, words in (("off", "has no such choice"), (True, "reasoning is True")):
        with pytest.raises((TypeError, ValueError), match=words):
            tokenizer.chat("a", reasoning=choice)


def test_a_history_may_be_cleared_during_an_answer(scripted):
    chat = twm.Chat(twm.Model(scripted(THINK, "Yes.")[0], "cpu"))
    pieces = chat.say("Well?")
    first = next(pieces)
    chat.history.clear()
    assert first + "".join(pieces) == "Yes." and not chat.history


def test_the_commands_set_the_reasoning_apart(scripted, capsys, monkeypatch):
    folder, prompts = scripted(HARMONY, f"{ANALYSIS}Hm.{FINAL}Yes.")

    def run(command, *options):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"Well?\n")))
        assert main([command, str(folder), *options, "--device", "cpu", "--reasoning", "low"]) == 0
        assert prompts.pop().startswith("Reasoning: low")
        return capsys.readouterr().out

    assert run("chat") == run("generate", "-", "--chat") == "<think>\nHm.\n</think>\n\nYes.\n"
    wanted = {"prompt": "Well?", "text": "Yes.", "finished": "stop", "reasoning": "Hm."}
    assert json.loads(run("batch", "-", "--chat")) == wanted
