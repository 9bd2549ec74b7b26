"""Llama, the families that differ from it only in biases and norms, and what the others start from."""

import functools
from typing import Any, ClassVar

from ..._library import Error
from .._blocks import Attention, Bias, Block, Contents, Heads, Mixture, Mlp, Routing, Sublayer
from .._config import Config, Parts

INPUT_NORM, MLP_NORM = "input_layernorm.weight", "post_attention_layernorm.weight"
# The families' spellings of how many experts there are, and how many a token gets.
_EXPERTS = "num_local_experts", "num_experts", "n_routed_experts"
_CHOSEN = "num_experts_per_tok", "experts_per_token", "top_k_experts"


class Llama(Config):
    family = "llama"
    head_norms: ClassVar[bool] = False
    input_norms = INPUT_NORM, MLP_NORM

    def make_layer(self, contents: Contents, index: int) -> Parts:
        return [
            Sublayer(self.norm(contents, INPUT_NORM), self.mixer(contents, index)),
            Sublayer(self.norm(contents, MLP_NORM), self.mlp(contents, index)),
        ]

    def mixer(self, contents: Contents, index: int) -> Block:
        """The block in which tokens see each other."""
        return self.attention(contents, index)

    def mlp(self, contents: Contents, index: int) -> Block:
        return self.dense_mlp(contents)

    def attention(self, contents: Contents, index: int, **options: Any) -> Attention:
        usual: dict[str, Any] = {
            "heads": Heads(self.heads, self.kv_heads, self.head_size),
            "rope": self.rope,
            "window": self.windows[index],
            "bias": self.bias("attention_bias"),
            "out_bias": self.bias("attention_bias"),
            "head_norm": functools.partial(self.norm, contents) if self.head_norms else None,
        }
        return Attention(contents, self.hidden, **usual | options)

    def dense_mlp(self, contents: Contents, module: str = "mlp", inner: int | None = None, **options: Any) -> Mlp:
        inner = inner or self.values.integer("intermediate_size")
        return Mlp(contents, module, self.hidden, inner, self.activation, bias=self.bias("mlp_bias"), **options)

    def routing(self, router: str, **options: Any) -> Routing:
        count, chosen = self.values.integer(*_EXPERTS, high=1024), self.values.integer(*_CHOSEN, high=16)
        if chosen > count:
            raise Error(f"{self.values.describe(*_CHOSEN)}, but there are only {count} experts")
        return Routing(router, count, chosen, **options)

    def mixture(self, contents: Contents, module: str, routing: Routing, **options: Any) -> Mixture:
        inner = self.values.integer(f"{'moe_' if 'moe_intermediate_size' in self.defaults else ''}intermediate_size")
        usual: dict[str, Any] = {"activation": self.activation, "routing": routing}
        return Mixture(contents, module, self.hidden, inner, **usual | options)


class Mistral(Llama):
    family = "mistral"
    mixes_kinds = True  # transformers then runs it as Ministral.


class Qwen2(Llama):
    family = "qwen2"

    def mixer(self, contents: Contents, index: int) -> Block:
        return self.attention(contents, index, bias=Bias(required=True))


class Qwen3(Llama):
    family = "qwen3"
    head_norms = True
