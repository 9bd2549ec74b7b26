"""Matrices as compressed-tensors stores them, and a layer as the tensors of a file."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._quantizer import pack_nibbles
from ..._source import Source
from ..._weight import Csr
from .._blocks.contents import converted
from .._format import ORTHO_PARTS, compact
from .._matrix import Matrix, Module, Packed
from .grids import Layout

_CODES = ".weight_packed"
_END_ROWS = 4096  # That are in FP32 at once.


def pack(
    codes: NDArray[np.uint8], scales: NDArray[Any], zeros: NDArray[np.uint8] | None, group_size: int, ortho: Csr | None
) -> Packed:
    words = None if zeros is None else pack_nibbles(zeros.T).T
    base = Source.from_compressed_tensors(pack_nibbles(codes), scales, codes.shape, words, group_size=group_size)
    return Packed(base, ortho and compact(ortho, codes.shape[1]))


def in_eight_bits(matrix: NDArray[Any], layout: Layout, name: str) -> Packed:
    """Symmetric, and rounded to nearest."""
    width, codes, scales = layout.width(matrix.shape[1]), np.empty(matrix.shape, np.int8), []
    for rows in (slice(first, first + _END_ROWS) for first in range(0, len(matrix), _END_ROWS)):
        groups = converted(matrix[rows], "float32", name).reshape(len(codes[rows]), -1, width)
        scales.append(converted(np.abs(groups).max(2) / 127, layout.scale_dtype, f"the scales of {name}"))
        own = scales[-1].astype(np.float32)[..., None]
        steps = np.divide(groups, own, out=np.zeros_like(groups), where=own > 0)
        codes[rows] = np.clip(np.rint(steps), -128, 127).reshape(codes[rows].shape)
    size = layout.group_size
    return Packed(Source.from_compressed_tensors(codes, np.concatenate(scales), codes.shape, group_size=size, bits=8))


def base_tensors(module: Module) -> dict[str, NDArray[Any]]:
    """All but its streams, by their names after the prefix."""
    tensors = dict(module.vectors)
    for name, matrix in module.matrices.items():
        if not isinstance(matrix, Packed):
            parts = {"": matrix}
        elif (base := matrix.base).bits == 8:
            parts = {"": base.codes, "_scale": base.scales}
        else:
            parts = {"_packed": base.codes, "_scale": base.scales, "_zero_point": base.zeros}
            parts["_shape"] = np.array(base.shape, np.int64)
        tensors |= {f"{name}.weight{part}": array for part, array in parts.items() if array is not None}
    return tensors


def unpack(
    prefix: str, tensors: Mapping[str, NDArray[Any]], dense: Iterable[str], layout: Callable[[str], Layout]
) -> Module:
    """The 4-bit layer that has these tensors. `dense` names its other matrices, and perhaps others."""
    rest = dict(tensors)
    found: dict[str, Matrix] = {name: rest.pop(f"{name}.weight") for name in dense if f"{name}.weight" in rest}
    for name in [key.removesuffix(_CODES) for key in rest if key.endswith(_CODES)]:
        codes, scales, shape = (rest.pop(f"{name}.weight_{part}") for part in ("packed", "scale", "shape"))
        zeros = rest.pop(f"{name}.weight_zero_point", None)
        stream = [rest.pop(f"{name}.{part}") for part in ORTHO_PARTS if f"{name}.{part}" in rest]
        base = Source.from_compressed_tensors(codes, scales, shape, zeros, group_size=layout(name).group_size)
        found[name] = Packed(base, (stream[0], stream[1], stream[2]) if stream else None)
    return Module(prefix, found, rest)
