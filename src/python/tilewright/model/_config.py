"""A model's architecture, from its config.json."""

from .. import abi
from .._library import Error
from ._rope import read_rope
from ._settings import Settings, unsupported

Q, K, V, OUT = (f"self_attn.{name}_proj" for name in "qkvo")
GATE, UP, DOWN = (f"mlp.{name}_proj" for name in ("gate", "up", "down"))
# A layer's four products, and the matrices that each one fuses.
PRODUCTS = {"qkv": (Q, K, V), "out": (OUT,), "gate_up": (GATE, UP), "down": (DOWN,)}
INPUT_NORM, MLP_NORM = "input_layernorm.weight", "post_attention_layernorm.weight"
HEAD_NORMS = "self_attn.q_norm.weight", "self_attn.k_norm.weight"
EMBEDDING, FINAL_NORM, HEAD = "model.embed_tokens.weight", "model.norm.weight", "lm_head"

# With the positions that each has unless its config says otherwise.
_FAMILIES = {"llama": 2048, "mistral": 131072, "qwen2": 32768, "qwen3": 32768}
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
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.family = family = _family(settings)
        self.vocabulary = settings.integer("vocab_size")
        self.hidden = hidden = settings.integer("hidden_size")
        self.inner = inner = settings.integer("intermediate_size")
        self.layers = settings.integer("num_hidden_layers", high=4096)
        self.heads = settings.integer("num_attention_heads")
        self.kv_heads = settings.integer("num_key_value_heads", default=self.heads)
        if self.heads % self.kv_heads:
            raise Error(f"{settings.describe('num_key_value_heads')}, which does not divide the {self.heads} heads")
        self.head_size = settings.integer("head_dim", default=128 if family == "qwen3" else hidden // self.heads)
        if self.head_size not in range(2, 513, 2):
            raise unsupported(f"{settings.place}head_dim comes to {self.head_size}; expected an even size up to 512")
        self.epsilon = settings.positive("rms_norm_eps", default=1e-6)
        self.activation = _ACTIVATIONS[settings.choice("hidden_act", among=_ACTIVATIONS, default="silu")]
        if not settings.flag("is_causal", True):
            raise unsupported(f"{settings.describe('is_causal')}, but attention is always causal")
        self.tied = settings.flag("tie_word_embeddings")
        self.rope = read_rope(settings, self.head_size, _FAMILIES[family])
        self.windows = _windows(settings, family, self.layers)

        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        self.matrices = {Q: (queries, hidden), K: (keys, hidden), V: (keys, hidden), OUT: (hidden, queries)}
        self.matrices |= {GATE: (inner, hidden), UP: (inner, hidden), DOWN: (hidden, inner)}
        self.norms = dict.fromkeys((INPUT_NORM, MLP_NORM), hidden)
        if family == "qwen3":
            self.norms |= dict.fromkeys(HEAD_NORMS, self.head_size)
        self.biased = {Q, K, V} if family == "qwen2" else set()
        if family in ("llama", "qwen3") and settings.flag("attention_bias"):
            self.biased |= {Q, K, V, OUT}
        if family == "llama" and settings.flag("mlp_bias"):
            self.biased |= {GATE, UP, DOWN}


def _family(settings: Settings) -> str:
    named = [name.lower() for name in settings.items("architectures", str)]
    implied = named[0].removesuffix("forcausallm") if named else None
    if settings.has("model_type") or implied in (None, *_FAMILIES):
        family = settings.choice("model_type", among=_FAMILIES, default=implied)
        if not named or any(f"{known}forcausallm" in named for known in _FAMILIES):
            return family
    expected = " or ".join(f"{known.title()}ForCausalLM" for known in _FAMILIES)
    raise unsupported(f"{settings.describe('architectures')}, which is not supported; expected {expected}")


def _windows(settings: Settings, family: str, layers: int) -> list[int]:
    """Each layer's sliding window, or 0."""
    slides = family == "mistral" or (family != "llama" and settings.flag("use_sliding_window"))
    if not slides:
        return [0] * layers
    window = settings.integer("sliding_window", default=0 if "sliding_window" in settings.values else 4096)
    if kinds := settings.items("layer_types", str):
        if len(kinds) != layers or not set(kinds) <= {"full_attention", "sliding_attention"}:
            raise unsupported(f"{settings.describe('layer_types')}; expected {layers} of full_ or sliding_attention")
        return [window if kind == "sliding_attention" else 0 for kind in kinds]
    first = 0 if family == "mistral" else settings.integer("max_window_layers", default=28, low=0)
    return [window if index >= first else 0 for index in range(layers)]
