"""What every family reads from config.json. A family is a subclass, which composes its layers of blocks."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from .. import abi
from .._library import Error
from ._blocks import Bias, Contents, Ends, Heads, Layer, Norm, Pass
from ._blocks.ends import FINAL_NORM
from ._rope import Rope, read_rope
from ._settings import ANY_VALUE, Harmless, Settings, unsupported
from ._transformers import common_keys, config_aliases, config_defaults, default_rope_theta

FULL, SLIDING = "full_attention", "sliding_attention"
Parts = Sequence[Callable[[Pass], None]]

_SIZE_KEYS = "vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"
_FIXED: Harmless = {"is_causal": (True,), "per_layer_config": ()}
_IDLE = (
    # For training, or for generating.
    *("attention_dropout", "embd_pdrop", "resid_pdrop", "initializer_range", "pretraining_tp", "use_cache"),
    *("output_router_logits", "router_aux_loss_coef", "router_jitter_noise"),
    *("bos_token_id", "eos_token_id", "pad_token_id"),
    # Read where they apply, which may be nowhere.
    *("intermediate_size", "moe_intermediate_size", "sliding_window", "max_window_layers", "tie_word_embeddings"),
    *("rope_parameters", "max_position_embeddings", "original_max_position_embeddings"),
)
_ACTIVATIONS = {
    "silu": abi.ACTIVATION_SILU,
    "swish": abi.ACTIVATION_SILU,
    "gelu": abi.ACTIVATION_GELU,
    "gelu_pytorch_tanh": abi.ACTIVATION_GELU_TANH,
    "relu": abi.ACTIVATION_RELU,
}


def layer_prefix(index: int) -> str:
    return f"model.layers.{index}."


class Config(abc.ABC):
    """A model's architecture.

    Attributes:
        settings: The whole file. `own` is its part about the text model, and `values` that with the defaults.
        note: Ends a message about sizes, and says if one of them was a default.
        kinds: Each layer's entry in `layer_types`. `windows` has its sliding window, or 0.
        stack: The layers.
    """

    family: ClassVar[str]  # The model_type of the text model.
    wrapper: ClassVar[str | None] = None  # That of a multimodal model around it.
    fixed: ClassVar[Harmless] = {}  # Keys that are not applied, each with the values at which that is right.
    idle: ClassVar[tuple[str, ...]] = ()  # Keys that change nothing, unless they are read.
    activation_key: ClassVar[str] = "hidden_act"
    norm_offset: ClassVar[float] = 0  # Is added to the norms' weights.
    local_kind: ClassVar[str] = SLIDING  # Of the layers without full attention.
    mixes_kinds: ClassVar[bool] = False  # It takes `layer_types`, though its config in transformers has no such key.
    # For the quantizer.
    input_norms: ClassVar[tuple[str, ...]]  # For each part of a layer, the weight of the norm that fills `Pass.normed`.
    linear_values: ClassVar[bool] = True  # Scaling a row of V scales attention's output alike.
    gated_values: ClassVar[bool] = False  # Each element of that output has a gate, so V's rows cannot be mixed.
    expert_names: ClassVar[tuple[str, str, str]] = "gate_proj", "up_proj", "down_proj"
    transformers_unpacks_experts: ClassVar[bool] = True  # It reads them from a module each.

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.own = own = settings.section("text_config") if self.wrapper and settings.has("text_config") else settings
        self.defaults = defaults = config_defaults(self.family)
        self.note = "".join(
            f" ({own.describe(key)}, and so taken as {defaults[key]})"
            for key in _SIZE_KEYS
            if key in defaults and key not in own.values
        )
        # A default must not contradict what the file says under another spelling.
        spelled = {key for pair in config_aliases(self.family) if own.has(*pair) for key in pair}
        self.values = values = Settings({k: v for k, v in defaults.items() if k not in spelled} | own.values, own.place)
        fixed = {**_FIXED, **self.fixed}
        values.only(fixed.__contains__).account(fixed)

        self.vocabulary = values.integer("vocab_size")
        self.hidden = values.integer("hidden_size")
        self.layers = values.integer("num_hidden_layers", high=4096)
        self.heads, self.kv_heads, self.head_size = self.read_heads(values)
        self.epsilon = values.positive("rms_norm_eps", default=defaults["rms_norm_eps"])
        key = self.activation_key
        self.activation = _ACTIVATIONS[values.choice(key, among=_ACTIVATIONS, default=defaults[key])]
        self.tied = settings.flag("tie_word_embeddings", values.flag("tie_word_embeddings"))
        slides = "use_sliding_window" not in defaults or values.flag("use_sliding_window")
        self._window = values.integer("sliding_window", default=0) if slides and "sliding_window" in defaults else 0
        self.kinds = self.read_kinds()
        self.windows = [self._window if kind == SLIDING else 0 for kind in self.kinds]
        self.rope = self.read_rope()

        self.ends = self.make_ends(Contents(""))
        contents = [Contents(layer_prefix(index)) for index in range(self.layers)]
        self.stack = [Layer(layer, self.make_layer(layer, index)) for index, layer in enumerate(contents)]
        # transformers ignores keys that it does not know. One that it knows, in a later release too, must be applied.
        idle = dict.fromkeys((*values.values, *fixed), ANY_VALUE)
        known = own.values.keys() & defaults.keys() - {*_IDLE, *self.idle, *fixed, *common_keys()}
        values.account(idle | {key: (defaults[key],) for key in known})

    @abc.abstractmethod
    def make_layer(self, contents: Contents, index: int) -> Parts: ...

    def make_ends(self, contents: Contents, **options: Any) -> Ends:
        return Ends(contents, self.vocabulary, self.norm(contents, FINAL_NORM), **options)

    def idle_tensors(self, has: Callable[[str], bool]) -> list[str]:
        """Patterns for those that published checkpoints hold, and that play no part in the next token."""
        return []

    def period(self) -> int:
        """Without `layer_types`, the last of every so many layers is a full one. At 0 the window's keys decide."""
        return 0

    def read_heads(self, values: Settings) -> Heads:
        heads = values.integer("num_attention_heads")
        kv_heads = values.integer("num_key_value_heads", default=heads)
        if heads % kv_heads:
            given = "" if self.own.has("num_key_value_heads") else " by default"
            raise Error(
                f"{values.describe('num_key_value_heads')}{given}, which does not divide the {heads} heads{self.note}"
            )
        size = values.integer("head_dim", default=self.hidden // heads)
        if size not in range(2, 513, 2):
            raise unsupported(f"{values.place}head_dim comes to {size}; expected an even size up to 512{self.note}")
        return Heads(heads, kv_heads, size)

    def read_kinds(self) -> list[str]:
        values, window = self.values, self._window
        kinds = values.items("layer_types", str) or self._usual_kinds()
        if len(kinds) != self.layers or not set(kinds) <= {FULL, self.local_kind}:
            raise unsupported(
                f"{values.describe('layer_types')}; expected {self.layers} of {FULL} or {self.local_kind}"
            )
        if SLIDING in kinds and not window:
            raise Error(f"{values.describe('layer_types')}, but the model has no sliding window in use")
        if not (self.mixes_kinds or "layer_types" in self.defaults or kinds == self._usual_kinds()):
            raise unsupported(
                f"{values.describe('layer_types')}, but transformers gives every layer of a {self.family} model the "
                "sliding window; remove one of the two keys"
            )
        return kinds

    def _usual_kinds(self) -> list[str]:
        layers, key, window = range(self.layers), "max_window_layers", self._window
        if period := self.period():
            return [self.local_kind if (index + 1) % period else FULL for index in layers]
        first = self.values.integer(key, default=self.defaults[key], low=0) if window and key in self.defaults else 0
        return [SLIDING if window and index >= first else FULL for index in layers]

    def read_rope(self, **options: Any) -> Rope:
        """The options are those of `read_rope`."""
        usual: dict[str, Any] = {"size": self.head_size, "positions": self.defaults["max_position_embeddings"]}
        if "theta" not in options:
            usual["theta"] = default_rope_theta(self.family)
        return read_rope(self.own, **usual | options)

    def norm(self, contents: Contents, name: str, size: int | None = None) -> Norm:
        return Norm(contents, name, size or self.hidden, self.epsilon, self.norm_offset)

    def bias(self, key: str) -> Bias:
        """A key that the family lacks means nothing to it."""
        if key not in self.defaults:
            return Bias()
        required = self.values.flag(key)
        return Bias(required, self.own.describe(key) if self.own.has(key) and not required else "")
