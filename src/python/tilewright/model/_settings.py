"""JSON objects, whose errors name the file and the key."""

import json
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from .. import abi
from .._library import Error


def unsupported(message: str) -> Error:
    return Error(message, abi.ERROR_UNSUPPORTED)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= sys.float_info.max


class Settings:
    """Several keys are spellings of one, of which the first that is set counts. Without a default, it is required."""

    def __init__(self, values: dict[str, Any], place: str) -> None:
        self.values = values
        self.place = place

    @classmethod
    def read(cls, path: Path, optional: bool = False) -> "Settings":
        try:
            values = {} if optional and not path.exists() else json.loads(path.read_bytes())
        except OSError as problem:
            raise Error(f"cannot read {path}: {problem.strerror}") from None
        except (ValueError, RecursionError) as problem:
            raise Error(f"{path} is not valid JSON: {problem}") from None
        if not isinstance(values, dict):
            raise Error(f"{path} holds a {type(values).__name__}; expected a JSON object")
        return cls(values, f"{path}: ")

    def __bool__(self) -> bool:
        return bool(self.values)

    def has(self, key: str) -> bool:
        return self.values.get(key) is not None

    def describe(self, *keys: str) -> str:
        key = self._spelling(keys)
        return f"{self.place}{key} is {json.dumps(self.values[key])[:200] if key in self.values else 'missing'}"

    def integer(self, *keys: str, default: int | None = None, low: int = 1, high: int = 2**30) -> int:
        def fits(value: Any) -> bool:
            return _is_number(value) and value == int(value) and low <= value <= high

        return int(self._value(keys, default, fits, f"an integer from {low} to {high}"))

    def positive(self, *keys: str, default: float | None = None) -> float:
        return float(self._value(keys, default, lambda value: _is_number(value) and value > 0, "a number above 0"))

    def flag(self, key: str, default: bool = False) -> bool:
        return bool(self._value((key,), default, lambda value: value in (True, False), "true or false"))

    def text(self, *keys: str, default: str | None = None) -> str:
        return str(self._value(keys, default, lambda value: isinstance(value, str), "a string"))

    def choice(self, *keys: str, among: Collection[str], default: str | None = None) -> str:
        """In any case."""
        value = self.text(*keys, default=default).lower()
        if value not in among:
            raise unsupported(f"{self.describe(*keys)}, which is not supported; expected {' or '.join(among)}")
        return value

    def items(self, key: str, kind: type) -> list[Any]:
        """A list, or one item alone, or none."""
        value = self.values.get(key)
        found = [] if value is None else value if isinstance(value, list) else [value]
        if any(type(item) is not kind for item in found):
            raise Error(f"{self.describe(key)}; expected a list of {kind.__name__}")
        return found

    def section(self, *keys: str) -> "Settings":
        """Empty if it is absent."""
        values = self._value(keys, {}, lambda value: isinstance(value, dict), "an object")
        return Settings(values, f"{self.place}{self._spelling(keys)}.")

    def refuse(self, *keys: str) -> None:
        for key in keys:
            if self.values.get(key):
                raise unsupported(f"{self.describe(key)}, which is not supported")

    def _spelling(self, keys: tuple[str, ...]) -> str:
        return next(filter(self.has, keys), keys[0])

    def _value(self, keys: tuple[str, ...], default: Any, fits: Callable[[Any], bool], expected: str) -> Any:
        value = self.values.get(self._spelling(keys))
        if value is None and default is not None:
            return default
        if value is None or not fits(value):
            raise Error(f"{self.describe(*keys)}; expected {expected}")
        return value
