"""A model's architecture, from its config.json."""

import dataclasses
from typing import Any

from .. import abi
from .._library import Error
from ._rope import read_rope
from ._settings import Settings, unsupported
from ._transformers import config_defaults, default_rope_theta

Q, K, V, OUT = (f"self_attn.{name}_proj" for name in "qkvo")
GATE, UP, DOWN = (f"mlp.{name}_proj" for name in ("gate", "up", "down"))
# A layer's four products, and the matrices that each one fuses.
PRODUCTS = {"qkv": (Q, K, V), "out": (OUT,), "gate_up": (GATE, UP), "down": (DOWN,)}
INPUT_NORM, MLP_NORM = "input_layernorm.weight", "post_attention_layernorm.weight"
HEAD_NORMS = "self_attn.q_norm.weight", "self_attn.k_norm.weight"
EMBEDDING, FINAL_NORM, HEAD = "model.embed_tokens.weight", "model.norm.weight", "lm_head"


@dataclasses.dataclass(frozen=True)
class _Family:
    """What its config does not say."""

    biased: tuple[str, ...] = ()
    head_norms: bool = False


_FAMILIES = {
    "llama": _Family(),
    "mistral": _Family(),
    "qwen2": _Family(biased=(Q, K, V)),
    "qwen3": _Family(head_norms=True),
}
_BIAS_KEYS = {"attention_bias": (Q, K, V, OUT), "mlp_bias": (GATE, UP, DOWN)}
_SIZE_KEYS = "vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"
_ONLY_VALUES = {"is_causal": (True,), "per_layer_config": ()}
_ACTIVATIONS = {
    "silu": abi.ACTIVATION_SILU,
    "swish": abi.ACTIVATION_SILU,
    "gelu": abi.ACTIVATION_GELU,
    "gelu_pytorch_tanh": abi.ACTIVATION_GELU_TANH,
    "relu": abi.ACTIVATION_RELU,
}


def layer_prefix(index: int) -> str:
    return f"model.layers.{index}."


class Config:
    """`settings` are the file's own. `note` ends a message about sizes, and says if one of them was a default."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.family = _family(settings)
        family, defaults = _FAMILIES[self.family], config_defaults(self.family)
        self.note = "".join(
            f" ({settings.describe(key)}, and so taken as {defaults[key]})"
            for key in _SIZE_KEYS
            if key not in settings.values
        )
        whole = Settings(defaults | settings.values, settings.place)
        whole.only(_ONLY_VALUES.__contains__).account(_ONLY_VALUES)

        self.vocabulary = whole.integer("vocab_size")
        self.hidden = hidden = whole.integer("hidden_size")
        self.inner = inner = whole.integer("intermediate_size")
        self.layers = whole.integer("num_hidden_layers", high=4096)
        self.heads = whole.integer("num_attention_heads")
        self.kv_heads = whole.integer("num_key_value_heads", default=self.heads)
        if self.heads % self.kv_heads:
            given = "" if settings.has("num_key_value_heads") else " by default"
            raise Error(
                f"{whole.describe('num_key_value_heads')}{given}, which does not divide the {self.heads} heads"
                f"{self.note}"
            )
        self.head_size = whole.integer("head_dim", default=hidden // self.heads)
        if self.head_size not in range(2, 513, 2):
            raise unsupported(
                f"{whole.place}head_dim comes to {self.head_size}; expected an even size up to 512{self.note}"
            )
        self.epsilon = whole.positive("rms_norm_eps", default=defaults["rms_norm_eps"])
        self.activation = _ACTIVATIONS[whole.choice("hidden_act", among=_ACTIVATIONS, default=defaults["hidden_act"])]
        self.tied = whole.flag("tie_word_embeddings")
        self.rope = read_rope(
            settings, self.head_size, defaults["max_position_embeddings"], default_rope_theta(self.family)
        )
        self.windows = _windows(whole, defaults, self.layers)

        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        self.matrices = {Q: (queries, hidden), K: (keys, hidden), V: (keys, hidden), OUT: (hidden, queries)}
        self.matrices |= {GATE: (inner, hidden), UP: (inner, hidden), DOWN: (hidden, inner)}
        self.layer_weights = self.layers * sum(n * k for n, k in self.matrices.values())  # In all their matrices.
        self.norms = dict.fromkeys((INPUT_NORM, MLP_NORM), hidden)
        if family.head_norms:
            self.norms |= dict.fromkeys(HEAD_NORMS, self.head_size)
        self.biased = set(family.biased)
        self.unbiased: dict[str, str] = {}  # The matrices that the file says have no bias, and the key that says so.
        for key, names in _BIAS_KEYS.items():
            if key in defaults and whole.flag(key):
                self.biased.update(names)
            elif key in defaults and settings.has(key):
                self.unbiased |= dict.fromkeys(names, key)


def _family(settings: Settings) -> str:
    named = [name.lower() for name in settings.items("architectures", str)]
    implied = named[0].removesuffix("forcausallm") if named else None
    if settings.has("model_type") or implied in (None, *_FAMILIES):
        family = settings.choice("model_type", among=_FAMILIES, default=implied)
        if not named or any(f"{known}forcausallm" in named for known in _FAMILIES):
            return family
    expected = " or ".join(f"{known.title()}ForCausalLM" for known in _FAMILIES)
    raise unsupported(f"{settings.describe('architectures')}, which is not supported; expected {expected}")


def _windows(settings: Settings, defaults: dict[str, Any], layers: int) -> list[int]:
    """Each layer's sliding window, or 0. A key that the family lacks means nothing to it."""
    own = settings.only(defaults.__contains__)
    slides = own.flag("use_sliding_window", defaults.get("use_sliding_window", True))
    window = own.integer("sliding_window", default=0) if slides else 0
    kinds = settings.items("layer_types", str)
    if not kinds:
        first = own.integer("max_window_layers", default=defaults.get("max_window_layers", 0), low=0) if window else 0
        return [window if index >= first else 0 for index in range(layers)]
    if len(kinds) != layers or not set(kinds) <= {"full_attention", "sliding_attention"}:
        raise unsupported(f"{settings.describe('layer_types')}; expected {layers} of full_ or sliding_attention")
    if "sliding_attention" in kinds and not window:
        raise Error(f"{settings.describe('layer_types')}, but the model has no sliding window in use")
    return [window if kind == "sliding_attention" else 0 for kind in kinds]
