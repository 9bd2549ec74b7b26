"""gpt-oss: attention with sinks and a window in every other layer, and experts with biases and a clamped SwiGLU."""

from typing import Any, ClassVar

from ... import abi
from .._blocks import Block, Contents
from .._rope import Rope
from .._settings import Harmless
from .llama import Llama

_YARN = {"rope_type": "yarn", "factor": 32, "truncate": False, "original_max_position_embeddings": 4096}


class GptOss(Llama):
    family = "gpt_oss"
    fixed: ClassVar[Harmless] = {"swiglu_alpha": (1.702,), "hidden_act": ("silu",)}
    transformers_unpacks_experts = False

    def period(self) -> int:
        return 2

    def read_rope(self, **options: Any) -> Rope:
        return super().read_rope(absent=_YARN)

    def mixer(self, contents: Contents, index: int) -> Block:
        return self.attention(contents, index, sinks=True)

    def mlp(self, contents: Contents, index: int) -> Block:
        routing, limit = self.routing("mlp.router"), self.values.positive("swiglu_limit", default=7)
        activation = abi.ACTIVATION_CLAMPED_SWIGLU
        return self.mixture(contents, "mlp", routing, activation=activation, limit=limit, biased=True)
