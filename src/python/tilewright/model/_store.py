"""A checkpoint's weights, by the names that transformers gives those of a text model.

A family first declares all that it uses, which takes the files' headers alone. The store can then refuse what is left
over, and knows the model's size, before any weight is read.
"""

import dataclasses
import math
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._library import Error
from .._source import Source
from ._format import Streams
from ._matrix import ExpertMatrices, Matrix, Packed, Stored
from ._schemes import Scheme
from ._settings import Settings
from ._stacks import find_layout, read_layout
from ._tensors import EMBEDDING, FLOATS, HEAD, Parts, Tensors

_T = TypeVar("_T")
# Older releases of transformers saved these tables, which follow from the config.
_BUFFERS = r".*\.rotary_emb\.(inv_freq|original_inv_freq|cos_cached|sin_cached)"
_DTYPES = {"F16": "float16", "BF16": "bfloat16", "F32": "float32"}
# From a quantized tensor's bytes in a file to those on a device. See the table of weight types in docs/formats.md.
_GROWTH, USUAL_GROWTH = {"Q2_K": 1.81, "Q3_K": 1.35}, 1.04


def named_dtype(config: Settings) -> str:
    """FP16 if it names none."""
    parts = config.section("text_config").values, config.values
    named = (part.get(key) for part in parts for key in ("dtype", "torch_dtype"))
    return next((str(name) for name in named if name in _DTYPES.values()), "float16")


class Store:
    """`config` is the whole config.json.

    Attributes:
        corrected: The modules that have an Ortho stream.
        cache_dtype: That of the cache, if the settings of quantization name one.
    """

    def __init__(
        self, tensors: Tensors, config: Settings, scheme: Scheme | None, streams: Streams | None, trust_zeros: bool
    ) -> None:
        self.scheme = scheme
        self.quantized = scheme is not None and scheme.has_weights
        self.corrected = streams.modules if streams else set()
        self.cache_dtype = "float8_e4m3fn" if scheme and scheme.cache else None
        self._tensors, self._config, self._streams, self._trust_zeros = tensors, config, streams, trust_zeros
        self._modules = {name.rpartition(".")[0] for name in tensors}
        self._used: set[str] = set()
        self._packed: set[str] = set()
        self._idle = [_BUFFERS]

    @property
    def dtype(self) -> str:
        """The embedding's if that is dense, or else the config's."""
        embedding = Parts(self._tensors, EMBEDDING if self.has(EMBEDDING) else HEAD)
        if not self._is_packed(embedding):
            return _DTYPES[self._tensors.entry(embedding.name("weight"), FLOATS).kind]
        return named_dtype(self._config)

    @property
    def files(self) -> list[Path]:
        return sorted({self._tensors.file(name) for name in self._tensors})

    def has(self, name: str) -> bool:
        """A tensor or a module."""
        return name in self._tensors or name in self._modules

    def describe(self, name: str) -> str:
        return self._tensors.describe(name)

    def ignore(self, pattern: str) -> None:
        self._idle.append(pattern)

    def tensor(self, name: str, shape: tuple[int, ...]) -> Stored[NDArray[Any]]:
        self._tensors.entry(name, FLOATS, shape)
        return self._stored(lambda: self._tensors.read(name, FLOATS).copy(), math.prod(shape), [name], [])

    def matrix(self, module: str, shape: tuple[int, int]) -> Stored[Matrix]:
        parts = Parts(self._tensors, module)
        if self._is_packed(parts):
            self._packed.add(module)
        return self._stored(lambda: self._matrix(parts, shape), math.prod(shape), *self._names(parts, shape))

    def ends(self, vocabulary: int, hidden: int, tied: bool) -> tuple[Stored[Matrix], Stored[Matrix] | None]:
        """The embedding, and the head unless it is the same. A tied matrix may have either name, or both."""
        shape, head = (vocabulary, hidden), Parts(self._tensors, HEAD)
        has_head = "weight" in head or (self.scheme is not None and self.scheme.holds(head))
        if tied and not has_head and "weight_scale" in head:  # transformers ties the codes alone.
            own, shared = (self._tensors.read(f"{name}.weight_scale", FLOATS) for name in (HEAD, EMBEDDING))
            if not np.array_equal(own, shared):
                raise Error(f"{head.describe('weight_scale')} differs from that of {EMBEDDING}, to which it is tied")
            self._used.add(head.name("weight_scale"))
        if tied and not (has_head and self.has(EMBEDDING)):
            return self.matrix(HEAD if has_head else EMBEDDING, shape), None
        embedding, second = self.matrix(EMBEDDING, shape), self.matrix(HEAD, shape)
        if not tied or embedding.quantized or second.quantized:
            return embedding, second

        def compared() -> Matrix:
            if not np.array_equal(np.asarray(matrix := embedding.read()), np.asarray(second.read())):
                raise Error(
                    f"{self._config.describe('tie_word_embeddings')}, but {head.describe('weight')} differs from "
                    f"{EMBEDDING}.weight; set it to false to use both"
                )
            return matrix

        return dataclasses.replace(embedding, read=compared), None

    def experts(
        self, block: str, count: int, inner: int, hidden: int, interleaved: bool = False
    ) -> Stored[ExpertMatrices]:
        """`interleaved` is gpt-oss's layout, which has biases, and whose dense stacks are transposed."""
        layout = find_layout(self._tensors, self._modules, block, (count, inner, hidden), interleaved)
        transposed = layout.fused == "interleaved"
        dense: list[str] = []
        packed: list[str] = []
        for experts, shape in (*layout.up, layout.down):
            for parts in experts[:1] if experts[0].stack else experts:
                plain, coded = self._names(parts, shape, transposed)
                dense += plain
                packed += coded
                if interleaved or "bias" in parts:
                    parts.expect("bias", FLOATS, shape[:1])
                    dense.append(parts.name("bias"))

        def source(parts: Parts, shape: tuple[int, int]) -> Source:
            matrix = self._matrix(parts, shape)
            return matrix.base if isinstance(matrix, Packed) else Source.from_dense(matrix.T if transposed else matrix)

        origin = f"{self._tensors.file((packed + dense)[0])}: the experts of {block}"
        return self._stored(lambda: read_layout(layout, source, origin), 3 * count * inner * hidden, dense, packed)

    def cache_scales(self, attention: str) -> tuple[NDArray[np.float32], NDArray[np.float32]] | None:
        """Those of an FP8 cache's keys and values: one, or one for each head."""
        names = self.scheme.cache_scales(self._tensors, attention) if self.scheme else None
        if names is None:
            return None
        self._used.update(names)
        keys, values = (self._tensors.read(name, FLOATS).astype(np.float32).reshape(-1) for name in names)
        for name, scales in zip(names, (keys, values), strict=True):
            if not (scales.size and np.isfinite(scales).all() and (scales > 0).all()):
                raise Error(f"{self.describe(name)} is {scales}; expected scales above 0")
        return keys, values

    def expect_all_used(self, settings: Settings, layers: int) -> None:
        idle = re.compile("|".join(f"(?:{pattern})" for pattern in self._idle))
        if unused := sorted(name for name in self._tensors if name not in self._used and not idle.fullmatch(name)):
            layer = re.match(r"(?:model\.layers|gguf\.blk)\.(\d+)\.", unused[0])
            key = "num_hidden_layers" if layer and int(layer[1]) >= layers else "model_type"
            text = settings.section("text_config")
            others = f", nor {len(unused) - 1} other tensors" if unused[1:] else ""
            raise Error(
                f"nothing uses {self.describe(unused[0])}{others}, so the files hold another model than the config "
                f"describes ({(text if text.has(key) else settings).describe(key)})"
            )
        if self._streams:
            self._streams.expect_bases(self._packed)

    def _is_packed(self, parts: Parts) -> bool:
        """Writers do not always list the modules that they skipped, so the tensors decide."""
        if self.scheme is None or not self.quantized:
            return False
        # A matrix that has neither form has lost its codes, which is then reported.
        lost = "weight" not in parts and parts.module not in (EMBEDDING, HEAD) and not self.scheme.exclusion(parts)
        return lost or self.scheme.holds(parts)

    def _names(self, parts: Parts, shape: tuple[int, int], transposed: bool = False) -> tuple[list[str], list[str]]:
        """A matrix's dense tensors, and its quantized ones."""
        if self.scheme is None or not self._is_packed(parts):
            parts.expect("weight", FLOATS, shape[::-1] if transposed else shape)
            return [parts.name("weight")], []
        own = self.scheme.parts_of(parts)
        parts.expect(own[0], None, shape if self.scheme.states_shape else None)
        if setting := self.scheme.exclusion(parts):
            raise Error(f"{parts.describe(own[0])} is quantized, but {setting}")
        return [], [parts.name(part) for part in own if part in parts]

    def _stored(self, read: Callable[[], _T], weights: int, dense: Iterable[str], packed: Sequence[str]) -> Stored[_T]:
        plain, coded = ([self._tensors.entry(name) for name in names] for names in (dense, packed))
        self._used.update(entry.name for entry in plain + coded)
        nbytes = sum(entry.nbytes for entry in plain + coded)
        more = sum(entry.nbytes * (_GROWTH.get(entry.kind, USUAL_GROWTH) - 1) for entry in coded)
        return Stored(read, weights, nbytes, nbytes + math.ceil(more), bool(coded))

    def _matrix(self, parts: Parts, shape: tuple[int, int]) -> Matrix:
        if self.scheme is None or not self._is_packed(parts):
            return parts.read("weight", FLOATS)
        codes = self._tensors.entry(parts.name(self.scheme.parts_of(parts)[0]))
        origin = f"{codes.path}: {codes.stored_name if parts.is_parameter else codes.stored_name.rpartition('.')[0]}"
        try:
            source = self.scheme.source(parts)
        except (TypeError, ValueError) as problem:
            raise Error(f"{origin}: {problem}") from None
        if source.shape != shape:
            raise Error(f"{origin} holds {source.shape} weights; the config calls for {shape}{self._tensors.note}")
        source = dataclasses.replace(source, trust_zeros=self._trust_zeros)
        return Packed(source, self._streams.read(parts.module, source) if self._streams else None, origin)
