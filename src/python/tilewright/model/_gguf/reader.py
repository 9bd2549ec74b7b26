"""The metadata and the tensors of a GGUF file, or of all the parts of a split one."""

import functools
import re
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..._library import Error
from ..._source import _GGUF
from .._settings import Settings, unsupported
from .._tensors import FLOATS, Entry
from .locate import MAGIC, part_names

BLOCK_TYPES = tuple(kind.upper() for kind in _GGUF)


class Contents(NamedTuple):
    path: Path  # Of the first part.
    metadata: dict[str, Any]
    entries: list[Entry]  # By their names in the file.

    def section(self, prefix: str) -> Settings:
        """The keys under that prefix, without it."""
        start = f"{prefix}."
        values = {key.removeprefix(start): value for key, value in self.metadata.items() if key.startswith(start)}
        return Settings(values, f"{self.path}: {start}")


class _Reader(gguf.GGUFReader):
    def _get(self, offset: int, dtype: DTypeLike, count: int = 1, override_order: Any = None) -> NDArray[Any]:
        """The package's own reads past the end without a word, and takes many seconds over a large vocabulary."""
        return np.frombuffer(self.data, dtype, int(count), int(offset))


def read_gguf(path: Path) -> Contents:
    parts = [_read_part(path.with_name(name)) for name in part_names(path.name)]
    entries = [entry for part in parts for entry in part.entries]
    for number, part in enumerate(parts):
        split = part.section("split")
        if (split.integer("count", default=1, low=0) or 1) != len(parts):
            raise Error(
                f"{split.describe('count')}, but by its name the model has {len(parts)}; the parts of a split model "
                "have to keep names such as model-00001-of-00003.gguf"
            )
        if split.integer("no", default=0, low=0) != number:
            raise Error(f"{split.describe('no')}, but by its name it should be {number}")
        if len(parts) > 1 and split.integer("tensors.count", default=len(entries)) != len(entries):
            raise Error(f"{split.describe('tensors.count')}, but the parts have {len(entries)} tensors")
    return parts[0]._replace(entries=entries)


def _read_part(path: Path) -> Contents:
    if not path.is_file():
        raise Error(f"{path} is missing")
    try:
        _expect_header(path)
        reader = _Reader(path)
        metadata = {key: field.contents() for key, field in reader.fields.items()}
    except (ValueError, KeyError, OverflowError, RecursionError, OSError) as problem:
        if unknown := re.search(r"(\d+)\)? is not a valid GGMLQuantizationType", str(problem)):
            raise unsupported(f"{path} has a tensor of the unknown type {unknown[1]}") from None
        raise Error(f"{path} is truncated, damaged or unreadable: {problem}") from None
    return Contents(path, metadata, [_entry(path, tensor) for tensor in reader.tensors])


def _expect_header(path: Path) -> None:
    with path.open("rb") as file:
        magic, version = file.read(len(MAGIC)), file.read(4)
    if magic != MAGIC:
        raise Error(f"{path} is not a GGUF file: it starts with {magic!r}")
    if len(version) == 4 and int.from_bytes(version, "little") not in (2, 3):
        found = "is big-endian" if version[:2] == bytes(2) else f"has version {int.from_bytes(version, 'little')}"
        raise unsupported(f"{path} {found}, which is not supported; expected little-endian GGUF of version 2 or 3")


def _entry(path: Path, tensor: gguf.ReaderTensor) -> Entry:
    kind, shape = tensor.tensor_type.name, tuple(int(extent) for extent in tensor.shape[::-1])
    data = tensor.data.view(ml_dtypes.bfloat16) if kind == "BF16" else tensor.data
    return Entry(tensor.name, tensor.name, path, kind, shape, int(tensor.n_bytes), functools.partial(np.asarray, data))


def expect_known_types(entries: list[Entry]) -> None:
    known = *FLOATS, *BLOCK_TYPES
    for entry in entries:
        if entry.kind not in known:
            raise unsupported(
                f"{entry.path}: {entry.name} has type {entry.kind}, which is not supported; expected {', '.join(known)}"
            )
