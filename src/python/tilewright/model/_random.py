"""Stands in for a model's files, with random weights of its config's shapes."""

import math
import os
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._arguments import choice
from .._library import Error
from .._source import Source
from ._config import Config
from ._device import element_bytes
from ._hub import HUB_NAME, Files
from ._matrix import ExpertMatrices, Matrix, Packed, Stored
from ._pools import GROUP, Pools
from ._settings import Settings, unsupported
from ._shapes import SHAPES
from ._store import USUAL_GROWTH, named_dtype
from ._tensors import EMBEDDING, HEAD

_T = TypeVar("_T")
# By name: the type of the experts, and that of the layers' other matrices.
_KINDS = {
    "int4": ("int4", "int4"),
    "int4-act-order": ("int4", "int4"),
    "mxfp4": ("mxfp4", "dense"),
    "dense": ("dense", "dense"),
}
# Blocks add little to the embedding, so that the tokens' states stay apart, and with them their routes.
_BLOCK_GAIN, _HEAD_GAIN = 0.5, 3.0


class Described:
    """A config without other files. It offers what a Folder does."""

    has_tokenizer, folder = False, None

    def __init__(self, config: str | os.PathLike[str] | dict[str, Any], revision: str | None) -> None:
        if isinstance(config, dict):
            settings, name = Settings(config, "config: "), "the config"
        elif (name := os.fspath(config)) in SHAPES and not Path(name).exists():
            settings = Settings(SHAPES[name], f"{name}: ")
        elif name.endswith(".json"):
            settings = Settings.read(Path(name))
        elif Path(name).is_dir() or (re.fullmatch(HUB_NAME, name) and not Path(name).exists()):
            settings = Settings.read(Files(config, revision, ["config.json"]).folder / "config.json")
            revision = None
        else:
            raise Error(f"{name!r} is no .json file, folder or Hugging Face name, nor one of {', '.join(SHAPES)}")
        if revision is not None:
            raise ValueError(f"revision is {revision!r}, but {name} is no Hugging Face name")
        self.name, self.settings, self.generation = f"the random model of {name}", settings, Settings({}, "")

    def tokenizer(self, model_type: str) -> Any:
        raise Error(f"{self.name} has no tokenizer; give it tokens")


class RandomStore:
    """It offers what a Store does, and has whatever a family asks for. Matrices that quantizers spare stay dense."""

    scheme = cache_dtype = None

    def __init__(self, config: Config, weights: str) -> None:
        self._expert_type, self._matrix_type = choice(weights, "weights", _KINDS)
        self._act_order = weights.endswith("act-order")
        layers = [layer.contents for layer in config.stack]
        if weights == "mxfp4" and not any(contents.experts for contents in layers):
            raise ValueError(f"weights is 'mxfp4', which is for experts, but {config.family} has none here")
        self._precise = {contents.prefix + name for contents in layers for name in contents.precise}
        self.dtype, self.quantized = named_dtype(config.settings), weights != "dense"
        self.corrected: set[str] = set()
        self._pools = Pools(self.dtype)

    def has(self, name: str) -> bool:
        """None that a model can do without."""
        return False

    def describe(self, name: str) -> str:
        return name

    def cache_scales(self, attention: str) -> None:
        return None

    def tensor(self, name: str, shape: tuple[int, ...]) -> Stored[NDArray[Any]]:
        return self._stored(lambda: _vector(name, shape), math.prod(shape), "dense")

    def matrix(self, module: str, shape: tuple[int, int]) -> Stored[Matrix]:
        kind = "dense" if module in self._precise else self._matrix_type

        def read() -> Matrix:
            source = self._source(module, shape, kind)
            return source.codes if kind == "dense" else Packed(source)

        return self._stored(read, math.prod(shape), kind)

    def ends(self, vocabulary: int, hidden: int, tied: bool) -> tuple[Stored[Matrix], Stored[Matrix] | None]:
        def end(name: str, rms: float) -> Stored[Matrix]:
            return self._stored(
                lambda: self._pools.dense(name, (vocabulary, hidden), rms), vocabulary * hidden, "dense"
            )

        return end(EMBEDDING, 1), None if tied else end(HEAD, _HEAD_GAIN / hidden**0.5)

    def experts(
        self, block: str, count: int, inner: int, hidden: int, interleaved: bool = False
    ) -> Stored[ExpertMatrices]:
        kind = self._expert_type
        if kind == "mxfp4" and (inner % 32 or hidden % 32):
            raise unsupported(f"the experts of {block} are {inner} x {hidden}; MXFP4 needs multiples of 32")

        def read() -> ExpertMatrices:
            up, down = (
                [self._source(f"{block}.{index}.{name}", shape, kind) for index in range(count)]
                for name, shape in (("up", (2 * inner, hidden)), ("down", (hidden, inner)))
            )
            up_bias, down_bias = (
                _vector(f"{block}.bias", (count, size)) if interleaved else None for size in (2 * inner, hidden)
            )
            fused = "interleaved" if interleaved else "halves"
            return ExpertMatrices(None, up, down, fused, up_bias, down_bias, f"the experts of {block}")

        return self._stored(read, 3 * count * inner * hidden, kind)

    def _source(self, name: str, shape: tuple[int, int], kind: str) -> Source:
        rms = _BLOCK_GAIN / shape[1] ** 0.5
        if kind == "int4":
            return self._pools.int4(name, shape, rms, self._act_order)
        if kind == "mxfp4":
            return self._pools.mxfp4(name, shape, rms)
        return Source.from_dense(self._pools.dense(name, shape, rms))

    def _stored(self, read: Callable[[], _T], weights: int, kind: str) -> Stored[_T]:
        size = element_bytes(self.dtype)
        nbytes = math.ceil(weights * {"int4": 0.5 + size / GROUP, "mxfp4": 0.5 + 1 / 32, "dense": size}[kind])
        is_packed = kind != "dense"
        return Stored(read, weights, nbytes, math.ceil(nbytes * (USUAL_GROWTH if is_packed else 1)), is_packed)


def _vector(name: str, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Small biases, and factors a little below 1."""
    low, high = (-0.01, 0.01) if name.endswith("bias") else (0.5, 1)
    return np.random.default_rng(zlib.crc32(name.encode())).uniform(low, high, shape).astype(np.float32)
