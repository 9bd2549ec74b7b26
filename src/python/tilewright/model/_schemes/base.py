"""What every quantization method has to tell the loader."""

import abc
import re

from ..._library import Error
from ..._source import Source
from .._settings import Settings, unsupported
from .._tensors import Tensors


class Scheme(abc.ABC):
    parts: tuple[str, ...]  # The last parts of the names of all the tensors that a matrix may have, its codes first.
    place = ""  # Of its settings.
    has_gptq_zeros = False
    needs_ortho = False

    def __init__(self) -> None:
        # For the modules that the settings leave in 16 bits: a pattern, and the setting as a message shows it.
        self._exclusions: list[tuple[re.Pattern[str], str]] = []

    @abc.abstractmethod
    def source(self, tensors: Tensors, module: str) -> Source: ...

    def exclusion(self, module: str) -> str | None:
        """The setting which says that the module is not quantized."""
        return next((setting for pattern, setting in self._exclusions if pattern.match(module)), None)


def expect_four_bits(settings: Settings, *keys: str, default: int | None = None) -> None:
    if settings.positive(*keys, default=default) != 4:
        raise unsupported(f"{settings.describe(*keys)}; only 4 bits are supported")


def compiled(pattern: str, settings: Settings) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as problem:
        raise Error(f"{settings.place}{pattern} is not a regular expression: {problem}") from None


def expect_groups(setting: str, source: Source, groups: int, scales: str) -> Source:
    """Beside a group index the library has no use for the group size, and so does not hold it against the scales."""
    size, k = source.group_size or -1, source.shape[1]
    if setting and source.group_index is not None and groups != (1 if size == -1 else -(-k // size)):
        raise Error(f"{setting}, but {scales} has {groups} groups for {k} columns")
    return source


def not_symmetric(setting: str, tensors: Tensors, name: str) -> Error:
    return Error(f"{setting}, but {tensors.describe(name)} holds the zero points of asymmetric weights")
