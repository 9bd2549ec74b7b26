"""What a saved model has beside its Base. docs/models.md describes it, and every later release has to read it."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._library import Error, version
from .._weight import Csr
from ._settings import Settings, unsupported
from ._tensors import FLOATS, INTEGERS, Tensors

FORMAT_VERSION = 1
# In a folder of their own, since other engines load every .safetensors file that lies beside config.json.
FOLDER = "tilewright"
MANIFEST, ORTHO = f"{FOLDER}/format.json", f"{FOLDER}/ortho.safetensors"
_PARTS = {"ortho_row_starts": INTEGERS, "ortho_columns": INTEGERS, "ortho_values": FLOATS}


def manifest(corrected: list[str], recipe: dict[str, Any]) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, "writer": f"tilewright {version()}", "recipe": recipe, "ortho": corrected}


def compact(ortho: Csr, k: int) -> Csr:
    """In the types that are stored."""
    return ortho[0].astype(np.int32), ortho[1].astype(np.uint16 if k <= 2**16 else np.int32), ortho[2]


def ortho_tensors(module: str, ortho: Csr) -> dict[str, NDArray[Any]]:
    return {f"{module}.{part}": array for part, array in zip(_PARTS, ortho, strict=True)}


def read_manifest(folder: Path) -> set[str]:
    """The modules that have an Ortho stream."""
    if not (folder / FOLDER).is_dir():
        return set()
    settings = Settings.read(folder / MANIFEST)
    if settings.integer("format_version") > FORMAT_VERSION:
        raise unsupported(
            f"{settings.describe('format_version')}, but Tilewright {version()} reads up to {FORMAT_VERSION}; "
            "install a newer release"
        )
    if not settings.has("ortho"):
        raise Error(f"{settings.describe('ortho')}; expected a list of modules")
    return set(settings.items("ortho", str))


def read_ortho(tensors: Tensors, module: str, rows: int) -> Csr:
    starts, columns, values = (tensors.read(f"{module}.{part}", types) for part, types in _PARTS.items())
    # Streams are concatenated before the library sees them, which would hide these faults.
    shapes = starts.shape == (rows + 1,) and columns.ndim == 1 and columns.shape == values.shape
    if not shapes or starts[0] != 0 or starts[-1] != len(columns):
        raise Error(f"{tensors.place}: the Ortho tensors of {module} are not CSR arrays over {rows} rows")
    return starts, columns, values
