"""Float matrices to Base and Ortho, on the host's threads."""

import ctypes
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import abi
from ._arguments import choice, integer, real
from ._call import Array, Call, as_rows
from ._context import shared_context
from ._frameworks import numpy_dtype
from ._library import Error, function, info
from ._plan import addresses
from ._source import Source
from ._tensor import Tensor, dtype_name
from ._weight import Csr, Weight

_SELECTIONS = {"residuals": abi.SELECT_RESIDUALS, "outliers": abi.SELECT_OUTLIERS}
_LEAST_FINE_SCALE = 2.0**-19  # Below this, float16 has fewer values than the search for a scale tries.


def pack_nibbles(codes: NDArray[np.uint8]) -> NDArray[np.int32]:
    """Eight along each row to a word."""
    padded = np.pad(codes, ((0, 0), (0, -codes.shape[1] % 8)))
    return np.ascontiguousarray(padded[:, 0::2] | padded[:, 1::2] << 4).view("<i4")


@dataclasses.dataclass(frozen=True, eq=False)
class Quantized:
    """NumPy arrays that are fit to be stored, as `Weight.from_codes` takes them, and their relative RMS errors."""

    codes: NDArray[np.uint8]
    scales: NDArray[Any]
    zeros: NDArray[np.uint8] | None
    group_size: int
    ortho: Csr | None
    error: float
    base_error: float  # Without the Ortho stream.

    def source(self) -> Source:
        """Base in the layout of compressed-tensors, which takes half the memory."""
        packed, (n, k) = pack_nibbles(self.codes), self.codes.shape
        zeros = None if self.zeros is None else self.zeros.astype(np.int8) - np.int8(8)
        return Source.from_compressed_tensors(packed, self.scales, (n, k), zeros, group_size=self.group_size)


def _view(array: NDArray[Any] | None) -> Tensor | None:
    return None if array is None else Call(array, "output").first


def _statistics(arrays: Array | Iterable[Array], name: str, like: tuple[str, int] | None = None) -> NDArray[np.float64]:
    """`like` is the name and the K of the argument that they must fit."""
    statistics, has_elements = None, False
    for array in [arrays] if hasattr(arrays, "shape") or not isinstance(arrays, Iterable) else arrays:
        call = Call(array, name)
        operands: dict[str, Any] = {name: call.first}
        as_rows(operands, name, (name,))
        k = call.first.shape[-1]
        if like is not None and k != like[1]:
            raise ValueError(f"{name} has {k} columns, but {like[0]} has {like[1]}")
        has_elements |= 0 not in call.first.shape
        statistics = np.zeros((2, k)) if statistics is None else statistics
        if k != statistics.shape[1]:
            raise ValueError(f"{name} has arrays of {statistics.shape[1]} and of {k} columns")
        tensors = {"matrix": operands[name], "statistics": _view(statistics)}
        args = abi.StatisticsArgs(stream=call.stream, **addresses(tensors))
        try:
            function("tw_statistics_add")(shared_context(call.device)._open("context"), ctypes.byref(args))
        except Error as problem:  # To the library, any of them is "matrix".
            raise Error(str(problem).replace("matrix", name), problem.status) from None
    if statistics is None or not has_elements:
        raise ValueError(f"{name} is empty; expected one row at least")
    return statistics


def calibrate(
    calibration: Array | Iterable[Array], weights: Array | Iterable[Array] = None, strength: float = 0.5
) -> tuple[NDArray[np.float32] | None, float]:
    """The smoothing for mode a8, and the static scale at which none of these activations is clamped after it.

    `weights` are the float matrices that take the activations. Without them there is no smoothing.
    """
    if not 0 < real(strength, "strength") <= 1:
        raise ValueError(f"strength is {strength}; expected more than 0, up to 1")
    of_x = _statistics(calibration, "calibration")
    of_weights = None if weights is None else _statistics(weights, "weights", ("calibration", of_x.shape[1]))
    smoothing = None if weights is None else np.empty(of_x.shape[1], np.float32)
    scale = np.empty((), np.float32)
    tensors = {
        "x_statistics": _view(of_x),
        "weight_statistics": _view(of_weights),
        "smoothing": _view(smoothing),
        "x_scale": _view(scale),
    }
    args = abi.CalibrateArgs(strength=0 if weights is None else strength, **addresses(tensors))
    function("tw_calibrate")(ctypes.byref(args))
    return smoothing, float(scale)


def quantize_arrays(
    matrix: Array,
    group_size: int = 128,
    ortho_density: float = 0.0,
    calibration: Array | Iterable[Array] = None,
    *,
    symmetric: bool = False,
    selection: str = "residuals",
    clip: bool = True,
    smoothing: Array = None,
    scale_dtype: Any = "float16",
) -> Quantized:
    """Rounds a float matrix [N, K] to 4 bits.

    Args:
        group_size: Columns that share a scale: 16 or more, or -1 for the whole row.
        ortho_density: The share of the weights that get an entry in the Ortho stream.
        calibration: Activations [..., K], or several such arrays, by which the errors are weighted.
        symmetric: Every zero point is 8.
        selection: "residuals" corrects Base's largest errors. "outliers" also takes those weights out before the
            scales are fitted, which is better with the stream and worse without.
        clip: Tries scales that are narrower than the group's range.
        smoothing: [K] in host memory, by which the matrix is multiplied first. `linear` then needs it too.
        scale_dtype: Of the scales and of the stream's values.
    """
    call = Call(matrix, "matrix")
    if len(call.first.shape) != 2:
        raise ValueError(f"matrix has shape {call.first.shape}; expected [N, K]")
    n, k = call.first.shape
    if integer(group_size, "group_size") < 16 and group_size != -1:
        raise ValueError(f"group_size is {group_size}; expected 16 or more, or -1")
    if not 0 <= real(ortho_density, "ortho_density") <= 1:
        raise ValueError(f"ortho_density is {ortho_density}; expected 0 to 1")
    of_x = None if calibration is None else _statistics(calibration, "calibration", ("matrix", k))
    if of_x is not None and not of_x.any():
        raise ValueError("calibration is all zeros, which says nothing about the columns; pass real activations")
    dtype = numpy_dtype(dtype_name(scale_dtype, "scale_dtype"))
    groups = 1 if group_size == -1 else -(-k // group_size)
    codes, scales = np.empty((n, k), np.uint8), np.empty((n, groups), dtype)
    zeros = None if symmetric else np.empty((n, groups), np.uint8)
    entries = round(ortho_density * n * k)
    ortho: Csr | None = (
        (np.empty(n + 1, np.int64), np.empty(entries, np.int32), np.empty(entries, dtype)) if entries else None
    )
    tensors = {
        "matrix": call.first,
        "x_statistics": _view(of_x),
        "smoothing": call.optional(smoothing, "smoothing"),
        "codes": _view(codes),
        "scales": _view(scales),
        "zeros": _view(zeros),
        **dict(zip(("row_starts", "columns", "values"), map(_view, ortho or ()), strict=False)),
    }
    args = abi.QuantizeWeightArgs(
        flags=0 if clip else abi.QUANTIZE_NO_CLIPPING,
        group_size=group_size,
        selection=choice(selection, "selection", _SELECTIONS),
        stream=call.stream,
        **addresses(tensors),
    )
    context = shared_context(call.device)._open("context")
    errors = info("tw_quantize_weight", abi.QuantizeWeightInfo, context, ctypes.byref(args))
    return Quantized(codes, scales, zeros, int(group_size), ortho, errors.error, errors.base_error)


def _with_suitable_scales(run: Callable[..., Quantized]) -> Quantized:
    try:
        arrays = run()
    except Error as problem:
        if problem.status != abi.ERROR_UNSUPPORTED:  # That of weights outside the scales' range.
            raise
    else:
        largest = np.abs(arrays.scales).max(axis=1)
        if not np.any((largest > 0) & (largest < _LEAST_FINE_SCALE)):
            return arrays
    return run(scale_dtype="float32")


def quantize(
    matrix: Array,
    group_size: int = 128,
    ortho_density: float = 0.0,
    calibration: Array | Iterable[Array] = None,
    *,
    device: Any = None,
    gated: bool = False,
    **options: Any,
) -> Weight:
    """`quantize_arrays`, with its options, as a Weight: by default on the matrix's device.

    Unless `scale_dtype` is given, the scales are float16 if that suits every row, and else float32.
    """
    if isinstance(calibration, Iterator):
        calibration = list(calibration)  # It may be read twice.
    run = functools.partial(quantize_arrays, matrix, group_size, ortho_density, calibration, **options)
    arrays = run() if "scale_dtype" in options else _with_suitable_scales(run)
    source = Source.from_codes(arrays.codes, arrays.scales, arrays.zeros, group_size)
    return Weight(source, Call(matrix, "matrix").device if device is None else device, gated=gated, ortho=arrays.ortho)
