"""A checkpoint's tensors. The runner's store reads and checks the quantized ones, and transformers loads the rest."""

import dataclasses
import functools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import safetensors
import torch
from numpy.typing import NDArray

from ..model._folder import Folder, _in_text_model
from ..model._format import HAS_STREAMS, MANIFEST, ORTHO
from ..model._schemes import OWN_FILES
from ..model._store import _BUFFERS
from ..model._tensors import FLOATS, Entry, Parts

# The names of stacks that are parameters of a module of experts, and so have no ".weight".
_STACK = re.compile(r"(.*\.experts\.[a-z_]+_proj)(_blocks)?")
_CACHE_SCALE = re.compile(r"(.*?)(\.[kv]_proj)?\.(k|v|kv)_scale")


def shared_tensor(array: NDArray[Any] | None, name: str = "") -> Any:
    """In the same memory. PyTorch takes neither BF16 nor FP8 from NumPy, so they pass as integers."""
    if array is None:
        return None
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))


@dataclasses.dataclass(frozen=True, eq=False)
class Verbatim:
    """What `save_pretrained` writes just as it was read. The layers' states are views of the same arrays."""

    tensors: dict[str, NDArray[Any]]
    files: dict[str, bytes]
    metadata: dict[str, str]

    def __deepcopy__(self, memo: Any) -> "Verbatim":
        return self  # Nothing changes it.


class Files:
    """Names are the store's, which calls the text part of a multimodal model as it would a text model."""

    def __init__(self, folder: Folder, trust_zeros: bool) -> None:
        self.folder = folder
        self.store = folder.store(trust_zeros, select=_copied)
        self.tensors = self.store._tensors
        for attention in {match[1] for match in map(_CACHE_SCALE.fullmatch, self.tensors) if match}:
            self.store.cache_scales(attention)  # The cache keeps the model's type, so they are only passed on.

    def quantized(self) -> Iterator[tuple[Parts, str]]:
        """Each quantized matrix, and the name that it would have in these files if it were dense."""
        scheme, seen = self.store.scheme, set()
        if scheme is None or not self.store.quantized:
            return
        endings = [f".{part}" for part in (*scheme.marks, "weight")]
        for name in self.tensors:
            stack = _STACK.fullmatch(name)
            module = stack[1] if stack else next((name.removesuffix(e) for e in endings if name.endswith(e)), None)
            if module and module not in seen and scheme.holds(parts := Parts(self.tensors, module, bool(stack))):
                seen.add(module)
                stored = self.tensors.entry(name).stored_name.removesuffix(name.removeprefix(module))
                yield parts, stored if stack else f"{stored}.weight"

    def is_taken(self, name: str) -> bool:
        return name in self.store._used

    def others(self) -> dict[str, Any]:
        """The tensors that the store has not taken, by their names in the files. They are read on demand."""
        if self.store._streams:
            self.store._streams.expect_bases(self.store._packed)
        opened: Any = functools.cache(lambda path: safetensors.safe_open(path, "pt"))
        names = (name for name in self.tensors if not self.is_taken(name) and not re.fullmatch(_BUFFERS, name))
        # transformers would take the codes of a model without settings for its weights.
        checked = not self.store.quantized
        entries = (self.tensors.entry(name, FLOATS if checked and name.endswith(".weight") else None) for name in names)
        return {entry.stored_name: opened(entry.path).get_slice(entry.stored_name) for entry in entries}

    def verbatim(self) -> Verbatim:
        entries = map(self.tensors.entry, sorted(self.store._used))
        paths = {name: self.folder.folder / name for name in (*OWN_FILES, MANIFEST, ORTHO)}
        return Verbatim(
            {entry.stored_name: entry.load() for entry in entries},
            {name: path.read_bytes() for name, path in paths.items() if path.exists()},
            {HAS_STREAMS: ORTHO} if self.folder._manifest.digests else {},
        )


def _copied(entries: list[Entry]) -> list[Entry]:
    """Each is copied out of its file when it is first read, so that the model can be saved over its own files."""

    def own(entry: Entry) -> Entry:
        return _in_text_model(entry)._replace(load=functools.cache(lambda: np.array(entry.load())))

    return [own(entry) for entry in entries]
