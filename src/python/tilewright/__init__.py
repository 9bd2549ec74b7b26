"""4-bit GPU kernels for NumPy, PyTorch, CuPy and JAX arrays.

Host arrays run on the CPU plugin. CUDA arrays run on their GPU and their framework's current stream, without a copy.
Results have the type of the first array. What the library refuses raises `Error`.
"""

from . import abi
from ._attention import paged_attention
from ._context import Context, devices
from ._copies import copy, kv_copy, kv_write
from ._epilogue import epilogue, epilogue_backward
from ._event import Event
from ._experts import Experts, Stack
from ._glue import argmax, gather, rotary, rotary_write
from ._graph import Graph
from ._library import Error, include_dir, library_path, version
from ._linear import linear, quantize_rows
from ._linear_backward import linear_backward
from ._moe import grouped_linear, moe, route
from ._norms import gate, layer_norm, rms_norm
from ._plan import Plan
from ._quantizer import Quantized, calibrate, quantize, quantize_arrays
from ._recurrent import causal_conv, delta_rule
from ._sample import sample
from ._source import Source
from ._tensor import Tensor
from ._weight import Ortho, Weight

__version__ = version()

__all__ = [
    "Context",
    "Error",
    "Event",
    "Experts",
    "Graph",
    "Ortho",
    "Plan",
    "Quantized",
    "Source",
    "Stack",
    "Tensor",
    "Weight",
    "abi",
    "argmax",
    "calibrate",
    "causal_conv",
    "copy",
    "delta_rule",
    "devices",
    "epilogue",
    "epilogue_backward",
    "gate",
    "gather",
    "grouped_linear",
    "include_dir",
    "kv_copy",
    "kv_write",
    "layer_norm",
    "library_path",
    "linear",
    "linear_backward",
    "moe",
    "paged_attention",
    "quantize",
    "quantize_arrays",
    "quantize_rows",
    "rms_norm",
    "rotary",
    "rotary_write",
    "route",
    "sample",
]
