"""Saves a model as compressed-tensors files."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from .._format import (
    CONFIG_KEY,
    FOLDER,
    HAS_STREAMS,
    MANIFEST,
    ORTHO,
    digest,
    ortho_tensors,
    written_manifest,
    written_marker,
)
from .._matrix import Module, Packed
from .._safetensors import INDEX, SINGLE
from .packing import base_tensors

SHARD_BYTES = 2**31


class Writer:
    """It keeps one shard in memory."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._pending: dict[str, NDArray[Any]] = {}
        self._shards: list[list[str]] = []
        self._bytes = 0
        self._ortho: dict[str, NDArray[Any]] = {}
        self._digests: dict[str, str] = {}

    @property
    def stream_bytes(self) -> int:
        return sum(array.nbytes for array in self._ortho.values())

    @property
    def has_streams(self) -> bool:
        return bool(self._digests)

    def add(self, tensors: dict[str, NDArray[Any]]) -> None:
        """They stay in one shard, since some readers take a matrix's tensors from one file."""
        size = sum(array.nbytes for array in tensors.values())
        if self._pending and size + sum(array.nbytes for array in self._pending.values()) > SHARD_BYTES:
            self._end_shard()
        self._pending |= tensors
        self._bytes += size

    def add_module(self, module: Module) -> None:
        for name, matrix in sorted(module.matrices.items()):
            if isinstance(matrix, Packed) and matrix.ortho is not None:
                self._ortho |= ortho_tensors(module.prefix + name, matrix.ortho)
                self._digests[module.prefix + name] = digest(matrix.base, matrix.ortho)
        self.add({module.prefix + name: array for name, array in sorted(base_tensors(module).items())})

    def finish(self, config: dict[str, Any], recipe: dict[str, Any], source: Path, companions: list[Path]) -> None:
        self._end_shard()
        count = len(self._shards)
        files = [f"model-{number + 1:05}-of-{count:05}.safetensors" for number in range(count)]
        for number, file in enumerate(files):
            (self._folder / str(number)).rename(self._folder / (file if count > 1 else SINGLE))
        if count > 1:
            places = {name: file for file, names in zip(files, self._shards, strict=True) for name in names}
            self._write_json(INDEX, {"metadata": {"total_size": self._bytes}, "weight_map": places})
        (self._folder / FOLDER).mkdir()
        if self._ortho:
            self._write_tensors(ORTHO, self._ortho)
        self._write_json(MANIFEST, written_manifest(self._digests, recipe))
        for path in companions:
            copied = self._folder / path.relative_to(source)
            copied.parent.mkdir(exist_ok=True)
            shutil.copyfile(path, copied)
        # Last, so that what a killed process leaves is no model to any reader.
        self._write_json("config.json", config | {CONFIG_KEY: written_marker(self._digests)})

    def _end_shard(self) -> None:
        self._write_tensors(str(len(self._shards)), self._pending)
        self._shards.append(list(self._pending))
        self._pending = {}

    def _write_tensors(self, name: str, tensors: dict[str, NDArray[Any]]) -> None:
        compact_tensors = {key: np.ascontiguousarray(array) for key, array in tensors.items()}
        metadata = {"format": "pt"} | ({HAS_STREAMS: ORTHO} if self.has_streams else {})
        safetensors.numpy.save_file(compact_tensors, self._folder / name, metadata)
        # It leaves a file to its owner alone, whatever the umask.
        (self._folder / name).chmod(self._folder.stat().st_mode & 0o666)

    def _write_json(self, name: str, values: dict[str, Any]) -> None:
        (self._folder / name).write_text(json.dumps(values, indent=2) + "\n")
