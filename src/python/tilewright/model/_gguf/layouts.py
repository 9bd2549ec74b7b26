"""For each architecture, how llama.cpp's converter renames and changes the tensors, and how to undo that."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._tensors import EMBEDDING, HEAD, Entry

_ENDS = {"token_embd": EMBEDDING, "output_norm": "model.norm", "output": HEAD}
_IN_EVERY_LAYER = {
    "attn_norm": "input_layernorm",
    "attn_output": "self_attn.o_proj",
    **{f"attn_{name}": f"self_attn.{name}_proj" for name in "qkv"},
    **{f"attn_{name}_norm": f"self_attn.{name}_norm" for name in "qk"},
    **{f"ffn_{name}": f"mlp.{name}_proj" for name in ("gate", "up", "down")},
}
_USUAL_NORM = {"ffn_norm": "post_attention_layernorm"}
_GEMMA_NORMS = {
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
}


def _experts(block: str, router: str, names: tuple[str, ...] = ("gate", "up", "gate_up", "down")) -> dict[str, str]:
    return {"ffn_gate_inp": f"{block}.{router}"} | {
        f"ffn_{name}_exps": f"{block}.experts.{name}_proj" for name in names
    }


@dataclasses.dataclass(frozen=True)
class Layout:
    modules: dict[str, str]  # transformers' names in a layer, by GGUF's, beside those that every layer has.
    permuted: bool = False  # The rows of Q and K are reordered, so that rotary pairs are neighbours.
    norms_plus_one: bool = False

    def names(self, layers: int) -> dict[str, str]:
        """transformers' name for each that a tensor may have."""
        modules = dict(_ENDS)
        for index in range(layers):
            own = (_IN_EVERY_LAYER | self.modules).items()
            modules |= {f"blk.{index}.{stored}": f"model.layers.{index}.{name}" for stored, name in own}
        names = {}
        for stored, name in modules.items():
            is_parameter = re.search(r"\.(experts\.\w+|sinks)$", name)
            names[f"{stored}.weight"] = name if is_parameter else f"{name}.weight"
            names[f"{stored}.bias"] = f"{name}_bias" if is_parameter else f"{name}.bias"
        return names

    def restored(self, entry: Entry, head_size: int) -> Entry:
        """With the values that transformers has. Rows move as a whole, so quantized ones stay as they are."""

        def changed(change: Callable[[NDArray[Any]], NDArray[Any]]) -> Entry:
            return entry._replace(load=lambda: change(entry.load()))

        if self.permuted and re.search(r"\.[qk]_proj\.", entry.name):
            return changed(
                lambda rows: rows[np.arange(len(rows)).reshape(-1, head_size // 2, 2).swapaxes(1, 2).ravel()]
            )
        if self.norms_plus_one and entry.name.endswith("norm.weight"):
            return changed(lambda weight: weight.astype(np.float32) - 1)
        return entry


LAYOUTS = {
    "llama": Layout(_USUAL_NORM | _experts("block_sparse_moe", "gate"), permuted=True),
    "qwen2": Layout(_USUAL_NORM),
    "qwen3": Layout(_USUAL_NORM),
    "qwen3moe": Layout(_USUAL_NORM | _experts("mlp", "gate")),
    "gemma3": Layout(_GEMMA_NORMS, norms_plus_one=True),
    "granitemoe": Layout(_USUAL_NORM | _experts("block_sparse_moe", "router.layer"), permuted=True),
    # GGUF's gate_up has two halves, but under transformers' name it would be read as interleaved.
    "gpt-oss": Layout(
        {"post_attention_norm": "post_attention_layernorm", "attn_sinks": "self_attn.sinks"}
        | _experts("mlp", "router", ("gate", "up", "down"))
    ),
}
