"""GGUF files of each layout, against transformers on their originals and llama.cpp on the files themselves."""

import re
import shutil

import numpy as np
import pytest

import families
import tilewright as tw
from gguf_files import convert, gguf, llama_cpp, llama_cpp_scores, needs_llama_cpp, rewrite
from models import PROSE, TOKENS, add_tokenizer, logits_of, mean_kl, random_model, refused, transformers_logits, twm
from reference import error
from tilewright.__main__ import main

TYPES = gguf.GGMLQuantizationType
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1, "high_freq_factor": 4, "rope_theta": 500.0}
LLAMA3["original_max_position_embeddings"] = 32
# What a GGUF file cannot say is as in the published models. The K types need rows of 256.
SIZES = {"vocab_size": 272, "hidden_size": 256, "intermediate_size": 256}
DENSE = {
    "llama": {"rope_parameters": LLAMA3, "attention_bias": True},
    "qwen2": {"rope_parameters": families.YARN, "max_position_embeddings": 512},
    "qwen3": {"rope_theta": 1e3, "head_dim": 32, "tie_word_embeddings": True},
}
OTHERS = {
    "mixtral": {"sliding_window": None},
    "qwen3_moe": {"use_sliding_window": False},
    "gemma3": {"query_pre_attn_scalar": 32, "num_hidden_layers": 7, "layer_types": None, "intermediate_size": 64},
    "granitemoe": {"attention_multiplier": 0.1},
    "gpt_oss": {"swiglu_limit": 7.0, "rope_parameters": families.YARN | {"truncate": False}},
}


@pytest.fixture(scope="module", params=[*DENSE, *OTHERS])
def pair(request, tmp_path_factory):
    """A model's folder, and its GGUF file in FP32. The seed is fixed, since rounding can change a route."""
    folder, case = tmp_path_factory.mktemp(request.param), request.param
    if case in DENSE:
        random_model(folder, np.random.default_rng(1), case, "float32", rms_norm_eps=1e-5, **SIZES, **DENSE[case])
    else:
        families.build(folder, case, 1, **SIZES | OTHERS[case])
    return folder, convert(add_tokenizer(folder), tmp_path_factory.mktemp("gguf") / "model.gguf")


@pytest.fixture
def llama(tmp_path, rng):
    folder = add_tokenizer(random_model(tmp_path / "original", rng))
    return convert(folder, tmp_path / "model.gguf")


def test_a_file_gives_the_logits_of_its_original(pair):
    folder, path = pair
    assert error(logits_of(path, TOKENS), transformers_logits(folder, TOKENS)) < 1e-4


@needs_llama_cpp
def test_a_quantized_file_is_read_exactly_and_as_llama_cpp_reads_it(pair, tmp_path):
    folder, original = pair
    recipe = "MXFP4_MOE" if "gpt_oss" in folder.name else "Q4_K_M"
    llama_cpp("quantize", original, path := tmp_path / "quantized.gguf", recipe, 1)
    tensors = gguf.GGUFReader(path).tensors
    assert {tensor.tensor_type.name for tensor in tensors} & {"Q4_K", "MXFP4"}
    values = {tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in tensors}
    expanded = rewrite(original, tmp_path / "expanded.gguf", tensors=values)
    assert error(logits_of(path, TOKENS, dtype="float32"), logits_of(expanded, TOKENS)) < 1e-4
    assert twm.Model(path, "cpu").bits_per_weight < 9

    (text := tmp_path / "text.txt").write_text(PROSE)
    theirs = llama_cpp_scores(expanded, text, 64, 1)
    if "gpt_oss" in folder.name:  # llama.cpp rounds the ends of YaRN's ramp, unlike the model's publisher.
        path = rewrite(path, tmp_path / "rounded.gguf", {"gpt-oss.rope.scaling.yarn_truncate": True})
    ours = logits_of(path, theirs.tokens[0], dtype="float32")[32:-1]
    assert mean_kl(theirs.log_probabilities[0], ours) < 1e-4


def test_the_largest_gemma_scales_attention_by_its_width(tmp_path):
    sizes = {"vocab_size": 272, "num_hidden_layers": 62, "layer_types": None, "query_pre_attn_scalar": 16}
    model = families.build(tmp_path, "gemma3", 1, **sizes, final_logit_softcapping=2.0)
    path = convert(add_tokenizer(tmp_path), tmp_path / "model.gguf")
    assert error(logits_of(path, TOKENS), families.their_logits(model, TOKENS)) < 1e-2


def test_every_type_of_tensor(llama, tmp_path):
    kinds = iter(["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "MXFP4", "F16", "BF16"] * 2)
    coded, values = {}, {}
    for tensor in (tensor for tensor in gguf.GGUFReader(llama).tensors if tensor.data.ndim == 2):
        coded[tensor.name] = gguf.quantize(tensor.data, kind := TYPES[next(kinds)]), kind
        values[tensor.name] = gguf.dequantize(*coded[tensor.name])
    wanted = logits_of(rewrite(llama, tmp_path / "values.gguf", tensors=values), TOKENS)
    assert (
        error(logits_of(rewrite(llama, tmp_path / "coded.gguf", tensors=coded), TOKENS, dtype="float32"), wanted) < 1e-4
    )


def test_the_commands_take_a_file_and_ignore_its_neighbours(llama, tmp_path, capsys):
    for name in ("generation_config.json", "tokenizer.json", "config.json"):
        (tmp_path / name).write_text("another model's")
    answers = []
    for model in (llama, tmp_path / "original"):
        assert (
            main(["generate", str(model), "Hi", "--chat", "--max-new-tokens=6", "--dtype=float32", "--device=cpu"]) == 0
        )
        answers.append(capsys.readouterr().out)
    assert answers[0] == answers[1]
    with pytest.raises(tw.Error, match="GGUF"):
        twm.quantize(llama, tmp_path / "saved")


def test_ways_to_name_a_file(llama, tmp_path):
    wanted = logits_of(llama, TOKENS)
    shutil.copy(llama, tmp_path / "mmproj-model.gguf")
    for name in (str(llama), tmp_path, shutil.copy(llama, tmp_path / "sha256-00ff")):
        assert np.array_equal(logits_of(name, TOKENS), wanted)
    shutil.copy(llama, tmp_path / "other.gguf")
    refused(tmp_path, "has 2 GGUF models; .*: model.gguf, other.gguf")
    refused(str(tmp_path / "absent.gguf"), "absent.gguf does not exist")
    with pytest.raises(ValueError, match="is a file"):
        twm.Checkpoint(llama, revision="main")


@pytest.mark.parametrize("writer", ["gguf", pytest.param("llama.cpp", marks=needs_llama_cpp)])
def test_a_split_model(llama, tmp_path, writer):
    if writer == "gguf":
        convert(tmp_path / "original", tmp_path / "part.gguf", split_max_tensors=8)
    else:
        llama_cpp("gguf-split", "--split-max-tensors", 8, llama, tmp_path / "part")
    first, second, third = sorted(tmp_path.glob("part-*"))
    for part in (first, third):
        assert np.array_equal(logits_of(part, TOKENS), logits_of(llama, TOKENS))
    refused(shutil.copy(first, tmp_path / "renamed.gguf"), "split.count is 3, but by its name the model has 1")
    shutil.copy(rewrite(first, tmp_path / "short.gguf", tensors={"output.weight": ...}), first)
    refused(first, "split.tensors.count is 21, but the parts have 20")
    shutil.copy(tmp_path / "renamed.gguf", first)
    shutil.copy(third, second)
    refused(first, "split.tensors.count|split.no is 2")
    second.unlink()
    refused(first, f"{second.name} is missing")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"general.architecture": "mamba"}, 'general.architecture is "mamba", which is not supported; expected llama'),
        ({"general.type": "adapter"}, 'general.type is "adapter"'),
        ({"llama.invented": 1}, "llama.invented is 1, which is not supported"),
        ({"llama.attention.causal": False}, "llama.attention.causal is false"),
        ({"llama.rope.dimension_count": 16}, "llama.rope.dimension_count is 16"),
        ({"llama.rope.scaling.type": "longrope"}, 'llama.rope.scaling.type is "longrope"'),
        ({"llama.rope.scaling.attn_factor": 1.5}, "llama.rope.scaling.attn_factor is 1.5"),
        ({"llama.attention.head_count_kv": [2, 1]}, "head_count_kv is [2, 1]; expected an integer"),
        ({"llama.context_length": ...}, "llama.context_length is missing"),
        ({"llama.block_count": 1}, "nothing uses blk.1.attn_k.weight in"),
        ({"llama.block_count": 3}, "the tensor blk.2."),
        ({"llama.feed_forward_length": 64}, "blk.0.ffn_gate.weight has shape (192, 128)"),
    ],
)
def test_keys_are_refused_by_name(llama, tmp_path, keys, words):
    refused(rewrite(llama, tmp_path / "changed.gguf", keys), re.escape(words))


@pytest.mark.parametrize(
    ("name", "tensor", "words"),
    [
        ("blk.1.ffn_up.weight", ..., "the tensor blk.1.ffn_up.weight is missing"),
        ("blk.1.ffn_up.scale", np.ones(1, "f4"), "nothing uses blk.1.ffn_up.scale"),
        ("lm_head.bias", np.ones(272, "f4"), "nothing uses lm_head.bias"),
        ("blk.1.attn_q_norm.weight", np.ones(32, "f4"), "nothing uses blk.1.attn_q_norm.weight"),
        ("blk.1.ffn_up.weight", (np.zeros((192, 66), "u1"), TYPES.IQ2_XXS), "blk.1.ffn_up.weight has type IQ2_XXS"),
        ("blk.1.attn_q.weight", (np.zeros((120, 72), "u1"), TYPES.Q4_0), "blk.1.attn_q.weight has shape (120, 128)"),
        ("blk.1.ffn_up.weight", (np.full((192, 72), 255, "u1"), TYPES.Q4_0), "changed.gguf: blk.1.ffn_up"),
        ("rope_freqs.weight", np.ones(4, "f4"), "rope_freqs.weight has shape (4,)"),
    ],
)
def test_tensors_are_refused_by_name(llama, tmp_path, name, tensor, words):
    refused(rewrite(llama, tmp_path / "changed.gguf", tensors={name: tensor}), re.escape(words))


def test_damaged_files_are_named(llama, tmp_path):
    whole, path = llama.read_bytes(), tmp_path / "damaged.gguf"
    kind = whole.index(b"output_norm.weight") + len("output_norm.weight") + 12
    count = whole.index(b"ggml.token_type") + len("ggml.token_type") + 8
    for content, words in [
        *((whole[:size], "is truncated") for size in (6, 20, 300, kind, len(whole) // 2, len(whole) - 1)),
        (whole[:count] + b"\xff" * 7 + whole[count + 7 :], "is truncated, damaged"),
        (b"", "is not a GGUF file"),
        (b"version 1\noid sha256:00\n", "is not a GGUF file"),
        (b"GGUF\1" + whole[5:], "has version 1"),
        (b"GGUF\0\0\0\3" + whole[8:], "is big-endian"),
        (whole[:kind] + b"\xc8" + whole[kind + 1 :], "has a tensor of the unknown type 200"),
    ]:
        path.write_bytes(content)
        refused(path, f"damaged.gguf {words}")
