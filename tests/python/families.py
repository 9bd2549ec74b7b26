"""A small random model of each family, which transformers builds and saves."""

import copy

import pytest

from models import with_swiglu_limit

transformers = pytest.importorskip("transformers")

VOCABULARY = 160
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
SIGMOID = {"n_routed_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 32, "first_k_dense_replace": 1}
GROUPS = {"n_group": 4, "topk_group": 2, "routed_scaling_factor": 2.5, "n_shared_experts": 2}
LATENT = {"num_key_value_heads": 4, "kv_lora_rank": 32, "qk_nope_head_dim": 24, "qk_rope_head_dim": 8, "v_head_dim": 16}
YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64, "rope_theta": 1e3}
LONGROPE = {
    "rope_type": "longrope",
    "partial_rotary_factor": 0.75,
    "short_factor": [1.0, 1.1, 1.2, 1.3, 1.4, 1.5],
    "long_factor": [1.5, 2, 4.0, 8, 12, 16],
}
GEMMA = {"head_dim": 32, "sliding_window": 9, "layer_types": ["sliding_attention", "full_attention"]}
GEMMA3_ROPES = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e5},
    "sliding_attention": {"rope_type": "default", "rope_theta": 500.0},
}
GEMMA4 = GEMMA | {"hidden_size_per_layer_input": 0, "global_head_dim": 64, "final_logit_softcapping": 3.0}
DELTA = {
    "head_dim": 32,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "num_hidden_layers": 3,
    **{"linear_num_key_heads": 2, "linear_key_head_dim": 16, "linear_num_value_heads": 4, "linear_value_head_dim": 24},
}
MROPE = {"rope_type": "default", "rope_theta": 1e3, "mrope_section": [2, 1, 1], "mrope_interleaved": True}
# By name: the model_type, and what differs from SIZES and transformers' defaults.
CASES = {
    "phi3": ("phi3", {"sliding_window": 9}),
    "phi3-longrope": ("phi3", {"rope_parameters": LONGROPE, "original_max_position_embeddings": 128}),
    "gemma3": ("gemma3_text", GEMMA | {"query_pre_attn_scalar": 20, "rope_parameters": GEMMA3_ROPES}),
    "gemma4": ("gemma4_text", GEMMA4),
    "gemma4-experts": (
        "gemma4_text",
        GEMMA4
        | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
        | {"enable_moe_block": True, "num_experts": 6, "top_k_experts": 2, "moe_intermediate_size": 32},
    ),
    "qwen3_moe": ("qwen3_moe", EXPERTS | {"norm_topk_prob": True, "use_sliding_window": True, "sliding_window": 9}),
    "qwen3_moe-sparse": (
        "qwen3_moe",
        EXPERTS | {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3], "attention_bias": True},
    ),
    "mixtral": ("mixtral", {"num_local_experts": 4, "sliding_window": 9}),
    "granitemoe": (
        "granitemoe",
        {"num_local_experts": 6, "num_experts_per_tok": 3, "tie_word_embeddings": True, "attention_bias": True}
        | {"embedding_multiplier": 5.0, "attention_multiplier": 0.4, "residual_multiplier": 0.6, "logits_scaling": 0.5},
    ),
    "gpt_oss": ("gpt_oss", {"num_local_experts": 6, "head_dim": 32, "sliding_window": 9, "swiglu_limit": 1.5}),
    "qwen3_5": ("qwen3_5_text", DELTA | {"rope_parameters": MROPE}),
    "qwen3_5-experts": ("qwen3_5_moe_text", DELTA | EXPERTS | {"shared_expert_intermediate_size": 48}),
    "glm4_moe": ("glm4_moe", SIGMOID | {"head_dim": 32, "use_qk_norm": True, "attention_bias": True}),
    "deepseek_v3": (
        "deepseek_v3",
        SIGMOID
        | GROUPS
        | LATENT
        | {"q_lora_rank": 48, "rope_parameters": YARN | {"mscale": 0.7, "mscale_all_dim": 1.2}},
    ),
    "deepseek_v3-plain": (
        "deepseek_v3",
        SIGMOID
        | LATENT
        | {"q_lora_rank": None, "rope_interleave": False, "norm_topk_prob": False, "attention_bias": True}
        | {"n_group": 1, "topk_group": 1},
    ),
}
_QWEN_VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 64}
_VISION = {"num_hidden_layers": 1, "hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
# The cases that are also the text part of a multimodal model, and the rest of its config.
WRAPPED = {
    "gemma3": {"vision_config": _VISION | {"image_size": 32, "patch_size": 8}, "mm_tokens_per_image": 4},
    "gemma4-experts": {"vision_config": _VISION | {"num_key_value_heads": 2, "position_embedding_size": 8}},
    "qwen3_5": {"vision_config": _QWEN_VISION, "tie_word_embeddings": True},
    "qwen3_5-experts": {"vision_config": _QWEN_VISION},
}


def build(folder, case, seed, wrapped=False, **changes):
    """It returns transformers' model. Every tensor is random: its own ones and zeros would hide a lost factor."""
    torch = pytest.importorskip("torch")
    family, settings = CASES[case]
    settings = copy.deepcopy(SIZES | settings | changes)
    if wrapped:
        config = transformers.AutoConfig.for_model(
            family.removesuffix("_text"), text_config=settings, **copy.deepcopy(WRAPPED[case])
        )
    else:
        config = transformers.AutoConfig.for_model(family, **settings)
    maker = transformers.AutoModelForImageTextToText if wrapped else transformers.AutoModelForCausalLM
    model = maker.from_config(config, attn_implementation="eager", experts_implementation="eager").eval()
    random = torch.Generator().manual_seed(int(seed))
    for name, tensor in model.state_dict().items():
        if tensor.ndim > 1 and "bias" not in name:
            inputs = tensor.shape[1 if family == "gpt_oss" else -1]
            tensor.normal_(0, inputs**-0.5, generator=random)
        elif "bias" in name or "A_log" in name:
            tensor.normal_(-1.5 if "A_log" in name else 0, 0.3, generator=random)
        else:
            tensor.uniform_(0.5, 1.5, generator=random)
            tensor.sub_(int("norm" in name and family.startswith(("gemma3", "qwen3_5")) and "linear_attn" not in name))
    model.save_pretrained(folder)
    return with_swiglu_limit(model)


def their_logits(model, tokens):
    torch = pytest.importorskip("torch")
    with torch.no_grad():
        return model(torch.tensor(tokens)[None], use_cache=False).logits[0].numpy()
