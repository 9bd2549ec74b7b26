"""Finds a model's safetensors files, and maps them into memory."""

import functools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import huggingface_hub
import ml_dtypes
import numpy as np
import safetensors
from numpy.typing import NDArray

from .._library import Error
from ._hub import Files
from ._settings import Settings, unsupported
from ._tensors import Entry

SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"
NAMED_FILE = "transformers_weights"  # The key of config.json that names another file or index.
_DTYPES: dict[str, Any] = {
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
    "F16": "<f2",
    "F32": "<f4",
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}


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
    raise unsupported(
        f"{folder} has no .safetensors file; weights in .bin or .pt files are not supported, and a .gguf file has to "
        "be named itself"
    )


class Headers(NamedTuple):
    entries: list[Entry]
    metadata: dict[Path, dict[str, str]]


def read_headers(paths: Iterable[Path]) -> Headers:
    """It checks every file's header and length, and reads no tensor."""
    headers = Headers([], {})
    for path in paths:
        if not path.is_file():
            raise Error(f"{path} is missing")
        try:
            file: Any = safetensors.safe_open(path, "np")
            headers.metadata[path] = file.metadata() or {}
            headers.entries.extend(_entries(path))
        except (safetensors.SafetensorError, OSError) as problem:
            raise Error(f"{path} is truncated, damaged or unreadable: {problem}") from None
    return headers


def _entries(path: Path) -> Iterator[Entry]:
    """The safetensors package would copy each tensor, a whole stack of experts too, and has no FP8 for NumPy."""
    data = np.asarray(np.memmap(path, np.uint8, "r"))
    start = 8 + int(data[:8].view("<u8")[0])
    for name, about in sorted(json.loads(data[8:start].tobytes()).items()):
        if name != "__metadata__":
            (first, end), kind, shape = about["data_offsets"], about["dtype"], tuple(about["shape"])
            load = functools.partial(_typed, data[start + first : start + end], kind, shape)
            yield Entry(name, name, path, kind, shape, end - first, load)


def _typed(data: NDArray[np.uint8], kind: str, shape: tuple[int, ...]) -> NDArray[Any]:
    return np.frombuffer(data, _DTYPES[kind]).reshape(shape)
