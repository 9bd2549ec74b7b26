"""Tensors in safetensors files, whose errors name the file and the tensor."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  It gives NumPy the bfloat16 that safetensors asks for by name.
import numpy as np
import safetensors
from numpy.typing import NDArray

from .._library import Error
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


def _files_of(path: Path) -> list[Path]:
    if path.suffix != ".json":
        return [path]
    shards = Settings.read(path).section("weight_map")
    return [path.parent / name for name in sorted({_file_name(shards, tensor) for tensor in shards.values})]


def weight_files(folder: Path, config: Settings) -> list[Path]:
    if config.has(NAMED_FILE):
        return _files_of(folder / _file_name(config, NAMED_FILE))
    for name in (SINGLE, INDEX):
        if (folder / name).exists():
            return _files_of(folder / name)
    if found := sorted(folder.glob("[!.]*.safetensors")):
        return found
    raise unsupported(f"{folder} has no .safetensors file; weights in .bin, .pt or .gguf files are not supported")


class Tensors:
    """Every file's header and length are checked at once. A tensor is read when it is asked for."""

    def __init__(self, paths: Iterable[Path], place: Path) -> None:
        self.place = place
        self._files: dict[str, tuple[Path, Any]] = {}
        for path in paths:
            if not path.is_file():
                raise Error(f"{path} is missing")
            try:
                file: Any = safetensors.safe_open(path, "np")
            except (safetensors.SafetensorError, OSError) as problem:
                raise Error(f"{path} is truncated, damaged or unreadable: {problem}") from None
            for name in list(file.keys()):
                if name in self._files:
                    raise Error(f"the tensor {name} is in both {self._files[name][0]} and {path}")
                self._files[name] = path, file

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def read(self, name: str, types: tuple[str, ...], shape: tuple[int, ...] | None = None) -> NDArray[Any]:
        if name not in self._files:
            raise Error(f"the tensor {name} is missing from {self.place}")
        path, file = self._files[name]
        if (stored := file.get_slice(name).get_dtype()) not in types:
            raise unsupported(f"{path}: {name} has type {stored}; expected {' or '.join(types)}")
        array = np.asarray(file.get_tensor(name))
        if shape is not None and array.shape != shape:
            raise Error(f"{path}: {name} has shape {array.shape}; the config calls for {shape}")
        return array

    def optional(self, name: str, types: tuple[str, ...], required: bool = False) -> NDArray[Any] | None:
        return self.read(name, types) if required or name in self else None
