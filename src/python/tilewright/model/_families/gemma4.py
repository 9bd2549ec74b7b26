"""Gemma 4: Gemma 3's layout, with wider heads in the full layers, normalised values, and perhaps experts."""

from typing import Any, ClassVar

from ..._library import Error
from ..._tensor import Tensor
from .._blocks import Block, Contents, Heads, Norm, Pass, Scalar
from .._config import FULL
from .._rope import Rope
from .._settings import ANY_VALUE, Harmless, Settings
from .gemma3 import Gemma3

_FULL_ROPE = {"rope_type": "proportional", "partial_rotary_factor": 0.25}


class Gemma4(Gemma3):
    family, wrapper = "gemma4_text", "gemma4"
    fixed: ClassVar[Harmless] = {
        "attn_logit_softcapping": (),
        "hidden_size_per_layer_input": (0,),  # Embeddings for each layer, as E2B and E4B have.
        "num_kv_shared_layers": (0,),
        "per_layer_config": ANY_VALUE,  # It is read below.
        "use_bidirectional_attention": ("vision",),
    }
    idle = (
        *("num_experts", "top_k_experts", "global_head_dim", "num_global_key_value_heads"),
        *("use_double_wide_mlp", "vocab_size_per_layer_input"),
    )
    norm_offset = 0
    linear_values = transformers_unpacks_experts = False

    def read_kinds(self) -> list[str]:
        kinds = super().read_kinds()
        if kinds[-1] != FULL and self.own.has("layer_types"):
            raise Error(f"{self.own.describe('layer_types')}; expected {FULL} in the last layer")
        return [*kinds[:-1], FULL]

    def read_rope(self, **options: Any) -> Rope:
        return super().read_rope(size=self._heads(self.layers - 1).size, absent=_FULL_ROPE)

    def layer_scale(self, contents: Contents) -> Scalar | None:
        return Scalar(contents, "layer_scalar")

    def mixer(self, contents: Contents, index: int) -> Block:
        kind, heads = self.kinds[index], self._heads(index)
        if heads.size != (self._heads(self.layers - 1).size if kind == FULL else self.head_size):
            raise Error(f"{self.own.describe('per_layer_config')}; expected one head_dim for each kind of layer")
        shares = self.values.flag("attention_k_eq_v") and kind == FULL
        norm = Norm(contents, None, heads.size, self.epsilon)
        return self.attention(
            contents, index, heads=heads, rope=self.ropes[kind], scale=1, value_norm=norm, keys_as_values=shares
        )

    def mlp(self, contents: Contents, index: int) -> Block:
        dense = self.dense_mlp(contents)
        if not self.values.flag("enable_moe_block"):
            return dense
        names = "post_feedforward_layernorm_1", "pre_feedforward_layernorm_2", "post_feedforward_layernorm_2"
        after_dense, before, after = (self.norm(contents, f"{name}.weight") for name in names)
        for_router = Norm(contents, "router.scale", self.hidden, self.epsilon, factor=self.hidden**-0.5)
        experts = self.mixture(contents, "", self.routing("router.proj", expert_scales="router.per_expert_scale"))

        def both(run: Pass, x: Tensor, y: Tensor, residual: Tensor | None) -> None:
            """The experts read the residual stream through norms of their own."""
            assert residual is None
            dense(run, x, y, None)
            after_dense(run, y, y)
            router_x = for_router(run, run.hidden, run.buffer("router's input", self.hidden))
            mixed = run.buffer("mixed", self.hidden, dtype="float32")
            experts(run, before(run, run.hidden, run.buffer("experts' input", self.hidden)), mixed, None, router_x)
            after.add_to(run, mixed, y)

        return both

    def _heads(self, index: int) -> Heads:
        """Files have either a list of each layer's own keys, or the two keys that it is made from."""
        values = self.values
        if "per_layer_config" in values.values:
            layers = values.section("per_layer_config")
            own = layers.section(*(key for key in layers.values if key.isdecimal() and int(key) == index), str(index))
            own.account(dict.fromkeys(("head_dim", "num_key_value_heads"), ANY_VALUE))
            return self.read_heads(Settings(values.values | own.values, own.place))
        if self.kinds[index] != FULL:
            return self.read_heads(values)
        changes = {"head_dim": values.integer("global_head_dim", default=512)}
        if values.flag("attention_k_eq_v"):
            changes["num_key_value_heads"] = values.integer("num_global_key_value_heads", default=self.kv_heads)
        return self.read_heads(Settings(values.values | changes, f"{values.place}for the full layers, "))
