"""What a decoder needs between its products and its attention."""

from typing import Any

from . import abi
from ._arguments import choice, not_zero
from ._call import Array, Call
from ._copies import LAYOUTS, cache_operands
from ._stages import output
from ._tensor import merged
from ._weight import Weight, still_followed


def gather(
    x: Weight | Array,
    indices: Array,
    *,
    skipped: Array = None,
    dtype: Any = None,
    out: Array = None,
    overlap: bool = False,
) -> Array:
    """x[indices], for int32 or int64 indices [T]. One that is negative or past the end of x gives zeros.

    Float types convert to `dtype`. `skipped`, one int32 or int64, counts the indices past x.

    A Weight gives the rows of its `dequantize`, by default in float32. It may have no Ortho stream. `indices` then
    decides the device and the kind of the result.
    """
    operands: dict[str, Any]
    if isinstance(x, Weight):
        handle, ortho = x._open_both("x")
        if ortho is not None:
            raise ValueError("x has an Ortho stream, which gather cannot add; set x.ortho to None")
        call = Call(indices, "indices")
        call.sources += still_followed(handle.sources)
        operands, rows, own_dtype = {"weight": handle}, call.first, "float32"
        row_shape: tuple[int, ...] = x.shape[1:]
    else:
        call = Call(x, "x")
        operands, rows, own_dtype = {"x": call.first}, call.read(indices, "indices"), call.first.dtype
        row_shape = call.first.shape[1:]
    if len(rows.shape) != 1:
        raise ValueError(f"indices has shape {rows.shape}; expected [T]")
    y, view = output(call, rows.shape + row_shape, own_dtype, dtype, out)
    counter = None if skipped is None else call.write(skipped, "skipped")
    call.run("gather", None, abi.GatherAttrs, operands | {"indices": rows, "y": view, "skipped": counter}, overlap)
    return y


def rotary(
    q: Array,
    key: Array,
    positions: Array,
    cosines: Array,
    sines: Array,
    *,
    interleaved: bool = False,
    skipped: Array = None,
    overlap: bool = False,
) -> None:
    """Turns the first R pairs (a, b) of each head into (a cos - b sin, b cos + a sin), in place.

    Args:
        q: [T, heads, D], float16, bfloat16 or float32. So is `key`, which may be None.
        positions: int32 or int64 [T]: rows of the tables. One that is negative or past them changes nothing.
        cosines: [P, R], as are `sines`.
        interleaved: Pair i is the elements 2i and 2i + 1, as in GPT-J. By default it is i and R + i, as in Llama.
        skipped: One int32 or int64, to which the number of positions past the tables is added.
    """
    call = Call(q, "q")
    operands = {
        "positions": call.read(positions, "positions"),
        "cosines": call.read(cosines, "cosines"),
        "sines": call.read(sines, "sines"),
        "query": call.write(q, "q"),
        "key": None if key is None else call.write(key, "key"),
        "skipped": None if skipped is None else call.write(skipped, "skipped"),
    }
    flags = abi.ROTARY_INTERLEAVED if interleaved else 0
    call.run("rotary", flags, lambda: abi.RotaryAttrs(flags=flags), operands, overlap)


def rotary_write(
    q: Array,
    key: Array,
    value: Array,
    positions: Array,
    cosines: Array,
    sines: Array,
    key_cache: Array,
    value_cache: Array,
    slots: Array,
    *,
    q_norm_weight: Array = None,
    k_norm_weight: Array = None,
    norm_epsilon: float = 1e-6,
    interleaved: bool = False,
    layout: str = "nhd",
    k_scale: float | Array = None,
    v_scale: float | Array = None,
    fp8: str | None = None,
    skipped: Array = None,
    overlap: bool = False,
) -> None:
    """The heads' norms, `rotary` and `kv_write` in one launch. Those two describe the arguments.

    q is updated in place. `key` stays as it is: only the cache gets its result. Heads have at most 576 elements.

    Args:
        q_norm_weight: [D]. Each head of q first takes an RMSNorm with it and `norm_epsilon`. So for `k_norm_weight`.
        skipped: Counts both the positions and the slots that are too large.
    """
    call = Call(q, "q")
    operands = cache_operands(call, call.write, (key_cache, value_cache), (k_scale, v_scale), fp8) | {
        "key": call.read(key, "key"),
        "value": call.optional(value, "value"),
        "positions": call.read(positions, "positions"),
        "cosines": call.read(cosines, "cosines"),
        "sines": call.read(sines, "sines"),
        "slots": call.read(slots, "slots"),
        "query_norm_weight": call.optional(q_norm_weight, "q_norm_weight"),
        "key_norm_weight": call.optional(k_norm_weight, "k_norm_weight"),
        "query": call.write(q, "q"),
        "skipped": None if skipped is None else call.write(skipped, "skipped"),
    }
    has_norm = q_norm_weight is not None or k_norm_weight is not None
    fields = {
        "flags": abi.ROTARY_INTERLEAVED if interleaved else 0,
        "layout": choice(layout, "layout", LAYOUTS),
        "norm_epsilon": not_zero(norm_epsilon, "norm_epsilon") if has_norm else 0,
    }
    call.run("rotary_write", tuple(fields.values()), lambda: abi.RotaryWriteAttrs(**fields), operands, overlap)


def argmax(x: Array, *, dtype: Any = None, out: Array = None, overlap: bool = False) -> Array:
    """The first index of the largest value along the last dimension: int32, or int64 by `dtype`. NaN is the largest."""
    call = Call(x, "x")
    if not call.first.shape:
        raise ValueError("x has no dimensions; expected at least one")
    indices, view = output(call, call.first.shape[:-1], "int32", dtype, out)
    operands = {"x": merged(call.first, 2, "x"), "indices": merged(view, 1, "out")}
    call.run("argmax", None, abi.ArgmaxAttrs, operands, overlap)
    return indices
