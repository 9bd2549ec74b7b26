"""A model in transformers' layout: config.json, safetensors and the tokenizer's files."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ._companions import GENERATION, TOKENIZER, TOKENIZER_FILES
from ._format import MANIFEST, ORTHO, Streams, read_manifest
from ._hub import Files
from ._safetensors import read_headers, weight_files
from ._schemes import OWN_FILES, expect_format, read_scheme
from ._settings import Settings, unsupported
from ._store import Store
from ._tensors import Entry, Tensors
from ._vocabulary import load_tokenizer

_ADAPTER_FILES = "adapter_config.json", "adapter_model.safetensors", "adapter_model.bin"
# The files that are fetched first. Their absence would change results unseen.
FIRST_FILES = "config.json", _ADAPTER_FILES[0], MANIFEST, ORTHO
_TEXT_PREFIX = re.compile(r"(model\.)?language_model\.(model\.)?")
# The parts of a multimodal model that text does not pass through.
_TOWERS = re.compile(
    r"(model\.)?(vision_tower|vision_model|visual|audio_tower|embed_vision|embed_audio|multi_modal_projector)\."
)


class Folder:
    """The settings come first, so that a model that is refused costs no long download."""

    def __init__(self, files: Files) -> None:
        self.files = files
        self.folder = folder = files.folder
        self.name = str(folder)
        files.fetch([*OWN_FILES, GENERATION, *TOKENIZER_FILES])
        _refuse_adapter(folder)
        self.settings = Settings.read(folder / "config.json")
        self.has_tokenizer = (folder / TOKENIZER).exists()
        self._manifest = read_manifest(folder, self.settings)

    @functools.cached_property
    def generation(self) -> Settings:
        return Settings.read(self.folder / GENERATION, optional=True)

    def tokenizer(self, model_type: str) -> Any:
        return load_tokenizer(self.folder, self.settings, model_type, self.files.hub_name)

    def store(
        self, trust_zeros: bool, note: str = "", select: Callable[[list[Entry]], list[Entry]] | None = None
    ) -> Store:
        """`select` chooses and names the tensors. By default they are those of the text model."""
        scheme = read_scheme(self.settings, self.folder)
        if trust_zeros and not (scheme and scheme.has_gptq_zeros):
            raise ValueError(f"trust_zeros is set, but {self.folder} has no GPTQ zero points")
        entries, metadata = read_headers(weight_files(self.files, self.settings))
        if select:
            entries = select(entries)
        elif self.settings.has("text_config") or any(_TEXT_PREFIX.match(entry.name) for entry in entries):
            entries = [_in_text_model(entry) for entry in entries if not _TOWERS.match(entry.name)]
        tensors = Tensors(entries, self.folder, note)
        expect_format(tensors, scheme)
        streams = Streams(self._manifest, tensors, metadata, scheme)
        return Store(tensors, self.settings, scheme, streams, bool(trust_zeros))


def _in_text_model(entry: Entry) -> Entry:
    if prefix := _TEXT_PREFIX.match(entry.name):
        rest = entry.name[prefix.end() :]
        return entry._replace(name=rest if rest.startswith("lm_head.") else f"model.{rest}")
    return entry


def _refuse_adapter(folder: Path) -> None:
    for path in (folder / name for name in _ADAPTER_FILES):
        if path.exists():
            raise unsupported(
                f"{path} belongs to an adapter, such as a LoRA, which would not be applied; merge it into the weights "
                "(merge_and_unload in PEFT), or move it out of the folder to run the model without it"
            )
