"""The tokenizers of GGUF files, against the models' own and llama.cpp's."""

import json
import re

import numpy as np
import pytest

import families
import tilewright as tw
from gguf_files import add_vocabulary, convert, finish, gguf, llama_cpp, needs_llama_cpp, rewrite
from models import AWKWARD, PROSE, REAL, add_tokenizer, random_model, real_model, tokenizers, twm

CODE = "def f(x):\n\tif x  >= 10_000:\r\n        return x[0]+1.25e-3  # it's OK, I'LL go\n\n\npath=/usr/lib/\n/a   42"
MIXED = "Größe naïve Привет, мир! 日本語のテキスト ٣٤٥ ½ 👩‍👩‍👧 camelCaseWord HTTPServer 1234567 a\u00a0b"
TEXTS = [PROSE, CODE, MIXED, AWKWARD, " leading", "trailing  ", "\n", "<think>a</think> <|im_end|> <unk> <0x41>"]
SPECIALS = ["<s>", "</s>", "<|im_end|>"]
KINDS = gguf.TokenType


def model_with(tmp_path, add_tokens, size):
    """The smallest file that holds a vocabulary."""
    writer = gguf.GGUFWriter(path := tmp_path / "model.gguf", "llama")
    for key in ("context_length", "embedding_length", "feed_forward_length"):
        getattr(writer, f"add_{key}")(2)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    add_tokens(writer)
    writer.add_tensor("token_embd.weight", np.ones((size, 2), "f4"))
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(2, "f4"))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        writer.add_tensor(f"blk.0.{name}.weight", np.ones((2, 2), "f4"))
    finish(writer)
    return path


def byte_level(tmp_path, pre):
    """It is trained on whole texts, so its tokens cross every border that a wrong pre-tokenizer would not cut."""
    own = tokenizers.Tokenizer(tokenizers.models.BPE())
    own.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    options = {"initial_alphabet": own.pre_tokenizer.alphabet(), "max_token_length": 5, "show_progress": False}
    own.train_from_iterator(TEXTS[:3], tokenizers.trainers.BpeTrainer(special_tokens=SPECIALS, **options))
    own.add_tokens(["<think>", "</think>"])
    description = json.loads(own.to_str())
    # Only a vocabulary that takes whole words gives this token, which no merge makes.
    description["model"]["vocab"]["trailing"] = own.get_vocab_size()
    (tmp_path / "tokenizer.json").write_text(json.dumps(description))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"bos_token": "<s>", "eos_token": "</s>"}))
    size = own.get_vocab_size() + 3
    return model_with(tmp_path, lambda writer: add_vocabulary(writer, tmp_path, size, pre), size)


def sentencepiece(tmp_path, prefixed):
    own = tokenizers.Tokenizer(tokenizers.models.BPE())
    trainer = tokenizers.trainers.BpeTrainer(max_token_length=6, show_progress=False)
    own.train_from_iterator([text.replace(" ", "\u2581") for text in (PROSE, CODE)], trainer)
    kinds = {"<unk>": KINDS.UNKNOWN} | dict.fromkeys(SPECIALS, KINDS.CONTROL)
    kinds |= {f"<0x{byte:02X}>": KINDS.BYTE for byte in range(256)}
    kinds |= dict.fromkeys(sorted(own.get_vocab()), KINDS.NORMAL)
    if not prefixed:  # As Gemma's.
        kinds |= dict.fromkeys(["<think>", "  ", "   ", "\n\n"], KINDS.USER_DEFINED)

    def add_tokens(writer):
        writer.add_tokenizer_model("llama")
        writer.add_token_list([*kinds])
        writer.add_token_types([*kinds.values()])
        writer.add_token_scores([-float(own.token_to_id(token) or 0) for token in kinds])
        writer.add_add_space_prefix(prefixed)

    return model_with(tmp_path, add_tokens, len(kinds))


def expect_ids_of_llama_cpp(path):
    (file := path.with_name("text.txt")).write_bytes((text := " ".join(TEXTS)).encode())
    output = llama_cpp("tokenize", "-m", path, "-f", file, "--ids", "--no-escape", "--no-parse-special").stdout
    tokenizer = twm.Tokenizer(path)
    assert tokenizer.encode(text) == json.loads(output.splitlines()[-1])
    assert tokenizer.decode(tokenizer.encode(text)) == text


@needs_llama_cpp
@pytest.mark.parametrize("pre", ["gpt-2", "smollm", "refact", "llama-bpe", "dbrx", "qwen2", "tekken", "gpt-4o"])
def test_byte_level_vocabularies(tmp_path, pre):
    expect_ids_of_llama_cpp(byte_level(tmp_path, pre))


@needs_llama_cpp
@pytest.mark.parametrize("prefixed", [True, False])
def test_sentencepiece_vocabularies(tmp_path, prefixed):
    expect_ids_of_llama_cpp(sentencepiece(tmp_path, prefixed))


def test_qwen_composes_accents_as_its_own_tokenizer_does(tmp_path):
    tokenizer = twm.Tokenizer(byte_level(tmp_path, "qwen2"))
    assert tokenizer.encode("nai\u0308ve") == tokenizer.encode("naïve")


def test_granite_cuts_numbers_as_its_own_tokenizer_does(tmp_path):
    own, refact = (twm.Tokenizer(byte_level(tmp_path, pre)).encode(CODE) for pre in ("gpt-2", "refact"))
    families.build(tmp_path, "granitemoe", 1, vocab_size=2048)
    assert twm.Tokenizer(convert(tmp_path, tmp_path / "granite.gguf", "refact")).encode(CODE) == own != refact


def test_a_real_vocabulary_and_template(tmp_path):
    folder = real_model().folder
    ours = twm.Tokenizer(model_with(tmp_path, lambda writer: add_vocabulary(writer, folder, 49152, "smollm"), 49152))
    own = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    own.encode_special_tokens = True
    for text in (*TEXTS, "नमस्ते"):  # llama.cpp is no reference for combining marks.
        assert ours.encode(text) == own.encode(text).ids
    for prompt in (PROSE, TEXTS[-1]):
        assert ours.chat(prompt, "Be brief.") == twm.Tokenizer(REAL).chat(prompt, "Be brief.")


@pytest.fixture
def path(tmp_path):
    """The seed is fixed, so that the model does not end its text by chance."""
    folder = add_tokenizer(random_model(tmp_path / "original", np.random.default_rng(1)))
    return convert(folder, tmp_path / "model.gguf")


def test_a_chat_and_its_start_are_those_of_the_original(path, tmp_path):
    ours, theirs = twm.Tokenizer(path), twm.Tokenizer(tmp_path / "original")
    assert ours.chat(AWKWARD) == theirs.chat(AWKWARD) and ours.encode(AWKWARD) == theirs.encode(AWKWARD)


@pytest.mark.parametrize("way", ["eos_token_id", "eot_token_id", "spelling"])
def test_the_tokens_that_end_a_text(path, tmp_path, way):
    def generated(keys):
        keys = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
        return list(twm.generate(twm.Model(rewrite(path, tmp_path / "changed.gguf", keys), "cpu"), [5, 6], 1))

    fields = gguf.GGUFReader(path).fields
    tokens, kinds = (fields[f"tokenizer.ggml.{key}"].contents() for key in ("tokens", "token_type"))
    plain = {"token_type": [int(KINDS.NORMAL)] * len(kinds)}
    (first,) = generated(plain)
    tokens[first], kinds[first] = "<|im_end|>", int(KINDS.CONTROL)
    assert generated({"tokens": tokens, "token_type": kinds} if way == "spelling" else plain | {way: first}) == []


def test_a_file_says_which_tokens_should_not_come(path, tmp_path):
    def generated(path, **options):
        return list(twm.generate(twm.Model(path, "cpu"), range(5, 45), 8, **options))

    plain, changed = generated(path), tmp_path / "changed.gguf"
    assert plain[0] not in generated(rewrite(path, changed, {"tokenizer.ggml.suppress_tokens": plain[:1]}))
    penalized = generated(rewrite(path, changed, {"general.sampling.penalty_repeat": 0.0078125}))
    assert penalized == generated(path, repetition_penalty=0.0078125) != plain


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"pre": "viking"}, 'tokenizer.ggml.pre is "viking", which is not supported'),
        ({"pre": ...}, "tokenizer.ggml.pre is missing"),
        ({"model": "t5"}, 'tokenizer.ggml.model is "t5"'),
        ({"merges": ...}, "tokenizer.ggml.merges is missing"),
        ({"merges": ["a b"]}, "merges joins 'a' and 'b'"),
        ({"token_type": [1]}, "token_type is [1]; expected a number for each of the"),
        ({"bos_token_id": 9999}, "bos_token_id is 9999"),
        ({"remove_extra_whitespaces": True}, "remove_extra_whitespaces is true"),
    ],
)
def test_a_tokenizer_that_cannot_be_rebuilt_is_refused(tmp_path, keys, words):
    keys = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    with pytest.raises(tw.Error, match=re.escape(words)):
        twm.Tokenizer(rewrite(byte_level(tmp_path, "gpt-2"), tmp_path / "changed.gguf", keys))
