"""Matrices that take the same input, multiplied as one."""

import ctypes
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ... import abi
from ..._library import Error
from ..._source import Source
from ..._tensor import Tensor, host_scalar
from ..._weight import Csr, Weight
from .._matrix import Matrix, Packed
from .contents import Bias, Contents, Loading, Parameter, converted
from .norm import Unnormed
from .runtime import Pass, Tap, alpha

# The library's advice names its own fields. These say where a model's user sets them.
_HINTS = {
    "gptq_writer": "in the config: meta.quantizer",
    "tw_format_gptq": "in the config: checkpoint_format",
    "trust_zeros": "to take the zero points as they are: --trust-zeros, or Checkpoint(..., trust_zeros=True)",
}

_COMPUTE = {"float16": abi.COMPUTE_A16_F16, "bfloat16": abi.COMPUTE_A16_BF16, "float32": abi.COMPUTE_F32}


def explained(problem: Error, title: str, message: str | None = None) -> Error:
    """The library's refusal of a matrix, for a model's user."""
    message = message or str(problem)
    hints = "; ".join(hint for word, hint in _HINTS.items() if word in message.lower())
    return Error(f"{title}: {message}{f' ({hints})' if hints else ''}", problem.status)


def _stacked(parts: Sequence[Matrix]) -> Csr | None:
    """The Ortho stream of their concatenation."""
    own = [part.ortho if isinstance(part, Packed) else None for part in parts]
    streams = [stream for stream in own if stream is not None]
    if not streams:
        return None
    counts = [np.diff(s[0]) if s else np.zeros(part.shape[0], np.int64) for part, s in zip(parts, own, strict=True)]
    return (
        np.concatenate([[0], *counts], dtype=np.int64).cumsum(),
        np.concatenate([stream[1] for stream in streams], dtype=np.int64),
        np.concatenate([stream[2].astype(np.float32) for stream in streams]),
    )


def load_matrices(loading: Loading, names: Sequence[str], gated: bool = False) -> dict[str, Any]:
    """Their concatenation, as fields of tw_linear_tensors."""
    device, mode, title = loading.device, loading.mode, loading.prefix + ", ".join(names)
    parts = [loading.tensors[name] for name in names]
    parts = [part if isinstance(part, Packed) else converted(part, mode.dtype, title) for part in parts]
    if not any(isinstance(part, Packed) for part in parts):
        return {"dense_weight": device.upload(np.concatenate(parts) if parts[1:] else parts[0])}
    try:
        sources = [part.base if isinstance(part, Packed) else Source.from_dense(part) for part in parts]
        weight = Weight(sources, device.name, gated=gated, ortho=_stacked(parts) if mode.ortho_alpha else None)
    except Error as problem:
        at = re.search(r"sources\[(\d+)\]: ", str(problem))
        if at or len(parts) == 1:
            title = getattr(parts[int(at[1]) if at else 0], "origin", "") or title
        raise explained(problem, title, at and str(problem).replace(at[0], "")) from None
    stream = {} if weight.ortho is None else {"ortho": weight.ortho, "ortho_alpha": host_scalar(mode.ortho_alpha)}
    return {"weight": weight, **stream}


def load_bias(loading: Loading, rows: Mapping[str, int]) -> dict[str, Tensor]:
    parts = [
        loading.floats(f"{name}.bias") if f"{name}.bias" in loading.tensors else np.zeros(count, np.float32)
        for name, count in rows.items()
    ]
    bias = np.concatenate(parts)
    return {"bias": loading.device.upload(bias)} if bias.any() else {}


@functools.cache  # The attrs of a product point to it, and alike ones have to be equal to share a plan.
def _epilogue(**fields: float) -> abi.EpilogueAttrs:
    return abi.EpilogueAttrs(**fields)


def linear_attrs(
    run: Pass, compute: int = abi.COMPUTE_DEFAULT, norm_epsilon: float = 0, **epilogue: float
) -> abi.LinearAttrs:
    return abi.LinearAttrs(
        flags=abi.LINEAR_BATCH_INVARIANT if run.mode.batch_invariant else 0,
        max_m=run.mode.rows,
        compute=compute,
        epilogue=ctypes.addressof(_epilogue(**epilogue)),
        norm_epsilon=norm_epsilon,
    )


def _has_act_order(matrix: Matrix) -> bool:
    groups = matrix.base.group_index if isinstance(matrix, Packed) else None
    return groups is not None and bool((np.diff(groups) < 0).any())


class Product(Parameter):
    """`rows` has each matrix's name and outputs. An `activation` makes it gated. `precise` keeps it out of mode a8."""

    def __init__(
        self,
        contents: Contents,
        rows: Mapping[str, int],
        columns: int,
        bias: Bias | None = None,
        *,
        activation: int | None = None,
        precise: bool = False,
    ) -> None:
        super().__init__(contents)
        for name, count in rows.items():
            contents.add_matrix(name, (count, columns), bias or Bias())
        if precise:
            contents.precise.update(rows)
        self._rows, self._activation, self._precise = rows, activation, precise
        self.names = tuple(rows)
        self._title = contents.prefix + ", ".join(rows)
        self.outputs = sum(rows.values()) // (1 if activation is None else 2)

    def load(self, loading: Loading) -> dict[str, Any]:
        fields = load_matrices(loading, list(self._rows), self._activation is not None) | load_bias(loading, self._rows)
        return {"fields": fields, "permutes": all(_has_act_order(loading.tensors[name]) for name in self._rows)}

    def fields(self, run: Pass) -> dict[str, Any]:
        """Its weights and bias, as fields of tw_linear_tensors."""
        return dict(run.loaded[self].get("fields", {}))

    def __call__(
        self, run: Pass, x: Tensor | Unnormed, y: Tensor, residual: Tensor | None = None, factor: float = 1
    ) -> Tensor:
        """y = factor x the product + residual."""
        tensors = {"y": y, "residual": residual, "alpha": alpha(factor), **self.fields(run)}
        gate = {} if self._activation is None else {"flags": abi.EPILOGUE_GATED, "activation": self._activation}
        attrs = functools.partial(linear_attrs, run, **gate)
        try:
            if isinstance(x, Unnormed):
                if self._take_norm(run, x, attrs, tensors):
                    return y
                x = x.norm(run, x.x, run.normed)
            run.taps.append(Tap(self, len(run.steps), x, residual, factor))
            if self._precise:
                run.add("linear", attrs(), x=x, **tensors)
            else:
                run.multiply("linear", attrs, x=x, **tensors)
        except Error as problem:
            raise explained(problem, self._title) from None
        return y

    def _take_norm(self, run: Pass, x: Unnormed, attrs: Callable[..., abi.Sized], tensors: dict[str, Any]) -> bool:
        """Adds both as one step if that saves a launch, which it does where a GPU has to quantize or permute x."""
        if not run.mode.fuses or self._precise or (weight := x.norm.weight(run)) is None:
            return False
        attrs = functools.partial(attrs, norm_epsilon=x.norm.epsilon)
        tensors = tensors | {"x": x.x, "norm_weight": weight}
        if run.add_in_a8("linear", attrs, **tensors):
            return True
        if permutes := run.loaded[self].get("permutes", False):
            run.add("linear", attrs(_COMPUTE[run.mode.dtype]), **tensors)
        return bool(permutes)
