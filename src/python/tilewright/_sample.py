"""Draws a token from each row of logits."""

import ctypes
import secrets
from numbers import Real
from typing import Any

from . import abi
from ._arguments import integer
from ._call import Array, Call, bound
from ._stages import output
from ._tensor import Tensor, host_scalar, merged


def _by_rows(call: Call, array: Array, name: str, own_dims: int) -> Tensor | None:
    """With the first dimensions of the logits merged into one."""
    tensor = call.optional(array, name)
    if tensor is None or not (tensor.shape or own_dims):
        return tensor
    rows = call.first.shape[:-1]
    if tensor.shape[: len(rows)] != rows or len(tensor.shape) != len(rows) + own_dims:
        more = " and one more dimension" if own_dims else ", or a number"
        raise ValueError(f"{name} has shape {tensor.shape}; expected the rows of logits, {rows}{more}")
    return merged(tensor, 1 + own_dims, name)


def _floats(call: Call, value: float | Array, name: str) -> Tensor | None:
    return host_scalar(float(value)) if isinstance(value, Real) else _by_rows(call, value, name, 0)


def _integers(call: Call, value: int | Array, name: str, high: int = 2**64 - 1) -> Tensor | None:
    if not isinstance(value, Real):
        return _by_rows(call, value, name, 0)
    number = ctypes.c_int64(integer(value, name, high=high))
    return Tensor(ctypes.addressof(number), (), "int64", owner=number)


def sample(
    logits: Array,
    temperature: float | Array = 1.0,
    top_k: int | Array = 0,
    top_p: float | Array = 1.0,
    min_p: float | Array = 0.0,
    *,
    repetition_penalty: float | Array = 1.0,
    history: Array = None,
    allowed: Array = None,
    seed: int | Array = None,
    offset: int | Array = 0,
    return_logprobs: bool = False,
    skipped: Array = None,
    dtype: Any = None,
    out: Array = None,
    overlap: bool = False,
) -> Array:
    """A token for each row: after the mask, the penalty, the temperature, top-k, top-p and min-p, in that order.

    Each setting is a number, or an array on the logits' device with one for each row: float32, or int32 or int64 for
    `top_k`, `seed` and `offset`. An array is read when the kernel runs. A row whose setting there is out of range, or
    that has no allowed finite logit, gives -1.

    Args:
        logits: [..., V], float16, bfloat16 or float32.
        temperature: 0 takes the first of the largest logits.
        top_k: 0 keeps all. Equal logits stay or go together, here and for `top_p`.
        history: int32 or int64 [..., H]: the tokens that `repetition_penalty` applies to, padded with -1.
        allowed: int32 or uint32 [..., V / 32 rounded up]: token t is allowed if bit t % 32 of word t // 32 is set.
        seed: By default random. A number gives each row another draw, by its index. With an array, a row's draw
            depends neither on the other rows nor on its place.
        offset: Change it for each draw with the same seed. The token's position will do.
        return_logprobs: Returns (tokens, logprobs): float32, of each token in the softmax of the logits as given.
        skipped: One int32 or int64, to which the number of rows that give -1 is added.
        dtype: Of the tokens: int32, or int64.
    """
    call = Call(logits, "logits")
    if not call.first.shape:
        raise ValueError("logits has no dimensions; expected at least one")
    rows = merged(call.first, 2, "logits")
    tokens, view = output(call, call.first.shape[:-1], "int32", dtype, out)
    penalizes = history is not None or not isinstance(repetition_penalty, Real) or repetition_penalty != 1
    operands = {
        "logits": rows,
        "tokens": merged(view, 1, "out"),
        "temperature": _floats(call, temperature, "temperature"),
        "top_k": _integers(call, top_k, "top_k", 2**63 - 1),
        "top_p": _floats(call, top_p, "top_p"),
        "min_p": _floats(call, min_p, "min_p"),
        "repetition_penalty": _floats(call, repetition_penalty, "repetition_penalty") if penalizes else None,
        "history": _by_rows(call, history, "history", 1),
        "allowed": _by_rows(call, allowed, "allowed", 1),
        "seed": _integers(call, secrets.randbits(64) if seed is None else seed, "seed"),
        "offset": _integers(call, offset, "offset"),
        "skipped": None if skipped is None else call.write(skipped, "skipped"),
    }
    if return_logprobs:
        logprobs, view = call.result(view.shape, "float32")
        operands["log_probabilities"] = merged(view, 1, "logprobs")
    max_m = bound(rows.shape[0])
    call.run("sample", (max_m, rows.shape[1]), lambda: abi.SampleAttrs(max_m=max_m), operands, overlap)
    return (tokens, logprobs) if return_logprobs else tokens
