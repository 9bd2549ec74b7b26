"""The gradient of x through a packed weight."""

from typing import Any

from . import abi
from ._arguments import instance
from ._call import Array, Call, bound
from ._stages import output
from ._tensor import merged
from ._weight import Weight, still_followed


def linear_backward(
    y_gradient: Array,
    w: Weight,
    ortho_alpha: float | Array = 1.0,
    *,
    dtype: Any = None,
    out: Array = None,
    overlap: bool = False,
) -> Array:
    """y_gradient @ w.dequantize(), which is the gradient of x in `linear(x, w)` without an epilogue or smoothing.

    The weight is decoded for the time of the call, in the type of `y_gradient`.

    Args:
        y_gradient: [..., N], float16, bfloat16 or float32. For a gated weight N counts the gate's columns and then the
            up projection's, as `epilogue_backward` gives them.
        ortho_alpha: As in `linear`.
        dtype: Of the result, which is [..., K]. By default that of `y_gradient`.
    """
    base, ortho = instance(w, "w", Weight)._open_both("w")
    call = Call(y_gradient, "y_gradient")
    call.sources += still_followed(base.sources + (() if ortho is None else ortho.sources))
    given = call.first
    if not given.shape:
        raise ValueError("y_gradient has no dimensions; expected at least one")
    result, view = output(call, (*given.shape[:-1], w.shape[1]), given.dtype, dtype, out)
    rows = merged(given, 2, "y_gradient")
    operands: dict[str, Any] = {
        "y_gradient": rows,
        "weight": base,
        "x_gradient": merged(view, 2, "out"),
        "ortho": ortho,
        "ortho_alpha": None if ortho is None else call.scalar(ortho_alpha, "ortho_alpha", 1),
    }
    max_m = bound(rows.shape[0])
    key = (w._kind, max_m, given.dtype)
    call.run("linear_backward", key, lambda: abi.LinearBackwardAttrs(max_m=max_m), operands, overlap)
    return result
