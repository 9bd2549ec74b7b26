"""A model's folder, from a path or a Hugging Face name."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from .._library import Error


def _in_any_case(pattern: str) -> str:
    return re.sub("[a-z]", lambda letter: f"[{letter[0].upper()}{letter[0]}]", pattern)


# What a model needs beside its config and its weights, or must be passed on with.
COMPANIONS = (
    "added_tokens.json",
    "chat_template.jinja",
    "generation_config.json",
    "merges.txt",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "vocab.json",
    "additional_chat_templates/*.jinja",
    *map(_in_any_case, ("*licen?e*", "notice*", "copying*", "use_policy*")),
)


def locate(model: str | os.PathLike[str], patterns: Sequence[str]) -> Path:
    """A folder of that name comes first. From the hub, only the files that match are fetched."""
    path = Path(model)
    if os.fspath(model) and path.is_dir():
        return path
    if path.is_file():
        raise Error(f"{path} is a file; expected a model's folder, which holds config.json")
    if not isinstance(model, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model):
        raise Error(f"{os.fspath(model)!r} is neither a folder nor a Hugging Face name such as owner/model")
    import huggingface_hub

    try:
        # Mistral's repositories hold their weights a second time, as "consolidated".
        folder = huggingface_hub.snapshot_download(model, allow_patterns=[*patterns], ignore_patterns="consolidated*")
    except Exception as problem:  # The kinds differ with its version and its HTTP client.
        raise Error(f"{model} is no folder, and cannot be fetched from Hugging Face: {problem}") from problem
    return Path(folder)
