"""Gemma 3: norms before and after each block, and sliding layers with a rotary table of their own."""

import functools
from typing import Any, ClassVar

from .._blocks import Block, Contents, Ends, Sandwiched, Scalar
from .._config import FULL, SLIDING, Parts
from .._rope import Rope
from .._settings import Harmless
from .llama import INPUT_NORM, Llama


class Gemma3(Llama):
    family, wrapper = "gemma3_text", "gemma3"
    fixed: ClassVar[Harmless] = {"attn_logit_softcapping": (), "use_bidirectional_attention": (False,)}
    activation_key = "hidden_activation"
    norm_offset: ClassVar[float] = 1
    head_norms = True
    input_norms = INPUT_NORM, "pre_feedforward_layernorm.weight"

    def period(self) -> int:
        return self.values.integer("sliding_window_pattern", "_sliding_window_pattern", default=6)

    def read_rope(self, **options: Any) -> Rope:
        return super().read_rope(**{"kind": FULL, "theta": 1e6} | options)

    @functools.cached_property
    def ropes(self) -> dict[str, Rope]:
        return {FULL: self.rope, SLIDING: super().read_rope(kind=SLIDING, theta=1e4)}

    def make_ends(self, contents: Contents, **options: Any) -> Ends:
        cap = self.values.positive("final_logit_softcapping", default=0)
        return super().make_ends(contents, embedding_scale=self.hidden**0.5, rounded=True, cap=cap)

    def make_layer(self, contents: Contents, index: int) -> Parts:
        names = "input", "post_attention", "pre_feedforward", "post_feedforward"
        norms = [self.norm(contents, f"{name}_layernorm.weight") for name in names]
        return [
            Sandwiched(norms[0], self.mixer(contents, index), norms[1]),
            Sandwiched(norms[2], self.mlp(contents, index), norms[3], self.layer_scale(contents)),
        ]

    def layer_scale(self, contents: Contents) -> Scalar | None:
        return None

    def mixer(self, contents: Contents, index: int) -> Block:
        scale = self.values.positive("query_pre_attn_scalar") ** -0.5
        return self.attention(contents, index, rope=self.ropes[self.kinds[index]], scale=scale)
