"""One matrix of a checkpoint, as it is stored."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import abi
from ._arguments import choice, integer, real
from ._call import Array, Call

# By GGUF's name for a type, the format. Safetensors files have an MXFP4 too, in another order.
_GGUF = {
    **{
        kind: kind
        for kind in ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "iq4_xs"]
    },
    "mxfp4": "gguf_mxfp4",
}
FORMATS = {
    "codes": abi.FORMAT_CODES,
    "gptq_v1": abi.FORMAT_GPTQ_V1,
    "gptq_v2": abi.FORMAT_GPTQ_V2,
    "awq": abi.FORMAT_AWQ,
    "compressed_tensors": abi.FORMAT_COMPRESSED_TENSORS,
    "onnx": abi.FORMAT_ONNX,
    **{name: getattr(abi, f"FORMAT_GGUF_{kind.upper()}") for kind, name in _GGUF.items()},
    "mxfp4": abi.FORMAT_MXFP4,
    "nvfp4": abi.FORMAT_NVFP4,
    "nvfp4_compressed_tensors": abi.FORMAT_NVFP4_COMPRESSED_TENSORS,
    "nf4": abi.FORMAT_NF4,
    "fp8": abi.FORMAT_FP8,
    "dense": abi.FORMAT_DENSE,
}
_WRITERS = {None: abi.GPTQ_WRITER_UNKNOWN, "gptqmodel": abi.GPTQ_WRITER_GPTQMODEL, "autogptq": abi.GPTQ_WRITER_AUTOGPTQ}
ARRAYS = (
    "codes",
    "scales",
    "zeros",
    "offsets",
    "group_index",
    "global_scale",
    "levels",
    "nested_levels",
    "nested_scales",
)

_ARGUMENTS = {
    **{name: {"codes": "qweight", "zeros": "qzeros"} for name in ("gptq_v1", "gptq_v2", "awq")},
    **{name: {"codes": "blocks"} for name in _GGUF.values()},
    "nf4": {
        "scales": "absmax",
        "levels": "quant_map",
        "nested_levels": "nested_quant_map",
        "nested_scales": "nested_absmax",
    },
    "compressed_tensors": {"codes": "packed"},
    "dense": {"codes": "values"},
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
    bits: int | None = None
    global_scale: Array = None
    levels: Array = None
    nested_levels: Array = None
    nested_scales: Array = None
    nested_offset: float = 0.0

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
        bits: int = 4,
    ) -> "Source":
        """Version 1 stores each zero less 1. Where a true 0 makes it matter, `writer` is "gptqmodel" or "autogptq".

        Zero points that look mislabelled or overwritten are refused. `trust_zeros`, which the library's messages call
        TW_SOURCE_TRUST_ZEROS, takes them as they are.
        """
        words, n = _extents(qweight, "qweight")
        k = choice(bits, "bits", {4: 8, 8: 4}) * words if g_idx is None else _extents(g_idx, "g_idx", 1)[0]
        name = choice(version, "version", {1: "gptq_v1", 2: "gptq_v2"})
        return cls(name, (n, k), qweight, scales, qzeros, None, g_idx, group_size, writer, trust_zeros, bits=bits)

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
        *,
        bits: int = 4,
    ) -> "Source":
        """weight_packed, weight_scale, weight_shape, weight_zero_point and weight_g_idx. Eight bits may be int8 too."""
        return cls("compressed_tensors", _pair(shape), packed, scales, zeros, None, g_idx, group_size, bits=bits)

    @classmethod
    def from_onnx(cls, codes: Array, scales: Array, shape: Any, zeros: Array = None, g_idx: Array = None) -> "Source":
        """The inputs of MatMulNBits."""
        return cls("onnx", _pair(shape), codes, scales, zeros, None, g_idx)

    @classmethod
    def from_gguf(cls, blocks: Array | bytes, kind: str, shape: Any) -> "Source":
        """`kind` is the type's name, such as "q4_k"."""
        codes = np.frombuffer(blocks, np.uint8) if isinstance(blocks, (bytes, bytearray, memoryview)) else blocks
        return cls(choice(str(kind).lower(), "kind", _GGUF), _pair(shape), codes)

    @classmethod
    def from_mxfp4(cls, codes: Array, scales: Array) -> "Source":
        """codes uint8 [N, K/2], or gpt-oss's [N, K/32, 16]; scales uint8 [N, K/32]."""
        n, groups = _extents(scales, "scales")
        return cls("mxfp4", (n, 32 * groups), codes, scales)

    @classmethod
    def from_nvfp4(cls, codes: Array, scales: Array, global_scale: Array, *, writer: str) -> "Source":
        """`writer` is "modelopt", whose global scale multiplies, or "compressed_tensors", whose own divides."""
        n, pairs = _extents(codes, "codes")
        name = choice(writer, "writer", {"modelopt": "nvfp4", "compressed_tensors": "nvfp4_compressed_tensors"})
        return cls(name, (n, 2 * pairs), codes, scales, global_scale=global_scale)

    @classmethod
    def from_nf4(
        cls,
        codes: Array,
        absmax: Array,
        shape: Any,
        quant_map: Array,
        *,
        blocksize: int = 64,
        nested_absmax: Array = None,
        nested_quant_map: Array = None,
        nested_offset: float | None = None,
    ) -> "Source":
        """bitsandbytes' tensors and quant state. Double quantization needs all three `nested_*`."""
        if (nested_offset is None) != (nested_absmax is None):
            raise ValueError("nested_absmax and nested_offset go together; give both or neither")
        return cls(
            "nf4",
            _pair(shape),
            codes,
            absmax,
            group_size=blocksize,
            levels=quant_map,
            nested_levels=nested_quant_map,
            nested_scales=nested_absmax,
            nested_offset=0.0 if nested_offset is None else nested_offset,
        )

    @classmethod
    def from_fp8(cls, codes: Array, scales: Array) -> "Source":
        """codes E4M3 [N, K]; scales of one element, [N, 1] or [N/128, K/128]. Even weight_scale_inv multiplies."""
        return cls("fp8", _pair(_extents(codes, "codes")), codes, scales)

    @classmethod
    def from_dense(cls, values: Array) -> "Source":
        """[N, K] of float16, bfloat16 or float32, to stand beside quantized sources. The Weight keeps a copy."""
        return cls("dense", _pair(_extents(values, "values")), values)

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
            bits=0 if self.bits is None else integer(self.bits, "bits"),
            nested_offset=real(self.nested_offset, "nested_offset"),
            **addresses,
        )
