"""Text, from a file or from standard input."""

import io
import os
import sys
from pathlib import Path

from .._library import Error


def read_text(path: str | os.PathLike[str]) -> str:
    try:
        return _decoded(Path(path).read_bytes(), os.fspath(path))
    except OSError as problem:
        raise Error(f"cannot read {os.fspath(path)}: {problem.strerror}") from None


def read_input() -> str:
    if sys.stdin is None:
        raise Error("cannot read standard input: it is closed")
    return _decoded(sys.stdin.buffer.read(), "standard input")


def _decoded(data: bytes, name: str) -> str:
    """Without a byte-order mark, and with Unix line ends."""
    try:
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError as problem:
        raise Error(f"{name} is not UTF-8 text: {problem}") from None
