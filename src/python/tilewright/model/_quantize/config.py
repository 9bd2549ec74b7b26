"""The config.json of a quantized model."""

import re
from typing import Any

from .._safetensors import NAMED_FILE
from .._schemes.compressed_tensors import Written, written_settings
from .._tensors import EMBEDDING, HEAD
from .recipe import Plan

_SHARED_WITH_TEXT = "bos_token_id", "eos_token_id", "pad_token_id"


def _pattern(name: str) -> str:
    return rf"re:.*\.{re.escape(name)}$"


def _groups(plan: Plan) -> list[Written]:
    # vLLM fuses Q, K and V, and gate and up, and then finds them by their class. All five have the first one's width.
    usual = next(iter(plan.layouts.values()))
    groups = [Written(["Linear"], usual.group_size, usual.symmetric)]
    if plan.has_experts:  # transformers takes the first pattern that mentions experts, so shared ones come later.
        targets, readable = [r"re:.*\.experts\.\d+\.\w+$"], plan.config.transformers_unpacks_experts
        groups.append(Written(targets, plan.experts.group_size, plan.experts.symmetric, for_others=readable))
    for layout in dict.fromkeys(plan.layouts.values()):
        if layout != usual:
            targets = [_pattern(name) for name, own in plan.layouts.items() if own == layout]
            groups.append(Written(targets, layout.group_size, layout.symmetric))
    if plan.recipe.int8_ends:
        groups.append(Written([EMBEDDING, HEAD], plan.ends.group_size, plan.ends.symmetric, bits=8))
    return groups


def written_config(plan: Plan, dtype: str, needs_ortho: bool) -> dict[str, Any]:
    """The original's. Of a multimodal model only the text model is saved, so the config becomes that model's."""
    config, values = plan.config, plan.config.settings.values
    if values.get("model_type") == config.wrapper is not None or config.own is not config.settings:
        shared = {key: values[key] for key in _SHARED_WITH_TEXT if values.get(key) is not None}
        named = {"model_type": config.family, "architectures": [f"{type(config).__name__}ForCausalLM"]}
        values = config.own.values | shared | named | {"tie_word_embeddings": config.tied, "dtype": dtype}
    if plan.recipe.int8_ends:  # The embedding no longer shows the type.
        values = values | {key: dtype for key in ("dtype", "torch_dtype") if key == "dtype" or key in values}
    ignored = [*map(_pattern, plan.dense), *([] if plan.recipe.int8_ends else [HEAD])]
    kept = {key: value for key, value in values.items() if key != NAMED_FILE}
    return kept | {"quantization_config": written_settings(_groups(plan), ignored, needs_ortho)}
