"""Random layers, and the operations in FP64."""

import math

import numpy as np

import tilewright as tw

TOLERANCES = {"float16": 1e-3, "bfloat16": 6e-3, "float32": 1e-5}
ACTIVATIONS = {
    None: lambda v: v,
    "relu": lambda v: np.maximum(v, 0),
    "leaky_relu": lambda v: np.where(v < 0, 0.01 * v, v),
    "gelu": lambda v: v / 2 * np.vectorize(math.erfc)(-v / math.sqrt(2)),
    "gelu_tanh": lambda v: v / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (v + 0.044715 * v**3))),
    "silu": lambda v: v / (1 + np.exp(-v)),
}


def error(got, wanted):
    assert got.shape == wanted.shape
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def pack_nibbles(codes, order=range(8)):
    """Along the last axis, eight to an int32."""
    words = codes.reshape(*codes.shape[:-1], -1, 8)[..., list(order)].astype(np.uint32)
    return (words << np.arange(0, 32, 4, dtype=np.uint32)).sum(-1, dtype=np.uint32).view(np.int32)


class Layer:
    def __init__(self, rng, n=72, k=256, group_size=128):
        self.group_size = group_size
        self.codes = rng.integers(0, 16, (n, k), dtype=np.uint8)
        self.scales = (rng.uniform(0.1, 0.3, (n, -(-k // group_size))) / math.sqrt(k)).astype(np.float16)
        self.zeros = rng.integers(5, 12, self.scales.shape, dtype=np.uint8)
        self.values = self.weights(np.arange(k) // group_size)

    def weights(self, groups):
        return self.scales[:, groups].astype(np.float64) * (self.codes.astype(np.float64) - self.zeros[:, groups])

    def source(self):
        return tw.Source.from_codes(self.codes, self.scales, self.zeros, self.group_size)

    def weight(self, device="cpu", **options):
        return tw.Weight(self.source(), device, **options)


def sparse(rng, shape, density=0.02):
    """CSR arrays, and the matrix that they stand for."""
    dense = np.where(rng.random(shape) < density, rng.normal(0, 0.1, shape), 0).astype(np.float16)
    rows, columns = np.nonzero(dense)
    indptr = np.searchsorted(rows, np.arange(shape[0] + 1))
    return (indptr.astype(np.int32), columns.astype(np.int32), dense[rows, columns]), dense.astype(np.float64)
