"""Progress bars, on standard error."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import tqdm

_T = TypeVar("_T")


def tracked(items: Iterable[_T], title: str, unit: str, shown: bool) -> Iterator[_T]:
    """If `items` has a length, the bar gives the time left."""
    with tqdm.tqdm(items, title, unit=unit, leave=False, disable=not shown) as bar:
        yield from bar
