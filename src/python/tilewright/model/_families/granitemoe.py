"""Granite's mixtures of experts, with factors on the embedding, the scores, each block's output and the logits."""

from typing import Any

from .._blocks import Block, Contents, Ends
from .llama import Llama


class GraniteMoe(Llama):
    family = "granitemoe"
    transformers_unpacks_experts = False

    def make_ends(self, contents: Contents, **options: Any) -> Ends:
        scale, divisor = map(self.values.positive, ("embedding_multiplier", "logits_scaling"))
        return super().make_ends(contents, embedding_scale=scale, logit_scale=1 / divisor)

    def mixer(self, contents: Contents, index: int) -> Block:
        scale, factor = map(self.values.positive, ("attention_multiplier", "residual_multiplier"))
        return self.attention(contents, index, scale=scale, factor=factor)

    def mlp(self, contents: Contents, index: int) -> Block:
        routing = self.routing("block_sparse_moe.router.layer", scale=self.values.positive("residual_multiplier"))
        return self.mixture(contents, "block_sparse_moe", routing)
