"""One matrix of a checkpoint, as it is stored."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import abi
from ._arguments import choice, integer
from ._call import Array, Call

_GGUF = {"q4_0": abi.FORMAT_GGUF_Q4_0, "q4_1": abi.FORMAT_GGUF_Q4_1, "q4_k": abi.FORMAT_GGUF_Q4_K}
FORMATS = {
    "codes": abi.FORMAT_CODES,
    "gptq_v1": abi.FORMAT_GPTQ_V1,
    "gptq_v2": abi.FORMAT_GPTQ_V2,
    "awq": abi.FORMAT_AWQ,
    "compressed_tensors": abi.FORMAT_COMPRESSED_TENSORS,
    "onnx": abi.FORMAT_ONNX,
    **_GGUF,
}
_WRITERS = {None: abi.GPTQ_WRITER_UNKNOWN, "gptqmodel": abi.GPTQ_WRITER_GPTQMODEL, "autogptq": abi.GPTQ_WRITER_AUTOGPTQ}
ARRAYS = ("codes", "scales", "zeros", "offsets", "group_index")

_ARGUMENTS = {
    **{name: {"codes": "qweight", "zeros": "qzeros"} for name in ("gptq_v1", "gptq_v2", "awq")},
    **{name: {"codes": "blocks"} for name in _GGUF},
    "compressed_tensors": {"codes": "packed"},
}


def argument_names(sources: Sequence["Source"]) -> dict[str, str]:
    """For each array as the library's messages name it, the argument of its `from_*`."""
    return {
        f"sources[{index}]: {field}": f"sources[{index}]: {name}"
        for index, source in enumerate(sources)
        for field, name in {"group_index": "g_idx", **_ARGUMENTS.get(source.format, {})}.items()
    }


def _extents(array: Array, name: str, ndim: int = 2) -> tuple[int, ...]:
    shape = Call(array, name).first.shape
    if len(shape) != ndim:
        raise ValueError(f"{name} has shape {shape}; expected {ndim} dimensions")
    return shape


def _pair(shape: Any) -> tuple[int, int]:
    extents = shape.tolist() if hasattr(shape, "tolist") else shape
    if not isinstance(extents, (tuple, list)) or len(extents) != 2:
        raise ValueError(f"shape is {shape!r}; expected (N, K)")
    return integer(extents[0], "N of shape"), integer(extents[1], "K of shape")


def _cut(part: slice | None, whole: tuple[int, int], name: str) -> tuple[int, int]:
    if part is not None and not isinstance(part, slice):
        raise TypeError(f"{name} is {part!r}; expected a slice")
    chosen = range(*whole)[part or slice(None)]
    if chosen.step != 1 or not chosen:
        raise ValueError(f"{name} is {part}; expected some of {whole[1] - whole[0]}, in steps of 1")
    return chosen.start, chosen.stop


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """A matrix of N rows (outputs) and K columns (inputs), or a shard of it. Its arrays are read when a Weight is made.

    A `group_size` of -1 is one group a row. With None it is K / G, if that is a power of two.
    """

    format: str
    shape: tuple[int, int]
    codes: Array
    scales: Array = None
    zeros: Array = None
    offsets: Array = None
    group_index: Array = None
    group_size: int | None = None
    writer: str | None = None
    trust_zeros: bool = False
    rows: tuple[int, int] | None = None  # The shard's first, and the one after its last.
    columns: tuple[int, int] | None = None

    @classmethod
    def from_codes(
        cls,
        codes: Array,
        scales: Array,
        zeros: Array = None,
        group_size: int | None = 128,
        g_idx: Array = None,
        *,
        offsets: Array = None,
    ) -> "Source":
        """codes uint8 [N, K]; scales and zeros [N, G]. Without zeros they are 8, or 0 beside offsets."""
        return cls("codes", _pair(_extents(codes, "codes")), codes, scales, zeros, offsets, g_idx, group_size)

    @classmethod
    def from_gptq(
        cls,
        qweight: Array,
        qzeros: Array,
        scales: Array,
        g_idx: Array = None,
        group_size: int | None = 128,
        version: int = 1,
        *,
        writer: str | None = None,
        trust_zeros: bool = False,
    ) -> "Source":
        """Version 1 stores each zero less 1. Where a true 0 makes it matter, `writer` is "gptqmodel" or "autogptq".

        Zero points that look mislabelled or overwritten are refused. `trust_zeros`, which the library's messages call
        TW_SOURCE_TRUST_ZEROS, takes them as they are.
        """
        words, n = _extents(qweight, "qweight")
        k = 8 * words if g_idx is None else _extents(g_idx, "g_idx", 1)[0]
        name = choice(version, "version", {1: "gptq_v1", 2: "gptq_v2"})
        return cls(name, (n, k), qweight, scales, qzeros, None, g_idx, group_size, writer, trust_zeros)

    @classmethod
    def from_awq(cls, qweight: Array, qzeros: Array, scales: Array, group_size: int | None = None) -> "Source":
        """AWQ's GEMM layout."""
        k, (groups, n) = _extents(qweight, "qweight")[0], _extents(scales, "scales")
        if group_size is None and groups > 1 and k % groups == 0:
            group_size = k // groups
        return cls("awq", (n, k), qweight, scales, qzeros, group_size=group_size)

    @classmethod
    def from_compressed_tensors(
        cls,
        packed: Array,
        scales: Array,
        shape: Any,
        zeros: Array = None,
        g_idx: Array = None,
        group_size: int | None = None,
    ) -> "Source":
        """weight_packed, weight_scale, weight_shape, weight_zero_point and weight_g_idx."""
        return cls("compressed_tensors", _pair(shape), packed, scales, zeros, None, g_idx, group_size)

    @classmethod
    def from_onnx(cls, codes: Array, scales: Array, shape: Any, zeros: Array = None, g_idx: Array = None) -> "Source":
        """The inputs of MatMulNBits."""
        return cls("onnx", _pair(shape), codes, scales, zeros, None, g_idx)

    @classmethod
    def from_gguf(cls, blocks: Array | bytes, kind: str, shape: Any) -> "Source":
        """`kind` is "q4_0", "q4_1" or "q4_k"."""
        codes = np.frombuffer(blocks, np.uint8) if isinstance(blocks, (bytes, bytearray, memoryview)) else blocks
        return cls(choice(str(kind).lower(), "kind", {name: name for name in _GGUF}), _pair(shape), codes)

    def shard(self, rows: slice | None = None, columns: slice | None = None) -> "Source":
        """A part of it. The columns may start and end inside a group."""
        return dataclasses.replace(
            self,
            rows=_cut(rows, self.rows or (0, self.shape[0]), "rows"),
            columns=_cut(columns, self.columns or (0, self.shape[1]), "columns"),
        )

    def _struct(self, **addresses: int | None) -> abi.WeightSource:
        n, k = _pair(self.shape)
        (n_begin, n_end), (k_begin, k_end) = _pair(self.rows or (0, n)), _pair(self.columns or (0, k))
        return abi.WeightSource(
            flags=abi.SOURCE_TRUST_ZEROS if self.trust_zeros else 0,
            format=choice(self.format, "format", FORMATS),
            gptq_writer=choice(self.writer, "writer", _WRITERS),
            n=n,
            k=k,
            group_size=0 if self.group_size is None else integer(self.group_size, "group_size"),
            n_begin=n_begin,
            n_count=n_end - n_begin,
            k_begin=k_begin,
            k_count=k_end - k_begin,
            **addresses,
        )
