"""Causal attention over the paged KV cache."""

from typing import Any

from . import abi
from ._arguments import choice, integer, real
from ._call import Array, Call
from ._copies import LAYOUTS, cache_operands
from ._stages import output


def paged_attention(
    q: Array,
    key_cache: Array,
    value_cache: Array,
    block_table: Array,
    seq_lens: Array,
    query_starts: Array,
    layout: str = "nhd",
    k_scale: float | Array = None,
    v_scale: float | Array = None,
    *,
    window: int | None = None,
    scale: float | None = None,
    return_lse: bool = False,
    fp8: str | None = None,
    dtype: Any = None,
    out: Array = None,
    overlap: bool = False,
) -> Array:
    """softmax(scale * q @ keys.T) @ values, for any mix of prefill and decode. `kv_write` describes the caches.

    A sequence's queries are its last tokens, which are in the caches already. Each attends to the tokens up to itself.

    Args:
        q: [T, Q, D], float16, bfloat16 or float32. Q is a multiple of the caches' heads.
        block_table: int32 [S, P]: each sequence's blocks, in order.
        seq_lens: int32 [S]: each sequence's tokens, the new ones included.
        query_starts: int32 [S + 1]: sequence s has the rows of q from [s] to before [s + 1]. Any other rows of y and
            of lse are zeros, but those of `out` are left as they are.
        window: A query attends to at most this many tokens, its own included.
        scale: By default 1 / sqrt(D).
        return_lse: Returns (y, lse): float32 [T, Q], the natural logarithm of each softmax's denominator.
        dtype: Of y. By default that of q.
    """
    call = Call(q, "q")
    query = call.first
    if len(query.shape) != 3:
        raise ValueError(f"q has shape {query.shape}; expected [T, Q, D]")
    if scale is not None and real(scale, "scale") == 0:
        raise ValueError("scale is 0; expected more than that")
    options: dict[str, Any] = {
        "layout": choice(layout, "layout", LAYOUTS),
        "window": 0 if window is None else integer(window, "window", 1),
        "scale": 0 if scale is None else float(scale),
    }
    y, view = output(call, query.shape, query.dtype, dtype, out, zeroed=True)
    operands = cache_operands(call, call.read, (key_cache, value_cache), (k_scale, v_scale), fp8) | {
        "query": query,
        "block_table": call.read(block_table, "block_table"),
        "seq_lens": call.read(seq_lens, "seq_lens"),
        "query_starts": call.read(query_starts, "query_starts"),
        "y": view,
    }
    if return_lse:
        lse, operands["log_sum_exp"] = call.result(query.shape[:2], "float32", zeroed=True)
    key = (*options.values(), query.shape[2], query.dtype, operands["key_cache"].dtype)
    call.run("attention", key, lambda: abi.AttentionAttrs(**options), operands, overlap)
    return (y, lse) if return_lse else y
