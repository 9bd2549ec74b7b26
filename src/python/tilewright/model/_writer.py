"""Saves a model as compressed-tensors files. Its folder appears whole, or not at all."""

import contextlib
import dataclasses
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from .._library import Error
from .._quantizer import Quantized, pack_nibbles
from ._checkpoint import Checkpoint
from ._format import (
    CONFIG_KEY,
    FOLDER,
    HAS_STREAMS,
    MANIFEST,
    ORTHO,
    compact,
    digest,
    ortho_tensors,
    written_manifest,
    written_marker,
)
from ._matrix import Module, Packed
from ._safetensors import INDEX, NAMED_FILE, SINGLE

SHARD_BYTES = 2**31


def pack(arrays: Quantized) -> Packed:
    """As it is stored, with the zeros in words too."""
    zeros = None if arrays.zeros is None else pack_nibbles(arrays.zeros.T).T
    base = dataclasses.replace(arrays.source(), zeros=zeros)
    return Packed(base, arrays.ortho and compact(arrays.ortho, base.shape[1]))


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A hidden folder beside `path`, which takes that name once all is on the disk."""
    if os.path.lexists(path):
        raise Error(f"{path} exists already; name a new folder")
    draft = path.with_name(f".{path.name[:64]}.partial-{secrets.token_hex(4)}")
    try:
        draft.mkdir()
    except OSError as problem:
        raise Error(f"cannot create a folder in {path.parent}: {problem.strerror}") from None
    try:
        yield draft
        for written in (*draft.rglob("*"), draft):
            _sync(written)
    except BaseException as problem:
        shutil.rmtree(draft, ignore_errors=True)
        if isinstance(problem, (OSError, safetensors.SafetensorError)):
            raise Error(f"cannot write {path}: {problem}") from problem
        raise
    try:
        draft.rename(path)  # It replaces neither a file nor a folder that holds one.
    except OSError as problem:
        raise Error(f"cannot create {path}: {problem.strerror}; the finished model is in {draft}") from None
    _sync(path.parent)


class Writer:
    """It keeps one shard in memory."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._pending: dict[str, NDArray[Any]] = {}
        self._shards: list[list[str]] = []
        self._bytes = 0
        self._ortho: dict[str, NDArray[Any]] = {}
        self._digests: dict[str, str] = {}
        self.packed_bytes = 0  # Of the 4-bit matrices, with their streams.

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
        tensors = dict(module.vectors)
        for name, matrix in module.matrices.items():
            if not isinstance(matrix, Packed):
                tensors[f"{name}.weight"] = matrix
                continue
            base = matrix.base
            self.packed_bytes += matrix.stored_bytes(with_ortho=True)
            parts = {"packed": base.codes, "scale": base.scales, "zero_point": base.zeros}
            parts["shape"] = np.array(base.shape, np.int64)
            tensors |= {f"{name}.weight_{part}": array for part, array in parts.items() if array is not None}
            if matrix.ortho is not None:
                self._ortho |= ortho_tensors(module.prefix + name, matrix.ortho)
                self._digests[module.prefix + name] = digest(base, matrix.ortho)
        self.add({module.prefix + name: array for name, array in tensors.items()})

    def finish(
        self, source: Checkpoint, recipe: dict[str, Any], scheme: dict[str, Any], companions: list[Path]
    ) -> None:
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
        assert source.folder
        for path in companions:
            copied = self._folder / path.relative_to(source.folder)
            copied.parent.mkdir(exist_ok=True)
            shutil.copyfile(path, copied)
        # Last, so that what a killed process leaves is no model to any reader.
        kept = {key: value for key, value in source.config.settings.values.items() if key != NAMED_FILE}
        added = {"quantization_config": scheme, CONFIG_KEY: written_marker(self._digests)}
        self._write_json("config.json", kept | added)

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
