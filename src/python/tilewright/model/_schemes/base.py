"""What every quantization method has to tell the loader."""

import abc
from collections.abc import Collection

from ..._library import Error
from ..._source import Source
from .._settings import ANY_VALUE, Settings, unsupported
from .._tensors import FLOATS, Parts, Tensors
from .rules import Rules


class Scheme(abc.ABC):
    parts: tuple[str, ...]  # The last parts of the names of all the tensors that a matrix may have, its codes first.
    marks: tuple[str, ...] = ()  # Those which show that a matrix is quantized, as a "weight" that is no float does.
    place = ""  # Of its settings.
    cache = ""  # The setting which asks for an FP8 cache.
    has_weights = True  # False if it quantizes the cache alone.
    has_gptq_zeros = False
    states_shape = False  # The header gives the codes the shape of their matrix.
    needs_ortho = False

    def __init__(self) -> None:
        # For the modules that the settings leave in 16 bits, the setting as a message shows it.
        self._exclusions = Rules[str]()

    @abc.abstractmethod
    def source(self, matrix: Parts) -> Source: ...

    def parts_of(self, matrix: Parts) -> tuple[str, ...]:
        """Those of `parts` that this matrix may have, its codes first."""
        return self.parts

    def holds(self, matrix: Parts) -> bool:
        return any(mark in matrix for mark in self.marks) or (
            "weight" in matrix and matrix.kind("weight") not in FLOATS
        )

    def exclusion(self, matrix: Parts) -> str | None:
        """The setting which says that the matrix is not quantized."""
        return self._exclusions.find(matrix)

    def cache_scales(self, tensors: Tensors, attention: str) -> tuple[str, str] | None:
        """The names of the scales of keys and values, if there should be any."""
        return (f"{attention}.k_scale", f"{attention}.v_scale") if self.cache else None

    def _exclude(self, settings: Settings, *keys: str) -> None:
        """Each key lists modules by some parts of their names, with * for any text."""
        for key in keys:
            for name in settings.items(key, str):
                self._exclusions.add_within(name, f"{settings.place}{key} names {name}")


def read_bits(settings: Settings, *keys: str, among: Collection[int], default: int | None = None) -> int:
    if (bits := settings.positive(*keys, default=default)) not in among:
        raise unsupported(f"{settings.describe(*keys)}; only {' or '.join(map(str, among))} bits are supported")
    return int(bits)


def read_cache(cache: Settings) -> str:
    """compressed-tensors' kv_cache_scheme, which ModelOpt writes too. The result is for `Scheme.cache`."""
    if not cache:
        return ""
    read_bits(cache, "num_bits", among=[8], default=8)
    cache.choice("type", among=["float"])
    cache.choice("strategy", among=["tensor", "attn_head"], default="tensor")
    how_made = dict.fromkeys(("observer", "observer_kwargs", "scale_dtype", "zp_dtype"), ANY_VALUE)
    cache.account({**how_made, "dynamic": (False,), "symmetric": (True,)})
    return cache.place.rstrip(".")


def expect_groups(setting: str, source: Source, groups: int, scales: str) -> Source:
    """Beside a group index the library has no use for the group size, and so does not hold it against the scales."""
    size, k = source.group_size or -1, source.shape[1]
    if setting and source.group_index is not None and groups != (1 if size == -1 else -(-k // size)):
        raise Error(f"{setting}, but {scales} has {groups} groups for {k} columns")
    return source


def not_symmetric(setting: str, matrix: Parts, part: str) -> Error:
    return Error(f"{setting}, but {matrix.describe(part)} holds the zero points of asymmetric weights")
