"""DeepSeek-V3: latent attention, and after a few dense layers, experts chosen by sigmoid beside a shared one."""

import re
from collections.abc import Callable
from typing import Any, ClassVar

from ... import abi
from ..._library import Error
from .._blocks import Block, Contents, Heads, LatentAttention, Ranks, Routing
from .._config import layer_prefix
from .._rope import Rope
from .._settings import ANY_VALUE, Harmless, Settings, unsupported
from .llama import Llama

_PREDICTING = "num_nextn_predict_layers", "num_mtp_layers"
_LARGEST_KEY = 576  # That attention takes.


class SigmoidExperts(Llama):
    """The MLPs, which GLM has too."""

    fixed: ClassVar[Harmless] = {"scoring_func": ("sigmoid",), "topk_method": ("noaux_tc",), "moe_layer_freq": (1,)}
    idle = _PREDICTING

    def mlp(self, contents: Contents, index: int) -> Block:
        values, routing = self.values, self._routing()
        shared = values.integer("n_shared_experts", low=0) * values.integer("moe_intermediate_size")
        if index < values.integer("first_k_dense_replace", low=0):
            return self.dense_mlp(contents)
        expert = self.dense_mlp(contents, "mlp.shared_experts", shared) if shared else None
        return self.mixture(contents, "mlp", routing, shared=expert)

    def idle_tensors(self, has: Callable[[str], bool]) -> list[str]:
        """The layers that guess further tokens. Their `eh_proj` tells them from layers that the config has lost."""
        count = self.values.integer(*_PREDICTING, default=0, low=0, high=4096)
        prefixes = (layer_prefix(self.layers + index) for index in range(count))
        return [f"{re.escape(prefix)}.*" for prefix in prefixes if has(f"{prefix}eh_proj")]

    def _routing(self) -> Routing:
        values = self.values
        routing = self.routing(
            "mlp.gate",
            scoring=abi.SCORING_SIGMOID,
            normalize=values.flag("norm_topk_prob"),
            scale=values.positive("routed_scaling_factor"),
            choice_bias="mlp.gate.e_score_correction_bias",
        )
        groups = values.integer("n_group", default=1)
        kept, size = values.integer("topk_group", default=1, high=groups), routing.experts // groups
        if routing.experts % groups or kept * size < routing.chosen or (size < 2 and kept < groups):
            raise Error(
                f"{values.describe('n_group')}; expected equal groups of 2 or more of the {routing.experts} experts, "
                f"with the {routing.chosen} of a token in {kept} of them"
            )
        return routing if kept == groups else routing._replace(groups=groups, kept_groups=kept)


class DeepseekV3(SigmoidExperts):
    family = "deepseek_v3"

    def read_heads(self, values: Settings) -> Heads:
        """The size is that of a head's rotated part."""
        heads, size = values.integer("num_attention_heads"), values.integer("qk_rope_head_dim")
        if values.integer("num_key_value_heads", default=heads) != heads:
            raise unsupported(f"{values.describe('num_key_value_heads')}; expected as many as the {heads} heads")
        if size % 2 or size + values.integer("kv_lora_rank") > _LARGEST_KEY:
            raise unsupported(
                f"{values.describe('qk_rope_head_dim')}; expected an even size, up to {_LARGEST_KEY} with kv_lora_rank"
            )
        return Heads(heads, heads, size)

    def read_rope(self, **options: Any) -> Rope:
        read = dict.fromkeys(("rope_interleave", "qk_rope_head_dim"), ANY_VALUE)
        return super().read_rope(interleaved=self.values.flag("rope_interleave"), idle=read)

    def mixer(self, contents: Contents, index: int) -> Block:
        latent, plain, value = map(self.values.integer, ("kv_lora_rank", "qk_nope_head_dim", "v_head_dim"))
        ranks = Ranks(self.heads, self.values.integer("q_lora_rank", default=0), latent, plain, self.head_size, value)
        return LatentAttention(contents, self.hidden, ranks, self.rope, self.bias("attention_bias"))
