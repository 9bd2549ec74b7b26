"""The sequential part of GPTQ: a block of columns in turn, for all rows of a batch of matrices at once.

NumPy takes a dozen calls for each column. On a GPU those would be launches, so there one kernel takes the whole block.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Array, Arrays
from .grids import nearest

BLOCK = 64  # Columns.
_THREADS = 64
# A thread has one row of one matrix. It reads no error that another thread writes.
KERNEL = """
extern "C" __global__ void round_columns(const float* feedback, const float* carried, const float* scales,
    const float* zeros, const float* limits, float* errors, float* codes, float* entries, int columns, int rows) {
  const int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  const long long first = (long long)blockIdx.y * columns;
  for (long long turn = first; turn < first + columns; ++turn) {
    const long long at = turn * rows + row;
    float wanted = errors[at] + carried[at];
    for (int before = 0; before < turn - first; ++before)
      wanted += feedback[turn * columns + before] * errors[(first + before) * rows + row];
    const float code = fminf(fmaxf(rintf(wanted / scales[at]), -zeros[at]), 15 - zeros[at]);
    const float rest = wanted - code * scales[at];
    codes[at] = code;
    entries[at] = rest * rest > limits[at] ? rest : 0;
    errors[at] -= code * scales[at] + entries[at];
  }
}
"""


class Block(NamedTuple):
    """Arrays [matrices, columns, N], in the order of the kernel's arguments."""

    feedback: Array  # [matrices, columns, columns]: the share of each earlier column's error that a column takes on.
    carried: Array  # What it takes on from other blocks.
    scales: Array
    zeros: Array
    limits: Array  # A weight gets an Ortho entry if the square of its rounding error is larger.
    weights: Array


class Result(NamedTuple):
    errors: Array  # The weights less their new values.
    codes: Array  # Less their zero points.
    entries: Array  # Mostly 0.


@functools.cache
def _kernel(cupy: Any) -> Any:
    return cupy.RawKernel(KERNEL, "round_columns")


def round_columns(arrays: Arrays, block: Block) -> Result:
    xp, (matrices, columns, rows) = arrays.xp, block.weights.shape
    feedback, carried, scales, zeros, limits = given = [xp.ascontiguousarray(array, "float32") for array in block[:-1]]
    errors = xp.array(block.weights, "float32", order="C")
    _, codes, entries = result = Result(errors, xp.empty_like(errors), xp.empty_like(errors))
    if arrays.on_gpu:
        grid, sizes = (-(-rows // _THREADS), matrices), (np.int32(columns), np.int32(rows))
        _kernel(xp)(grid, (_THREADS,), (*given, *result, *sizes))
        return result
    for turn in range(columns):
        wanted = errors[:, turn] + carried[:, turn] + (feedback[:, turn, None, :turn] @ errors[:, :turn])[:, 0]
        codes[:, turn] = nearest(arrays, wanted / scales[:, turn], zeros[:, turn])
        rounded = codes[:, turn] * scales[:, turn]
        rest = wanted - rounded
        entries[:, turn] = rest * (rest * rest > limits[:, turn])
        errors[:, turn] -= rounded + entries[:, turn]
    return result
