"""The configs of some published models, so that they can be timed without a download."""

from typing import Any

_QWEN = {"dtype": "bfloat16", "hidden_size": 2048, "num_experts_per_tok": 8, "rms_norm_eps": 1e-6}

SHAPES: dict[str, dict[str, Any]] = {
    "llama3_8b": {
        "model_type": "llama",
        "dtype": "float16",  # As in its INT4 checkpoints.
        "vocab_size": 128256,
        "num_hidden_layers": 32,
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "max_position_embeddings": 8192,
        "rope_theta": 5e5,
    },
    "qwen3_30b": {
        "model_type": "qwen3_moe",
        **_QWEN,
        "vocab_size": 151936,
        "num_hidden_layers": 48,
        "num_attention_heads": 32,
        "num_key_value_heads": 4,
        "head_dim": 128,
        "num_experts": 128,
        "moe_intermediate_size": 768,
        "norm_topk_prob": True,
        "max_position_embeddings": 40960,
        "rope_theta": 1e6,
    },
    "gpt_oss_20b": {
        "model_type": "gpt_oss",
        "dtype": "bfloat16",
        "vocab_size": 201088,
        "num_hidden_layers": 24,
        "hidden_size": 2880,
        "intermediate_size": 2880,
        "num_attention_heads": 64,
        "num_key_value_heads": 8,
        "head_dim": 64,
        "num_local_experts": 32,
        "num_experts_per_tok": 4,
        "sliding_window": 128,
        "max_position_embeddings": 131072,
    },
    "qwen3_5_35b": {
        "model_type": "qwen3_5_moe_text",
        **_QWEN,
        "vocab_size": 248320,
        "num_hidden_layers": 40,
        "num_attention_heads": 16,
        "num_key_value_heads": 2,
        "head_dim": 256,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 32,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "num_experts": 256,
        "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512,
        "max_position_embeddings": 262144,
        "rope_theta": 1e7,
    },
}
