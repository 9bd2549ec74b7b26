"""Every setting and tensor of a checkpoint is applied, known to be harmless, or refused by name."""

import json

import numpy as np
import pytest

from models import (
    AWQ,
    DOWN,
    GPTQ,
    TOKENS,
    add_tokenizer,
    awq_tensors,
    compressed,
    compressed_tensors,
    edit_json,
    gptq_tensors,
    load_tensors,
    logits_of,
    random_model,
    refused,
    save_tensors,
    transformers_logits,
    twins,
    twm,
    unsupported_settings,
)
from reference import error
from tilewright.__main__ import main

EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
AUTO_ROUND = {"quant_method": "auto-round", "bits": 4, "group_size": 64, "sym": False, "data_type": "int", "iters": 50}
YARN = {"rope_type": "yarn", "factor": 4.0}


def gptq_v2_tensors(layer, groups):
    return gptq_tensors(layer, groups, 0)


def without_g_idx(layer, groups):
    return {part: tensor for part, tensor in gptq_tensors(layer, groups).items() if part != "g_idx"}


def edit_tensors(folder, changes):
    """A value of ... removes its tensor."""
    tensors = load_tensors(folder) | changes
    save_tensors(folder / "model.safetensors", {name: t for name, t in tensors.items() if t is not ...})


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (GPTQ | {"rotation": "hadamard"}, 'quantization_config.rotation is "hadamard"'),
        (GPTQ | {"invented": False}, "invented is false"),
        (GPTQ | {"adapter": {"rank": 8}}, "adapter is"),
        (GPTQ | {"pack_dtype": "int16"}, 'pack_dtype is "int16", which is not supported; expected "int32"'),
        (GPTQ | {"dynamic": {"+:.*down": {"invented": 1}}}, "down.invented is 1"),
        (AWQ | {"invented": [1]}, "invented is [1]"),
        (AUTO_ROUND | {"act_bits": 8}, "act_bits is 8"),
        (AUTO_ROUND | {"data_type": "mx_fp"}, 'data_type is "mx_fp"'),
        (AUTO_ROUND | {"packing_format": "auto_round:llm_compressor"}, "packing_format is"),
        (AUTO_ROUND | {"backend": "auto_round:exllamav2"}, "backend is"),
        (AUTO_ROUND | {"extra_config": {DOWN: {"bits": 2}}}, f"{DOWN}.bits is 2"),
        (AUTO_ROUND | {"extra_config": {DOWN: {"rotation_config": {"block_size": 32}}}}, "rotation_config is"),
        (compressed() | {"invented": 1}, "quantization_config.invented is 1"),
        (compressed() | {"kv_cache_scheme": {"num_bits": 8, "type": "int"}}, 'kv_cache_scheme.type is "int"'),
        (compressed() | {"sparsity_config": {"format": "dense", "invented": 1}}, "sparsity_config.invented is 1"),
        (compressed({"invented": 1}), "group_0.invented is 1"),
        (compressed(invented=1), "weights.invented is 1"),
        (compressed(dynamic=True), "dynamic is true"),
        (compressed(actorder="invented"), 'actorder is "invented"'),
    ],
)
def test_a_quantization_key_that_is_not_applied_is_refused(tmp_path, rng, settings, words):
    unsupported_settings(random_model(tmp_path, rng), settings, words)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"rope_scaling": YARN | {"invented": 2}}, "rope_scaling.invented is 2"),
        ({"rope_scaling": YARN | {"attn_factor": 0.88}}, "attn_factor is 0.88"),
        ({"rope_scaling": YARN | {"mscale": 0.7}}, "mscale is 0.7"),
        ({"rope_scaling": {"type": "linear", "factor": 2, "beta_fast": 8}}, "beta_fast is 8"),
        ({"rope_parameters": {"rope_type": "default", "factor": 2}}, "rope_parameters.factor is 2"),
        ({"rope_parameters": {"full_attention": {"rope_theta": 1e4}}}, "full_attention is"),
        ({"rope_parameters": {"invented": 2}, "rope_scaling": YARN}, "rope_parameters.invented is 2"),
        ({"rope_interleaved": True}, "rope_interleaved is true"),
        ({"rotary_pct": 0.25}, "rotary_pct is 0.25"),
        ({"no_rope_layers": [1, 0]}, "no_rope_layers is"),
        ({"rope_theta": 1e4, "rope_parameters": {"rope_theta": 1e6}}, "rope_theta is 1000000.0, but .*is 10000.0"),
        ({"rope_scaling": YARN | {"type": "linear"}}, 'rope_type is "yarn", but .*type is "linear"'),
        ({"rope_scaling": YARN, "rope_parameters": YARN | {"factor": 2}}, "factor is 4.0, but .*factor is 2"),
        ({"layer_types": ["sliding_attention"] * 2}, "no sliding window in use"),
        ({"layer_types": ["linear_attention"] * 2}, "layer_types is"),
    ],
)
def test_a_key_about_positions_that_is_not_applied_is_refused(tmp_path, rng, changes, words):
    edit_json(random_model(tmp_path, rng) / "config.json", **changes)
    refused(tmp_path, words)


def test_harmless_rotary_keys_change_nothing(tmp_path, rng):
    wanted = logits_of(random_model(tmp_path, rng, rope_theta=500, rope_scaling=YARN), TOKENS)
    edit_json(
        tmp_path / "config.json",
        **{"rope_theta": ..., "rope_interleaved": False, "use_mrope": False, "properties": 1, "rope_invented": None},
        rope_parameters={"rope_type": "default", "rope_theta": 500},
        rope_scaling=YARN | {"type": "YaRN", "finetuned": True, "partial_rotary_factor": 1.0},
    )
    assert np.array_equal(logits_of(tmp_path, TOKENS), wanted)


@pytest.mark.parametrize("family", ["llama", "mistral", "qwen2", "qwen3"])
def test_keys_that_are_left_out_have_the_defaults_of_transformers(tmp_path, rng, family):
    heads = {"num_attention_heads": 32, "num_key_value_heads": 8 if family == "mistral" else 32}
    random_model(tmp_path, rng, family, num_hidden_layers=1, head_dim=128 if family == "qwen3" else 4, **heads)
    edit_json(tmp_path / "config.json", **dict.fromkeys([*heads, "head_dim", "max_position_embeddings"], ...))
    theirs = pytest.importorskip("transformers").AutoConfig.from_pretrained(tmp_path)
    ours = twm.Checkpoint(tmp_path).config
    assert (ours.heads, ours.kv_heads) == (theirs.num_attention_heads, theirs.num_key_value_heads)
    assert ours.rope.positions == theirs.max_position_embeddings
    assert ours.windows == [getattr(theirs, "sliding_window", None) or 0]
    assert error(logits_of(tmp_path, TOKENS, dtype="float32"), transformers_logits(tmp_path, TOKENS)) < 1e-4


def test_the_settings_that_transformers_writes_load(tmp_path, rng):
    transformers = pytest.importorskip("transformers")
    for pack, theirs in (
        (gptq_tensors, transformers.GPTQConfig(4, dataset="c4", group_size=64, sym=False)),
        (awq_tensors, transformers.AwqConfig(group_size=64)),
        (gptq_tensors, transformers.AutoRoundConfig(group_size=64, sym=False)),
    ):
        folder, wanted = twins(tmp_path, rng, pack, json.loads(json.dumps(theirs.to_dict())))
        assert error(logits_of(folder, TOKENS), wanted) < 1e-5


@pytest.mark.parametrize(
    ("packing", "pack"),
    [
        ("auto_round:auto_gptq", without_g_idx),
        ("auto_round:auto_awq", awq_tensors),
        ("auto_round:gptqmodel", gptq_v2_tensors),
        ("auto_round", gptq_v2_tensors),
    ],
)
def test_auto_round_loads(tmp_path, rng, packing, pack):
    def group_of(module):
        return 32 if module == DOWN else None if "down" in module else 64

    extra = {".*down_proj": {"bits": 16, "data_type": "float"}, DOWN: {"bits": 4, "group_size": 32, "act_bits": 16}}
    settings = AUTO_ROUND | {
        "packing_format": packing,
        "model_free": True,
        "extra_config": extra,
        "block_name_to_quantize": "model.layers",
    }
    folder, wanted = twins(tmp_path, rng, pack, settings, group_of)
    (folder / "quantization_config.json").write_text(json.dumps(settings))
    assert error(logits_of(folder, TOKENS), wanted) < 1e-5


def test_every_file_of_settings_counts(tmp_path, rng):
    folder, wanted = twins(tmp_path, rng, gptq_v2_tensors, GPTQ | {"damp_percent": 0.1, "rotation": None})
    own = folder / "quantize_config.json"
    settings = GPTQ | {"checkpoint_format": "gptq_v2", "damp_percent": 0.01, "method": "GPTQ", "meta": {"mse": 0}}
    own.write_text(json.dumps(settings))
    assert error(logits_of(folder, TOKENS), wanted) < 1e-5
    for changes, words in [
        ({"rotation": "hadamard"}, 'quantize_config.json: rotation is "hadamard"'),
        ({"group_size": 32}, "config.json: quantization_config.group_size is 64, but .*quantize_config.json: group_s"),
        ({"quant_method": "awq"}, 'quant_method is "gptq", but .*quant_method is "awq"'),
        ({"format": "gptq"}, 'checkpoint_format is "gptq_v2", but .*format is "gptq"'),
    ]:
        own.write_text(json.dumps(settings | changes))
        refused(folder, words)
    own.write_text(json.dumps(settings))
    edit_json(folder / "config.json", quantization_config=GPTQ | {"checkpoint_format": "gptq"})
    refused(folder, 'checkpoint_format is "gptq", but .*quantize_config.json: checkpoint_format is "gptq_v2"')


@pytest.mark.parametrize(
    ("pack", "settings", "words"),
    [
        (gptq_tensors, None, "qweight in .* was quantized by GPTQ or AWQ, but its settings are missing"),
        (compressed_tensors, None, "was quantized by compressed-tensors, but its settings are missing"),
        (compressed_tensors, GPTQ, "was quantized by compressed-tensors, unlike what .*quantization_config says"),
        (gptq_tensors, AWQ, "nothing uses .*g_idx"),
        (gptq_tensors, GPTQ | {"sym": True}, "sym is true, but .*qzeros in .* asymmetric"),
        (awq_tensors, AWQ | {"zero_point": False}, "zero_point is false, but .*qzeros in .* asymmetric"),
        (compressed_tensors, compressed(symmetric=True), "symmetric is true, but .*weight_zero_point"),
        (compressed_tensors, compressed(strategy="channel"), 'strategy is "channel", but .*group_size is 64'),
        (without_g_idx, GPTQ | {"group_size": 128}, "model.safetensors: model.layers.0.self_attn.q_proj: "),
        (gptq_tensors, GPTQ | {"group_size": 128}, "group_size is 128, but .*q_proj.scales in .* has 2 groups"),
        (compressed_tensors, compressed(group_size=32), "group_size is 32, but .*weight_scale in .* has 2 groups"),
        (gptq_tensors, GPTQ | {"dynamic": {"-:.*down": {}}}, "down_proj.qweight in .* is quantized, but .*dynamic"),
        (awq_tensors, AWQ | {"modules_to_not_convert": ["mlp"]}, "is quantized, but .*modules_to_not_convert"),
        (gptq_tensors, AUTO_ROUND | {"extra_config": {DOWN: {"bits": 16}}}, "is quantized, but .*bits is 16"),
        (compressed_tensors, compressed() | {"ignore": [DOWN]}, f"is quantized, but .*ignore names {DOWN}"),
    ],
)
def test_settings_that_contradict_the_tensors_are_refused(tmp_path, rng, pack, settings, words):
    folder, _ = twins(tmp_path, rng, pack, {})
    edit_json(folder / "config.json", quantization_config=settings)
    refused(folder, words)


def test_symmetric_zero_points_suit_symmetric_settings(tmp_path, rng):
    for pack, settings, part, word in [
        (gptq_tensors, GPTQ | {"sym": True}, "qzeros", 0x77777777),
        (awq_tensors, AWQ | {"zero_point": False}, "qzeros", 0x88888888),
        (compressed_tensors, compressed(symmetric=True), "weight_zero_point", 0x88888888),
    ]:
        folder, _ = twins(tmp_path, rng, pack, settings)
        zeros = {name: t for name, t in load_tensors(folder).items() if name.endswith(part)}
        edit_tensors(folder, {name: np.full(t.shape, word, "u4").view("i4") for name, t in zeros.items()})
        assert np.ptp(logits_of(folder, TOKENS)) > 1


def test_settings_without_quantized_tensors_are_refused(tmp_path, rng):
    (random_model(tmp_path, rng) / "quantize_config.json").write_text(json.dumps(GPTQ))
    refused(tmp_path, "quantize_config.json describes a quantized model, but .* has no qweight")


def test_an_mlx_model_is_named(tmp_path, rng):
    mlx = {"group_size": 64, "bits": 4}
    parts = {"weight": np.zeros((128, 24), "u4"), "scales": np.ones((128, 3), "f2"), "biases": np.ones((128, 3), "f2")}
    edit_tensors(random_model(tmp_path, rng), {f"{DOWN}.{part}": tensor for part, tensor in parts.items()})
    refused(tmp_path, "quantized by MLX")
    edit_json(tmp_path / "config.json", quantization=mlx, quantization_config=mlx)
    refused(tmp_path, "a model that MLX quantized")


def test_weights_that_nothing_uses_are_refused(tmp_path, rng):
    edit_json(random_model(tmp_path / "layers", rng) / "config.json", num_hidden_layers=1)
    refused(tmp_path / "layers", r"nothing uses model.layers.1.* nor 8 other tensors.*num_hidden_layers is 1")
    qwen = random_model(tmp_path / "norms", rng, "qwen3", head_dim=32)
    edit_json(qwen / "config.json", model_type="llama", architectures=["LlamaForCausalLM"])
    refused(qwen, 'nothing uses model.layers.0.self_attn.k_norm.weight in .*model_type is "llama"')
    folder, _ = twins(tmp_path, rng, gptq_tensors, GPTQ)
    for name in (f"{DOWN}.weight", f"{DOWN}.lora_A.weight", "model.norm.bias", "model.layers.0.self_attn.k_scale"):
        edit_tensors(folder, {name: np.ones(128, "f4")})
        refused(folder, f"nothing uses {name} in")
        edit_tensors(folder, {name: ...})


def test_known_buffers_are_no_weights(tmp_path, rng):
    wanted = logits_of(random_model(tmp_path, rng), TOKENS)
    edit_tensors(tmp_path, {f"model.{at}rotary_emb.inv_freq": np.ones(16, "f4") for at in ("", "layers.0.self_attn.")})
    assert np.array_equal(logits_of(tmp_path, TOKENS), wanted)


@pytest.mark.parametrize("name", ["adapter_config.json", "adapter_model.safetensors", "adapter_model.bin"])
def test_an_adapter_is_refused(tmp_path, rng, name):
    (random_model(tmp_path, rng) / name).write_text("{}")
    refused(tmp_path, f"{name} belongs to an adapter")
    (tmp_path / "config.json").unlink()
    refused(tmp_path, f"{name} belongs to an adapter")


def test_a_bias_counts_unless_the_config_denies_it(tmp_path, rng):
    wanted = logits_of(random_model(tmp_path, rng, mlp_bias=True), TOKENS)
    edit_json(tmp_path / "config.json", mlp_bias=...)
    assert np.array_equal(logits_of(tmp_path, TOKENS), wanted)
    edit_json(tmp_path / "config.json", mlp_bias=False)
    refused(tmp_path, "mlp_bias is false, but there is model.layers.0.mlp.gate_proj.bias")


def test_a_tied_matrix_may_have_either_name_or_both(tmp_path, rng):
    folder = random_model(tmp_path / "model", rng, tie_word_embeddings=True)
    wanted, matrix = logits_of(folder, TOKENS), load_tensors(folder)[EMBEDDING]
    twm.quantize(folder, tmp_path / "usual")
    for changes in ({HEAD: matrix}, {EMBEDDING: ...}):
        edit_tensors(folder, changes)
        assert np.array_equal(logits_of(folder, TOKENS), wanted)
    twm.quantize(folder, tmp_path / "from-head")
    assert np.array_equal(logits_of(tmp_path / "from-head", TOKENS), logits_of(tmp_path / "usual", TOKENS))
    edit_tensors(folder, {"lm_head.bias": np.ones(272, "f4")})
    assert error(logits_of(folder, TOKENS), wanted + 1) < 1e-6
    edit_tensors(folder, {EMBEDDING: -matrix})
    refused(folder, "tie_word_embeddings is true, but lm_head.weight in .* differs")


def test_two_sets_of_weights_are_refused(tmp_path, rng):
    wanted, tensors = logits_of(random_model(tmp_path, rng), TOKENS), load_tensors(tmp_path)
    index = {"weight_map": dict.fromkeys(tensors, "shard.safetensors")}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    assert np.array_equal(logits_of(tmp_path, TOKENS), wanted)
    save_tensors(tmp_path / "shard.safetensors", tensors)
    refused(tmp_path, "has both model.safetensors and the shards")


def test_overwritten_zeros_are_refused_unless_trusted(tmp_path, rng):
    folder, _ = twins(tmp_path, rng, gptq_tensors, GPTQ | {"meta": {"quantizer": ["autogptq"]}})
    module = "model.layers.1.self_attn.k_proj"  # Not the first of its product.
    zeros = load_tensors(add_tokenizer(folder))[f"{module}.qzeros"].copy()
    zeros[0, 0] = np.uint32(0xFFFFFF67).view("i4")
    edit_tensors(folder, {f"{module}.qzeros": zeros})
    refused(folder, f"model.safetensors: {module}: .*--trust-zeros")
    command = ["generate", str(folder), "a", "--max-new-tokens=1", "--device=cpu"]
    assert (main(command), main([*command, "--trust-zeros"])) == (1, 0)

    trusted = twm.Checkpoint(folder, trust_zeros=True)
    got = logits_of(trusted, TOKENS)
    # As AutoGPTQ's own kernels read them: each is one more than its nibble, modulo 16.
    stored = {name: t.view("u4") for name, t in load_tensors(folder).items() if name.endswith("qzeros")}
    edit_tensors(
        folder, {n: (((t & 0x77777777) + 0x11111111) ^ (t & 0x88888888)).view("i4") for n, t in stored.items()}
    )
    edit_json(folder / "config.json", quantization_config=GPTQ | {"checkpoint_format": "gptq_v2"})
    assert np.array_equal(got, logits_of(folder, TOKENS))
