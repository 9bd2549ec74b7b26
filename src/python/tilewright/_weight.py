"""A quantized matrix on a device, and its sparse correction."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import abi
from ._arguments import choice, instance, real
from ._call import Array, Call
from ._context import shared_context
from ._frameworks import framework_of
from ._library import Closable, Error, Handle, function, info, renamed
from ._plan import addresses
from ._source import ARRAYS, Source, argument_names
from ._tensor import Tensor, device_name, host_scalar

Csr = tuple[Array, Array, Array]

_MODES = {
    None: abi.COMPUTE_DEFAULT,
    "a16": abi.COMPUTE_A16_F16,
    "a16_f16": abi.COMPUTE_A16_F16,
    "a16_bf16": abi.COMPUTE_A16_BF16,
    "a8": abi.COMPUTE_A8,
    "fp8": abi.COMPUTE_FP8,
    "fp8_blocks": abi.COMPUTE_FP8_BLOCKS,
    "f32": abi.COMPUTE_F32,
}


def compute_mode(compute: str | None, x_dtype: str = "float16") -> int:
    return choice("a16_bf16" if compute == "a16" and x_dtype == "bfloat16" else compute, "compute", _MODES)


def still_followed(sources: tuple[tuple[str, Array], ...]) -> tuple[tuple[str, Array], ...]:
    """Gradients may have been turned off since the weight was made."""
    return tuple((name, array) for name, array in sources if framework_of(array, name).source(array, name) is not None)


def _reader(arrays: Sequence[tuple[str, Array]]) -> Call:
    """For arrays of which some may be in host memory: led by one that is not, if there is any."""
    given = [(array, name) for name, array in arrays if array is not None]
    if not given:
        raise TypeError(f"{arrays[0][0]} is None; expected an array")
    return Call(*max(given, key=lambda pair: framework_of(*pair).device(*pair) != "cpu"))


class Ortho(Closable):
    """A sparse correction to a weight, from CSR arrays over its [N, K]."""

    def __init__(self, weight: "Weight", indptr: Array, columns: Array, values: Array) -> None:
        base = instance(weight, "weight", Weight)._open("weight")
        call = _reader([("indptr", indptr), ("columns", columns), ("values", values)])
        operands = {
            "row_starts": call.read(indptr, "indptr"),
            "columns": call.read(columns, "columns"),
            "values": call.read(values, "values"),
        }
        attrs = abi.OrthoAttrs(stream=call.stream if call.device == weight.device else 0, **addresses(operands))
        try:
            self._handle = Handle.create("tw_ortho_create", "ortho", base, ctypes.byref(attrs))
        except Error as problem:
            raise renamed(problem, {"row_starts": "indptr"}) from None
        self._handle.sources = tuple((f"the Ortho stream's {name}", array) for name, array in call.sources)
        details = info("tw_ortho_get_info", abi.OrthoInfo, self._handle)
        self.entries: int = details.entries
        self.memory_size: int = details.memory_size


class Weight(Closable):
    """A quantized matrix [N, K], imported exactly and packed for one device.

    Args:
        sources: One, or several that are concatenated along N. Their types may differ.
        device: "cpu" or one such as "cuda:0". By default that of the sources' arrays.
        gated: The first half of the rows is a gate, and the second its up projection.
        ortho: (indptr, columns, values), a sparse correction. The attribute of that name can replace it later.
        measure_a8: Finds `a8_error`, the relative change that mode a8 makes to the weights.
    """

    def __init__(
        self,
        sources: Source | Sequence[Source],
        device: Any = None,
        *,
        gated: bool = False,
        ortho: Csr | None = None,
        measure_a8: bool = False,
    ) -> None:
        given = sources if isinstance(sources, (list, tuple)) else [sources]
        parts = [instance(source, "a source", Source) for source in given]
        if not parts:
            raise ValueError("sources is empty; expected one at least")
        call = _reader([(name, getattr(source, name)) for source in parts for name in ARRAYS])
        self.device = call.device if device is None else device_name(device)
        operands = [{name: call.optional(getattr(source, name), name) for name in ARRAYS} for source in parts]
        structs = [source._struct(**addresses(own)) for source, own in zip(parts, operands, strict=True)]
        pointers = (ctypes.c_void_p * len(structs))(*map(ctypes.addressof, structs))
        attrs = abi.WeightAttrs(
            flags=(abi.WEIGHT_GATED if gated else 0) | (abi.WEIGHT_MEASURE_A8 if measure_a8 else 0),
            sources=ctypes.addressof(pointers),
            source_count=len(structs),
            stream=call.stream if call.device == self.device else 0,
        )
        context = shared_context(self.device)._open("context")
        try:
            self._handle = Handle.create("tw_weight_create", "weight", context, ctypes.byref(attrs))
        except Error as problem:
            raise renamed(problem, argument_names(parts)) from None
        self._handle.sources = tuple((f"the Weight's {name}", array) for name, array in call.sources)
        details = info("tw_weight_get_info", abi.WeightInfo, self._handle)
        self.shape: tuple[int, int] = (details.n, details.k)
        self.gated = bool(gated)
        self.memory_size: int = details.memory_size
        self.a8_error: float | None = details.a8_error if measure_a8 else None
        # Weights that agree in all this are packed alike, and share their plans. A string hashes only once.
        self._kind = repr((self.shape, self.memory_size, *map(_kind_of, parts, operands)))
        self._ortho: Ortho | None = None
        self.ortho = ortho

    @classmethod
    def from_codes(
        cls,
        codes: Array,
        scales: Array,
        zeros: Array = None,
        group_size: int | None = 128,
        g_idx: Array = None,
        ortho: Csr | None = None,
        device: Any = None,
    ) -> "Weight":
        """This and the next three are short for a Weight of the Source of that name."""
        return cls(Source.from_codes(codes, scales, zeros, group_size, g_idx), device, ortho=ortho)

    @classmethod
    def from_gptq(
        cls,
        qweight: Array,
        qzeros: Array,
        scales: Array,
        g_idx: Array = None,
        group_size: int | None = 128,
        version: int = 1,
        device: Any = None,
        *,
        writer: str | None = None,
        trust_zeros: bool = False,
        bits: int = 4,
        ortho: Csr | None = None,
    ) -> "Weight":
        source = Source.from_gptq(
            qweight, qzeros, scales, g_idx, group_size, version, writer=writer, trust_zeros=trust_zeros, bits=bits
        )
        return cls(source, device, ortho=ortho)

    @classmethod
    def from_awq(
        cls,
        qweight: Array,
        qzeros: Array,
        scales: Array,
        device: Any = None,
        *,
        group_size: int | None = None,
        ortho: Csr | None = None,
    ) -> "Weight":
        return cls(Source.from_awq(qweight, qzeros, scales, group_size), device, ortho=ortho)

    @classmethod
    def from_gguf(
        cls, blocks: Array, kind: str, shape: Any, device: Any = None, *, ortho: Csr | None = None
    ) -> "Weight":
        return cls(Source.from_gguf(blocks, kind, shape), device, ortho=ortho)

    @property
    def ortho(self) -> Ortho | None:
        """Takes (indptr, columns, values), an Ortho or None. Work that uses the old one must have finished."""
        return self._ortho

    @ortho.setter
    def ortho(self, ortho: Ortho | Csr | None) -> None:
        if isinstance(ortho, (tuple, list)) and len(ortho) == 3:
            ortho = Ortho(self, *ortho)
        if ortho is not None and not isinstance(ortho, Ortho):
            raise TypeError(f"ortho is a {type(ortho).__name__}; expected (indptr, columns, values), an Ortho or None")
        self._ortho = ortho

    def dequantize(self, compute: str | None = None, ortho_alpha: float = 1.0) -> NDArray[np.float32]:
        """Base + ortho_alpha * Ortho: the exact weights, or those that a mode of `linear` really multiplies by."""
        handle, ortho = self._open_both("weight")
        alpha = host_scalar(real(ortho_alpha, "ortho_alpha"))
        operands: dict[str, Any] = {} if ortho is None else {"ortho": ortho, "ortho_alpha": alpha}
        attrs = abi.DequantizeAttrs(compute=compute_mode(compute), **addresses(operands))
        weights = np.empty(self.shape, np.float32)
        out = Tensor(weights.ctypes.data, self.shape, "float32")
        function("tw_weight_dequantize")(handle, ctypes.byref(attrs), ctypes.c_void_p(out.pointer))
        return weights

    def close(self) -> None:
        super().close()
        self._ortho = None

    def _open_both(self, name: str) -> tuple[Handle, Handle | None]:
        ortho = self._ortho  # First, or another thread's `close` could leave Base alone.
        return self._open(name), None if ortho is None else ortho._open(f"{name}.ortho")

    def __repr__(self) -> str:
        return f"<Weight {self.shape[0]} x {self.shape[1]} on {self.device}{', closed' if self.closed else ''}>"


def _kind_of(source: Source, tensors: dict[str, Tensor | None]) -> tuple[Any, ...]:
    arrays = (tensor and (tensor.shape, tensor.dtype) for tensor in tensors.values())
    return source.format, source.group_size, source.rows, source.columns, *arrays
