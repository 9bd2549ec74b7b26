"""Smoothing for mode a8, folded into the model: it computes the same, at the same cost, in any engine."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._quantizer import calibrate
from ._blocks.attention import V
from ._blocks.contents import converted
from ._calibration import PRODUCTS, UP, Inputs
from ._config import Config
from ._families.llama import INPUT_NORM, MLP_NORM

# What makes each product's input, and can be divided in its place: a norm, or the rows of a matrix.
_MAKERS = {"qkv": INPUT_NORM, "out": V, "gate_up": MLP_NORM, "down": UP}


def smooth(
    config: Config,
    matrices: dict[str, NDArray[np.float32]],
    vectors: dict[str, NDArray[Any]],
    inputs: dict[str, Inputs],
    strength: float,
) -> None:
    """Changes a layer's tensors, and the statistics of its inputs, in place."""
    found = {}
    for key, names in PRODUCTS.items():
        # The query heads that share a head of values have to share its factors.
        shape = (config.kv_heads, -1, config.head_size) if key == "out" else (1, 1, -1)
        columns = np.max([np.abs(matrices[name]).max(0) for name in names], 0)
        x_peaks, weight_peaks = (peaks.reshape(shape).max(1).reshape(1, -1) for peaks in (inputs[key].peaks, columns))
        exact = np.asarray(calibrate(x_peaks, weight_peaks, strength)[0])
        own = np.exp2(np.rint(np.log2(exact)))  # Powers of two leave 16-bit norms and biases unrounded.
        repeats = len(columns) // len(own)
        found[key] = own, own.reshape(shape[0], 1, -1).repeat(repeats, 1).reshape(-1)

    for key, (own, factors) in found.items():
        inputs[key].divide(factors)
        for name in PRODUCTS[key]:
            matrices[name] *= factors
        maker = _MAKERS[key]
        if maker in matrices:
            matrices[maker] /= own[:, None]
        for name in vectors.keys() & {maker, f"{maker}.bias"}:
            divided = vectors[name].astype(np.float32) / own
            vectors[name] = converted(divided, vectors[name].dtype.name, f"{name}, after smoothing,")
