"""Strided copies, and the paged KV cache."""

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any

from . import abi
from ._arguments import choice
from ._call import Array, Call
from ._stages import output
from ._tensor import Tensor

LAYOUTS = {"nhd": abi.KV_NHD, "hnd": abi.KV_HND, "split": abi.KV_SPLIT}
_FLOAT8 = {None: "float8_e4m3fn", "e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2"}


def copy(x: Array, out: Array = None, *, dtype: Any = None, overlap: bool = False) -> Array:
    """Copies x, with any strides, into `out` or a new compact array. Float types convert into each other."""
    call = Call(x, "x")
    y, view = output(call, call.first.shape, call.first.dtype, dtype, out)
    call.run("copy", (call.first.dtype, view.dtype), abi.CopyAttrs, {"x": call.first, "y": view}, overlap)
    return y


def _cache(tensor: Tensor, name: str, fp8: str | None) -> Tensor:
    dtype = choice(fp8, "fp8", _FLOAT8)
    if tensor.dtype == "uint8":
        return Tensor(tensor.address, tensor.shape, dtype, tensor.device, tensor.strides, tensor)
    if fp8 is not None and tensor.dtype != dtype:
        raise TypeError(f"fp8 is {fp8!r}, but {name} has type {tensor.dtype}")
    return tensor


def _scale(call: Call, scale: float | Array, name: str) -> Tensor | None:
    """The library checks the value of a single scale only. Reading those on a GPU would have to wait for it."""
    tensor = call.scalar(scale, name)
    if tensor and tensor.address and (tensor.device, tensor.dtype, len(tensor.shape)) == ("cpu", "float32", 1):
        step = 4 * (tensor.strides[0] if tensor.strides else 1)
        for head in range(tensor.shape[0]):
            value = ctypes.c_float.from_address(tensor.address + head * step).value
            if not 0 < value < math.inf:
                raise ValueError(f"{name}[{head}] is {value}; expected a finite number above 0")
    return tensor


def cache_operands(
    call: Call, view: Callable[[Array, str], Tensor], caches: Sequence[Array], scales: Sequence[Array], fp8: str | None
) -> dict[str, Any]:
    """Those of the keys, then of the values. `view` is the call's `read` or `write`."""
    operands: dict[str, Any] = {}
    for side, cache, scale in zip(("key", "value"), caches, scales, strict=True):
        if cache is not None or side == "key":
            operands[f"{side}_cache"] = _cache(view(cache, f"{side}_cache"), f"{side}_cache", fp8)
        operands[f"{side}_scale"] = _scale(call, scale, f"{side[0]}_scale")
    return operands


def kv_write(
    key: Array,
    value: Array,
    key_cache: Array,
    value_cache: Array,
    slots: Array,
    layout: str = "nhd",
    k_scale: float | Array = None,
    v_scale: float | Array = None,
    *,
    fp8: str | None = None,
    skipped: Array = None,
    overlap: bool = False,
) -> None:
    """Writes each token's key and value into its slot of the caches.

    Args:
        key: [T or more, H, D], float16, bfloat16 or float32. So is `value`. If the values are each key's first
            elements, `value` and `value_cache` are None, or such views of `key` and `key_cache`.
        key_cache: Of those types or FP8. A uint8 cache holds the FP8 that `fp8` names: "e4m3", the default, or "e5m2".
        slots: int32 or int64 [T]. One that is negative or past the cache writes nothing.
        layout: "nhd" is [blocks, B, H, D] and "hnd" [blocks, H, B, D]. "split" has keys of [blocks, H, D / x, B, x],
            where x elements are 16 bytes, and values of [blocks, H, D, B].
        k_scale: An FP8 cache stores key / k_scale: a number, or float32 with one element or [H]. So for `v_scale`.
            Scales are finite and above 0, which is not checked in a GPU's memory.
        skipped: One int32 or int64, to which the number of slots past the cache is added.
    """
    call = Call(key, "key")
    caches = cache_operands(call, call.write, (key_cache, value_cache), (k_scale, v_scale), fp8)
    operands = caches | {
        "key": call.first,
        "value": call.optional(value, "value"),
        "slots": call.read(slots, "slots"),
        "skipped": None if skipped is None else call.write(skipped, "skipped"),
    }
    number = choice(layout, "layout", LAYOUTS)
    kind = (number, call.first.dtype, caches["key_cache"].dtype)
    call.run("kv_write", kind, lambda: abi.KvWriteAttrs(layout=number), operands, overlap)


def kv_copy(
    key_cache: Array, value_cache: Array, pairs: Array, *, skipped: Array = None, overlap: bool = False
) -> None:
    """Copies whole blocks within each cache. `pairs` is [P, 2]: source and destination.

    A cache is any array whose first dimension counts blocks. `value_cache` may be None. `skipped` is as in `kv_write`.
    """
    call = Call(key_cache, "key_cache")
    written = {"key_cache": key_cache, "value_cache": value_cache, "skipped": skipped}
    operands = {name: call.write(array, name) for name, array in written.items() if array is not None}
    call.run("kv_copy", None, abi.KvCopyAttrs, {**operands, "pairs": call.read(pairs, "pairs")}, overlap)
