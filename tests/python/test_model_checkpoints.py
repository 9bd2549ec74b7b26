"""Checkpoints as others write them, and those that are refused."""

import json
import re

import numpy as np
import pytest

import tilewright as tw
from models import (
    AWQ,
    DOWN,
    GPTQ,
    TOKENS,
    awq_tensors,
    compressed,
    compressed_tensors,
    edit_json,
    gptq_tensors,
    load_tensors,
    logits_of,
    random_model,
    read_json,
    refused,
    save_tensors,
    twins,
    twm,
    unsupported_settings,
)
from reference import Layer, error, pack_nibbles


def by_module(module):
    return None if "o_proj" in module else 32 if "down_proj" in module else 64


def two_groups():
    settings = compressed()
    narrow = compressed({"targets": ["re:.*down_proj$"]}, group_size=32)["config_groups"]["group_0"]
    settings["config_groups"]["group_1"] = narrow
    return settings | {"ignore": ["lm_head", "re:.*o_proj"], "sparsity_config": {}, "kv_cache_scheme": None}


@pytest.mark.parametrize(
    ("pack", "settings", "options"),
    [
        (gptq_tensors, GPTQ, {}),
        (gptq_tensors, GPTQ | {"desc_act": True, "lm_head": True}, {"shuffled": True}),
        (lambda *given: gptq_tensors(*given, 0), GPTQ | {"checkpoint_format": "gptq_v2"}, {}),
        (gptq_tensors, GPTQ | {"dynamic": {"-:.*o_proj": {}, "+:.*down": {"group_size": 32}}}, {"group_of": by_module}),
        (awq_tensors, AWQ, {}),
        (compressed_tensors, compressed(actorder="group"), {"shuffled": True}),
        (compressed_tensors, two_groups(), {"group_of": by_module}),
    ],
)
def test_four_bit_checkpoints_are_read_exactly(tmp_path, rng, pack, settings, options):
    folder, wanted = twins(tmp_path, rng, pack, settings, **options)
    assert error(logits_of(folder, TOKENS), wanted) < 1e-5


@pytest.mark.parametrize(
    ("pack", "file", "settings"),
    [
        (gptq_tensors, "quantize_config.json", {"bits": 4, "group_size": 64, "desc_act": False}),
        (awq_tensors, "quant_config.json", {"w_bit": 4, "q_group_size": 64, "version": "GEMM", "zero_point": True}),
        (compressed_tensors, "compression_config", compressed()),
    ],
)
def test_older_spellings_load(tmp_path, rng, pack, file, settings):
    folder, wanted = twins(tmp_path, rng, pack, settings)
    older = {"model_type": ..., "max_position_embeddings": ..., "max_sequence_length": 64, "quantization_config": ...}
    edit_json(folder / "config.json", **older, **({} if "." in file else {file: settings}))
    if "." in file:
        (folder / file).write_text(json.dumps(settings), "utf-8-sig")
    (folder / "model.safetensors").rename(folder / "model-4bit-64g.safetensors")
    assert error(logits_of(folder, TOKENS), wanted) < 1e-5 and twm.Model(folder, "cpu").max_tokens == 64


def test_the_config_names_the_writer_of_gptq_zeros(tmp_path, rng):
    def whole_words(layer, groups):
        zeros = (pack_nibbles(layer.zeros.T).view("u4") - np.uint32(0x11111111)).view("i4")
        return gptq_tensors(layer, groups) | {"qzeros": zeros}

    folder, _ = twins(tmp_path, rng, whole_words, GPTQ)
    tensors, layer = load_tensors(folder), Layer(rng, 128, 192, 64)
    layer.zeros[2] = 0
    tensors |= {f"{DOWN}.{part}": tensor for part, tensor in whole_words(layer, np.arange(192) // 64).items()}
    save_tensors(folder / "model.safetensors", tensors)
    refused(folder, f"{DOWN}.*meta.quantizer")
    edit_json(folder / "config.json", quantization_config=GPTQ | {"meta": {"quantizer": ["gptqmodel:2.2.0"]}})
    base = twm.Checkpoint(folder)._layer(1).matrices["mlp.down_proj"].base
    assert np.array_equal(tw.Weight(base).dequantize(), layer.weights(np.arange(192) // 64))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_configs_as_people_save_them(tmp_path, rng, encoding):
    wanted = logits_of(random_model(tmp_path, rng), TOKENS)
    changes = {"hidden_size": 128.0, "head_dim": None, "architectures": ["LLaMAForCausalLM"], "note": "Größe {0} %s"}
    text = json.dumps(read_json(tmp_path / "config.json") | changes, indent="\t", ensure_ascii=False)
    (tmp_path / "config.json").write_text(text + "\n\n", encoding, newline="\r\n")
    assert np.array_equal(logits_of(tmp_path, TOKENS), wanted)


def test_shards(tmp_path, rng):
    folder, wanted = twins(tmp_path, rng, awq_tensors, AWQ)
    tensors = load_tensors(folder)
    places = {name: f"model-{index % 3}.safetensors" for index, name in enumerate(tensors)}
    for file in set(places.values()):
        save_tensors(folder / file, {name: tensors[name] for name in tensors if places[name] == file})
    (folder / "model.safetensors").rename(folder / "old.safetensors")
    refused(folder, "is in both")
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": places}))
    assert error(logits_of(folder, TOKENS), wanted) < 1e-5
    (folder / "model-1.safetensors").unlink()
    refused(folder, "model-1.safetensors is missing")
    edit_json(index, weight_map={"x": "../dense/model.safetensors"})
    refused(folder, "weight_map.x is .*in the same folder")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model_type": "gpt2"}, 'model_type is "gpt2", which is not supported; expected llama or'),
        ({"model_type": ..., "architectures": ["FalconForCausalLM"]}, "FalconForCausalLM"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ({"hidden_size": ...}, "hidden_size is missing"),
        ({"hidden_size": "128"}, 'hidden_size is "128"; expected an integer'),
        ({"hidden_size": 64}, "embed_tokens.weight has shape (272, 128); the config calls for (272, 64)"),
        ({"rms_norm_eps": float("nan")}, "rms_norm_eps is NaN"),
        ({"num_key_value_heads": 3}, "num_key_value_heads is 3"),
        ({"num_hidden_layers": 3}, "model.layers.2.self_attn.q_proj.weight is missing"),
        ({"attention_bias": True}, "q_proj.bias is missing"),
        ({"head_dim": 33}, "head_dim comes to 33"),
        ({"is_causal": False}, "is_causal is false"),
        ({"transformers_weights": "../model.safetensors"}, "in the same folder"),
        ({"hidden_act": "mish"}, 'hidden_act is "mish"'),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, 'rope_scaling.type is "dynamic"'),
        ({"rope_scaling": {"factor": 2}}, "rope_scaling.rope_type is missing"),
        ({"rope_parameters": {"rope_type": "invented"}}, 'rope_parameters.rope_type is "invented"'),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
    ],
)
def test_architectures_are_refused_by_name(tmp_path, rng, changes, words):
    edit_json(random_model(tmp_path, rng) / "config.json", **changes)
    refused(tmp_path, re.escape(words))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"quant_method": "hqq"}, 'quant_method is "hqq"'),
        (GPTQ | {"bits": 2}, "bits is 2; only 4 or 8"),
        (GPTQ | {"dynamic": {"+:.*down": {"bits": 3}}}, "bits is 3; only 4"),
        (GPTQ | {"checkpoint_format": "marlin"}, 'checkpoint_format is "marlin"'),
        (GPTQ | {"is_marlin_format": True}, "is_marlin_format is true"),
        (AWQ | {"version": "GEMV"}, 'version is "GEMV"'),
        (AWQ | {"backend": "llm-awq"}, 'backend is "llm-awq"'),
        ({"quant_method": "awq", "w_bit": 3}, "w_bit is 3"),
        (AWQ | {"bits": 8}, "bits is 8; only 4 bits"),
        (compressed(num_bits=6), "group_0.weights.num_bits is 6"),
        (compressed(type="float"), 'type is "float"'),
        (compressed(strategy="block"), 'strategy is "block"'),
        (compressed({"output_activations": {"num_bits": 8}}), "output_activations is"),
        (compressed() | {"format": "marlin-24"}, 'format is "marlin-24"'),
        (compressed() | {"transform_config": {"config_groups": {"u": {}}}}, "transform_config is"),
        (compressed() | {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24-bitmask"),
    ],
)
def test_bit_widths_and_layouts_are_refused_by_name(tmp_path, rng, settings, words):
    unsupported_settings(random_model(tmp_path, rng), settings, words)


@pytest.mark.parametrize(
    ("pack", "settings"),
    [
        (gptq_tensors, GPTQ | {"desc_act": True}),
        (awq_tensors, AWQ),
        (compressed_tensors, compressed(actorder="group")),
    ],
)
def test_any_missing_or_misshapen_tensor_is_named(tmp_path, rng, pack, settings):
    folder, _ = twins(tmp_path, rng, pack, settings)
    tensors = load_tensors(folder)
    for name in (name for name in tensors if name.startswith(DOWN) or "layers" not in name or "1.self_attn.k" in name):
        save_tensors(folder / "model.safetensors", {other: tensors[other] for other in tensors if other != name})
        refused(folder, f"the tensor {name} is missing")
        for damaged in (tensors[name][:-1], tensors[name].astype("f8")):
            save_tensors(folder / "model.safetensors", tensors | {name: damaged})
            refused(folder, name.rpartition(".")[0].rpartition(".")[2])


def test_a_fused_product_may_be_quantized_in_part(tmp_path, rng):
    folder, wanted = twins(tmp_path, rng, awq_tensors, AWQ, lambda module: None if "v_proj" in module else 64)
    assert error(logits_of(folder, TOKENS), wanted) < 1e-5


def test_damaged_files_are_named(tmp_path, rng):
    weights = random_model(tmp_path, rng) / "model.safetensors"
    whole, tensors = weights.read_bytes(), load_tensors(tmp_path)
    for content in (whole[:-1], whole[:100], b"", b"version 1\noid sha256:00\nsize 123\n"):
        weights.write_bytes(content)
        refused(tmp_path, "model.safetensors is truncated")
    tensors[f"{DOWN}.weight"][3, 4] = np.inf
    save_tensors(weights, tensors)
    refused(tmp_path, f"{DOWN} has values that are not finite")
    weights.rename(tmp_path / "pytorch_model.bin")
    refused(tmp_path, "has no .safetensors file")
    refused(tmp_path / "config.json", "is a file")
    for text, words in (('{"model_type": "lla', "is not valid JSON"), ("[]", "holds a list")):
        (tmp_path / "config.json").write_text(text)
        refused(tmp_path, f"config.json {words}")
    (tmp_path / "config.json").unlink()
    refused(tmp_path, "cannot read .*config.json")
    refused(str(tmp_path / "absent"), "neither a folder nor a Hugging Face name")
