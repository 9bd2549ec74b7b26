"""GLM-4.5 and later: DeepSeek's experts, with grouped-query attention that rotates a part of each head."""

import functools
from typing import Any

from .._blocks import Block, Contents
from .._rope import Rope
from .deepseek_v3 import SigmoidExperts


class Glm4Moe(SigmoidExperts):
    family = "glm4_moe"

    def read_rope(self, **options: Any) -> Rope:
        return super().read_rope(share=0.5)

    def mixer(self, contents: Contents, index: int) -> Block:
        norm = functools.partial(self.norm, contents) if self.values.flag("use_qk_norm") else None
        return self.attention(contents, index, head_norm=norm, out_bias=None)
