"""Qwen3 with a mixture of experts in some or all layers."""

from .._blocks import Block, Contents
from .llama import Qwen3


class Qwen3Moe(Qwen3):
    family = "qwen3_moe"

    def mlp(self, contents: Contents, index: int) -> Block:
        values = self.values
        routing = self.routing("mlp.gate", normalize=values.flag("norm_topk_prob"))
        step, dense = values.integer("decoder_sparse_step"), values.items("mlp_only_layers", int)
        if (index + 1) % step or index in dense:
            return self.dense_mlp(contents)
        return self.mixture(contents, "mlp", routing)
