"""The structs and constants of tilewright.h, which documents them. `tw_linear_attrs` is `LinearAttrs`, and so on.

A struct sets its own `struct_size`. Pointer fields take addresses, and keep nothing alive.
"""

from ctypes import (
    CFUNCTYPE,
    Structure,
    c_char,
    c_char_p,
    c_double,
    c_float,
    c_int32,
    c_int64,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
    sizeof,
)
from typing import Any

OK, ERROR_INVALID, ERROR_UNSUPPORTED, ERROR_OUT_OF_MEMORY = range(4)
ERROR_DEVICE, ERROR_NO_DEVICE, ERROR_NO_PLUGIN, ERROR_INTERNAL = range(4, 8)
DEVICE_CPU, DEVICE_CUDA = 1, 2
TYPE_INT, TYPE_UINT, TYPE_FLOAT, TYPE_BFLOAT, TYPE_BOOL, TYPE_FLOAT8_E4M3, TYPE_FLOAT8_E5M2 = 0, 1, 2, 4, 6, 10, 12
FEATURE_TENSOR_CORES, FEATURE_BF16_TENSOR_CORES = 1, 2
LOG_DEBUG, LOG_INFO, LOG_WARNING, LOG_OFF = range(1, 5)
CONTEXT_CPU_STREAMS = 1
FORMAT_CODES, FORMAT_GPTQ_V1, FORMAT_GPTQ_V2, FORMAT_AWQ = range(1, 5)
FORMAT_COMPRESSED_TENSORS, FORMAT_ONNX, FORMAT_GGUF_Q4_0, FORMAT_GGUF_Q4_1, FORMAT_GGUF_Q4_K = range(5, 10)
FORMAT_GGUF_Q5_0, FORMAT_GGUF_Q5_1, FORMAT_GGUF_Q8_0, FORMAT_GGUF_Q2_K, FORMAT_GGUF_Q3_K = range(10, 15)
FORMAT_GGUF_Q5_K, FORMAT_GGUF_Q6_K, FORMAT_GGUF_IQ4_NL, FORMAT_GGUF_IQ4_XS, FORMAT_GGUF_MXFP4 = range(15, 20)
FORMAT_MXFP4, FORMAT_NVFP4, FORMAT_NVFP4_COMPRESSED_TENSORS, FORMAT_NF4, FORMAT_FP8, FORMAT_DENSE = range(20, 26)
GPTQ_WRITER_UNKNOWN, GPTQ_WRITER_GPTQMODEL, GPTQ_WRITER_AUTOGPTQ = range(3)
SOURCE_TRUST_ZEROS = 1
WEIGHT_GATED, WEIGHT_MEASURE_A8 = 1, 2
COMPUTE_DEFAULT, COMPUTE_A16_F16, COMPUTE_A16_BF16, COMPUTE_F32, COMPUTE_A8 = range(5)
COMPUTE_FP8, COMPUTE_FP8_BLOCKS = range(5, 7)
FAMILY_DEFAULT, FAMILY_TUNED, FAMILY_STANDARD, FAMILY_WMMA = range(4)
LAUNCH_OVERLAP = 1
ACTIVATION_NONE, ACTIVATION_RELU, ACTIVATION_LEAKY_RELU = range(3)
ACTIVATION_GELU, ACTIVATION_GELU_TANH, ACTIVATION_SILU, ACTIVATION_CLAMPED_SWIGLU = range(3, 7)
ACTIVATION_SIGMOID, ACTIVATION_RELU_SQUARED, ACTIVATION_TANH_CAP = range(7, 10)
BIAS_PER_COLUMN, BIAS_PER_ROW, BIAS_PER_HEAD = range(3)
EPILOGUE_GATED, EPILOGUE_BIT_MASK = 1, 2
LINEAR_BATCH_INVARIANT = 1
ATTENTION_NON_CAUSAL, ATTENTION_BATCH_INVARIANT = 1, 2
KV_NHD, KV_HND, KV_SPLIT = range(3)
NORM_ONE_PLUS_WEIGHT, NORM_BEFORE_RESIDUAL, NORM_SUBTRACT_MEAN, NORM_SIGMOID_GATE = 1, 2, 4, 8
ROTARY_INTERLEAVED = 1
DELTA_RULE_BATCH_INVARIANT = 1
SCORING_SOFTMAX, SCORING_SIGMOID = range(2)
ROUTE_UNNORMALIZED, ROUTE_GROUPS_BY_BEST, ROUTE_BATCH_INVARIANT = 1, 2, 4
STACK_GATED, STACK_INTERLEAVED, STACK_ONE_SOURCE = 1, 2, 4
EXPERT_BATCH_INVARIANT = 1
SELECT_RESIDUALS, SELECT_OUTLIERS = range(2)
QUANTIZE_NO_CLIPPING = 1

LogCallback = CFUNCTYPE(None, c_void_p, c_int32, c_char_p)


def _of(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Error(Structure):
    _fields_ = _of(c_char * 2048, "message")


class Device(Structure):
    _fields_ = _of(c_int32, "type id")


class Dtype(Structure):
    _fields_ = _of(c_uint8, "code bits") + _of(c_uint16, "lanes")


class Tensor(Structure):
    _fields_ = (
        _of(c_void_p, "data")
        + _of(Device, "device")
        + _of(c_int32, "ndim")
        + _of(Dtype, "dtype")
        + _of(c_void_p, "shape strides")
        + _of(c_uint64, "byte_offset")
    )


class Sized(Structure):
    """A struct that may grow. Its fields are given by name."""

    __slots__ = ()  # Here and below, so that a misspelt field is an error.

    def __init__(self, **fields: Any) -> None:
        Structure.__init__(self, sizeof(self), **fields)


_SIZE = _of(c_uint32, "struct_size")
_HEAD = _of(c_uint32, "struct_size flags")
_MEMORY = _of(c_void_p, "memory") + _of(c_uint64, "memory_size") + _of(c_void_p, "stream")
_BOUNDS = _of(c_int64, "max_m max_batches")


class DeviceInfo(Sized):
    __slots__ = ()
    _fields_ = (
        _SIZE
        + _of(c_int32, "compute_capability processors driver_version")
        + _of(c_uint64, "memory_size")
        + _of(c_char * 128, "name")
        + _of(c_uint64, "features")
    )


class ContextAttrs(Sized):
    __slots__ = ()
    _fields_ = (
        _HEAD
        + _of(Device, "device")
        + _of(c_char_p, "plugin_dir plugin")
        + _of(c_int32, "threads log_level")
        + _of(LogCallback, "log_callback")
        + _of(c_void_p, "log_user_data")
    )


class ContextInfo(Sized):
    __slots__ = ()
    _fields_ = _SIZE + _of(c_int32, "threads") + _of(Device, "device") + _of(c_char * 32, "plugin")


class WeightSource(Sized):
    __slots__ = ()
    _fields_ = (
        _HEAD
        + _of(c_int32, "format gptq_writer")
        + _of(c_int64, "n k group_size")
        + _of(c_void_p, "codes scales zeros offsets group_index")
        + _of(c_int64, "n_begin n_count k_begin k_count bits")
        + _of(c_void_p, "global_scale levels nested_levels nested_scales")
        + _of(c_double, "nested_offset")
    )


class WeightAttrs(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(c_void_p, "sources") + _of(c_int64, "source_count") + _MEMORY


class WeightInfo(Sized):
    __slots__ = ()
    _fields_ = (
        _HEAD + _of(Device, "device") + _of(c_int64, "n k") + _of(c_uint64, "memory_size") + _of(c_double, "a8_error")
    )


class DequantizeAttrs(Sized):
    __slots__ = ()
    _fields_ = _SIZE + _of(c_int32, "compute") + _of(c_void_p, "ortho ortho_alpha")


class OrthoAttrs(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(c_void_p, "row_starts columns values") + _MEMORY


class OrthoInfo(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(c_int64, "entries") + _of(c_uint64, "memory_size")


class PlanInfo(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _BOUNDS + _of(c_uint64, "workspace_size")


class KernelInfo(Sized):
    __slots__ = ()
    _fields_ = _SIZE + _of(c_int32, "family") + _of(c_int64, "candidates") + _of(c_char * 96, "name")


class Launch(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(c_void_p, "stream workspace") + _of(c_uint64, "workspace_size")


class EpilogueAttrs(Sized):
    __slots__ = ()
    _fields_ = (
        _HEAD
        + _of(c_int32, "activation")
        + _of(c_float, "leaky_slope")
        + _of(c_int32, "bias_kind")
        + _of(c_float, "dropout")
        + _of(c_int64, "head_size")
        + _of(c_double, "cap")
    )


class EpilogueTensors(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(c_void_p, "x y bias residual alpha beta rng mask")


class EpilogueBackwardTensors(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(c_void_p, "y_gradient x bias alpha rng mask x_gradient bias_gradient")


class LinearAttrs(Sized):
    __slots__ = ()
    _fields_ = (
        _HEAD
        + _BOUNDS
        + _of(c_int32, "compute family")
        + _of(c_void_p, "epilogue")
        + _of(c_char_p, "kernel")
        + _of(c_double, "norm_epsilon")
    )


class LinearTensors(Sized):
    __slots__ = ()
    _fields_ = (
        _HEAD
        + _of(c_void_p, "x weight dense_weight y bias residual alpha beta rng mask")
        + _of(c_void_p, "ortho ortho_alpha x_scales smoothing norm_weight next_weight")
    )


class LinearBackwardAttrs(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(c_int64, "max_m")


class LinearBackwardTensors(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(c_void_p, "y_gradient weight x_gradient ortho ortho_alpha")


class QuantizeRowsAttrs(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _BOUNDS


class QuantizeRowsTensors(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(c_void_p, "x x_scales smoothing y y_scales")


class CopyAttrs(Sized):
    __slots__ = ()
    _fields_ = _HEAD


class CopyTensors(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(c_void_p, "x y")


class KvWriteAttrs(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(c_int64, "layout")


class KvWriteTensors(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(c_void_p, "key value key_cache value_cache slots key_scale value_scale skipped")


class KvCopyAttrs(Sized):
    __slots__ = ()
    _fields_ = _HEAD


class KvCopyTensors(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(c_void_p, "key_cache value_cache pairs skipped")


class AttentionAttrs(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(c_int64, "layout window") + _of(c_double, "scale softcap")


class AttentionTensors(Sized):
    __slots__ = ()
    _fields_ = (
        _HEAD
        + _of(c_void_p, "query key_cache value_cache block_table seq_lens query_starts y")
        + _of(c_void_p, "key_scale value_scale log_sum_exp sinks mask skipped")
    )


class GatherAttrs(Sized):
    __slots__ = ()
    _fields_ = _HEAD


class GatherTensors(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(c_void_p, "x indices y skipped weight")


class RmsNormAttrs(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(c_double, "epsilon scale")


class RmsNormTensors(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(c_void_p, "x y weight residual sum bias gate")


class GateAttrs(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(c_int64, "activation")


class GateTensors(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(c_void_p, "x gate y residual")


class RotaryAttrs(Sized):
    __slots__ = ()
    _fields_ = _HEAD


class RotaryTensors(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(c_void_p, "query key positions cosines sines skipped")


class RotaryWriteAttrs(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(c_int64, "layout") + _of(c_double, "norm_epsilon")


class RotaryWriteTensors(Sized):
    __slots__ = ()
    _fields_ = (
        _HEAD
        + _of(c_void_p, "query key value positions cosines sines key_cache value_cache slots key_scale value_scale")
        + _of(c_void_p, "query_norm_weight key_norm_weight skipped")
    )


class ArgmaxAttrs(Sized):
    __slots__ = ()
    _fields_ = _HEAD


class ArgmaxTensors(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(c_void_p, "x indices")


class SampleAttrs(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(c_int64, "max_m")


class SampleTensors(Sized):
    __slots__ = ()
    _fields_ = (
        _HEAD
        + _of(c_void_p, "logits tokens temperature top_k top_p min_p repetition_penalty history allowed")
        + _of(c_void_p, "seed offset log_probabilities skipped")
    )


class CausalConvAttrs(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(c_int64, "activation")


class CausalConvTensors(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(c_void_p, "x weight states slots query_starts y seq_lens bias skipped")


class DeltaRuleAttrs(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(c_int64, "max_m") + _of(c_double, "scale")


class DeltaRuleTensors(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(c_void_p, "query key value a b states slots query_starts y seq_lens a_log dt_bias skipped")


class RouteAttrs(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(c_int64, "scoring groups kept_groups") + _of(c_double, "scale") + _of(c_int64, "max_m")


class RouteTensors(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(c_void_p, "logits ids weights choice_bias x router router_bias")


class StackAttrs(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(c_int64, "experts") + _of(c_void_p, "sources up_sources") + _MEMORY


class StackInfo(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(Device, "device") + _of(c_int64, "experts n k") + _of(c_uint64, "memory_size")


class ExpertAttrs(Sized):
    __slots__ = ()
    _fields_ = (
        _HEAD
        + _of(c_int64, "max_m")
        + _of(c_int32, "compute family activation")
        + _of(c_float, "leaky_slope")
        + _of(c_double, "limit")
        + _of(c_char_p, "kernel")
    )


class MoeTensors(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(c_void_p, "x ids weights up down y up_bias down_bias residual skipped")


class GroupedLinearTensors(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(c_void_p, "x offsets stack y bias")


class StatisticsArgs(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(c_void_p, "matrix statistics stream")


class CalibrateArgs(Sized):
    __slots__ = ()
    _fields_ = (
        _HEAD
        + _of(c_void_p, "x_statistics weight_statistics")
        + _of(c_double, "strength")
        + _of(c_void_p, "smoothing x_scale")
    )


class QuantizeWeightArgs(Sized):
    __slots__ = ()
    _fields_ = (
        _HEAD
        + _of(c_void_p, "matrix")
        + _of(c_int64, "group_size selection")
        + _of(c_void_p, "x_statistics smoothing codes scales zeros row_starts columns values stream")
    )


class QuantizeWeightInfo(Sized):
    __slots__ = ()
    _fields_ = _HEAD + _of(c_double, "error base_error")
