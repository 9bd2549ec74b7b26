"""A GGUF file's metadata as the config.json of transformers. What a file leaves out has llama.cpp's default."""

from collections.abc import Callable
from typing import Any

from ..._library import Error
from .._settings import ANY_VALUE, Harmless, Settings, unsupported
from .._tensors import FLOATS, Tensors

ROPE_FACTORS = "rope_freqs.weight"
_Config = dict[str, Any]
_HARMLESS: Harmless = {
    "attention.causal": (True,),
    "rope.scaling.attn_factor": (1,),
    "rope.scaling.finetuned": ANY_VALUE,
    "rope.scaling.original_context_length": ANY_VALUE,
    "rope.scaling.yarn_ext_factor": (1, -1),
    "tensor_data_layout": ("meta ai original pth",),
    **dict.fromkeys(("expert_group_count", "expert_group_used_count"), (0, 1)),
    **dict.fromkeys(("expert_count", "expert_used_count", "expert_shared_feed_forward_length"), (0,)),
    **dict.fromkeys(("final_logit_softcapping", "rope.scaling.yarn_log_multiplier"), (0,)),
}
_YARN_KEYS = {"yarn_attn_factor": "attention_factor", "yarn_beta_fast": "beta_fast", "yarn_beta_slow": "beta_slow"}


def read_config(architecture: str, keys: Settings, tensors: Tensors) -> _Config:
    """`keys` are those under the architecture's name, and `tensors` have their names in the file."""
    hidden, heads = keys.integer("embedding_length"), keys.integer("attention.head_count")
    size = keys.integer("attention.key_length", default=hidden // heads)
    for key in ("attention.value_length", "rope.dimension_count"):
        if keys.integer(key, default=size) != size:
            raise unsupported(f"{keys.describe(key)}, which is not supported; expected the head's size, {size}")
    rows = (*tensors.entry("token_embd.weight").shape, 0)[0]
    config = {
        "vocab_size": keys.integer("vocab_size", default=rows),
        "hidden_size": hidden,
        "intermediate_size": keys.integer("feed_forward_length"),
        "num_hidden_layers": keys.integer("block_count", high=4096),
        "num_attention_heads": heads,
        "num_key_value_heads": keys.integer("attention.head_count_kv", default=heads),
        "head_dim": size,
        "rms_norm_eps": keys.positive("attention.layer_norm_rms_epsilon"),
        "max_position_embeddings": keys.integer("context_length"),
        "tie_word_embeddings": "output.weight" not in tensors,
        "dtype": "bfloat16",  # A file does not say. All these families are trained in it.
    }
    config["rope_parameters"] = _rope(keys, config, tensors)
    config |= _FAMILIES[architecture](keys, config)
    keys.account(_HARMLESS)
    return config


def _rope(keys: Settings, config: _Config, tensors: Tensors) -> _Config:
    rope: _Config = {"rope_type": "default", "rope_theta": keys.positive("rope.freq_base", default=10000)}
    kind = keys.choice("rope.scaling.type", among=("none", "linear", "yarn"), default="linear")
    factor = _number(keys, 1, "rope.scaling.factor", "rope.scale_linear")
    positions = config["max_position_embeddings"]
    if kind == "yarn":
        trained = keys.integer("rope.scaling.original_context_length", default=positions)
        rope |= {"rope_type": kind, "factor": factor, "original_max_position_embeddings": trained}
        for stored, name in _YARN_KEYS.items():
            if keys.has(key := f"rope.scaling.{stored}"):
                rope[name] = keys.positive(key)
        if keys.has(key := "rope.scaling.yarn_truncate"):
            rope["truncate"] = keys.flag(key)
    elif kind == "linear" and factor != 1:
        rope |= {"rope_type": kind, "factor": factor}
    if ROPE_FACTORS not in tensors:
        return rope
    if rope["rope_type"] != "default":
        raise unsupported(f"{tensors.describe(ROPE_FACTORS)} is not supported together with {kind} scaling")
    # A divisor for each frequency, which is what LongRoPE has.
    factors = tensors.read(ROPE_FACTORS, FLOATS, (config["head_dim"] // 2,)).astype(float).tolist()
    divisors = {"rope_type": "longrope", "short_factor": factors, "long_factor": factors}
    return rope | divisors | {"factor": 1.0, "attention_factor": 1.0, "original_max_position_embeddings": positions}


def _number(keys: Settings, default: float, *names: str) -> float:
    """One for which 0 means that it is not set."""
    if any(keys.values.get(name) for name in names):
        return keys.positive(*names)
    keys.integer(*names, default=0, low=0)
    return default


def _experts(keys: Settings, count_key: str = "num_local_experts") -> _Config:
    return {count_key: keys.integer("expert_count"), "num_experts_per_tok": keys.integer("expert_used_count")}


def _sliding(keys: Settings, layers: int, period: int) -> _Config:
    """The last layer of each period sees all the tokens."""
    key, window = "attention.sliding_window_pattern", keys.integer("attention.sliding_window", default=0, low=0)
    if isinstance(keys.values.get(key), list):
        slides = keys.items(key, bool)
        if len(slides) != layers:
            raise Error(f"{keys.describe(key)}; expected one for each of the {layers} layers")
    else:
        period = keys.integer(key, default=period, low=0)
        slides = [period == 0 or (index + 1) % period != 0 for index in range(layers)]
    kinds = ["sliding_attention" if window and sliding else "full_attention" for sliding in slides]
    return {"layer_types": kinds} | ({"sliding_window": window} if window else {})


def _llama(keys: Settings, _: _Config) -> _Config:
    return {"model_type": "mixtral", **_experts(keys)} if keys.values.get("expert_count") else {"model_type": "llama"}


def _qwen3_moe(keys: Settings, config: _Config) -> _Config:
    experts = _experts(keys, "num_experts")
    usual = config["intermediate_size"] // experts["num_experts_per_tok"]
    width = keys.integer("expert_feed_forward_length", default=usual)
    return {"model_type": "qwen3_moe", **experts, "moe_intermediate_size": width, "norm_topk_prob": True}


def _gemma3(keys: Settings, config: _Config) -> _Config:
    layers = config["num_hidden_layers"]
    local = {"rope_type": "default", "rope_theta": keys.positive("rope.freq_base_swa", default=10000)}
    # No key has the scale of attention. Only the 27B model's differs, and llama.cpp knows that one by its layers too.
    scalar = config["hidden_size"] // config["num_attention_heads"] if layers == 62 else config["head_dim"]
    return {
        "model_type": "gemma3_text",
        **_sliding(keys, layers, 6),
        "rope_parameters": {"full_attention": config["rope_parameters"], "sliding_attention": local},
        "query_pre_attn_scalar": scalar,
        "final_logit_softcapping": _number(keys, 0, "final_logit_softcapping") or None,
    }


def _granite_moe(keys: Settings, config: _Config) -> _Config:
    if not keys.flag("rope.scaling.finetuned", True):
        raise unsupported(f"{keys.describe('rope.scaling.finetuned')}, which here means no rotary embedding")
    return {
        "model_type": "granitemoe",
        **_experts(keys),
        "attention_multiplier": _number(keys, config["head_dim"] ** -0.5, "attention.scale"),
        "embedding_multiplier": _number(keys, 1, "embedding_scale"),
        "residual_multiplier": _number(keys, 1, "residual_scale"),
        "logits_scaling": keys.positive("logit_scale"),
    }


def _gpt_oss(keys: Settings, config: _Config) -> _Config:
    rope = config["rope_parameters"]
    if keys.positive("rope.freq_base_swa", default=rope["rope_theta"]) != rope["rope_theta"]:
        raise unsupported(f"{keys.describe('rope.freq_base_swa')}, which is not supported; expected rope.freq_base")
    keys.integer("attention.sliding_window")  # It has no default.
    return {
        "model_type": "gpt_oss",
        **_experts(keys),
        **_sliding(keys, config["num_hidden_layers"], 2),
        "intermediate_size": keys.integer("expert_feed_forward_length"),
        # The published models do not round the ends of YaRN's ramp, but most converters drop that setting.
        "rope_parameters": ({"truncate": False} if rope["rope_type"] == "yarn" else {}) | rope,
    }


_FAMILIES: dict[str, Callable[[Settings, _Config], _Config]] = {
    "llama": _llama,
    "qwen2": lambda *_: {"model_type": "qwen2"},
    "qwen3": lambda *_: {"model_type": "qwen3"},
    "qwen3moe": _qwen3_moe,
    "gemma3": _gemma3,
    "granitemoe": _granite_moe,
    "gpt-oss": _gpt_oss,
}
