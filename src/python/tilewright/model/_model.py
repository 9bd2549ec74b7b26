"""A whole model on one device."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arguments import choice, integer, real
from .._library import Error
from .._tensor import Tensor, dtype_name
from ._checkpoint import Checkpoint, opened
from ._config import EMBEDDING, FINAL_NORM, HEAD
from ._device import Device, Step, rows
from ._layer import Buffers, Chunk, Layer, Norm
from ._matrix import Packed
from ._products import Mode, Product, converted
from ._progress import tracked

Tokens = Sequence[int] | NDArray[np.integer[Any]]
CHUNK = 512


def checked_tokens(tokens: Tokens, vocabulary: int) -> NDArray[np.int32]:
    array = np.asarray(tokens)
    if array.size == 0:
        raise ValueError("there are no tokens; expected one at least")
    if array.ndim != 1 or array.dtype.kind not in "iu":
        raise TypeError(f"tokens has shape {array.shape} and type {array.dtype}; expected a sequence of integers")
    if (outside := array[(array < 0) | (array >= vocabulary)]).size:
        raise ValueError(f"the token {outside[0]} is outside the model's vocabulary of {vocabulary}")
    return array.astype(np.int32)


class Model:
    """A model, and the cache of one sequence that it continues. It serves one thread at a time.

    Args:
        checkpoint: A Checkpoint, a folder or a Hugging Face name.
        device: "cpu" or one such as "cuda:0". By default the first GPU, or the CPU if there is none.
        dtype: Of activations, caches and dense matrices: "float16", "bfloat16" or "float32". By default that of the
            checkpoint's embedding.
        compute: "a16", or "a8" to multiply the layers' 4-bit matrices in INT8.
        ortho_alpha: Scales the Ortho streams. At 0 they are not loaded.
        max_tokens: The room in the cache. By default the model's positions, up to 4096.
        chunk: The most tokens that go through the layers at once.

    Attributes:
        length: The tokens in the cache.
        bits_per_weight: What the layers' matrices take in the files, with their scales, zeros and Ortho streams in use.
    """

    def __init__(
        self,
        checkpoint: Checkpoint | str | os.PathLike[str],
        device: Any = None,
        *,
        dtype: Any = None,
        compute: str = "a16",
        ortho_alpha: float = 1.0,
        max_tokens: int | None = None,
        chunk: int = CHUNK,
        progress: bool = False,
    ) -> None:
        a8 = choice(compute, "compute", {"a16": False, "a8": True})
        if not math.isfinite(real(ortho_alpha, "ortho_alpha")):
            raise ValueError(f"ortho_alpha is {ortho_alpha}; expected a finite number")
        self._device = Device(device)
        self.device = self._device.name
        self.checkpoint = checkpoint = opened(checkpoint)
        self.config = config = checkpoint.config
        if a8 and checkpoint.scheme is None:
            raise ValueError(f"compute is 'a8', but {checkpoint.folder} has no 4-bit weights")
        if ortho_alpha != 1 and not checkpoint.corrected:
            raise ValueError(f"ortho_alpha is {ortho_alpha}, but {checkpoint.folder} has no Ortho stream")
        positions = config.rope.positions
        self.max_tokens = min(positions, 4096) if max_tokens is None else integer(max_tokens, "max_tokens", 1)
        if self.max_tokens > positions:
            raise ValueError(f"{self.max_tokens} tokens are more than the {positions} positions of {checkpoint.folder}")
        self.chunk = min(integer(chunk, "chunk", 1), self.max_tokens)
        embedding = checkpoint._embedding()
        floats = {name: name for name in ("float16", "bfloat16", "float32")}
        self.dtype = choice(dtype_name(embedding.dtype if dtype is None else dtype), "dtype", floats)

        mode = Mode(self.dtype, self.chunk, a8, float(ortho_alpha))
        self._load_ends(embedding, dataclasses.replace(mode, a8=False))
        self._load_layers(mode, progress)
        self._buffers = Buffers(self._device, config, mode, self.max_tokens)
        self._caches = [self._buffers.new_cache() for _ in self._layers]
        self._logits = self._device.empty((1, config.vocabulary), "float32")
        self._likeliest = self._device.empty((1,), "int32")
        self._has_logits = False
        self._resets = 0
        self.length = 0

    def reset(self) -> None:
        """Starts a new sequence."""
        self.length, self._has_logits = 0, False
        self._resets += 1

    def feed(self, tokens: Tokens) -> int:
        """Appends tokens to the sequence, and returns the likeliest next one. On a GPU, one token is one graph."""
        *earlier, last = self._chunks(tokens)
        for part in earlier:
            self._advance(part, self._layer_steps(self._buffers.chunk(len(part))))
        self._advance(last, self._decode if len(last) == 1 else self._steps_to_next(len(last)))
        self._has_logits = True
        return int(self._device.read(self._likeliest)[0])

    def logits(self) -> NDArray[np.float32]:
        """[vocabulary], for the token after those of the last `feed`."""
        if not self._has_logits:
            raise ValueError("there are no logits yet; call feed first")
        return self._read_logits(self._logits).reshape(-1)

    def score(self, tokens: Tokens) -> Iterator[NDArray[np.float32]]:
        """Appends tokens a chunk at a time, and yields each chunk's logits, [its tokens, vocabulary]."""
        return map(self._score_chunk, self._chunks(tokens))

    def _load_ends(self, embedding: NDArray[Any], mode: Mode) -> None:
        device, head = self._device, self.checkpoint._head()
        self._embedding = device.upload(converted(embedding, self.dtype, EMBEDDING))
        self._final_norm = Norm(device, self.config, head, FINAL_NORM)
        if HEAD in head.matrices:
            self._head = Product.load(device, mode, head, [HEAD])
        else:
            self._head = Product(device, mode, {"dense_weight": self._embedding})

    def _load_layers(self, mode: Mode, progress: bool) -> None:
        config, size = self.config, 0
        self._layers: list[Layer] = []
        for index in tracked(range(config.layers), "loading", "layer", progress):
            module = self.checkpoint._layer(index)
            self._layers.append(Layer(self._device, config, mode, module, config.windows[index]))
            for matrix in module.matrices.values():
                size += matrix.stored_bytes(mode.ortho_alpha != 0) if isinstance(matrix, Packed) else matrix.nbytes
        self.bits_per_weight: float = 8 * size / config.layer_weights

    def _chunks(self, tokens: Tokens) -> list[NDArray[np.int32]]:
        array = checked_tokens(tokens, self.config.vocabulary)
        self._expect_room(len(array))
        return [array[first : first + self.chunk] for first in range(0, len(array), self.chunk)]

    def _expect_room(self, count: int) -> None:
        if self.length + count > self.max_tokens:
            raise ValueError(f"{count} tokens do not fit after {self.length}: max_tokens is {self.max_tokens}")

    def _advance(self, tokens: NDArray[np.int32], work: list[Step] | Callable[[], None]) -> None:
        self._has_logits = False
        self._buffers.place(tokens, self.length)
        if callable(work):
            work()
        else:
            self._device.run(work)
        self.length += len(tokens)

    def _layer_steps(self, chunk: Chunk) -> list[Step]:
        steps = [self._device.step("gather", x=self._embedding, indices=chunk.tokens, y=chunk.hidden)]
        for layer, cache in zip(self._layers, self._caches, strict=True):
            steps += layer.steps(self._buffers, chunk, cache)
        return steps

    def _head_steps(self, chunk: Chunk, logits: Tensor) -> list[Step]:
        """For as many of the last tokens as `logits` has rows."""
        count = logits.shape[0]
        hidden, normed = rows(chunk.hidden, count, chunk.hidden.shape[0] - count), rows(chunk.normed, count)
        return [self._final_norm.step(hidden, normed), self._head.step(normed, logits)]

    def _steps_to_next(self, count: int) -> list[Step]:
        chunk = self._buffers.chunk(count)
        choose = self._device.step("argmax", x=self._logits, indices=self._likeliest)
        return [*self._layer_steps(chunk), *self._head_steps(chunk, self._logits), choose]

    @functools.cached_property
    def _decode(self) -> Callable[[], None]:
        return self._device.record(self._steps_to_next(1))

    @functools.cached_property
    def _chunk_logits(self) -> Tensor:
        return self._device.empty((self.chunk, self.config.vocabulary), "float32")

    def _score_chunk(self, tokens: NDArray[np.int32]) -> NDArray[np.float32]:
        self._expect_room(len(tokens))  # The caller may have fed others since the last chunk.
        chunk, logits = self._buffers.chunk(len(tokens)), rows(self._chunk_logits, len(tokens))
        self._advance(tokens, self._layer_steps(chunk) + self._head_steps(chunk, logits))
        return self._read_logits(logits)

    def _read_logits(self, tensor: Tensor) -> NDArray[np.float32]:
        logits = self._device.read(tensor)
        if not np.isfinite(logits).all():
            advice = "; dtype bfloat16 has a wider range" if self.dtype == "float16" else ""
            raise Error(f"the logits of {self.checkpoint.folder} are not finite in {self.dtype}{advice}")
        return logits
