"""Phi-3 and Phi-4: Llama with fused matrices, and often with LongRoPE on a part of each head."""

from typing import Any

from .._blocks import Block, Contents
from .._rope import Rope
from .llama import Llama


class Phi3(Llama):
    family = "phi3"

    def read_rope(self, **options: Any) -> Rope:
        return super().read_rope(share=1, trained=self.defaults["original_max_position_embeddings"])

    def mixer(self, contents: Contents, index: int) -> Block:
        return self.attention(contents, index, fused=True)

    def mlp(self, contents: Contents, index: int) -> Block:
        return self.dense_mlp(contents, fused=True)
