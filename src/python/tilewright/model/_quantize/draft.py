"""The hidden folder in which a model is written. It appears whole or not at all, and keeps its finished layers."""

import contextlib
import fcntl
import logging
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from ..._library import Error
from .._format import ortho_tensors
from .._matrix import Module, Packed
from .._safetensors import read_headers
from .packing import base_tensors

_LAYERS = "layers"
_SLACK = 1 << 20  # For headers, the config and the manifest.


def expect_new(path: Path) -> None:
    if os.path.lexists(path):
        raise Error(f"{path} exists already; name a new folder")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Draft:
    """`finished` counts the layers that are on the disk, from this run or an earlier one."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._layers = folder, folder / _LAYERS
        self.finished = 0
        while self._file(self.finished).exists():
            self.finished += 1

    def expect_room(self, size: int) -> None:
        """For that many bytes, with the layers that are there."""
        need = size + size // 100 + _SLACK - sum(self._file(index).stat().st_size for index in range(self.finished))
        if need > (free := shutil.disk_usage(self.folder).free):
            raise Error(f"quantizing needs about {need:,} bytes in {self.folder.parent}, which has {free:,} free")

    def keep(self, module: Module, unreached: int) -> None:
        """Adds the next layer. A crash leaves it whole or absent."""
        tensors = base_tensors(module)
        for name, matrix in module.matrices.items():
            if isinstance(matrix, Packed) and matrix.ortho:
                tensors |= ortho_tensors(name, matrix.ortho)
        self._layers.mkdir(exist_ok=True)
        compact, unfinished = {name: np.ascontiguousarray(t) for name, t in tensors.items()}, self._layers / "next"
        safetensors.numpy.save_file(compact, unfinished, {"unreached": str(unreached)})
        _sync(unfinished)
        unfinished.rename(self._file(self.finished))
        self.finished += 1

    def kept(self, index: int) -> tuple[dict[str, NDArray[Any]], int]:
        entries, metadata = read_headers([path := self._file(index)])
        return {entry.name: entry.load().copy() for entry in entries}, int(metadata[path]["unreached"])

    def clear(self) -> None:
        """All but the layers."""
        for path in set(self.folder.iterdir()) - {self._layers}:
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()

    def _file(self, index: int) -> Path:
        return self._layers / str(index)


@contextlib.contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    """Its name can be foreseen, so another user, or another run, may have made it."""
    try:
        if not (existed := os.path.lexists(folder)):
            folder.mkdir()
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError as problem:
        raise Error(f"cannot create a folder in {folder.parent}: {folder.name}: {problem.strerror}") from None
    try:
        if existed and os.fstat(descriptor).st_uid != os.geteuid():
            raise Error(f"{folder} belongs to another user; name another output")
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Error(f"another run is writing {folder}") from None
        except OSError:
            pass  # Some cluster file systems have no locks.
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def new_folder(path: Path, job: str) -> Iterator[Draft]:
    """A folder beside `path`, which takes that name once all is on the disk. Runs with one `job` give one model."""
    folder = path.with_name(f".{path.name[:64]}.partial-{job}")
    with _claimed(folder):
        draft = Draft(folder)
        try:
            draft.clear()
            yield draft
            for written in (*folder.rglob("*"), folder):
                _sync(written)
        except BaseException as problem:
            if draft.finished:
                with contextlib.suppress(OSError):
                    draft.clear()
                note = "%s keeps the %d finished layers; run the same again to go on, or delete it"
                logging.getLogger("tilewright").warning(note, folder, draft.finished)
            else:
                shutil.rmtree(folder, ignore_errors=True)
            if isinstance(problem, (OSError, safetensors.SafetensorError)):
                raise Error(f"cannot write {path}: {problem}") from problem
            raise
        try:
            folder.rename(path)  # It replaces neither a file nor a folder that holds one.
        except OSError as problem:
            raise Error(f"cannot create {path}: {problem.strerror}; the finished model is in {folder}") from None
    _sync(path.parent)
    shutil.rmtree(path / _LAYERS, ignore_errors=True)  # Last, so that no interruption loses both.
