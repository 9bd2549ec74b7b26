"""Safetensors checkpoints of every weight type, against transformers on the weights that they hold."""

import json
import re
from functools import partial

import numpy as np
import pytest

import families
from encoders import (
    Preset,
    encoded,
    fp8,
    fp8_blocks,
    fp8_whole,
    gptq8,
    modelopt_nvfp4,
    mxfp4_experts,
    nf4,
    of_mixed_types,
    preset_settings,
    projections,
)
from models import (
    DOWN,
    TOKENS,
    compressed,
    edit_json,
    logits_of,
    random_model,
    read_json,
    refused,
    save_model,
    transformers_logits,
    twm,
    unsupported_settings,
)
from reference import error

FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "fmt": "e4m3"}
FP8_BLOCKS = FP8 | {"weight_block_size": [128, 128], "modules_to_not_convert": ["lm_head", "mlp.gate"]}
NF4 = {"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}
NESTED = NF4 | {"bnb_4bit_use_double_quant": True}
FP8_CACHE = {"dynamic": False, "num_bits": 8, "type": "float"}
ATTENTION = "model.layers.1.self_attn"


def modelopt(algorithm, **others):
    return {"quant_method": "modelopt", "quant_algo": algorithm, "ignore": ["lm_head"], **others}


def floats(layout, **weights):
    return compressed(type="float", **{"symmetric": True, "group_size": None, **weights}) | {"format": layout}


@pytest.fixture
def dense(tmp_path, rng):
    return random_model(tmp_path / "model", rng, "qwen2", "float32", intermediate_size=256)


def expect_same(quantized, dense):
    assert error(logits_of(quantized, TOKENS, dtype="float32"), transformers_logits(dense, TOKENS)) < 1e-4


@pytest.mark.parametrize(
    "name",
    ["W4A16_ASYM", "W8A16", "W8A8", "FP8", "FP8_DYNAMIC", "FP8_BLOCK", "NVFP4", "NVFP4A16", "MXFP4A16", "MXFP4"],
)
def test_what_compressed_tensors_writes(dense, name):
    preset = Preset(name)
    expect_same(encoded(dense, preset_settings(preset, ignore=["lm_head"]), projections(preset)), dense)


@pytest.mark.parametrize(
    ("settings", "encoder"),
    [
        ({"quant_method": "gptq", "bits": 8, "group_size": 64, "sym": True}, gptq8),
        (FP8_BLOCKS, fp8_blocks),
        (FP8, fp8_whole),
        (FP8 | {"weight_block_size": None}, partial(fp8_whole, name="weight_scale_inv")),
        (modelopt("NVFP4"), modelopt_nvfp4),
        (modelopt("FP8"), fp8_whole),
        (modelopt("FP8_PER_CHANNEL_PER_TOKEN"), partial(fp8, rows=1, shape=lambda n, _: (n,))),
        (modelopt("FP8_PB_WO"), partial(fp8, rows=128, columns=128, shape=lambda n, k: (n, 1, k, 1))),
        (NF4, nf4),
        (NESTED | {"bnb_4bit_quant_storage": "float16"}, partial(nf4, nested=True, storage="f2")),
    ],
)
def test_other_methods(dense, settings, encoder):
    expect_same(encoded(dense, settings, projections(encoder)), dense)


def test_the_settings_that_transformers_writes_load(dense):
    transformers = pytest.importorskip("transformers")
    for theirs, encoder in (
        (transformers.FineGrainedFP8Config(), fp8_blocks),
        (transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4"), nf4),
    ):
        expect_same(encoded(dense, json.loads(json.dumps(theirs.to_dict())), projections(encoder)), dense)


@pytest.mark.parametrize("tied", [False, True])
def test_types_mix_within_a_model_and_a_product(tmp_path, rng, tied):
    dense = random_model(tmp_path / "model", rng, dtype="float32", intermediate_size=256, tie_word_embeddings=tied)
    expect_same(of_mixed_types(dense, "NVFP4A16", "FP8_BLOCK"), dense)


def test_modelopt_with_its_own_file_and_a_type_for_each_module(dense):
    layers = {f"model.layers.{index}.mlp": {"quant_algo": "W4A16_NVFP4", "group_size": 16} for index in (0, 1)}
    layers[f"{ATTENTION}.o_proj"] = {"quant_algo": "FP8"}
    folder = encoded(dense, None, lambda m: modelopt_nvfp4 if "mlp" in m else fp8_whole if m in layers else None)
    refused(folder, "was quantized by ModelOpt, but its settings are missing")
    inner = {"quant_algo": "MIXED_PRECISION", "kv_cache_quant_algo": None, "quantized_layers": layers}
    (own := folder / "hf_quant_config.json").write_text(json.dumps({"producer": {"name": "x"}, "quantization": inner}))
    expect_same(folder, dense)
    edit_json(own, quantization=inner | {"exclude_modules": ["*.1.mlp.down*"]})
    refused(folder, f"{DOWN}.weight in .* is quantized, but .*exclude_modules")
    edit_json(own, quantization=inner | {"quantized_layers": dict([*layers.items()][:2])})
    refused(folder, f"quantized_layers in .* lacks {ATTENTION}.o_proj")
    edit_json(folder / "config.json", quantization_config=modelopt("NVFP4"))
    refused(folder, 'quant_algo is "NVFP4", but .*quant_algo is "MIXED_PRECISION"')


@pytest.mark.parametrize(
    ("case", "settings", "encoder"),
    [
        ("phi3", NESTED, partial(nf4, nested=True)),
        ("phi3", FP8_BLOCKS, fp8_blocks),  # K and V start inside a block.
        ("qwen3_moe", FP8_BLOCKS, fp8_blocks),
        ("mixtral", modelopt("NVFP4"), modelopt_nvfp4),
    ],
)
def test_fused_matrices_and_experts_one_by_one(tmp_path, rng, case, settings, encoder):
    families.build(dense := tmp_path / "model", case, rng.integers(2**31))
    expect_same(folder := encoded(dense, settings, projections(encoder)), dense)
    assert twm.Model(folder, "cpu").bits_per_weight < 10


@pytest.mark.parametrize("case", ["deepseek_v3", "gemma4", "glm4_moe", "mixtral", "qwen3_5-experts"])
def test_any_matrix_may_be_quantized(tmp_path, rng, case):
    families.build(dense := tmp_path / "model", case, rng.integers(2**31))
    expect_same(encoded(dense, FP8, lambda _: fp8_blocks), dense)


def test_stacks_of_mxfp4(tmp_path, rng):
    families.build(dense := tmp_path / "model", "gpt_oss", rng.integers(2**31))
    packed = mxfp4_experts(dense)
    config = read_json(dense / "config.json")
    refused(save_model(tmp_path / "packed", config, packed), "quantized by MXFP4, but its settings are missing")
    config["quantization_config"] = {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn"]}
    expect_same(save_model(tmp_path / "packed", config, packed), dense)
    for name in (name for name in packed if name.startswith("model.layers.1.mlp.experts.down")):
        refused(save_model(tmp_path / "packed", config, {k: t for k, t in packed.items() if k != name}), name)
        longer = np.concatenate([packed[name], packed[name][:1]])
        refused(save_model(tmp_path / "packed", config, packed | {name: longer}), rf"{name} has shape \(7,")


def test_stacks_of_fp8(tmp_path, rng):
    model = families.build(dense := tmp_path / "model", "qwen3_moe", rng.integers(2**31), moe_intermediate_size=96)
    packed = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    for name in [name for name in packed if name.endswith("_proj")]:
        parts, weights = zip(*map(fp8_blocks, packed[name]), strict=True)
        packed[name][...] = weights  # The model's own memory.
        packed[name], packed[f"{name}_scale_inv"] = (np.stack([each[key] for each in parts]) for key in parts[0])
    folder = save_model(tmp_path / "packed", read_json(dense / "config.json") | {"quantization_config": FP8}, packed)
    assert error(logits_of(folder, TOKENS), families.their_logits(model, TOKENS)) < 1e-4


def test_settings_may_name_modules_as_the_multimodal_model_does(tmp_path, rng):
    model = families.build(dense := tmp_path / "model", "gemma3", rng.integers(2**31), wrapped=True)
    text, vision = Preset("FP8_DYNAMIC", "re:model.language_model.*"), Preset("W8A8")
    folder = encoded(dense, preset_settings(text, vision), lambda m: projections(vision if "vision" in m else text)(m))
    wanted = families.their_logits(type(model).from_pretrained(dense, attn_implementation="eager"), TOKENS)
    assert error(logits_of(folder, TOKENS), wanted) < 1e-4


@pytest.mark.parametrize(
    ("settings", "encoder", "names"),
    [
        (FP8 | {"kv_cache_scheme": "static"}, fp8_whole, ("k_scale", "v_scale")),
        (modelopt("FP8", kv_cache_scheme=FP8_CACHE), fp8_whole, ("k_proj.k_scale", "v_proj.v_scale")),
        (modelopt(None, kv_cache_quant_algo="FP8"), None, ("k_proj.k_scale", "v_proj.v_scale")),
        ({"quant_method": "compressed-tensors", "kv_cache_scheme": FP8_CACHE}, None, ("k_scale", "v_scale")),
    ],
)
def test_the_scales_of_an_fp8_cache(dense, settings, encoder, names):
    def with_scales(*scales):
        own = dict(zip(names, scales, strict=False))
        given = {f"model.layers.{i}.self_attn.{name}": np.array([own[name]], "f4") for i in (0, 1) for name in own}
        return encoded(dense, settings, projections(encoder), given)

    def change(*scales):
        got = logits_of(with_scales(*scales), TOKENS, cache_dtype="float8_e4m3fn")
        return error(got, transformers_logits(dense, TOKENS))

    # A scale of 1e-4 saturates the cache.
    assert 1e-3 < change(0.02, 0.03) < 0.15 and change(1e-4, 0.03) > 0.3 and change(0.02, 1e-4) > 0.3
    refused(with_scales(0.02), f"{names[1]} is missing")
    refused(with_scales(0.02, 0), f"{names[1]} in .* expected scales above 0")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (FP8 | {"weight_block_size": [64, 64]}, "weight_block_size is [64, 64]"),
        (FP8 | {"fmt": "e5m2"}, 'fmt is "e5m2"'),
        (FP8 | {"invented": 1}, "invented is 1"),
        ({"quant_method": "mxfp4", "invented": 1}, "invented is 1"),
        (modelopt("NVFP4_AWQ"), 'quant_algo is "NVFP4_AWQ"'),
        (modelopt("NVFP4", group_size=32), "group_size is 32"),
        (modelopt("NVFP4", kv_cache_quant_algo="NVFP4"), 'kv_cache_quant_algo is "NVFP4"'),
        (modelopt("NVFP4", pre_quant_scale=True), "pre_quant_scale is true"),
        (modelopt("MIXED_PRECISION", quantized_layers={DOWN: {"quant_algo": "FP8", "rank": 8}}), "rank is 8"),
        (NF4 | {"bnb_4bit_quant_type": "fp4"}, 'bnb_4bit_quant_type is "fp4"'),
        ({"quant_method": "bitsandbytes", "load_in_8bit": True}, "load_in_8bit is true"),
        (floats("float-quantized", num_bits=8, strategy="block", block_structure=[1, 128]), "block_structure is [1,"),
        (floats("float-quantized", num_bits=8, strategy="group", group_size=32), 'strategy is "group"'),
        (floats("float-quantized", num_bits=8, strategy="tensor", symmetric=False), "symmetric is false"),
        (floats("mxfp4-pack-quantized", group_size=16), "group_size is 16; expected 32"),
        (floats("mxfp8-quantized"), 'format is "mxfp8-quantized"'),
        (compressed({"input_activations": {"num_bits": 8, "rotation": 1}}), "input_activations.rotation is 1"),
        (compressed() | {"kv_cache_scheme": FP8_CACHE | {"dynamic": True}}, "kv_cache_scheme.dynamic is true"),
    ],
)
def test_what_is_not_applied_is_refused(dense, settings, words):
    unsupported_settings(dense, settings, words)


@pytest.mark.parametrize(
    ("settings", "encoder", "words"),
    [
        (FP8_BLOCKS, partial(fp8, rows=1), "weight_block_size is [128, 128], but model.layers.0.self_attn.q_proj"),
        (modelopt("FP8"), partial(fp8, rows=1), 'quant_algo is "FP8", but model.layers.0.self_attn.q_proj'),
        (modelopt("FP8"), modelopt_nvfp4, "weight_scale_2 in"),
        (modelopt("NVFP4"), fp8_whole, "has type F8_E4M3; expected U8"),
        (FP8, nf4, "was quantized by bitsandbytes, unlike what"),
        (None, fp8_whole, "its settings are missing"),
        (NF4, partial(nf4, nested=True), "nothing uses model.layers.0.mlp.down_proj.weight.nested_absmax"),
        (NESTED, nf4, "weight.nested_absmax is missing"),
        (FP8, lambda weights: ({"weight": fp8(weights)[0]["weight"]}, weights), "weight_scale_inv is missing"),
        (FP8, lambda weights: fp8(weights[:-1]), "q_proj holds (127, 128) weights; the config calls for (128, 128)"),
        (FP8 | {"ignored_layers": [DOWN]}, fp8_whole, "is quantized, but"),
    ],
)
def test_tensors_that_contradict_the_settings_are_refused(dense, settings, encoder, words):
    refused(encoded(dense, settings, projections(encoder)), re.escape(words))
