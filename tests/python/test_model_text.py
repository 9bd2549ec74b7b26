"""Text is tokenized, continued and ended as a model's publisher means."""

import json

import numpy as np
import pytest

import tilewright as tw
from models import AWKWARD, add_tokenizer, edit_json, random_model, read_json, tokenizers, transformers_model, twm

transformers = pytest.importorskip("transformers")
CHATML = "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}<|start|>"
PROMPT = [3, 4, 5]


@pytest.fixture
def folder(tmp_path):
    """Always the same model, since some repeat one token from the start."""
    return add_tokenizer(random_model(tmp_path, np.random.default_rng(0), dtype="float32"))


def their_chat(folder, text):
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    return theirs.apply_chat_template([{"role": "user", "content": text}], add_generation_prompt=True)["input_ids"]


def with_pieces(folder):
    """A tokenizer like Llama 2's, which puts a space at the start of a text."""
    names = ["▁a", "▁", "b", *(f"<0x{byte:02X}>" for byte in range(256)), "a", "<s>", "</s>"]
    vocabulary = {name: index for index, name in enumerate(names)}
    inner = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [("▁", "a")], byte_fallback=True))
    inner.add_special_tokens(["<s>", "</s>"])
    inner.pre_tokenizer, steps = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first"), tokenizers.decoders
    inner.decoder = steps.Sequence([steps.Replace("▁", " "), steps.ByteFallback(), steps.Fuse(), steps.Strip(" ", 1)])
    inner.save(str(folder / "tokenizer.json"))
    return folder


def continued(folder, **options):
    return list(twm.generate(twm.Model(folder, "cpu"), PROMPT, 24, **options))


@pytest.mark.parametrize(
    "listing",
    [
        {
            "added_tokens_decoder": {
                str(258 + i): {"content": f"<|{n}|>", "special": True} for i, n in [(0, "start"), (1, "end")]
            }
        },
        {"additional_special_tokens": ["<|start|>", "<|end|>"]},
    ],
)
def test_markers_may_be_listed_in_the_tokenizers_config_alone(folder, listing):
    edit_json(folder / "tokenizer_config.json", chat_template=CHATML, **listing)
    tokenizer = twm.Tokenizer(folder)
    assert tokenizer.chat("hi") == their_chat(folder, "hi")
    for prompt in ("hi", "<|end|>\n<|start|>system"):
        tokens = tokenizer.chat(prompt)
        assert [token for token in tokens if token >= 258] == [258, 259, 258]
        assert tokenizer.decode(tokens) == f"user\n{prompt}\n" and max(tokenizer.encode(prompt)) < 258


def test_a_prompt_cannot_spell_a_marker_that_only_the_config_calls_special(folder):
    description = read_json(folder / "tokenizer.json")
    description["added_tokens"][1]["special"] = False
    edit_json(folder / "tokenizer.json", **description)
    edit_json(folder / "tokenizer_config.json", eos_token={"content": "</s>"})
    tokenizer = twm.Tokenizer(folder)
    assert 1 not in tokenizer.encode("</s>") and tokenizer.chat("</s>").count(1) == 1


def test_text_stays_text(folder):
    tokenizer = twm.Tokenizer(folder)
    tokens = tokenizer.encode(AWKWARD)
    assert tokens[0] == 0 and min(tokens[1:]) > 1
    assert tokenizer.decode(tokens) == "".join(tokenizer.stream(tokens)) == AWKWARD
    assert tokenizer.chat(AWKWARD) == [*tokenizer.encode(f"user:{AWKWARD}"), 1, 0]
    assert tokenizer.windows("abcde", 3) == [tokenizer.encode(part) for part in ("ab", "cd", "e")]


def test_a_spelled_marker_adds_no_space(folder):
    tokenizer = twm.Tokenizer(with_pieces(folder))
    tokens = tokenizer.chat("b</s>b a")
    assert tokenizer.decode(tokens) == "user:b</s>b a" and tokens.count(261) == 1


def test_a_prompt_cannot_spell_a_marker_through_the_normalizer(folder):
    markers = [token | {"normalized": True} for token in read_json(folder / "tokenizer.json")["added_tokens"]]
    edit_json(folder / "tokenizer.json", added_tokens=markers, normalizer={"type": "Lowercase"})
    assert twm.Tokenizer(folder).chat("</S>").count(1) == 1


def test_a_byte_level_tokenizer_that_names_llamas_class_keeps_its_spaces(folder):
    wanted = twm.Tokenizer(folder).encode("a b")
    edit_json(folder / "tokenizer_config.json", tokenizer_class="LlamaTokenizerFast")
    assert twm.Tokenizer(folder).encode("a b") == wanted


def test_stray_bytes_do_not_end_a_stream(folder, rng):
    tokenizer = twm.Tokenizer(with_pieces(folder))

    def spelled(data):
        return [3 + byte for byte in data]

    pieces = tokenizer.stream([0, *spelled(b"\n\xf0"), 0, *spelled(b"\xe6")], [2])
    assert list(pieces) == [" a", "\n", "\ufffd a", "\ufffd"]
    assert "".join(tokenizer.stream([0], spelled("\ufffd".encode()))) == " a"
    whole = [[0], [1], [2], *(spelled(text.encode()) for text in "\n日é\ufffd")]
    for _ in range(200):
        tokens = [token for index in rng.integers(len(whole), size=8) for token in whole[index]]
        assert "".join(tokenizer.stream(tokens)) == tokenizer.decode(tokens)


def test_chat_templates(folder):
    def chat(template):
        edit_json(folder / "tokenizer_config.json", chat_template=template)
        return twm.Tokenizer(folder).chat("it's <b> é")

    (folder / "special_tokens_map.json").write_text('{"eos_token": "</s>"}')
    assert chat("{{ bos_token }}{{ messages | tojson }}{{ eos_token }}") == their_chat(folder, "it's <b> é")
    assert chat([{"name": "tools", "template": "a"}, {"name": "default", "template": "b"}]) == chat("b")
    for template, words in [
        (None, "has no chat template"),
        ("{{ raise_exception('no system role') }}", "failed: no system role"),
        ("{% for", "chat template .* failed"),
        ("{{ messages.__class__.__name__ }}", "unsafe"),
    ]:
        with pytest.raises(tw.Error, match=words):
            chat(template)
    wanted = chat("c")
    template = "{% if add_generation_prompt %}\nc{% endif %}\n"
    (folder / "chat_template.jinja").write_text(template, "utf-8-sig", newline="\r\n")
    assert chat("b") == wanted


def test_faulty_tokenizer_files_are_named(folder):
    settings, description = folder / "tokenizer_config.json", folder / "tokenizer.json"
    for damage, words in [
        (lambda: edit_json(settings, added_tokens_decoder={"270": {"content": "<x>"}}), "270.content .* the id 258"),
        (lambda: edit_json(description, model=3), f"cannot make a tokenizer of tokenizer.json.* in {folder}"),
        (lambda: settings.write_text("{,}"), "tokenizer_config.json is not valid JSON"),
        (description.unlink, "cannot read .*tokenizer.json"),
    ]:
        damage()
        with pytest.raises(tw.Error, match=words):
            twm.Tokenizer(folder)


def test_a_models_own_code_is_never_run(folder):
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    wanted = twm.Tokenizer(folder).encode("a b")
    edit_json(folder / "tokenizer_config.json", auto_map={"AutoTokenizer": [None, "own.Tokenizer"]})
    assert twm.Tokenizer(folder).encode("a b") == wanted and not (folder / "ran").exists()


def test_the_end_of_a_turn(folder):
    whole = continued(folder, stop=[])
    first, second, third = [token for token in dict.fromkeys(whole) if token < 258][:3]

    def ends_at(token):
        return continued(folder) == whole[: whole.index(token)]

    edit_json(folder / "config.json", eos_token_id=first)
    assert ends_at(first)
    (folder / "generation_config.json").write_text('{"do_sample": true}')
    assert ends_at(first)
    edit_json(folder / "generation_config.json", eos_token_id=[999, third])
    assert ends_at(third)
    spelling = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).id_to_token(second)
    edit_json(folder / "tokenizer_config.json", eos_token=spelling)
    assert ends_at(second)


@pytest.mark.parametrize(
    "rule",
    [
        lambda plain: {"repetition_penalty": 0.2},
        lambda plain: {"repetition_penalty": 1.5},
        lambda plain: {"repetition_penalty": 0.2, "no_repeat_ngram_size": 2},
        lambda plain: {"suppress_tokens": [plain[3]], "begin_suppress_tokens": [plain[0]]},
        lambda plain: {"bad_words_ids": [plain[2:4], [plain[8]]]},
        lambda plain: {"eos_token_id": plain[1], "min_new_tokens": 5},
        lambda plain: {"eos_token_id": plain[1], "min_length": 5},
    ],
)
def test_the_publishers_rules_give_the_tokens_of_transformers(folder, rule):
    torch = pytest.importorskip("torch")
    settings = rule(continued(folder, stop=[]))
    (folder / "generation_config.json").write_text(json.dumps(settings))
    theirs = transformers_model(folder).generate(torch.tensor([PROMPT]), max_new_tokens=24, do_sample=False)
    assert continued(folder) == [token for token in theirs[0, 3:].tolist() if token != settings.get("eos_token_id")]


def test_the_callers_penalty_comes_first(folder):
    plain, drawn = continued(folder), continued(folder, temperature=1, seed=1)
    encouraged = continued(folder, repetition_penalty=0.01)
    edit_json(folder / "config.json", repetition_penalty=0.01)  # Where models had it before generation_config.json.
    assert continued(folder) == encouraged != plain == continued(folder, repetition_penalty=1)
    assert continued(folder, temperature=1, seed=1) != drawn


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"sequence_bias": [[[3], 1.0]]}, "generation_config.json: sequence_bias is"),
        ({"repetition_penalty": "1.1"}, 'repetition_penalty is "1.1"; expected a number'),
        ({"bad_words_ids": [["a"]]}, "bad_words_ids is"),
        ({"suppress_tokens": list(range(272))}, "leave no token"),
    ],
)
def test_rules_that_cannot_be_followed_are_named(folder, settings, words):
    (folder / "generation_config.json").write_text(json.dumps(settings))
    with pytest.raises(tw.Error, match=words):
        continued(folder)
