"""A checkpoint's tensors, whatever files they are in. Errors name the file and the tensor."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._library import Error
from ._settings import unsupported

EMBEDDING, HEAD = "model.embed_tokens", "lm_head"
FLOATS = ("F16", "BF16", "F32")
INTEGERS = ("I8", "U8", "I16", "U16", "I32", "U32", "I64")
BYTES, E4M3 = ("U8",), ("F8_E4M3",)


class Entry(NamedTuple):
    """What a file's header says of a tensor."""

    name: str  # As transformers calls it in a text model.
    stored_name: str
    path: Path
    kind: str  # Such as "BF16" or "Q4_K".
    shape: tuple[int, ...]
    nbytes: int
    load: Callable[[], NDArray[Any]]  # Usually a read-only view of the file. The rows of a GGUF type are bytes.


class Tensors:
    def __init__(
        self, entries: Iterable[Entry], place: Path, note: str = "", stored_names: dict[str, str] | None = None
    ) -> None:
        """`note` ends the messages about tensors that the config calls for. `stored_names` are for missing ones."""
        self._stored_names = stored_names or {}
        self.place = place
        self.note = note
        self._entries: dict[str, Entry] = {}
        for entry in entries:
            if entry.name in self:
                raise Error(f"the tensor {entry.name} is in both {self.file(entry.name)} and {entry.path}")
            self._entries[entry.name] = entry

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def file(self, name: str) -> Path:
        return self._entries[name].path if name in self else self.place

    def describe(self, name: str) -> str:
        return f"{self._entries[name].stored_name if name in self else name} in {self.file(name)}"

    def entry(self, name: str, types: tuple[str, ...] | None = None, shape: tuple[int, ...] | None = None) -> Entry:
        if name not in self:
            raise Error(f"the tensor {self._stored_names.get(name, name)} is missing from {self.place}{self.note}")
        entry = self._entries[name]
        title = f"{entry.path}: {entry.stored_name}"
        if types is not None and entry.kind not in types:
            raise unsupported(f"{title} has type {entry.kind}; expected {' or '.join(types)}")
        if shape is not None and entry.shape != shape:
            raise Error(f"{title} has shape {entry.shape}; the config calls for {shape}{self.note}")
        return entry

    def read(self, name: str, types: tuple[str, ...], shape: tuple[int, ...] | None = None) -> NDArray[Any]:
        return np.require(self.entry(name, types, shape).load(), requirements="A")


@dataclasses.dataclass(frozen=True)
class Parts:
    """The tensors of one matrix, by the last parts of their names, such as "weight" and "weight_scale"."""

    tensors: Tensors
    module: str
    is_parameter: bool = False  # Then "weight" has the module's own name, and "weight_scale" adds "_scale" to that.
    stack: tuple[int, ...] = ()  # The number of experts, if each tensor holds them all.
    index: int = 0  # Which of them is meant.

    @property
    def spellings(self) -> list[str]:
        """Settings may name a module as the multimodal model does, in its files or in memory."""
        inner = self.module.removeprefix("model.")
        return [self.module, f"language_model.{self.module}", f"model.language_model.{inner}"]

    def name(self, part: str) -> str:
        return self.module + (f"_{part}".removeprefix("_weight") if self.is_parameter else f".{part}")

    def __contains__(self, part: str) -> bool:
        return self.name(part) in self.tensors

    def describe(self, part: str) -> str:
        return self.tensors.describe(self.name(part))

    def kind(self, part: str) -> str:
        return self.tensors.entry(self.name(part)).kind

    def expect(self, part: str, types: tuple[str, ...] | None, shape: tuple[int, ...] | None = None) -> None:
        entry = self.tensors.entry(self.name(part), types)
        self.tensors.entry(entry.name, shape=self.stack + (entry.shape[len(self.stack) :] if shape is None else shape))

    def read(self, part: str, types: tuple[str, ...], shape: tuple[int, ...] | None = None) -> NDArray[Any]:
        self.expect(part, types, shape)
        array = self.tensors.entry(self.name(part)).load()
        return np.require(array[self.index, ...] if self.stack else array, requirements="A")

    def optional(self, part: str, types: tuple[str, ...], required: bool = False) -> NDArray[Any] | None:
        return self.read(part, types) if required or part in self else None
