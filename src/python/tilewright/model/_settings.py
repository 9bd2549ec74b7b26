"""JSON objects, whose errors name the file and the key."""

import json
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from .. import abi
from .._library import Error

# Keys that nothing has to apply, each with the values at which it changes no result.
Harmless = Mapping[str, tuple[Any, ...] | None]
ANY_VALUE = None


def unsupported(message: str) -> Error:
    return Error(message, abi.ERROR_UNSUPPORTED)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= sys.float_info.max


def _folded(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _described(label: str, value: Any) -> str:
    return f"{label} is {json.dumps(value)[:200]}"


class Settings:
    """One JSON object, or several that describe the same thing and so have to agree.

    A getter's keys are spellings of one setting. Without a default, the setting is required. Null means unset.
    The getters note which keys were read, so that `account` can refuse the rest.
    """

    def __init__(self, values: dict[str, Any], place: str) -> None:
        self.values = values
        self.place = place
        self._objects = [(values, place)]
        self._read: set[str] = set()

    @classmethod
    def read(cls, path: Path, optional: bool = False) -> "Settings":
        try:
            absent = optional and not path.exists() and not path.is_symlink()
            values = {} if absent else json.loads(path.read_bytes())
        except OSError as problem:
            raise Error(f"cannot read {path}: {problem.strerror}") from None
        except (ValueError, RecursionError) as problem:
            raise Error(f"{path} is not valid JSON: {problem}") from None
        if not isinstance(values, dict):
            raise Error(f"{path} holds a {type(values).__name__}; expected a JSON object")
        return cls(values, f"{path}: ")

    @classmethod
    def joined(cls, parts: Iterable["Settings"], place: str) -> "Settings":
        """`place` stands in messages if every part is empty."""
        objects = [entry for part in parts for entry in part._objects if entry[0]]
        whole = cls({}, objects[0][1] if objects else place)
        whole._objects = objects
        for values, _ in objects:
            whole.values |= {key: value for key, value in values.items() if whole.values.get(key) is None}
        return whole

    def __bool__(self) -> bool:
        return bool(self.values)

    def has(self, *keys: str) -> bool:
        return bool(self._entries(keys))

    def only(self, wanted: Callable[[str], object]) -> "Settings":
        """With the keys that are wanted."""
        parts = (Settings({k: v for k, v in values.items() if wanted(k)}, place) for values, place in self._objects)
        return Settings.joined(parts, self.place)

    def describe(self, *keys: str) -> str:
        for label, value in self._entries(keys):
            return _described(label, value)
        return f"{self.place}{keys[0]} is {'null' if keys[0] in self.values else 'missing'}"

    def integer(self, *keys: str, default: int | None = None, low: int = 1, high: int = 2**30) -> int:
        def fits(value: Any) -> bool:
            return _is_number(value) and value == int(value) and low <= value <= high

        return int(self._value(keys, default, fits, f"an integer from {low} to {high}"))

    def positive(self, *keys: str, default: float | None = None) -> float:
        return float(self._value(keys, default, lambda value: _is_number(value) and value > 0, "a number above 0"))

    def positives(self, key: str) -> list[float]:
        def fits(value: Any) -> bool:
            return isinstance(value, list) and all(_is_number(item) and item > 0 for item in value)

        return [float(item) for item in self._value((key,), None, fits, "a list of numbers above 0")]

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
        """Those of every object, each of which has a list, or one item alone, or none."""
        self._read.add(key)
        found = []
        for label, value in self._entries([key]):
            found += value if isinstance(value, list) else [value]
            if any(type(item) is not kind for item in found):
                raise Error(f"{_described(label, value)}; expected a list of {kind.__name__}")
        return found

    def section(self, *keys: str) -> "Settings":
        """Empty if it is absent."""
        self._read.update(keys)
        entries = self._entries(keys)
        for label, value in entries:
            if not isinstance(value, dict):
                raise Error(f"{_described(label, value)}; expected an object")
        return Settings.joined((Settings(value, f"{label}.") for label, value in entries), f"{self.place}{keys[0]}.")

    def account(self, harmless: Harmless) -> None:
        """Refuses any key that is set, unless a getter has read it or it is harmless."""
        for key in self.values:
            for label, value in [] if key in self._read else self._entries([key]):
                allowed = harmless.get(key, ())
                if allowed is not ANY_VALUE and value not in ({}, []) and _folded(value) not in allowed:
                    reason = f"; expected {json.dumps(allowed[0])}" if allowed else ": it may change the results"
                    raise unsupported(f"{_described(label, value)}, which is not supported{reason}")

    def _entries(self, keys: Collection[str]) -> list[tuple[str, Any]]:
        pairs = ((place + key, values.get(key)) for values, place in self._objects for key in keys)
        return [(label, value) for label, value in pairs if value is not None]

    def _value(self, keys: tuple[str, ...], default: Any, fits: Callable[[Any], bool], expected: str) -> Any:
        self._read.update(keys)
        entries = self._entries(keys)
        if not entries and default is None:
            raise Error(f"{self.describe(*keys)}; expected {expected}")
        for label, value in entries:
            if not fits(value):
                raise Error(f"{_described(label, value)}; expected {expected}")
            if _folded(value) != _folded(entries[0][1]):
                raise Error(f"{_described(*entries[0])}, but {_described(label, value)}; correct the wrong one")
        return entries[0][1] if entries else default
