"""Qwen3.5 and later: the gated delta net in most layers, and attention with an output gate in the others."""

from collections.abc import Callable
from typing import Any, ClassVar

from ..._library import Error
from .._blocks import Block, Contents, DeltaHeads, DeltaNet
from .._config import FULL
from .._rope import Rope
from .._settings import ANY_VALUE, Harmless
from .llama import Qwen3


class Qwen3_5(Qwen3):
    family, wrapper = "qwen3_5_text", "qwen3_5"
    fixed: ClassVar[Harmless] = {
        "attn_output_gate": (True,),
        "hidden_act": ("silu", "swish"),
        "mlp_only_layers": (),
        "output_gate_type": ("silu", "swish"),
    }
    norm_offset = 1
    gated_values = True
    local_kind = "linear_attention"

    def period(self) -> int:
        return self.values.integer("full_attention_interval", default=4)

    def read_rope(self, **options: Any) -> Rope:
        # Text has the same position on all three axes, so their sections do not matter.
        return super().read_rope(share=0.25, idle=dict.fromkeys(("mrope_section", "mrope_interleaved"), ANY_VALUE))

    def idle_tensors(self, has: Callable[[str], bool]) -> list[str]:
        return [r"mtp\..*"]

    def mixer(self, contents: Contents, index: int) -> Block:
        values = self.values
        heads = DeltaHeads(
            values.integer("linear_num_key_heads"),
            values.integer("linear_key_head_dim", high=256),
            values.integer("linear_num_value_heads", high=4096),
            values.integer("linear_value_head_dim", high=4096),
        )
        taps = values.integer("linear_conv_kernel_dim", low=2, high=4)
        if heads.values % heads.keys:
            raise Error(f"{values.describe('linear_num_key_heads')}, which does not divide {heads.values} value heads")
        if self.kinds[index] == FULL:
            return self.attention(contents, index, gated=True)
        return DeltaNet(contents, self.hidden, heads, taps, self.epsilon)


class Qwen3_5Moe(Qwen3_5):
    family, wrapper = "qwen3_5_moe_text", "qwen3_5_moe"
    fixed: ClassVar[Harmless] = {**Qwen3_5.fixed, "norm_topk_prob": (True,)}

    def mlp(self, contents: Contents, index: int) -> Block:
        inner = self.values.integer("shared_expert_intermediate_size")
        shared = self.dense_mlp(contents, "mlp.shared_expert", inner, switch="mlp.shared_expert_gate")
        return self.mixture(contents, "mlp", self.routing("mlp.gate"), shared=shared)
