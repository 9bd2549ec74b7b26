"""A GGUF file, presented as a checkpoint with the config keys and the tensor names of transformers."""

import functools
from pathlib import Path
from typing import Any

from ..._source import Source
from .._hub import Files
from .._schemes import Scheme
from .._settings import Settings
from .._store import Store
from .._tensors import Parts, Tensors
from .config import ROPE_FACTORS, read_config
from .layouts import LAYOUTS
from .locate import named_file, only_file
from .reader import BLOCK_TYPES, expect_known_types, read_gguf
from .tokenizer import Vocabulary

__all__ = ["GgufFile", "named_file", "only_file"]


class _Blocks(Scheme):
    parts = ("weight",)
    states_shape = True

    def source(self, matrix: Parts) -> Source:
        entry = matrix.tensors.entry(matrix.name("weight"))
        return Source.from_gguf(matrix.read("weight", BLOCK_TYPES), entry.kind, entry.shape[len(matrix.stack) :])


class GgufFile:
    """It offers what a Folder does. The files beside it play no part."""

    def __init__(self, files: Files, path: Path) -> None:
        self.files, self.folder = files, path.parent
        self._contents = contents = read_gguf(path)
        self.name = str(contents.path)
        general = contents.section("general")
        general.choice("type", among=["model"], default="model")
        self._architecture = architecture = general.choice("architecture", among=LAYOUTS)
        expect_known_types(contents.entries)
        config = read_config(architecture, contents.section(architecture), Tensors(contents.entries, contents.path))
        self.settings = Settings(config, f"{contents.path}: ")
        self._text_keys = contents.section("tokenizer.ggml")
        self.has_tokenizer = self._text_keys.text("model", default="none") not in ("none", "no_vocab")

    @functools.cached_property
    def generation(self) -> Settings:
        values = {
            "eos_token_id": Vocabulary(self._text_keys).end_tokens(),
            "repetition_penalty": self._contents.section("general.sampling").positive("penalty_repeat", default=1),
            "suppress_tokens": self._text_keys.items("suppress_tokens", int),
        }
        return Settings(values, self.settings.place)

    def tokenizer(self, model_type: str) -> Any:
        template = self._contents.section("tokenizer").text("chat_template", default="")
        return Vocabulary(self._text_keys).tokenizer(self._architecture, template or None)

    def store(self, trust_zeros: bool, note: str = "") -> Store:
        if trust_zeros:
            raise ValueError(f"trust_zeros is set, but {self.name} has no GPTQ zero points")
        layout, config = LAYOUTS[self._architecture], self.settings.values
        names = layout.names(config["num_hidden_layers"])
        # A name that the layout lacks must not pass for one of transformers'.
        entries = [
            layout.restored(entry._replace(name=names.get(entry.name, f"gguf.{entry.name}")), config["head_dim"])
            for entry in self._contents.entries
            if entry.name != ROPE_FACTORS
        ]
        tensors = Tensors(entries, self._contents.path, note, {name: stored for stored, name in names.items()})
        quantized = any(entry.kind in BLOCK_TYPES for entry in entries)
        return Store(tensors, self.settings, _Blocks() if quantized else None, None, False)
