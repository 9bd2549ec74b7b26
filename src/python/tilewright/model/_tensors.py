"""Tensors in safetensors files, whose errors name the file and the tensor."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
import ml_dtypes  # noqa: F401  It gives NumPy the bfloat16 that safetensors asks for by name.
import numpy as np
import safetensors
from numpy.typing import NDArray

from .._library import Error
from ._hub import Files
from ._settings import Settings, unsupported

SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"
NAMED_FILE = "transformers_weights"  # The key of config.json that names another file or index.
FLOATS = ("F16", "BF16", "F32")
INTEGERS = ("I8", "U8", "I16", "U16", "I32", "U32", "I64")


def _file_name(settings: Settings, key: str) -> str:
    name = settings.text(key)
    if Path(name).name != name:
        raise Error(f"{settings.describe(key)}; expected the name of a file in the same folder")
    return name


def _fetched(files: Files, name: str) -> list[Path]:
    """That file, or the shards of that index."""
    files.fetch([name])
    if not name.endswith(".json"):
        return [files.folder / name]
    places = Settings.read(files.folder / name).section("weight_map")
    shards = sorted({_file_name(places, tensor) for tensor in places.values})
    files.fetch(shards)
    return [files.folder / shard for shard in shards]


def weight_files(files: Files, config: Settings) -> list[Path]:
    """It fetches these, and no other weights that the repository may hold."""
    folder = files.folder
    if config.has(NAMED_FILE):
        return _fetched(files, _file_name(config, NAMED_FILE))
    files.fetch([SINGLE, INDEX])
    shards = _fetched(files, INDEX) if (folder / INDEX).exists() else []
    if (folder / SINGLE).exists() and folder / SINGLE not in shards:
        if any(shard.exists() for shard in shards):  # An index that has outlived its shards does no harm.
            raise Error(f"{folder} has both {SINGLE} and the shards of {INDEX}; remove the stale weights")
        return [folder / SINGLE]
    if shards:
        return shards
    files.fetch_matching(["*.safetensors"], ["*/*", "consolidated*"])  # Those are in Mistral's own layout.
    if found := sorted(folder.glob("[!.]*.safetensors")):
        return found
    if files.hub_name is not None and huggingface_hub.is_offline_mode():
        raise Error(f"the cache has no .safetensors file of {files.hub_name}, and HF_HUB_OFFLINE is set")
    raise unsupported(f"{folder} has no .safetensors file; weights in .bin, .pt or .gguf files are not supported")


class Tensors:
    """Every file's header and length are checked at once. A tensor is read when it is asked for."""

    def __init__(self, paths: Iterable[Path], place: Path, note: str = "") -> None:
        """`note` ends the messages about tensors that the config calls for."""
        self.place = place
        self.note = note
        self.metadata: dict[Path, dict[str, str]] = {}
        self._files: dict[str, tuple[Path, Any]] = {}
        for path in paths:
            if not path.is_file():
                raise Error(f"{path} is missing")
            try:
                file: Any = safetensors.safe_open(path, "np")
            except (safetensors.SafetensorError, OSError) as problem:
                raise Error(f"{path} is truncated, damaged or unreadable: {problem}") from None
            self.metadata[path] = file.metadata() or {}
            for name in list(file.keys()):
                if name in self._files:
                    raise Error(f"the tensor {name} is in both {self._files[name][0]} and {path}")
                self._files[name] = path, file

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def file(self, name: str) -> Path:
        return self._files[name][0] if name in self else self.place

    def describe(self, name: str) -> str:
        return f"{name} in {self.file(name)}"

    def read(self, name: str, types: tuple[str, ...], shape: tuple[int, ...] | None = None) -> NDArray[Any]:
        if name not in self._files:
            raise Error(f"the tensor {name} is missing from {self.place}{self.note}")
        path, file = self._files[name]
        if (stored := file.get_slice(name).get_dtype()) not in types:
            raise unsupported(f"{path}: {name} has type {stored}; expected {' or '.join(types)}")
        array = np.asarray(file.get_tensor(name))
        if shape is not None and array.shape != shape:
            raise Error(f"{path}: {name} has shape {array.shape}; the config calls for {shape}{self.note}")
        return array

    def optional(self, name: str, types: tuple[str, ...], required: bool = False) -> NDArray[Any] | None:
        return self.read(name, types) if required or name in self else None
