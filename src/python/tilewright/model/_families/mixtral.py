"""Mixtral: Mistral with a mixture of experts in every layer."""

from .._blocks import Block, Contents
from .llama import Llama


class Mixtral(Llama):
    family = "mixtral"
    expert_names = "w1", "w3", "w2"

    def mlp(self, contents: Contents, index: int) -> Block:
        return self.mixture(contents, "block_sparse_moe", self.routing("block_sparse_moe.gate"))
