"""Loads libtilewright.so, turns its statuses into exceptions, and owns its objects."""

import ctypes
import functools
import os
import re
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from . import abi

_T = TypeVar("_T", bound=abi.Sized)
_C = TypeVar("_C", bound="Closable")


class Error(Exception):
    """A failure that the library reports. `status` is one of `abi.ERROR_*`."""

    def __init__(self, message: str, status: int = abi.ERROR_INVALID) -> None:
        super().__init__(message)
        self.status = status


def renamed(problem: Error, names: Mapping[str, str]) -> Error:
    """A message starts with the field at fault, which the caller may know by another name."""
    message = str(problem)
    for field, name in names.items():
        if re.match(rf"{re.escape(field)}\b", message):
            return Error(name + message[len(field) :], problem.status)
    return problem


def library_path() -> Path:
    """The shared library in use: the package's own, unless the environment's TW_LIBRARY names another."""
    return _PATH


def include_dir() -> Path:
    """The folder that holds tilewright/tilewright.h, for a compiler's -I."""
    beside = _PATH.resolve().parent.parent / "include"
    return beside if beside.is_dir() else Path(__file__).parent / "include"


_PATH = Path(os.environ.get("TW_LIBRARY") or Path(__file__).parent / "lib" / "libtilewright.so").absolute()
try:
    _LIBRARY = ctypes.CDLL(str(_PATH))
except OSError as problem:
    raise ImportError(f"cannot load Tilewright's library ({problem}); install the wheel, or set TW_LIBRARY") from None


def version() -> str:
    number = _LIBRARY.tw_version()
    return f"{number // 1000000}.{number // 1000 % 1000}.{number % 1000}"


@functools.cache
def function(name: str) -> Callable[..., None]:
    """A function that returns a status, less its last argument. Arguments are ctypes objects, or None for NULL."""
    raw = _LIBRARY[name]

    def checked(*arguments: Any) -> None:
        error = abi.Error()
        status = raw(*arguments, ctypes.byref(error))
        if status != abi.OK:
            raise Error(error.message.decode(errors="replace"), status)

    return checked


def info(name: str, kind: type[_T], *arguments: Any) -> _T:
    result = kind()
    function(name)(*arguments, ctypes.byref(result))
    return result


class Handle(ctypes.c_void_p):
    """An object of the library's. It lives while anything refers to it, so another thread's call outlasts `close`.

    Its finalizer may run in the middle of any thread's graph capture, so it does nothing but destroy the object.
    """

    sources: tuple[tuple[str, Any], ...] = ()  # As in `Call`: what it was made from that autograd follows.

    @classmethod
    def create(cls, name: str, kind: str, *arguments: Any) -> "Handle":
        handle = cls()
        function(name)(*arguments, ctypes.byref(handle))
        finalizer = weakref.finalize(handle, getattr(_LIBRARY, f"tw_{kind}_destroy"), ctypes.c_void_p(handle.value))
        finalizer.atexit = False  # Daemon threads may still be at work then.
        return handle

    def __reduce__(self) -> NoReturn:
        raise TypeError("Tilewright's objects belong to one process, and cannot be pickled or copied")


class Closable:
    _handle: Handle | None = None

    def close(self) -> None:
        """Frees it now, and not when it is collected. The work that uses it must have finished."""
        self._handle = None

    @property
    def closed(self) -> bool:
        return self._handle is None

    def __enter__(self: _C) -> _C:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open(self, name: str) -> Handle:
        handle = self._handle
        if handle is None:
            raise ValueError(f"{name} is a {type(self).__name__} that has been closed")
        return handle
