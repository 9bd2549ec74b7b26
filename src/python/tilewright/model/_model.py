"""A whole model on one device."""

import dataclasses
import math
import numbers
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arguments import choice, integer, real
from .._tensor import Tensor, dtype_name
from ._checkpoint import Checkpoint, opened
from ._device import Device, Mode
from ._network import Flight, Network
from ._sampler import Draw
from ._sequences import Part, first_sequence, pages_for, ring_pages

Tokens = Sequence[int] | NDArray[np.integer[Any]]
CHUNK = 512
_FLOATS = {name: name for name in ("float16", "bfloat16", "float32")}
_CACHE_TYPES = _FLOATS | {name: name for name in ("float8_e4m3fn", "float8_e5m2")}


def checked_tokens(tokens: Tokens, vocabulary: int) -> NDArray[np.int32]:
    if isinstance(tokens, str):
        raise TypeError("tokens is a str; expected a sequence of integers, which a Tokenizer makes of a text")
    array = np.asarray(tokens)
    if array.size == 0:
        raise ValueError("there are no tokens; expected one at least")
    if array.ndim != 1 or array.dtype.kind not in "iu":
        raise TypeError(f"tokens has shape {array.shape} and type {array.dtype}; expected a sequence of integers")
    if (outside := array[(array < 0) | (array >= vocabulary)]).size:
        raise ValueError(f"the token {outside[0]} is outside the model's vocabulary of {vocabulary}")
    return array.astype(np.int32)


def each_sequence(sequences: Iterable[Tokens], name: str) -> Iterator[Tokens]:
    """One sequence, or a text, is easily passed where several are due."""
    for tokens in sequences:
        if isinstance(tokens, (str, numbers.Integral)):
            given = "text" if isinstance(tokens, str) else "single tokens"
            raise TypeError(f"{name} holds {given}; expected sequences of tokens, which a Tokenizer makes of texts")
        yield tokens


class Model:
    """A model with its cache, and one sequence that it continues. It serves one thread at a time.

    A Batch runs many sequences on it instead.

    Args:
        checkpoint: A Checkpoint, a folder, a GGUF file or a Hugging Face name.
        device: "cpu" or one such as "cuda:0". By default the first GPU, or the CPU if there is none.
        dtype: Of activations and dense matrices: "float16", "bfloat16" or "float32". By default the checkpoint's.
        compute: "a16", or "a8" to multiply the layers' INT4 and INT8 matrices in INT8. The others stay in a16, as do
            a GPU's decode steps of up to 32 sequences unless `batch_invariant`: a16 is quicker there.
        ortho_alpha: Scales the Ortho streams. At 0 they are not loaded.
        max_tokens: The longest sequence. By default the model's positions, up to 4096.
        chunk: The most tokens that go through the layers at once.
        max_sequences: The most that a Batch runs at once.
        cache_tokens: The room in the cache, which those sequences share. By default `max_tokens` for each.
        cache_dtype: A `dtype`, "float8_e4m3fn" or "float8_e5m2". FP8 takes the checkpoint's scales, if it has any.
            By default it is FP8 if the checkpoint says so, and else `dtype`.
        batch_invariant: A sequence's bits depend neither on the others nor on its chunks. It is slower on a GPU.

    Attributes:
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
        max_sequences: int = 1,
        cache_tokens: int | None = None,
        cache_dtype: Any = None,
        batch_invariant: bool = False,
        progress: bool = False,
    ) -> None:
        a8 = choice(compute, "compute", {"a16": False, "a8": True})
        if not math.isfinite(real(ortho_alpha, "ortho_alpha")):
            raise ValueError(f"ortho_alpha is {ortho_alpha}; expected a finite number")
        own_device = Device(device)
        self.device = own_device.name
        self.checkpoint = checkpoint = opened(checkpoint)
        self.config, store, name = checkpoint.config, checkpoint._store, checkpoint._origin.name
        if a8 and not store.quantized:
            raise ValueError(f"compute is 'a8', but {name} has no 4-bit weights")
        if ortho_alpha != 1 and not checkpoint.corrected:
            raise ValueError(f"ortho_alpha is {ortho_alpha}, but {name} has no Ortho stream")
        positions = self.config.rope.positions
        self.max_tokens = min(positions, 4096) if max_tokens is None else integer(max_tokens, "max_tokens", 1)
        if self.max_tokens > positions:
            raise ValueError(f"{self.max_tokens} tokens are more than the {positions} positions of {name}")
        self.max_sequences = integer(max_sequences, "max_sequences", 1, 2**16)
        pages = self.max_sequences * pages_for(self.max_tokens)
        if cache_tokens is not None:
            pages = min(pages, pages_for(integer(cache_tokens, "cache_tokens", self.max_tokens)))
        self.chunk = min(integer(chunk, "chunk", 1), self.max_sequences * self.max_tokens)
        self.dtype = choice(dtype_name(store.dtype if dtype is None else dtype), "dtype", _FLOATS)
        cache_dtype = (store.cache_dtype or self.dtype) if cache_dtype is None else cache_dtype
        self.cache_dtype = choice(dtype_name(cache_dtype, "cache_dtype"), "cache_dtype", _CACHE_TYPES)

        mode = Mode(
            self.dtype,
            self.cache_dtype,
            max(self.chunk, self.max_sequences),
            self.max_tokens,
            pages,
            self.max_sequences,
            a8,
            float(ortho_alpha),
            bool(batch_invariant),
            # On a GPU, so few would spend longer on quantizing x than INT8 saves them.
            a16_decodes=0 if batch_invariant or self.device == "cpu" else 32,
        )
        mode = dataclasses.replace(mode, ring=ring_pages(max(self.config.windows), mode))
        self._network = Network(checkpoint, own_device, mode, progress)
        self.bits_per_weight: float = 8 * self._network.layer_bytes / checkpoint._layer_weights
        self._likeliest = Draw()
        self._resets = self._length = 0
        # The step for the token that was chosen last. The sequence then has that token, but `length` does not count it.
        self._ahead: Flight | None = None
        self.reset()

    @property
    def length(self) -> int:
        """The tokens of the sequence. Setting it lower forgets the later ones."""
        return self._length

    @length.setter
    def length(self, length: int) -> None:
        self._restart(integer(length, "length", 0, self.length))

    def reset(self) -> None:
        """Starts a new sequence."""
        self._sequence = first_sequence(self._network.mode, self.config.rope.switch)
        self.length = 0

    def feed(self, tokens: Tokens) -> int:
        """Appends tokens to the sequence, and returns the likeliest next one. One token is one graph."""
        return self._feed(self._fitting(checked_tokens(tokens, self.config.vocabulary).tolist()), self._likeliest)

    def logits(self) -> NDArray[np.float32]:
        """[vocabulary], for the token after those of the last `feed`."""
        if not self._has_logits:
            raise ValueError("there are no logits yet; call feed first")
        return self._network.logits(kept=self._ahead is not None)

    def score(self, tokens: Tokens) -> Iterator[NDArray[np.float32]]:
        """Appends tokens a chunk at a time, and yields each chunk's logits, [its tokens, vocabulary]."""
        return (self._network.read(logits) for logits in self._scores(tokens))

    def _scores(self, tokens: Tokens) -> Iterator[Tensor]:
        """The same on the device, where each chunk's replace the last."""
        own, size = self._fitting(checked_tokens(tokens, self.config.vocabulary).tolist()), self.chunk
        return (self._score(own[at : at + size], max(len(own) - at - size, 0)) for at in range(0, len(own), size))

    def _fitting(self, tokens: list[int]) -> list[int]:
        if self.length + len(tokens) > self.max_tokens:
            raise ValueError(f"{len(tokens)} tokens do not fit after {self.length}: max_tokens is {self.max_tokens}")
        return tokens

    def _restart(self, length: int) -> None:
        self._length = length
        self._take_back()
        self._resets += 1

    def _take_back(self) -> None:
        """Whatever has been computed past `length`."""
        self._ahead, self._has_logits = None, False
        self._network.cut(self._sequence, self._length)

    def _append(self, tokens: list[int], coming: int = 0) -> None:
        self._take_back()
        self._sequence.extend(tokens, coming)
        self._length += len(tokens)

    def _feed(self, tokens: list[int], draw: Draw, goes_on: bool = False) -> int:
        """With `goes_on`, the result is likely to be fed next, with the same draw."""
        network, sequence, flight = self._network, self._sequence, self._ahead
        if flight and flight.draws[0] is draw and tokens == sequence.tokens[-1:]:
            self._ahead, self._has_logits = None, False
            self._length += 1
        else:
            self._append(tokens)
            self._cache_all_but((sequence.waiting - 1) % self.chunk + 1)
            flight = network.advance([Part(sequence, sequence.waiting)], [draw])
        if goes_on and self._length < self.max_tokens:
            self._ahead = network.ahead_of(flight, keep_logits=True)
        (token,) = network.tokens(flight, [0])
        self._has_logits = True
        return token

    def _score(self, tokens: list[int], coming: int) -> Tensor:
        self._fitting(tokens)  # The caller may have fed others since the last chunk.
        self._append(tokens, min(coming, self.max_tokens - self.length - len(tokens)))
        self._cache_all_but(len(tokens))
        return self._network.score(Part(self._sequence, len(tokens)))

    def _cache_all_but(self, last: int) -> None:
        while (count := self._sequence.waiting - last) > 0:
            self._network.advance([Part(self._sequence, min(count, self.chunk))], [])
