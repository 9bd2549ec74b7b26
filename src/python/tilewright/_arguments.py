"""Checks of plain arguments. ctypes itself would cut a wide integer short, and name nothing in its errors."""

import numbers
from collections.abc import Mapping
from typing import Any, TypeVar

_T = TypeVar("_T")


class LeftOut(float):
    """The type of a default that must be told from the same number when it is given."""


def integer(value: Any, name: str, low: int = -(2**63), high: int = 2**63 - 1) -> int:
    if not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} is {value!r}; expected an integer")
    if int(value) < low and low >= 0 and high == 2**63 - 1:
        raise ValueError(f"{name} is {value}; expected {low} or more")
    if not low <= int(value) <= high:
        raise ValueError(f"{name} is {value}; expected {low} to {high}")
    return int(value)


def real(value: Any, name: str) -> float:
    if not isinstance(value, (float, int, numbers.Real)):
        raise TypeError(f"{name} is {value!r}; expected a number")
    return float(value)


def unless_default(value: float | None, name: str) -> float:
    """The library takes 0 for the default."""
    if value is not None and real(value, name) == 0:
        raise ValueError(f"{name} is 0; expected more than that, or None")
    return 0 if value is None else float(value)


def choice(value: Any, name: str, options: Mapping[Any, _T]) -> _T:
    try:
        return options[value]
    except (KeyError, TypeError):
        raise ValueError(f"{name} is {value!r}; expected one of {', '.join(map(repr, options))}") from None


def instance(value: Any, name: str, kind: type[_T]) -> _T:
    if not isinstance(value, kind):
        raise TypeError(f"{name} is a {type(value).__name__}; expected a {kind.__name__}")
    return value


def not_zero(value: float, name: str) -> float:
    """To the library, 0 means the default."""
    if real(value, name) == 0:
        raise ValueError(f"{name} is 0; expected more")
    return float(value)
