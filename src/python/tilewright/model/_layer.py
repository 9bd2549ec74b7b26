"""One decoder layer as steps, and the buffers that all layers share."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import abi
from .._tensor import Tensor
from ._config import HEAD_NORMS, INPUT_NORM, MLP_NORM, PRODUCTS, Config
from ._device import Device, Step, rows, view
from ._matrix import Module
from ._products import Mode, Product, converted

_BLOCK = 64  # Tokens in a block of the cache.
_HEADER = 4  # Indices before the tokens' own: the query starts, the sequence's length and a spare.


class Chunk(NamedTuple):
    """Views for some number of tokens."""

    hidden: Tensor  # The residual stream. It is FP32, since real models' reaches the end of FP16's range.
    normed: Tensor
    qkv: Tensor
    attended: Tensor
    inner: Tensor
    tokens: Tensor
    positions: Tensor


class Buffers:
    """For one sequence of up to `capacity` tokens. Its blocks are in order, so a token's slot is its position."""

    def __init__(self, device: Device, config: Config, mode: Mode, capacity: int) -> None:
        self._device = device
        blocks = -(-capacity // _BLOCK)
        self._cache_shape, self._dtype = (blocks, _BLOCK, config.kv_heads, config.head_size), mode.dtype
        self.block_table = device.upload(np.arange(blocks, dtype=np.int32)[None])
        self.cosines, self.sines = map(device.upload, config.rope.tables(capacity))
        # All that changes from one run to the next goes in one copy.
        self._host_indices = np.zeros(_HEADER + 2 * mode.rows, np.int32)
        self._indices = indices = device.upload(self._host_indices)
        self.query_starts, self.seq_lens = rows(indices, 2), rows(indices, 1, 2)
        queries, keys = config.heads * config.head_size, config.kv_heads * config.head_size
        widths = config.hidden, queries + 2 * keys, queries, config.inner
        self._whole = (
            device.empty((mode.rows, config.hidden), "float32"),
            *(device.empty((mode.rows, width), mode.dtype) for width in widths),
            rows(indices, mode.rows, _HEADER),
            rows(indices, mode.rows, _HEADER + mode.rows),
        )

    def new_cache(self) -> dict[str, Tensor]:
        return {name: self._device.empty(self._cache_shape, self._dtype) for name in ("key_cache", "value_cache")}

    def chunk(self, count: int) -> Chunk:
        return Chunk(*(rows(tensor, count) for tensor in self._whole))

    def place(self, tokens: NDArray[np.int32], first: int) -> None:
        """Makes these the next run's tokens, from the position `first` on."""
        count = len(tokens)
        self._host_indices[:3] = 0, count, first + count
        self._host_indices[_HEADER:].reshape(2, -1)[:, :count] = tokens, np.arange(first, first + count)
        self._device.write(self._indices, self._host_indices)


class Norm:
    def __init__(self, device: Device, config: Config, module: Module, name: str) -> None:
        self._device = device
        self._attrs = abi.RmsNormAttrs(epsilon=config.epsilon)
        self._weight = device.upload(converted(module.vectors[name], "float32", module.prefix + name))

    def step(self, x: Tensor, y: Tensor) -> Step:
        return self._device.step("rms_norm", self._attrs, x=x, y=y, weight=self._weight)


class Layer:
    def __init__(self, device: Device, config: Config, mode: Mode, module: Module, window: int) -> None:
        self._device = device
        self._config = config
        self._attention = abi.AttentionAttrs(window=window)
        self._norms = {name: Norm(device, config, module, name) for name in config.norms}
        self._products = {
            key: Product.load(device, mode, module, names, config.activation if key == "gate_up" else None)
            for key, names in PRODUCTS.items()
        }

    def steps(self, buffers: Buffers, chunk: Chunk, cache: dict[str, Tensor]) -> list[Step]:
        """They update `chunk.hidden`. The linear ones are in the order of PRODUCTS."""
        config, norms, products, step = self._config, self._norms, self._products, self._device.step
        (count, pitch), size = chunk.qkv.shape, config.head_size

        def heads(first: int, number: int) -> Tensor:
            return view(chunk.qkv, first * size, (count, number, size), (pitch, size, 1))

        q = heads(0, config.heads)
        k, v = heads(config.heads, config.kv_heads), heads(config.heads + config.kv_heads, config.kv_heads)
        sequence = {"block_table": buffers.block_table, "seq_lens": buffers.seq_lens, **cache}
        attended = view(chunk.attended, 0, q.shape)
        return [
            norms[INPUT_NORM].step(chunk.hidden, chunk.normed),
            products["qkv"].step(chunk.normed, chunk.qkv),
            *(norms[name].step(x, x) for name, x in zip(HEAD_NORMS, (q, k), strict=True) if name in norms),
            step("rotary", query=q, key=k, positions=chunk.positions, cosines=buffers.cosines, sines=buffers.sines),
            step("kv_write", key=k, value=v, slots=chunk.positions, **cache),
            step("attention", self._attention, query=q, query_starts=buffers.query_starts, y=attended, **sequence),
            products["out"].step(chunk.attended, chunk.hidden, residual=chunk.hidden),
            norms[MLP_NORM].step(chunk.hidden, chunk.normed),
            products["gate_up"].step(chunk.normed, chunk.inner),
            products["down"].step(chunk.inner, chunk.hidden, residual=chunk.hidden),
        ]
