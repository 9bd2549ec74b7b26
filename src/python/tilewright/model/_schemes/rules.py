"""Settings that apply to some modules only, by their names."""

import re
from typing import Generic, TypeVar

from ..._library import Error
from .._settings import Settings
from .._tensors import Parts

_T = TypeVar("_T")


class Rules(Generic[_T]):
    """The first one that matches a module counts."""

    def __init__(self) -> None:
        # Each has some text that a matching name contains. Hundreds of rules meet tens of thousands of experts'
        # matrices, and the patterns alone would take a minute.
        self._rules: list[tuple[str, re.Pattern[str], _T]] = []

    def add_name(self, name: str, value: _T) -> None:
        self._rules.append((name, re.compile(f"{re.escape(name)}$"), value))

    def add_within(self, name: str, value: _T) -> None:
        """For the modules whose dotted names have these parts. * stands for any text."""
        texts = name.split("*")
        self._rules.append(
            (max(texts, key=len), re.compile(rf"(.*\.)?{'.*'.join(map(re.escape, texts))}(\.|$)"), value)
        )

    def add_pattern(self, pattern: str, value: _T, settings: Settings) -> None:
        try:
            self._rules.append(("", re.compile(pattern), value))
        except re.error as problem:
            raise Error(f"{settings.place}{pattern} is not a regular expression: {problem}") from None

    def find(self, matrix: Parts) -> _T | None:
        names = matrix.spellings
        joined = " ".join(names)
        for text, pattern, value in self._rules:
            if text in joined and any(map(pattern.match, names)):
                return value
        return None
