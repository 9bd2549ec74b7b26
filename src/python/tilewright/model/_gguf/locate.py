"""Finds the GGUF file that a user means, on the disk or on Hugging Face."""

import glob
import os
import re
from pathlib import Path, PurePosixPath

from ..._library import Error
from .._hub import HUB_NAME, Files, listing

MAGIC = b"GGUF"
_ON_HUB = re.compile(rf"(?P<repository>{HUB_NAME})(/(?P<file>.+\.gguf)|:(?P<tag>[\w.-]+))")
_PART = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$")
_NO_MODEL = re.compile("mmproj|imatrix", re.IGNORECASE)  # A vision tower, or the statistics of calibration.


def part_names(name: str) -> list[str]:
    """Those of all the files of a split model, from that of any one."""
    if not (part := _PART.search(name)) or not int(part[2]):
        return [name]
    return [f"{name[: part.start()]}-{number + 1:05}-of-{part[2]}.gguf" for number in range(int(part[2]))]


def named_file(model: str | os.PathLike[str], revision: str | None) -> tuple[Files, Path] | None:
    """For a path, owner/model/file.gguf or owner/model:Q4_K_M. None if `model` is something else."""
    path = Path(model)
    if path.is_file() and (path.suffix.lower() == ".gguf" or _has_magic(path)):
        if revision is not None:
            raise ValueError(f"revision is {revision!r}, but {path} is a file; only a Hugging Face name has one")
        return Files(path.parent, None, []), path
    if path.exists():
        return None
    on_hub = _ON_HUB.fullmatch(model) if isinstance(model, str) else None
    if path.suffix == ".gguf" and (path.parent.is_dir() or not on_hub):
        raise Error(f"{path} does not exist; a file on Hugging Face is named as owner/model/file.gguf")
    if not on_hub:
        return None
    repository = on_hub["repository"]
    name = on_hub["file"] or _choose(listing(repository, revision, "*.gguf"), on_hub["tag"], repository)
    return _fetched(repository, revision, name)


def only_file(files: Files, revision: str | None) -> tuple[Files, Path] | None:
    """For a folder or a repository. None if it has no GGUF file."""
    if files.hub_name is not None:
        names = listing(files.hub_name, revision, "*.gguf")
        return _fetched(files.hub_name, revision, _choose(names, None, files.hub_name)) if names else None
    names = [path.name for path in files.folder.glob("[!.]*.gguf")]
    return (files, files.folder / _choose(names, None, str(files.folder))) if names else None


def _has_magic(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    except OSError as problem:
        raise Error(f"cannot read {path}: {problem.strerror}") from None


def _fetched(repository: str, revision: str | None, name: str) -> tuple[Files, Path]:
    files = Files(repository, revision, [glob.escape(part) for part in part_names(name)], on_hub=True)
    if not (files.folder / name).is_file():
        raise Error(f"{repository} has no file {name}")
    return files, files.folder / name


def _choose(names: list[str], tag: str | None, place: str) -> str:
    models = sorted({part_names(name)[0] for name in names if not _NO_MODEL.search(PurePosixPath(name).name)})
    ending = re.compile(rf"(^|[-./]){re.escape(tag or '')}(-\d{{5}}-of-\d{{5}})?\.gguf$", re.IGNORECASE)
    chosen = [name for name in models if tag is None or ending.search(name)]
    if len(chosen) != 1:
        wanted = f"{len(chosen) or 'no'} GGUF models" + (f" of type {tag}" if tag else "")
        advice = f"; name one of these, as {place}/FILE: {', '.join(chosen or models)}" if models else ""
        raise Error(f"{place} has {wanted}{advice}")
    return chosen[0]
