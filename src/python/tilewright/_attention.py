"""Attention over the paged KV cache."""

from typing import Any

from . import abi
from ._arguments import choice, integer, unless_default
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
    sinks: Array = None,
    softcap: float | None = None,
    causal: bool = True,
    mask: Array = None,
    batch_invariant: bool = False,
    skipped: Array = None,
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
        value_cache: Its heads may have another size V, as y then does. It may view the keys' first V elements.
        block_table: int32 [S, P]: each sequence's blocks, in order.
        seq_lens: int32 [S]: each sequence's tokens, the new ones included.
        query_starts: int32 [S + 1]: sequence s has the rows of q from [s] to before [s + 1]. Any other rows of y and
            of lse are zeros, but those of `out` are left as they are.
        window: A query attends to at most this many tokens up to itself, its own included.
        scale: By default 1 / sqrt(D).
        sinks: [Q], a further score in each head's softmax, which has no value.
        softcap: Each score s becomes softcap * tanh(s / softcap).
        causal: If False, a query attends to the tokens after it too, as far as its window reaches back.
        mask: bool or uint8 [T, C]. Where mask[t, j] is 0, query t does not attend to its own sequence's j-th query.
        batch_invariant: A query's bits depend neither on the other sequences nor on how its prompt was chunked.
        skipped: One int32 or int64, to which the lengths past the table and the blocks outside the cache are added.
        return_lse: Returns (y, lse): float32 [T, Q], the natural logarithm of each softmax's denominator.
        dtype: Of y. By default that of q.
    """
    call = Call(q, "q")
    query = call.first
    if len(query.shape) != 3:
        raise ValueError(f"q has shape {query.shape}; expected [T, Q, D]")
    options: dict[str, Any] = {
        "flags": (0 if causal else abi.ATTENTION_NON_CAUSAL)
        | (abi.ATTENTION_BATCH_INVARIANT if batch_invariant else 0),
        "layout": choice(layout, "layout", LAYOUTS),
        "window": 0 if window is None else integer(window, "window", 1),
        "scale": unless_default(scale, "scale"),
        "softcap": unless_default(softcap, "softcap"),
    }
    if value_cache is None:
        raise TypeError("value_cache is None; expected an array, such as a view of key_cache")
    operands = cache_operands(call, call.read, (key_cache, value_cache), (k_scale, v_scale), fp8)
    values = operands["value_cache"].shape
    if len(values) != 4:
        raise ValueError(f"value_cache has shape {values}; expected 4 dimensions")
    value_size = values[2 if layout == "split" else 3]
    y, view = output(call, (*query.shape[:2], value_size), query.dtype, dtype, out, zeroed=True)
    operands |= {
        "query": query,
        "block_table": call.read(block_table, "block_table"),
        "seq_lens": call.read(seq_lens, "seq_lens"),
        "query_starts": call.read(query_starts, "query_starts"),
        "y": view,
        "sinks": call.optional(sinks, "sinks"),
        "mask": call.optional(mask, "mask"),
        "skipped": None if skipped is None else call.write(skipped, "skipped"),
    }
    if return_lse:
        lse, operands["log_sum_exp"] = call.result(query.shape[:2], "float32", zeroed=True)
    key = (*options.values(), query.shape[2], value_size, query.dtype, operands["key_cache"].dtype)
    call.run("attention", key, lambda: abi.AttentionAttrs(**options), operands, overlap)
    return (y, lse) if return_lse else y
