"""A real model, which is downloaded."""

import json

import numpy as np
import pytest

from cut_model import cut
from models import PROSE, logits_of, mean_kl, read_json, real_model, transformers_logits, twm

QUESTION = "What is the capital of France?"


@pytest.fixture(scope="module")
def checkpoint():
    return real_model()


def test_logits_are_those_of_transformers(checkpoint):
    tokens = twm.Tokenizer(checkpoint).encode(PROSE)
    wanted = transformers_logits(checkpoint.folder, tokens)
    for dtype in (None, "float16"):
        divergence = mean_kl(wanted, logits_of(checkpoint, tokens, dtype=dtype, chunk=64))
        print(f"{dtype or 'bfloat16'}: mean KL {divergence:.2e} on {len(tokens)} tokens")
        assert divergence <= 1e-3


def test_tokens_are_those_of_transformers(checkpoint):
    theirs = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(checkpoint.folder)
    ours, messages = twm.Tokenizer(checkpoint), [{"role": "user", "content": QUESTION}]
    assert ours.encode(PROSE) == theirs.encode(PROSE)
    assert ours.windows(PROSE * 20, 999, 300) == [theirs.encode(PROSE * 20)[:300]]
    assert ours.chat(QUESTION) == theirs.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)


def test_markers_that_only_the_tokenizers_config_lists(checkpoint, tmp_path):
    for path in checkpoint.folder.iterdir():
        if path.name != "tokenizer.json":
            (tmp_path / path.name).symlink_to(path)
    description = read_json(checkpoint.folder / "tokenizer.json") | {"added_tokens": []}
    (tmp_path / "tokenizer.json").write_text(json.dumps(description))
    assert twm.Tokenizer(tmp_path).chat(QUESTION) == twm.Tokenizer(checkpoint).chat(QUESTION)


def test_at_four_bits_it_writes_sense(checkpoint, tmp_path):
    twm.quantize(checkpoint, tmp_path / "4-bit")
    model, tokenizer = twm.Model(tmp_path / "4-bit", "cpu"), twm.Tokenizer(tmp_path / "4-bit")
    assert model.bits_per_weight == 4 + (16 + 4) * (0.75 / 64 + 0.25 / 128)  # 128 divides only the rows of down.
    answer = list(twm.generate(model, tokenizer.chat(QUESTION), 12))
    assert "is Paris" in tokenizer.decode(answer)
    chat = twm.Chat(model)
    list(chat.say("My name is Ada. Say hello.", 8))
    assert "Ada" in "".join(chat.say("What is my name?", 10))
    days = twm.generate(model, tokenizer.encode("Monday, Tuesday, Wednesday,"), 4)
    assert tokenizer.decode(days).startswith(" Thursday,")


def test_the_cut_model_is_small_and_runs(tmp_path):
    folder = cut(tmp_path / "cut")
    assert sum(path.stat().st_size for path in folder.rglob("*")) < 12e6
    assert np.ptp(logits_of(folder, read_json(folder / "tokens.json")[:8])) > 1
