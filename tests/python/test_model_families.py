"""The families beyond Llama's against transformers, and what they refuse."""

import re

import numpy as np
import pytest

from families import CASES, VOCABULARY, WRAPPED, build, their_logits
from models import decoded_logits, edit_json, load_tensors, logits_of, read_json, refused, save_tensors, twm
from reference import error

TOKENS = list(range(3, 23))


def expect_logits(folder, theirs, tokens):
    """Row by row, through chunks that cross a page, and through decode steps."""
    wanted, model = their_logits(theirs, tokens), twm.Model(folder, "cpu", chunk=24)
    assert error(wanted[1:], wanted[:-1]) > 0.3  # The logits tell tokens apart.
    for got, first in ((np.concatenate(list(model.score(tokens))), 0), (decoded_logits(model, tokens, 55), 54)):
        assert max(map(error, got, wanted[first:])) < 1e-3


@pytest.mark.parametrize("case", CASES)
def test_logits_are_those_of_transformers(tmp_path, case):
    # A fixed seed, since a near tie between two experts could go either way.
    tokens = np.random.default_rng(0).integers(VOCABULARY, size=75)
    expect_logits(tmp_path, build(tmp_path, case, 1), tokens)
    wanted = logits_of(tmp_path, tokens)
    for dtype in ("float16", "bfloat16"):
        assert np.median(list(map(error, logits_of(tmp_path, tokens, dtype=dtype), wanted))) < 0.1


@pytest.mark.parametrize("case", WRAPPED)
def test_the_text_part_of_a_multimodal_model(tmp_path, case):
    theirs = build(tmp_path, case, 2, wrapped=True)
    assert any(re.search("vision|visual", name) for name in load_tensors(tmp_path))
    expect_logits(tmp_path, theirs, np.random.default_rng(0).integers(VOCABULARY, size=60))


def test_longrope_turns_the_whole_sequence_anew_past_its_trained_length(tmp_path):
    theirs = build(tmp_path, "phi3-longrope", 1, original_max_position_embeddings=20)
    tokens = np.random.default_rng(0).integers(VOCABULARY, size=24)
    wanted = np.array([their_logits(theirs, tokens[:end])[-1] for end in range(18, 25)])
    assert error(their_logits(theirs, tokens)[17], wanted[0]) > 0.05
    model = twm.Model(tmp_path, "cpu", chunk=8, max_sequences=2)
    assert max(map(error, decoded_logits(model, tokens, 18), wanted)) < 1e-4
    model.length = 19
    model.feed(tokens[19:20])
    assert error(model.logits(), wanted[2]) < 1e-4
    assert error(logits_of(tmp_path, tokens, chunk=8), their_logits(theirs, tokens)) < 1e-4
    prompts = [tokens[:17], tokens[:3]]
    assert twm.generate_many(model, prompts, 8) == [list(twm.generate(model, prompt, 8)) for prompt in prompts]


@pytest.mark.parametrize(
    ("case", "older"),
    [
        (
            "gemma3",
            {"rope_parameters": ..., "layer_types": ..., "_sliding_window_pattern": ..., "sliding_window_pattern": 2}
            | {"rope_theta": 1e5, "rope_local_base_freq": 500, "rope_scaling": {"rope_type": "linear", "factor": 8}},
        ),
        (
            "gemma4-experts",
            {"per_layer_config": ..., "global_head_dim": 64, "num_global_key_value_heads": 1}
            | {"rope_parameters": ..., "layer_types": ..., "use_bidirectional_attention": "vision"},
        ),
        ("gpt_oss", {"rope_parameters": ..., "layer_types": ..., "experts_per_token": 4, "swiglu_alpha": ...}),
        ("qwen3_moe", {"num_local_experts": ..., "num_experts": 6, "model_type": ...}),
        (
            "qwen3_5",
            {"layer_types": ..., "full_attention_interval": 2, "attn_output_gate": True, "mlp_only_layers": []},
        ),
        ("glm4_moe", {"rope_parameters": ..., "partial_rotary_factor": ...}),
        (
            "deepseek_v3",
            {"rope_interleave": ..., "scoring_func": "sigmoid", "topk_method": "noaux_tc", "head_dim": ...},
        ),
    ],
)
def test_configs_as_publishers_write_them(tmp_path, case, older):
    build(tmp_path, case, 1)
    wanted = logits_of(tmp_path, TOKENS)
    edit_json(tmp_path / "config.json", **older)
    assert np.array_equal(logits_of(tmp_path, TOKENS), wanted)


@pytest.mark.parametrize(
    ("case", "faults"),
    [
        (
            "gemma3",
            [
                ({"attn_logit_softcapping": 50}, "attn_logit_softcapping is 50"),
                ({"use_bidirectional_attention": True}, "use_bidirectional_attention is true"),
                ({"rope_parameters": {"rope_theta": 5}}, "rope_parameters.rope_theta is 5"),
                ({"rope_local_base_freq": 7}, "rope_theta is 500.0, but"),
                ({"rope_parameters": {"full_attention": {"rope_type": "longrope"}}}, 'rope_type is "longrope"'),
                ({"model_type": "gemma2"}, 'model_type is "gemma2", which is not supported'),
                ({"text_config": {"model_type": "llama"}}, 'text_config.model_type is "llama"'),
                ({"architectures": ["Gemma3ForSequenceClassification"]}, "Gemma3ForSequenceClassification"),
            ],
        ),
        (
            "gemma4",
            [
                ({"hidden_size_per_layer_input": ...}, "hidden_size_per_layer_input is 256"),
                ({"attn_logit_softcapping": 50}, "attn_logit_softcapping is 50"),
                ({"num_kv_shared_layers": 1}, "num_kv_shared_layers is 1"),
                ({"use_bidirectional_attention": "all"}, 'use_bidirectional_attention is "all"'),
                ({"per_layer_config": {"1": {"head_dim": 64, "rms_norm_eps": 0.1}}}, "1.rms_norm_eps is 0.1"),
                ({"per_layer_config": {"0": {"head_dim": 8}}}, "one head_dim for each kind"),
                ({"layer_types": ["full_attention", "sliding_attention"]}, "full_attention in the last layer"),
                ({"attention_k_eq_v": True}, "nothing uses model.layers.1.self_attn.v_proj"),
            ],
        ),
        (
            "gpt_oss",
            [
                ({"swiglu_alpha": 1}, "swiglu_alpha is 1,"),
                ({"experts_per_token": 2}, "num_experts_per_tok is 4, but"),
                ({"num_experts_per_tok": 7}, "there are only 6 experts"),
                ({"attention_bias": False}, "attention_bias is false, but there is"),
            ],
        ),
        (
            "qwen3_5",
            [
                ({"output_gate_type": "sigmoid"}, 'output_gate_type is "sigmoid"'),
                ({"attn_output_gate": False}, "attn_output_gate is false"),
                ({"linear_conv_kernel_dim": 5}, "linear_conv_kernel_dim is 5"),
                ({"linear_num_key_heads": 3}, "linear_num_key_heads is 3"),
                ({"layer_types": ["sliding_attention"] * 3}, "expected 3 of full_attention or linear_attention"),
            ],
        ),
        (
            "deepseek_v3",
            [
                ({"scoring_func": "softmax"}, 'scoring_func is "softmax"'),
                ({"n_group": 5}, "n_group is 5"),
                ({"topk_group": 5}, "topk_group is 5"),
                ({"num_key_value_heads": 2}, "num_key_value_heads is 2"),
                ({"kv_lora_rank": 1024}, "up to 576 with kv_lora_rank"),
                ({"n_shared_experts": 0}, "nothing uses model.layers.1.mlp.shared_experts"),
                ({"num_hidden_layers": 1, "num_nextn_predict_layers": 1}, "nothing uses model.layers.1."),
            ],
        ),
        ("mixtral", [({"layer_types": ["sliding_attention", "full_attention"]}, "every layer of a mixtral model")]),
        (
            "phi3-longrope",
            [
                ({"rope_parameters": CASES["phi3-longrope"][1]["rope_parameters"] | {"long_factor": [2]}}, "6 factors"),
                ({"rope_parameters": ..., "partial_rotary_factor": 0.2}, "partial_rotary_factor is 0.2"),
            ],
        ),
    ],
)
def test_what_is_not_applied_is_refused(tmp_path, case, faults):
    build(tmp_path, case, 1)
    path = tmp_path / "config.json"
    whole = path.read_bytes()
    for changes, words in faults:
        edit_json(path, **changes)
        refused(tmp_path, re.escape(words))
        path.write_bytes(whole)


def test_a_key_that_a_later_transformers_adds_is_refused(tmp_path, monkeypatch):
    build(tmp_path, "mixtral", 1)
    defaults = twm._config.config_defaults
    monkeypatch.setattr(twm._config, "config_defaults", lambda family: defaults(family) | {"novelty": 1})
    edit_json(tmp_path / "config.json", novelty=1)
    twm.Checkpoint(tmp_path)
    edit_json(tmp_path / "config.json", novelty=2)
    refused(tmp_path, "novelty is 2, which is not supported; expected 1")


@pytest.mark.parametrize(
    ("case", "name"), [("glm4_moe", "model.layers.2.eh_proj.weight"), ("qwen3_5", "mtp.fc.weight")]
)
def test_layers_that_guess_further_tokens_are_left_out(tmp_path, case, name):
    build(tmp_path, case, 1)
    wanted = logits_of(tmp_path, TOKENS)
    save_tensors(tmp_path / "model.safetensors", load_tensors(tmp_path) | {name: np.ones((4, 4), "f4")})
    assert np.array_equal(logits_of(tmp_path, TOKENS), wanted)


def test_the_end_of_a_text_may_be_named_in_the_text_config_alone(tmp_path):
    build(tmp_path, "qwen3_5", 1, wrapped=True)
    (tmp_path / "generation_config.json").unlink()
    first = next(twm.generate(twm.Model(tmp_path, "cpu"), TOKENS))
    text = read_json(tmp_path / "config.json")["text_config"]
    edit_json(tmp_path / "config.json", text_config=text | {"eos_token_id": first})
    assert list(twm.generate(twm.Model(tmp_path, "cpu"), TOKENS)) == []
