"""What a saved model has beside its Base. docs/models.md describes it, and every later release has to read it.

From version 2 on, a chain ties the files together. Base's files say that they have streams, config.json holds the
digest of the manifest's digests, and each of those covers one module's Base and stream.
"""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._library import Error, version
from .._source import Source
from .._weight import Csr
from ._safetensors import read_headers
from ._schemes import Scheme
from ._schemes.compressed_tensors import CompressedTensors
from ._settings import Settings, unsupported
from ._tensors import FLOATS, INTEGERS, Parts, Tensors

FORMAT_VERSION = 2
# In a folder of their own, since other engines load every .safetensors file that lies beside config.json.
FOLDER = "tilewright"
MANIFEST, ORTHO = f"{FOLDER}/format.json", f"{FOLDER}/ortho.safetensors"
CONFIG_KEY = "tilewright"
HAS_STREAMS = "tilewright_ortho"  # A key in the metadata of Base's files.
ORTHO_PARTS = {"ortho_row_starts": INTEGERS, "ortho_columns": INTEGERS, "ortho_values": FLOATS}
_ADVICE = f"copy the whole model again, with its folder {FOLDER}, into an empty folder"


def compact(ortho: Csr, k: int) -> Csr:
    """In the types that are stored."""
    return ortho[0].astype(np.int32), ortho[1].astype(np.uint16 if k <= 2**16 else np.int32), ortho[2]


def ortho_tensors(module: str, ortho: Csr) -> dict[str, NDArray[Any]]:
    return {f"{module}.{part}": array for part, array in zip(ORTHO_PARTS, ortho, strict=True)}


def digest(base: Source, ortho: Csr) -> str:
    total = hashlib.sha256()
    for array in (base.codes, base.scales, base.zeros, *ortho):
        if array is not None:
            total.update(np.ascontiguousarray(array).view(np.uint8).data)
    return total.hexdigest()


def _joint_digest(digests: dict[str, str]) -> str:
    """Empty for a model without streams."""
    lines = "".join(f"{module} {digests[module]}\n" for module in sorted(digests))
    return lines and hashlib.sha256(lines.encode(errors="replace")).hexdigest()


def written_manifest(digests: dict[str, str], recipe: dict[str, Any]) -> dict[str, Any]:
    made = {"writer": f"tilewright {version()}", "recipe": recipe}
    return {"format_version": FORMAT_VERSION, **made, "ortho": list(digests), "digests": digests}


def written_marker(digests: dict[str, str]) -> dict[str, Any]:
    """What config.json has under CONFIG_KEY."""
    return {"format_version": FORMAT_VERSION, "ortho_digest": _joint_digest(digests) or None}


class Manifest(NamedTuple):
    settings: Settings
    modules: list[str]
    digests: dict[str, str]  # Version 1 has none.


def _version(settings: Settings) -> int:
    if (found := settings.integer("format_version")) > FORMAT_VERSION:
        raise unsupported(
            f"{settings.describe('format_version')}, but Tilewright {version()} reads up to {FORMAT_VERSION}; "
            "install a newer release"
        )
    return found


def read_manifest(folder: Path, config: Settings) -> Manifest:
    """It refuses a manifest that is lost, or was not saved with this config."""
    marker = config.section(CONFIG_KEY)
    if marker:
        _version(marker)
    wanted = marker.text("ortho_digest", default="")
    if not (folder / FOLDER).is_dir():
        if wanted:
            raise Error(f"{folder / FOLDER} is missing, and with it the model's Ortho streams; {_ADVICE}")
        return Manifest(Settings({}, ""), [], {})

    settings = Settings.read(folder / MANIFEST)
    tied = _version(settings) >= 2
    if not settings.has("ortho"):
        raise Error(f"{settings.describe('ortho')}; expected a list of modules")
    modules, listed = settings.items("ortho", str), settings.section("digests")
    digests = {module: listed.text(module) for module in modules} if tied else {}
    if tied != bool(marker) or _joint_digest(digests) != wanted:
        raise Error(f"{folder / MANIFEST} was not saved together with {folder / 'config.json'}; {_ADVICE}")
    return Manifest(settings, modules, digests)


class Streams:
    """A model's Ortho streams, held against its Base. `metadata` is that of Base's files."""

    def __init__(
        self, manifest: Manifest, base: Tensors, metadata: dict[Path, dict[str, str]], scheme: Scheme | None
    ) -> None:
        path = base.place / ORTHO
        self.modules = set(manifest.modules)
        self._manifest, self._scheme = manifest, scheme
        self._digests = manifest.digests
        self._base = base
        self._tensors = Tensors(read_headers([path] if self.modules or path.exists() else []).entries, path)

        marked = [file for file, keys in metadata.items() if HAS_STREAMS in keys]
        if (marked or (scheme and scheme.needs_ortho)) and not self._digests:
            raise Error(f"{min(marked, default=base.place)} was saved with Ortho streams, which are lost; {_ADVICE}")

    def expect_bases(self, packed: set[str]) -> None:
        """`packed` are the model's quantized modules."""
        if strays := self.modules - packed:
            raise Error(f"{self._base.place / FOLDER} corrects {min(strays)}, which is no 4-bit matrix of this model")
        if unused := set(self._tensors) - {f"{module}.{part}" for module in self.modules for part in ORTHO_PARTS}:
            raise Error(f"nothing uses {self._tensors.describe(min(unused))}, since {MANIFEST} does not list it")
        if self.modules and not self._digests:
            _expect_recipe(self._manifest, self._scheme, self._base)

    def read(self, module: str, base: Source) -> Csr | None:
        if module not in self.modules:
            return None
        tensors, rows = self._tensors, base.shape[0]
        starts, columns, values = (tensors.read(f"{module}.{part}", types) for part, types in ORTHO_PARTS.items())
        # Streams are concatenated before the library sees them, which would hide these faults.
        shapes = starts.shape == (rows + 1,) and columns.ndim == 1 and columns.shape == values.shape
        if not shapes or starts[0] != 0 or starts[-1] != len(columns):
            raise Error(f"{tensors.place}: the Ortho tensors of {module} are not CSR arrays over {rows} rows")
        if self._digests and digest(base, (starts, columns, values)) != self._digests[module]:
            raise Error(
                f"{module} in {self._base.file(f'{module}.weight_packed')} and its Ortho stream in {tensors.place} "
                f"were not saved together, or one of them has changed since; {_ADVICE}"
            )
        return starts, columns, values


def _expect_recipe(manifest: Manifest, scheme: Scheme | None, base: Tensors) -> None:
    """Without digests, only the recipe can show that the streams were made for another Base."""
    recipe = manifest.settings.section("recipe")
    if not isinstance(scheme, CompressedTensors):
        raise Error(f"{manifest.settings.place}its streams were made for a compressed-tensors Base; {_ADVICE}")
    for group in (scheme.group(Parts(base, module)) for module in manifest.modules):
        for key, found in (("group_size", group.group_size), ("symmetric", bool(group.symmetry))):
            if recipe.has(key) and recipe.values[key] != found:
                raise Error(f"{recipe.describe(key)}, unlike in config.json, so Base is another model's; {_ADVICE}")
