/* Tilewright: the GPU kernels of a quantized transformer behind one stable C ABI (C99).
 *
 * Rules that hold for everything in this file:
 *
 * Structs   A struct that starts with `struct_size` may gain fields at its end. Zero it, then set `struct_size` to
 *           its `sizeof`; zero is every field's default. A shorter struct is read as if the missing fields were zero.
 *           A longer one is accepted only if the bytes that this library does not know are zero. A size is a multiple
 *           of 8, up to 4096. Unknown flags and enumerators are TW_ERROR_UNSUPPORTED, so a program can probe for newer
 *           ones. Nothing that a struct points to is kept after the call, unless a field says so.
 * Errors    A call returns TW_OK, or a status and a message in `error`, which may be NULL. A call that refuses its
 *           arguments writes nothing else. The library never exits, aborts or throws.
 * Threads   Every object but an event is immutable, so any number of threads and streams may use it at once.
 *           Destroy an object once the work that uses it has finished; NULL is ignored. Objects may be destroyed in
 *           any order.
 * CUDA      Work runs in the device's primary context, the one that the CUDA runtime and PyTorch use. Every call
 *           leaves the thread's current context as it found it. A `stream` is a CUstream or cudaStream_t, made by
 *           anyone; NULL is CUDA's legacy default stream. On the CPU it is NULL or comes from tw_stream_create, and
 *           work that is not captured is done on return.
 */
#ifndef TILEWRIGHT_TILEWRIGHT_H
#define TILEWRIGHT_TILEWRIGHT_H

#include <stdint.h>

/* NOLINTBEGIN(modernize-*, performance-enum-size): this is C. */

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Version and errors ------------------------------------------------------------------------------------- */

#define TW_VERSION_MAJOR 0
#define TW_VERSION_MINOR 2
#define TW_VERSION_PATCH 0
#define TW_VERSION (TW_VERSION_MAJOR * 1000000 + TW_VERSION_MINOR * 1000 + TW_VERSION_PATCH)

/* The TW_VERSION of the library that is loaded. */
uint32_t tw_version(void);

typedef int32_t tw_status;
enum {
  TW_OK = 0,
  TW_ERROR_INVALID = 1,       /* An argument is wrong, whatever the device. */
  TW_ERROR_UNSUPPORTED = 2,   /* The request makes sense, but is past a limit of this version or this plugin. */
  TW_ERROR_OUT_OF_MEMORY = 3, /* Host or device memory ran out. The context stays usable. */
  TW_ERROR_DEVICE = 4,        /* The driver reported a failure, or is installed but cannot start. */
  TW_ERROR_NO_DEVICE = 5,     /* There is no such device, or no driver. */
  TW_ERROR_NO_PLUGIN = 6,     /* No plugin serves the device. The message lists each candidate and its fault. */
  TW_ERROR_INTERNAL = 7       /* A fault in the library. */
};

/* The enumerator's name, such as "TW_ERROR_INVALID". Never NULL; valid for ever. */
const char* tw_status_name(tw_status status);

/* The caller's buffer for a message. It is written only on failure, and never changes size. */
typedef struct tw_error {
  char message[2048]; /* NUL-terminated. Names the argument, its value and what would work. */
} tw_error;

/* ---- Tensors ------------------------------------------------------------------------------------------------ */

enum { TW_DEVICE_CPU = 1, TW_DEVICE_CUDA = 2 };

typedef struct tw_device {
  int32_t type; /* TW_DEVICE_*. A tensor may also name DLPack's pinned host memory (3) or managed memory (13). */
  int32_t id;   /* The CUDA device ordinal; 0 for the CPU. */
} tw_device;

enum {
  TW_TYPE_INT = 0,
  TW_TYPE_UINT = 1,
  TW_TYPE_FLOAT = 2,
  TW_TYPE_BFLOAT = 4,
  TW_TYPE_BOOL = 6,
  TW_TYPE_FLOAT8_E4M3 = 10, /* DLPack's e4m3fn: up to 448, with no infinity. */
  TW_TYPE_FLOAT8_E5M2 = 12
};

/* "A float type" below means FP16 {TW_TYPE_FLOAT, 16, 1}, BF16 {TW_TYPE_BFLOAT, 16, 1} or FP32. */
typedef struct tw_dtype {
  uint8_t code;   /* TW_TYPE_* */
  uint8_t bits;   /* Of one element. */
  uint16_t lanes; /* Must be 1. */
} tw_dtype;

/* A view of the caller's memory, laid out as DLPack's DLTensor: a pointer to one can be cast to the other.
 * Any address aligned to the element and any strides will do, unless an operation says otherwise. It spans at most 2^60
 * bytes, and its extents other than 0 multiply to at most 2^60.
 *
 * Overlap is judged by strides, not element by element. In a tensor that is written, each stride must clear all that
 * the smaller ones span. Two tensors are apart if one ends before the other starts, or if they take turns as slices of
 * one array with a step of 1 do; other patterns may be refused. Where an output "may be" an input, the two have the
 * same address, type and strides. */
typedef struct tw_tensor {
  void* data;             /* May be NULL if the tensor has no elements. */
  tw_device device;       /* Where `data` lives. */
  int32_t ndim;           /* The number of dimensions, at most 8; 0 for a scalar. */
  tw_dtype dtype;         /* The element type. */
  const int64_t* shape;   /* `ndim` extents, in host memory. */
  const int64_t* strides; /* `ndim` strides in elements, in host memory. NULL: compact and row-major. */
  uint64_t byte_offset;   /* Added to `data`. */
} tw_tensor;

/* ---- Devices and contexts ----------------------------------------------------------------------------------- */

enum {
  TW_FEATURE_TENSOR_CORES = 1,     /* It runs FP16 MMAs, and so the tuned and wmma families. */
  TW_FEATURE_BF16_TENSOR_CORES = 2 /* BF16 ones too. Without, BF16 is scaled into FP16 row by row, keeping its range. */
};

/* Filled by the library, up to the `struct_size` that the caller has set. So are the other `_info` structs. */
typedef struct tw_device_info {
  uint32_t struct_size;
  int32_t compute_capability; /* 10 x major + minor, such as 90; 0 for the CPU. */
  int32_t processors;         /* Streaming multiprocessors, or the CPUs that this process may use. */
  int32_t driver_version;     /* The newest CUDA that the driver supports, as 1000 x major + 10 x minor; CPU: 0. */
  uint64_t memory_size;       /* In bytes. */
  char name[128];             /* NUL-terminated. */
  uint64_t features;          /* TW_FEATURE_* */
} tw_device_info;

/* Counts the devices of a TW_DEVICE_* type. A machine without an NVIDIA driver has no CUDA device: that is TW_OK.
 * A driver that cannot start is TW_ERROR_DEVICE. */
tw_status tw_device_count(int32_t device_type, int32_t* count, tw_error* error);
tw_status tw_device_get_info(const tw_device* device, tw_device_info* info, tw_error* error);

enum { TW_LOG_DEBUG = 1, TW_LOG_INFO = 2, TW_LOG_WARNING = 3, TW_LOG_OFF = 4 };

/* Called on the thread of the call that logs, one message at a time for each context. `message` is valid until it
 * returns. It must not call the library. */
typedef void (*tw_log_callback)(void* user_data, int32_t level, const char* message);

enum {
  /* tw_stream_create gives streams that can be captured on the CPU too, as it always does on a GPU. */
  TW_CONTEXT_CPU_STREAMS = 1
};

typedef struct tw_context_attrs {
  uint32_t struct_size;
  uint32_t flags;               /* TW_CONTEXT_* */
  tw_device device;             /* Default: the first GPU that a plugin serves. The CPU only if the machine has no
                                   GPU or no driver, or `plugin_dir` no GPU plugin. */
  const char* plugin_dir;       /* An absolute path. Default: the folder `tilewright` beside the library. */
  const char* plugin;           /* Forces a plugin, such as "sm_90" or "cpu". Default: the environment's TW_PLUGIN
                                   (which leaves a context for TW_DEVICE_CPU alone), else the best for the device. */
  int32_t threads;              /* Host threads for weight import and the CPU plugin, at most 1024.
                                   Default: one for each CPU that this process may use. */
  int32_t log_level;            /* The least TW_LOG_* level that is logged. Default: the environment's TW_LOG (debug,
                                   info, warning or off), else warning with a callback and off without one. */
  tw_log_callback log_callback; /* Kept while the context or anything made from it lives. Default: standard error. */
  void* log_user_data;          /* Handed to the callback. */
} tw_context_attrs;

/* One device and the plugin that serves it. For several GPUs, make one each. */
typedef struct tw_context tw_context;

typedef struct tw_context_info {
  uint32_t struct_size;
  int32_t threads;  /* Host threads in use. */
  tw_device device; /* What tensors of this context must name. */
  char plugin[32];  /* NUL-terminated, such as "sm_90". */
} tw_context_info;

/* `attrs` may be NULL for the defaults. */
tw_status tw_context_create(const tw_context_attrs* attrs, tw_context** context, tw_error* error);
tw_status tw_context_get_info(const tw_context* context, tw_context_info* info, tw_error* error);
void tw_context_destroy(tw_context* context);

/* ---- Weights ------------------------------------------------------------------------------------------------ */

/* How a checkpoint stores a matrix of N rows (outputs) and K columns (inputs), in G groups of g columns.
 * weight[n, k] = scale x (code - zero) + offset. Scales have a float type and either sign; absent zeros are 8.
 * Words may be int32 or uint32; nibble i is bits 4i to 4i + 3. A count of words or bytes is rounded up.
 *
 * Formats 1 to 8 give the weight type INT4, unless `bits` is 8. Other types take no Ortho stream, and most have no mode
 * a8 and no wmma family. docs/formats.md has the table. */
enum {
  /* codes uint8 [N, K], each 0 to 15; scales [N, G]; zeros [N, G], of an integer type (0 to 15) or a float type.
   * Or offsets [N, G] of a float type in place of zeros, which are then 0. */
  TW_FORMAT_CODES = 1,
  /* codes (qweight) words [K/8, N]; scales [G, N]; zeros (qzeros) words [G, N/8], stored minus 1. */
  TW_FORMAT_GPTQ_V1 = 2,
  /* The same, with the zeros' true values. */
  TW_FORMAT_GPTQ_V2 = 3,
  /* AWQ's GEMM layout: codes words [K, N/8]; scales [G, N]; zeros words [G, N/8]. */
  TW_FORMAT_AWQ = 4,
  /* pack-quantized: codes (weight_packed) words [N, K/8]; scales [N, G], or one element for the whole matrix;
   * zeros words [N/8, G], or signed int8 shaped like the scales. A group_index that is all -1 counts as absent. */
  TW_FORMAT_COMPRESSED_TENSORS = 5,
  /* MatMulNBits: codes uint8 [N, G, g/2]; scales [N, G]; zeros uint8 [N, G/2], or [N, G] of a float type.
   * Scales and zeros may be flat. */
  TW_FORMAT_ONNX = 6,
  /* codes uint8 [N, K/32 x 18], or flat: GGUF's blocks, which hold their scales. K is a multiple of 32, and the last
   * stride 1. */
  TW_FORMAT_GGUF_Q4_0 = 7,
  /* The same, in blocks of 20 bytes that hold scales and offsets. */
  TW_FORMAT_GGUF_Q4_1 = 8,
  /* GGUF's other types, in the same way. K is a multiple of 256 for the K types and IQ4_XS, and else of 32. */
  TW_FORMAT_GGUF_Q4_K = 9,
  TW_FORMAT_GGUF_Q5_0 = 10,
  TW_FORMAT_GGUF_Q5_1 = 11,
  TW_FORMAT_GGUF_Q8_0 = 12,
  TW_FORMAT_GGUF_Q2_K = 13,
  TW_FORMAT_GGUF_Q3_K = 14,
  TW_FORMAT_GGUF_Q5_K = 15,
  TW_FORMAT_GGUF_Q6_K = 16,
  TW_FORMAT_GGUF_IQ4_NL = 17,
  TW_FORMAT_GGUF_IQ4_XS = 18,
  TW_FORMAT_GGUF_MXFP4 = 19,
  /* codes uint8 [N, K/2] or [N, K/32, 16]: E2M1, low nibble first. scales uint8 [N, K/32]: E8M0. */
  TW_FORMAT_MXFP4 = 20,
  /* ModelOpt's: codes uint8 [N, K/2] or [N, K/16, 8]; scales E4M3 or its bytes [N, K/16], which are multiplied by
   * global_scale. */
  TW_FORMAT_NVFP4 = 21,
  /* The same, but they are divided by it. */
  TW_FORMAT_NVFP4_COMPRESSED_TENSORS = 22,
  /* bitsandbytes': codes uint8 [NK/2] or [NK/2, 1], high nibble first; scales (absmax) [NK/g], in blocks that may cross
   * rows. g is a power of two, by default 64, and K a multiple of 16. With double quantization, scales are uint8 and
   * stand for nested_levels[scale] x nested_scales[its index / 256] + nested_offset. */
  TW_FORMAT_NF4 = 23,
  /* codes E4M3 or its bytes [N, K], without a NaN; scales of one element, [N], [N, 1], or [N/128, K/128]. */
  TW_FORMAT_FP8 = 24,
  /* codes [N, K] of a float type, finite, of which the weight keeps a copy. No scales, and no group_size. */
  TW_FORMAT_DENSE = 25
};

/* Writers of GPTQ v1 differ in how they store a true zero point of 0. */
enum {
  TW_GPTQ_WRITER_UNKNOWN = 0,   /* Refuses a file in which the difference matters. */
  TW_GPTQ_WRITER_GPTQMODEL = 1, /* Version 0.9 and later. Exact. */
  TW_GPTQ_WRITER_AUTOGPTQ = 2   /* It overwrote the later zeros of that word: see TW_SOURCE_TRUST_ZEROS. */
};

enum {
  /* GPTQ zeros are refused as mislabelled if there are 64 or more and all would be 9 (v1) or all 7 (v2): that is a
   * symmetric checkpoint of the other version. They are refused too if AutoGPTQ overwrote some, which then read as 0.
   * This flag takes them as they are. */
  TW_SOURCE_TRUST_ZEROS = 1
};

/* One matrix of a checkpoint, or a shard of it. Tensors are in host memory or on the context's device. */
typedef struct tw_weight_source {
  uint32_t struct_size;
  uint32_t flags;               /* TW_SOURCE_* */
  int32_t format;               /* TW_FORMAT_*. Required. */
  int32_t gptq_writer;          /* TW_GPTQ_WRITER_*, for TW_FORMAT_GPTQ_V1. */
  int64_t n;                    /* Rows of the whole matrix, 1 to 2^24. Required. */
  int64_t k;                    /* Its columns, 1 to 2^20, with n x k at most 2^38. Required. */
  int64_t group_size;           /* Columns a group: 16 or more, or -1 for one group a row. The last group may be
                                   short. Default: the format's own (GGUF, ONNX), else K / G, if G is 1 or that is
                                   a power of two. With a group_index, that alone decides the groups. */
  const tw_tensor* codes;       /* Required. */
  const tw_tensor* scales;      /* Finite, with G at most 2^20. Required, but absent for GGUF and DENSE. */
  const tw_tensor* zeros;       /* Optional. */
  const tw_tensor* offsets;     /* Optional, for TW_FORMAT_CODES. */
  const tw_tensor* group_index; /* Optional (g_idx, act-order): int32 or int64 [K], each column's group, 0 to G - 1.
                                   Groups may be scattered, uneven or empty. Only for formats 1 to 6. */
  int64_t n_begin;              /* The shard's first row. */
  int64_t n_count;              /* Its rows. Default, only if n_begin is 0: all. */
  int64_t k_begin;              /* The shard's first column, which may lie inside a group. */
  int64_t k_count;              /* Its columns. Default, only if k_begin is 0: all. */
  int64_t bits;                 /* Of a code of GPTQ or compressed-tensors: 4, the default, or 8. A word then holds four
                                   codes or zeros, and absent zeros are 128. compressed-tensors' may be int8 [N, K]. */
  const tw_tensor* global_scale;  /* One positive float element. Required for NVFP4. */
  const tw_tensor* levels;        /* NF4's quant_map [16], which is checked. Optional. */
  const tw_tensor* nested_levels; /* NF4's nested_quant_map [256]. This and the next two are for uint8 scales. */
  const tw_tensor* nested_scales; /* Its nested_absmax. */
  double nested_offset;
} tw_weight_source;

enum {
  /* The first half of the rows is a gate, the second half its up projection. Such a weight is for, and is needed
   * by, an epilogue with TW_EPILOGUE_GATED. */
  TW_WEIGHT_GATED = 1,
  /* Measures `a8_error`, which slows the import. Mode a8 works without. */
  TW_WEIGHT_MEASURE_A8 = 2
};

typedef struct tw_weight_attrs {
  uint32_t struct_size;
  uint32_t flags;                         /* TW_WEIGHT_* */
  const tw_weight_source* const* sources; /* Concatenated along N, in order (Q, K, V; gate, up). Their shards have
                                             the same number of columns; formats, groups and types may differ. Each run
                                             of like sources becomes a part, which takes a launch of its own. The
                                             limits on n hold for the sum. */
  int64_t source_count;                   /* 1 to 4096. */
  void* memory;                           /* Device memory for the packed weight, aligned to 16 bytes, which must
                                             outlive the weight and overlap no source. Default: the library's own. */
  uint64_t memory_size;                   /* Its size in bytes: at least what tw_weight_memory_size reports. */
  void* stream;                           /* Device sources are read and the weight is written after the work
                                             queued here. It must not be capturing a graph. */
} tw_weight_attrs;

/* A quantized matrix on one device, packed in a private layout that may change with any version: do not store it. */
typedef struct tw_weight tw_weight;

typedef struct tw_weight_info {
  uint32_t struct_size;
  uint32_t flags;       /* TW_WEIGHT_* */
  tw_device device;     /* Where it lives. */
  int64_t n;            /* Rows, after sharding and concatenation. */
  int64_t k;            /* Columns, after sharding. */
  uint64_t memory_size; /* Bytes of device memory that it takes. */
  double a8_error;      /* With TW_WEIGHT_MEASURE_A8: the RMS of what mode a8 changes in the weights, over their RMS. */
} tw_weight_info;

/* The type in which activations and weights are multiplied. Sums are FP32, or INT32 in mode a8. */
enum {
  TW_COMPUTE_DEFAULT = 0,  /* That of x: mode a16 for FP16 and BF16, TW_COMPUTE_F32 for FP32, mode a8 for int8. For
                              E4M3, TW_COMPUTE_FP8_BLOCKS if x_scales has several columns, else TW_COMPUTE_FP8. */
  TW_COMPUTE_A16_F16 = 1,  /* Mode a16: x is rounded to FP16, and the weights at most to FP16's precision. */
  TW_COMPUTE_A16_BF16 = 2, /* The same with BF16. */
  TW_COMPUTE_F32 = 3,      /* Neither is rounded. */
  TW_COMPUTE_A8 = 4,       /* Mode a8: x is quantized as by tw_quantize_rows_run, and each row of an INT4 or INT8 weight
                              is rounded to an INT8 grid. K is at most 2^17, and below that for INT8. docs/a8.md gives
                              the arithmetic. */
  TW_COMPUTE_FP8 = 5, /* For FP8 weights, on the CPU and from sm_89 on: x is quantized to E4M3 with a scale for each
                         row. A GPU's sums of 128 products keep about 13 bits. docs/fp8.md gives the arithmetic. */
  TW_COMPUTE_FP8_BLOCKS = 6 /* The same, with a scale for each 128 columns of each row. A shard of a weight whose scales
                               change along K must start at a multiple of 128. */
};

/* A sparse correction to a tw_weight, which is then called its Base. */
typedef struct tw_ortho tw_ortho;

typedef struct tw_dequantize_attrs {
  uint32_t struct_size;
  int32_t compute;       /* TW_COMPUTE_*: the weights that this mode really multiplies by. Default: the exact weights.
                            In mode a16, one that `ortho` corrects may differ from them in its last bit. */
  const tw_ortho* ortho; /* Is added, times `ortho_alpha`. Optional. */
  const tw_tensor* ortho_alpha; /* One finite FP32 element in host memory. Default: 1. */
} tw_dequantize_attrs;

/* The bytes that tw_weight_create needs for these sources; `memory` and `memory_size` are not looked at. */
tw_status tw_weight_memory_size(const tw_context* context, const tw_weight_attrs* attrs, uint64_t* size,
                                tw_error* error);
/* Imports exactly. On return the weight is ready on every stream, and the sources are no longer needed. */
tw_status tw_weight_create(const tw_context* context, const tw_weight_attrs* attrs, tw_weight** weight,
                           tw_error* error);
tw_status tw_weight_get_info(const tw_weight* weight, tw_weight_info* info, tw_error* error);
/* Writes the weights, in the sources' order, to `out`: FP32 [N, K] in host memory, which overlaps neither the weight
 * nor its stream. Blocks. `attrs` may be NULL. */
tw_status tw_weight_dequantize(const tw_weight* weight, const tw_dequantize_attrs* attrs, const tw_tensor* out,
                               tw_error* error);
void tw_weight_destroy(tw_weight* weight);

/* ---- The Ortho stream: weight = Base + ortho_alpha x Ortho -------------------------------------------------- */

/* CSR over the weight's own [N, K], after sharding and concatenation, with E entries: 0 to 2^30, in any pattern.
 * Tensors are in host memory or on the weight's device. */
typedef struct tw_ortho_attrs {
  uint32_t struct_size;
  uint32_t flags;              /* None is defined. */
  const tw_tensor* row_starts; /* int32 or int64 [N + 1], which rise or stay from 0 to E. Required. */
  const tw_tensor* columns;    /* int32 or int64 [E], in any order, but none twice in a row. Required. */
  const tw_tensor* values;     /* [E] of a float type, finite. Required. */
  void* memory;                /* These three are as in tw_weight_attrs. */
  uint64_t memory_size;
  void* stream;
} tw_ortho_attrs;

typedef struct tw_ortho_info {
  uint32_t struct_size;
  uint32_t flags;       /* None is defined. */
  int64_t entries;      /* E. */
  uint64_t memory_size; /* Bytes of device memory that it takes. */
} tw_ortho_info;

/* The bytes that tw_ortho_create needs; `memory` and `memory_size` are not looked at. */
tw_status tw_ortho_memory_size(const tw_weight* weight, const tw_ortho_attrs* attrs, uint64_t* size, tw_error* error);
/* Imports exactly, and leaves the weight as it is. The stream serves this weight, and others on its device with the
 * same shape, groups, act-order and TW_WEIGHT_GATED. Its layout is private, as a weight's is. */
tw_status tw_ortho_create(const tw_weight* weight, const tw_ortho_attrs* attrs, tw_ortho** ortho, tw_error* error);
tw_status tw_ortho_get_info(const tw_ortho* ortho, tw_ortho_info* info, tw_error* error);
void tw_ortho_destroy(tw_ortho* ortho);

/* ---- Plans and launches ------------------------------------------------------------------------------------- */

/* An operation made ready for one device: kernels are loaded and chosen. It holds no tensor and no device memory. */
typedef struct tw_plan tw_plan;

typedef struct tw_plan_info {
  uint32_t struct_size;
  uint32_t flags;          /* None is defined. */
  int64_t max_m;           /* The plan serves every M from 0 to this. */
  int64_t max_batches;     /* And every B from 0 to this. */
  uint64_t workspace_size; /* Bytes of workspace that each run needs. */
} tw_plan_info;

enum {
  TW_FAMILY_DEFAULT = 0,  /* In attrs: whichever is fastest. */
  TW_FAMILY_TUNED = 1,    /* Tensor cores, by the architecture's own instructions. */
  TW_FAMILY_STANDARD = 2, /* No tensor cores. The only family for TW_COMPUTE_F32, and on the CPU. */
  TW_FAMILY_WMMA = 3      /* Tensor cores, by the portable WMMA API. */
};

typedef struct tw_kernel_info {
  uint32_t struct_size;
  int32_t family;     /* TW_FAMILY_* */
  int64_t candidates; /* How many kernels the plan could use for this M. */
  char name[96];      /* NUL-terminated. Names belong to one build: they may change with any version. */
} tw_kernel_info;

tw_status tw_plan_get_info(const tw_plan* plan, tw_plan_info* info, tw_error* error);
/* Describes the kernel that a run of `m` rows uses (`rank` 0) or the next best ones (up to `candidates` - 1). That run
 * has `max_batches` batches, strides like those that were planned with, and no `ortho`. For a weight of several parts
 * it describes the part with the most rows, and `attrs.kernel` applies to that alone. */
tw_status tw_plan_get_kernel(const tw_plan* plan, int64_t m, int64_t rank, tw_kernel_info* info, tw_error* error);
void tw_plan_destroy(tw_plan* plan);

enum {
  /* Lets the run start, and fetch its weight, before the preceding kernel of the stream has ended (programmatic
   * dependent launch). The caller promises that this kernel writes neither the weight, packed or dense, nor its Ortho
   * stream: leave it off where `dense_weight` is that kernel's output. Everything else stays in stream order. It is a
   * permission: a device that cannot overlap runs in plain order. */
  TW_LAUNCH_OVERLAP = 1
};

/* Where and how one run happens. A run only enqueues: it neither allocates nor synchronises, so even the first one
 * can be captured in a CUDA graph. */
typedef struct tw_launch {
  uint32_t struct_size;
  uint32_t flags;          /* TW_LAUNCH_* */
  void* stream;            /* The stream to enqueue on. */
  void* workspace;         /* Scratch memory on the device, of any alignment and content, that overlaps no tensor.
                              Runs that may execute at the same time need one each. */
  uint64_t workspace_size; /* Its size in bytes: at least the plan's `workspace_size`. */
} tw_launch;

/* ---- The epilogue --------------------------------------------------------------------------------------------
 *
 *   v = activation(v + bias)              gated: activation(gate + its bias) x (up + its bias)
 *   v = keep ? v / (1 - dropout) : 0
 *   y = alpha x v + beta x y + residual   all in FP32, rounded once
 *
 * Dropout has no state. Element i of y, counted in row-major order, takes the 16-bit lane i mod 8 (low half of word 0
 * first) of Philox4x32-10 with the key (seed low, seed high) and the counter (i / 8 low, i / 8 high, offset low,
 * offset high). It is kept if that lane is at least dropout x 65536, rounded to nearest. */

enum {
  TW_ACTIVATION_NONE = 0,
  TW_ACTIVATION_RELU = 1,
  TW_ACTIVATION_LEAKY_RELU = 2,
  TW_ACTIVATION_GELU = 3, /* The exact one, by erf. */
  TW_ACTIVATION_GELU_TANH = 4,
  TW_ACTIVATION_SILU = 5,
  TW_ACTIVATION_CLAMPED_SWIGLU = 6, /* gpt-oss's. Only for a gated stack of experts: see tw_expert_attrs. */
  TW_ACTIVATION_SIGMOID = 7,
  TW_ACTIVATION_RELU_SQUARED = 8,
  TW_ACTIVATION_TANH_CAP = 9 /* cap x tanh(v / cap). Only where the attrs have a `cap`. */
};

/* What the bias is indexed by. N counts the columns before gating: the gate's, then the up projection's. */
enum {
  TW_BIAS_PER_COLUMN = 0, /* [N] */
  TW_BIAS_PER_ROW = 1,    /* [M] */
  TW_BIAS_PER_HEAD = 2    /* [N / head_size] */
};

enum {
  TW_EPILOGUE_GATED = 1,   /* y has N / 2 columns: column j comes from the gate j and the up column N / 2 + j.
                              A tw_weight needs TW_WEIGHT_GATED for it, and a dense one an even N. */
  TW_EPILOGUE_BIT_MASK = 2 /* The mask has a bit for each element, not a byte. */
};

typedef struct tw_epilogue_attrs {
  uint32_t struct_size;
  uint32_t flags;     /* TW_EPILOGUE_* */
  int32_t activation; /* TW_ACTIVATION_* */
  float leaky_slope;  /* The factor for negative inputs of TW_ACTIVATION_LEAKY_RELU, finite. Default: 0.01. */
  int32_t bias_kind;  /* TW_BIAS_* */
  float dropout;      /* The probability of dropping an element, 0 to 1. */
  int64_t head_size;  /* Columns a head, for TW_BIAS_PER_HEAD. It divides N. */
  double cap;         /* From 2^-20 to 2^20. Required for TW_ACTIVATION_TANH_CAP. */
} tw_epilogue_attrs;

/* Tensors are on the context's device. `alpha`, `beta` and `rng` may be in host memory too: then they are read during
 * the call. On a GPU they are read when the kernel runs, so a replayed graph sees new values.
 *
 * y and the mask overlap neither themselves nor any other tensor, except that y may be the residual, x or, if gated,
 * the first half of x's columns.
 *
 * Batches: x, y, the residual and the mask may all have a first dimension B, which may be 0. The bias may then have it
 * too; without it, or with a stride of 0, it serves every batch. B x M is at most 2^30, and B x M x N at most 2^38. */
typedef struct tw_epilogue_tensors {
  uint32_t struct_size;
  uint32_t flags;            /* None is defined. */
  const tw_tensor* x;        /* [M, N] of a float type, with N from 1 to 2^30. M may be 0. Required. */
  const tw_tensor* y;        /* [M, N], or [M, N / 2] if gated, of a float type. Required. */
  const tw_tensor* bias;     /* Of a float type; see TW_BIAS_*. Optional. */
  const tw_tensor* residual; /* Shaped like y, of a float type. Optional. */
  const tw_tensor* alpha;    /* One FP32 element. Default: 1. */
  const tw_tensor* beta;     /* One FP32 element. Default: 0. At 0, y is not read. */
  const tw_tensor* rng;      /* int64 or uint64 [2]: seed and offset. Required if dropout is above 0, else unused. */
  const tw_tensor* mask;     /* Output, 1 = kept: uint8 or bool, shaped like y. With TW_EPILOGUE_BIT_MASK, uint8
                                [M, columns / 8 rounded up]: column j is bit j mod 8, spare bits are 0. Optional. */
} tw_epilogue_tensors;

/* The epilogue alone, on v = x. Plans for tensors like these, whose `data` is not looked at. A run may bring any M and
 * B, any addresses and strides, and other optional tensors. N and the types of x and y stay as planned. `attrs` may be
 * NULL for the defaults. */
tw_status tw_epilogue_plan(const tw_context* context, const tw_epilogue_attrs* attrs,
                           const tw_epilogue_tensors* tensors, tw_plan** plan, tw_error* error);
tw_status tw_epilogue_run(const tw_plan* plan, const tw_epilogue_tensors* tensors, const tw_launch* launch,
                          tw_error* error);

/* Inputs are shaped, placed and limited as in tw_epilogue_tensors, and are those of the forward run. The outputs, of
 * which one at least is required, overlap nothing, except that `x_gradient` may be `x` or `y_gradient`. */
typedef struct tw_epilogue_backward_tensors {
  uint32_t struct_size;
  uint32_t flags;                 /* None is defined. */
  const tw_tensor* y_gradient;    /* Shaped like y, of a float type. Required. */
  const tw_tensor* x;             /* Required if there is an activation or a gate. */
  const tw_tensor* bias;          /* Optional. */
  const tw_tensor* alpha;         /* Default: 1. */
  const tw_tensor* rng;           /* This or `mask` is required if dropout is above 0. Not both. */
  const tw_tensor* mask;          /* As the forward run wrote it. */
  const tw_tensor* x_gradient;    /* Output: shaped like x, of a float type. */
  const tw_tensor* bias_gradient; /* Output: shaped like the bias, of a float type. It is the sum of the unrounded
                                     x_gradient over all that each element was added to, in a fixed order. */
} tw_epilogue_backward_tensors;

/* With the attrs of the forward plan. The residual's gradient is `y_gradient` itself, and the old y's is beta times
 * that. At 0, the slope of a ReLU, leaky or not, is that of its negative side. N and the type of `y_gradient` stay as
 * planned. */
tw_status tw_epilogue_backward_plan(const tw_context* context, const tw_epilogue_attrs* attrs,
                                    const tw_epilogue_backward_tensors* tensors, tw_plan** plan, tw_error* error);
tw_status tw_epilogue_backward_run(const tw_plan* plan, const tw_epilogue_backward_tensors* tensors,
                                   const tw_launch* launch, tw_error* error);

/* ---- Linear: y = epilogue(x . weight^T) --------------------------------------------------------------------- */

enum {
  /* A row's bits do not depend on M, B or the other rows, but for dropout, which follows its place in y. It may be
   * slower. Without it, the same inputs still give the same bits on one build, plugin and GPU model. */
  TW_LINEAR_BATCH_INVARIANT = 1
};

typedef struct tw_linear_attrs {
  uint32_t struct_size;
  uint32_t flags;                    /* TW_LINEAR_* */
  int64_t max_m;                     /* The largest M that a run may have. Default: that of x. */
  int64_t max_batches;               /* The largest B. Default: that of x, or 1. The two multiply to at most 2^30,
                                        and with N to at most 2^38. */
  int32_t compute;                   /* TW_COMPUTE_* */
  int32_t family;                    /* TW_FAMILY_* */
  const tw_epilogue_attrs* epilogue; /* Default: no activation and no dropout. */
  const char* kernel;                /* A name from tw_plan_get_kernel, to use for every M. Default: the best. */
  double norm_epsilon;               /* For `norm_weight`, as in tw_rms_norm_attrs. */
} tw_linear_attrs;

/* Tensors are on the context's device. `alpha`, `beta`, `rng`, `ortho_alpha` and `x_scales` of one element may be in
 * host memory too: then they are read during the call. On a GPU they are read when the kernel runs, so a replayed
 * graph sees new values.
 *
 * y and the mask overlap neither themselves nor any other tensor, except that the residual may be y itself.
 * x and a dense weight may be copied through the workspace. A GPU reads them in place if they have the type that is
 * multiplied, and strides as a compact, 16-byte-aligned matrix or a slice of one has, with rows of whole 16 bytes.
 *
 * Batches: x, y, the residual and the mask may all have a first dimension B, which may be 0. A dense weight, the
 * bias and `x_scales` may then have it too; without it, or with a stride of 0, they serve every batch. */
typedef struct tw_linear_tensors {
  uint32_t struct_size;
  uint32_t flags;                /* None is defined. */
  const tw_tensor* x;            /* [M, K] of a float type, or int8 or E4M3 with x_scales. M may be 0. Required. */
  const tw_weight* weight;       /* [N, K]. This or `dense_weight` is required. */
  const tw_tensor* dense_weight; /* [N, K] of a float type, with the limits of a tw_weight_source's n and k. */
  const tw_tensor* y;            /* [M, N], or [M, N / 2] if gated, of a float type. Required. */
  const tw_tensor* bias;         /* This and the next five are as in tw_epilogue_tensors. */
  const tw_tensor* residual;
  const tw_tensor* alpha;
  const tw_tensor* beta;
  const tw_tensor* rng;
  const tw_tensor* mask;
  const tw_ortho* ortho;        /* A correction to `weight`. Optional. */
  const tw_tensor* ortho_alpha; /* One FP32 element. Default: 1. At 0, y has the bits that it has without `ortho`; in
                                    host memory, that costs no time either. */
  const tw_tensor* x_scales;    /* FP32 [M], [M, 1] or one element. An int8 or E4M3 x needs them, and stands for itself
                                       times its scale. For a float x they are as in tw_quantize_rows_tensors.
                                       TW_COMPUTE_FP8_BLOCKS takes them only for an E4M3 x: [M, K/128 rounded up] on
                                       the device. That and [M, 1] have B if x has. */
  const tw_tensor* smoothing;   /* [K] of a float type, by which a float x is divided first, in any mode. Optional. */
  const tw_tensor* norm_weight; /* [K] of a float type. Before all else, each row of a float x becomes its RMSNorm with
                                   this weight, in FP32. That takes no launch of its own where a GPU copies x anyway:
                                   to quantize it, to smooth it, or for act-order. Optional. */
  const tw_weight* next_weight; /* A hint that changes no result: the weight of the next product on the stream. An
                                   overlapped run of few rows may fetch a part of it into L2 while memory is idle. So
                                   it must outlive the run, and any graph that holds the run. Optional. */
} tw_linear_tensors;

/* Plans for tensors like these, whose `data` is not looked at. `attrs` may be NULL for the defaults.
 *
 * A run may bring any M and B up to their bounds, any addresses and strides, other optional tensors, and another weight
 * of the same shape and parts. The types of x, y and a dense weight stay as planned, as does having a `norm_weight`.
 *
 * A packed weight always fits if it has the planned weight's groups, or if its groups have one size that is a power of
 * two (32 or more for INT8), and only the last is short. A shard of a K type, IQ4_XS, MXFP4 or NVFP4 also needs the
 * planned k_begin, modulo 128. Any other may need more room than the plan has, and is then refused. */
tw_status tw_linear_plan(const tw_context* context, const tw_linear_attrs* attrs, const tw_linear_tensors* tensors,
                         tw_plan** plan, tw_error* error);
tw_status tw_linear_run(const tw_plan* plan, const tw_linear_tensors* tensors, const tw_launch* launch,
                        tw_error* error);

/* ---- The gradient of x: x_gradient = y_gradient . weight ---------------------------------------------------------
 *
 * It is the gradient of the product alone; tw_epilogue_backward_run gives the one that comes in. The weight is decoded
 * into the workspace, and rounded there to the type of y_gradient. Weights that may lie outside FP16's range are scaled
 * into it first, so that only those below 2^-24 of the largest lose precision. Sums are FP32. */

typedef struct tw_linear_backward_attrs {
  uint32_t struct_size;
  uint32_t flags; /* None is defined. */
  int64_t max_m;  /* The largest M that a run may have, with M x K at most 2^38. Default: that of y_gradient. */
} tw_linear_backward_attrs;

/* Tensors are on the context's device, and x_gradient overlaps nothing. */
typedef struct tw_linear_backward_tensors {
  uint32_t struct_size;
  uint32_t flags;              /* None is defined. */
  const tw_tensor* y_gradient; /* [M, N] of a float type, with N up to 2^20. M may be 0. For a gated weight it has the
                                  gate's columns, then the up projection's. Required. */
  const tw_weight* weight;     /* [N, K]. Required. */
  const tw_tensor* x_gradient; /* Output: [M, K] of a float type. Required. */
  const tw_ortho* ortho;       /* This and the next are as in tw_linear_tensors. */
  const tw_tensor* ortho_alpha;
} tw_linear_backward_tensors;

/* A run may bring any M up to its bound, and any weight of the planned shape, but one with a dense part only if the
 * planned weight has one. The type of y_gradient stays as planned. `attrs` may be NULL for the defaults. */
tw_status tw_linear_backward_plan(const tw_context* context, const tw_linear_backward_attrs* attrs,
                                  const tw_linear_backward_tensors* tensors, tw_plan** plan, tw_error* error);
tw_status tw_linear_backward_run(const tw_plan* plan, const tw_linear_backward_tensors* tensors,
                                 const tw_launch* launch, tw_error* error);

/* ---- Activations to INT8 or FP8, for one or several layers ------------------------------------------------------
 *
 *   v = x / smoothing
 *   scale = its row's x_scales, or else the larger of max |v| / 127 and 2^-126
 *   y = v x (1 / scale), rounded to nearest even and clamped to -127 to 127     each step in FP32
 *
 * For E4M3, 448 takes the place of 127, and a row may have a scale for each block of 128 columns.
 * A row or block in which v has a NaN or an infinity gets zeros and a scale of NaN, which makes its outputs NaN. */

typedef struct tw_quantize_rows_attrs {
  uint32_t struct_size;
  uint32_t flags;      /* None is defined. */
  int64_t max_m;       /* The largest M that a run may have. Default: that of x. */
  int64_t max_batches; /* The largest B. Default: that of x, or 1. The two multiply to at most 2^30. */
} tw_quantize_rows_attrs;

/* Tensors are on the context's device, and outputs overlap nothing. Batches are as in tw_linear_tensors. */
typedef struct tw_quantize_rows_tensors {
  uint32_t struct_size;
  uint32_t flags;             /* None is defined. */
  const tw_tensor* x;         /* [M, K] of a float type, with K from 1 to 2^20. M may be 0. Required. */
  const tw_tensor* x_scales;  /* Static scales: FP32 [M], [M, 1] or one element, which may be in host memory. They are
                                 finite, and 2^-126 or more. Default: each row gets its own. */
  const tw_tensor* smoothing; /* [K] of a float type. Optional. */
  const tw_tensor* y;         /* Output: int8 or E4M3, shaped like x. Required. */
  const tw_tensor* y_scales;  /* Output: FP32 [M], or [B, M] for batches. With a further dimension of K/128 rounded up
                                 it asks for blocks, which need an E4M3 y and no x_scales. Required. */
} tw_quantize_rows_tensors;

/* A run may bring any tensors, with M and B up to their bounds. `attrs` may be NULL for the defaults. */
tw_status tw_quantize_rows_plan(const tw_context* context, const tw_quantize_rows_attrs* attrs,
                                const tw_quantize_rows_tensors* tensors, tw_plan** plan, tw_error* error);
tw_status tw_quantize_rows_run(const tw_plan* plan, const tw_quantize_rows_tensors* tensors, const tw_launch* launch,
                               tw_error* error);

/* ---- Strided copies: y = x ---------------------------------------------------------------------------------- */

typedef struct tw_copy_attrs {
  uint32_t struct_size;
  uint32_t flags; /* None is defined. */
} tw_copy_attrs;

/* Both are on the context's device. To transpose or permute, give x the strides of that view; a stride of 0 repeats
 * it. Float types convert into each other, rounded to nearest even. Tensors of one type, which may be any of 8, 16, 32
 * or 64 bits, keep their bits. */
typedef struct tw_copy_tensors {
  uint32_t struct_size;
  uint32_t flags;     /* None is defined. */
  const tw_tensor* x; /* Of any shape, with 0 to 2^38 elements. Required. */
  const tw_tensor* y; /* Output: shaped like x. It overlaps neither itself nor x. Required. */
} tw_copy_tensors;

/* A run may bring any tensors of the planned types. `attrs` may be NULL for the defaults. */
tw_status tw_copy_plan(const tw_context* context, const tw_copy_attrs* attrs, const tw_copy_tensors* tensors,
                       tw_plan** plan, tw_error* error);
tw_status tw_copy_run(const tw_plan* plan, const tw_copy_tensors* tensors, const tw_launch* launch, tw_error* error);

/* ---- The paged KV cache ----------------------------------------------------------------------------------------
 *
 * A cache has blocks of B tokens, H heads of D elements and any strides, so keys and values may be views of one
 * allocation. Slot s is position s mod B of block s / B. Its type is a float type, or FP8. B is 1 to 2^30, and H x D
 * 1 to 2^24. Keys and values have one type, and may differ in D. */

enum {
  TW_KV_NHD = 0,  /* [blocks, B, H, D] */
  TW_KV_HND = 1,  /* [blocks, H, B, D] */
  TW_KV_SPLIT = 2 /* Keys [blocks, H, D / x, B, x], where x elements are 16 bytes; values [blocks, H, D, B]. */
};

typedef struct tw_kv_write_attrs {
  uint32_t struct_size;
  uint32_t flags; /* None is defined. */
  int64_t layout; /* TW_KV_* */
} tw_kv_write_attrs;

/* Tensors are on the context's device. The caches and `skipped` overlap neither themselves nor any other tensor, unless
 * a field says so. */
typedef struct tw_kv_write_tensors {
  uint32_t struct_size;
  uint32_t flags;               /* None is defined. */
  const tw_tensor* key;         /* [T or more, H, D] of a float type. Required, as are `key_cache` and `slots`. */
  const tw_tensor* value;       /* The same, of that type. */
  const tw_tensor* key_cache;   /* Updated. */
  const tw_tensor* value_cache; /* Updated. If the values are each key's first elements, the keys alone are written:
                                   `value` and `value_cache` are then NULL, or such views of `key` and `key_cache`. */
  const tw_tensor* slots;       /* int32 or int64 [T], with T from 0 to 2^30. One that is negative or past the cache
                                   writes nothing. A slot that is given twice gets either token's elements. */
  const tw_tensor* key_scale;   /* For an FP8 cache, which stores element / scale, saturated and rounded to nearest
                                   even: FP32 [H], or one element, which may be in host memory. Scales are finite and
                                   above 0. Default: 1. */
  const tw_tensor* value_scale; /* The same. */
  const tw_tensor* skipped;     /* One int32 or int64, to which the number of slots past the cache is added. Runs
                                   that execute at the same time may share it. Optional. */
} tw_kv_write_tensors;

/* A run may bring any tensors of the planned layout and types. `attrs` may be NULL for the defaults. */
tw_status tw_kv_write_plan(const tw_context* context, const tw_kv_write_attrs* attrs,
                           const tw_kv_write_tensors* tensors, tw_plan** plan, tw_error* error);
tw_status tw_kv_write_run(const tw_plan* plan, const tw_kv_write_tensors* tensors, const tw_launch* launch,
                          tw_error* error);

typedef struct tw_kv_copy_attrs {
  uint32_t struct_size;
  uint32_t flags; /* None is defined. */
} tw_kv_copy_attrs;

/* Copies whole blocks within each cache, bit for bit. A cache is here any tensor, not empty, whose first dimension
 * counts blocks, so one view may hold every layer's keys and values. Tensors are placed as in tw_kv_write_tensors. */
typedef struct tw_kv_copy_tensors {
  uint32_t struct_size;
  uint32_t flags;               /* None is defined. */
  const tw_tensor* key_cache;   /* Updated. Required. */
  const tw_tensor* value_cache; /* Updated, with as many blocks. Optional. */
  const tw_tensor* pairs;       /* int32 or int64 [P, 2]: source and destination, for 0 to 2^38 elements of each cache
                                   in all. A pair with a block that is negative or past the cache copies nothing. A
                                   destination that is in another pair too leaves what they write unspecified.
                                   Required. */
  const tw_tensor* skipped;     /* As in tw_kv_write_tensors, for the pairs that have no negative block. Optional. */
} tw_kv_copy_tensors;

/* A run may bring any tensors. `attrs` may be NULL for the defaults. */
tw_status tw_kv_copy_plan(const tw_context* context, const tw_kv_copy_attrs* attrs, const tw_kv_copy_tensors* tensors,
                          tw_plan** plan, tw_error* error);
tw_status tw_kv_copy_run(const tw_plan* plan, const tw_kv_copy_tensors* tensors, const tw_launch* launch,
                         tw_error* error);

/* ---- Paged attention: y = softmax(scale x query . keys^T) . values -----------------------------------------------
 *
 * A batch has S sequences, in any mix of prefill and decode. A sequence's queries are its last tokens, whose keys and
 * values are in the cache already. Each attends to the tokens up to itself; one that has none gives zeros. Query head i
 * uses the caches' head i / (Q / H). A value that is not finite may make NaN of all its sequence's queries, if one of
 * them attends to it. */

enum {
  /* A query attends to the tokens after it too. A window then reaches as far forward as back. */
  TW_ATTENTION_NON_CAUSAL = 1,
  /* A query's bits do not depend on the other sequences, nor on which queries of its own are in the same run. Long
   * contexts are then not divided among a GPU's SMs, so a small batch of them is much slower. */
  TW_ATTENTION_BATCH_INVARIANT = 2
};

typedef struct tw_attention_attrs {
  uint32_t struct_size;
  uint32_t flags; /* TW_ATTENTION_* */
  int64_t layout; /* TW_KV_* */
  int64_t window; /* A query attends to at most this many tokens up to itself, its own included. Default: all. */
  double scale;   /* Above 0, and a normal number in FP32. Default: 1 / sqrt(D). */
  double softcap; /* Each score s becomes softcap x tanh(s / softcap). From 2^-20 to 2^20. Default: none. */
} tw_attention_attrs;

/* Tensors are on the context's device, and outputs overlap nothing. The three index tensors are read when the kernel
 * runs. Whatever they hold, nothing outside a tensor is touched: a block outside the cache reads as zeros. A token
 * before every query's window, or past its sequence's end, may have anything in the table and in the cache. */
typedef struct tw_attention_tensors {
  uint32_t struct_size;
  uint32_t flags;                /* None is defined. */
  const tw_tensor* query;        /* [T, Q, D] of a float type: Q is a multiple of H, D at most 576, and T x Q 0 to 2^30.
                                    Required, as are the next six. */
  const tw_tensor* key_cache;    /* The paged KV cache, with this D. */
  const tw_tensor* value_cache;  /* The same, with heads of V elements: at most 576. It may be a view of each key's
                                    first V elements, which are then read once. */
  const tw_tensor* block_table;  /* int32 [S, P]: each sequence's blocks, in order. S x H is at most 2^28,
                                    and P x B at most 2^30. */
  const tw_tensor* seq_lens;     /* int32 [S]: each sequence's tokens, the new ones included. More than P x B are
                                    taken as P x B. */
  const tw_tensor* query_starts; /* int32 [S + 1], which rise or stay: sequence s has the queries from [s] to before
                                    [s + 1]. Outputs for the others are not written. */
  const tw_tensor* y;            /* Output: [T, Q, V], of a float type. */
  const tw_tensor* key_scale;    /* As in tw_kv_write_tensors. Optional. */
  const tw_tensor* value_scale;  /* The same. If the values are a view of the keys, give both scales or neither. */
  const tw_tensor* log_sum_exp;  /* Output: FP32 [T, Q], the natural logarithm of each softmax's denominator, with any
                                    sink; minus infinity if that is empty. Optional. */
  const tw_tensor* sinks;        /* [Q] of a float type: for each head a further score, which is neither scaled nor
                                    capped, and has no value. Optional. */
  const tw_tensor* mask;         /* uint8 or bool [T, C], with C up to 2^30: where mask[t, j] is 0, query t does not
                                    attend to the token of its own sequence's j-th query. It only takes tokens away,
                                    and leaves those from the C-th on alone. Optional. */
  const tw_tensor* skipped;      /* As in tw_kv_write_tensors. Of the sequences with queries, it counts those longer
                                    than P x B, and their table entries outside the cache, from the first query's window
                                    on. Optional. */
} tw_attention_tensors;

/* A run may bring any tensors of the planned layout, D, V, and types of query and cache. A GPU shares the work out by
 * the lengths, so a row's last bits may depend on the whole batch. `attrs` may be NULL for the defaults. */
tw_status tw_attention_plan(const tw_context* context, const tw_attention_attrs* attrs,
                            const tw_attention_tensors* tensors, tw_plan** plan, tw_error* error);
tw_status tw_attention_run(const tw_plan* plan, const tw_attention_tensors* tensors, const tw_launch* launch,
                           tw_error* error);

/* ---- The rest of a decoder --------------------------------------------------------------------------------------
 *
 * Tensors are on the context's device, and outputs overlap nothing, unless a field says so. Arithmetic is FP32. A run
 * may bring any tensors. `attrs` may be NULL for the defaults. */

typedef struct tw_gather_attrs {
  uint32_t struct_size;
  uint32_t flags; /* None is defined. */
} tw_gather_attrs;

/* y[t] = x[indices[t]]. Types convert as in tw_copy_tensors. A weight gives its rows as tw_weight_dequantize does by
 * default, rounded once to the float type of y. */
typedef struct tw_gather_tensors {
  uint32_t struct_size;
  uint32_t flags;           /* None is defined. */
  const tw_tensor* x;       /* [V, ...]. This or `weight` is required. */
  const tw_tensor* indices; /* int32 or int64 [T]. One outside 0 to V - 1 gives zeros. Required. */
  const tw_tensor* y;       /* Output: [T, ...], with 0 to 2^38 elements. Required. */
  const tw_tensor* skipped; /* As in tw_kv_write_tensors, for the indices from V on, if y has elements. Optional. */
  const tw_weight* weight;  /* [V, K], in place of x. */
} tw_gather_tensors;

tw_status tw_gather_plan(const tw_context* context, const tw_gather_attrs* attrs, const tw_gather_tensors* tensors,
                         tw_plan** plan, tw_error* error);
tw_status tw_gather_run(const tw_plan* plan, const tw_gather_tensors* tensors, const tw_launch* launch,
                        tw_error* error);

enum {
  TW_NORM_ONE_PLUS_WEIGHT = 1, /* Multiplies by 1 + weight, as Gemma 3 and Qwen3.5 do. It needs a weight. */
  TW_NORM_BEFORE_RESIDUAL = 2, /* v = x, and y = scale x (n + residual). It needs a residual, and has no `sum`. */
  TW_NORM_SUBTRACT_MEAN = 4,   /* LayerNorm: n is made from v less its mean. */
  TW_NORM_SIGMOID_GATE = 8     /* sigmoid(gate) takes the place of silu(gate). It needs a gate. */
};

typedef struct tw_rms_norm_attrs {
  uint32_t struct_size;
  uint32_t flags; /* TW_NORM_* */
  double epsilon; /* From 2^-126 to 1. Default: 1e-6. */
  double scale;   /* Of either sign, and a normal number in FP32. Default: 1. */
} tw_rms_norm_attrs;

/*   v = x + residual, rounded to the type of `sum` if that is given
 *   n = (v / sqrt(mean of v^2 + epsilon) x weight + bias) x silu(gate)
 *   y = scale x n
 *
 * All have a float type. y and `sum` may each be x, the residual or the gate. */
typedef struct tw_rms_norm_tensors {
  uint32_t struct_size;
  uint32_t flags;            /* None is defined. */
  const tw_tensor* x;        /* [M, N] or [B, M, N], with the limits of tw_epilogue_tensors. Required. */
  const tw_tensor* y;        /* Output: shaped like x. Required. */
  const tw_tensor* weight;   /* [N]. Default: ones. */
  const tw_tensor* residual; /* Shaped like x. Optional. */
  const tw_tensor* sum;      /* Output: v. Optional. */
  const tw_tensor* bias;     /* [N]. Optional. */
  const tw_tensor* gate;     /* Shaped like x. Optional. */
} tw_rms_norm_tensors;

tw_status tw_rms_norm_plan(const tw_context* context, const tw_rms_norm_attrs* attrs,
                           const tw_rms_norm_tensors* tensors, tw_plan** plan, tw_error* error);
tw_status tw_rms_norm_run(const tw_plan* plan, const tw_rms_norm_tensors* tensors, const tw_launch* launch,
                          tw_error* error);

typedef struct tw_gate_attrs {
  uint32_t struct_size;
  uint32_t flags;     /* None is defined. */
  int64_t activation; /* A TW_ACTIVATION_* that has no slope, limit or cap. */
} tw_gate_attrs;

/* y = activation(gate) * x + residual. All have a float type. y may be any of the others that has its shape. */
typedef struct tw_gate_tensors {
  uint32_t struct_size;
  uint32_t flags;            /* None is defined. */
  const tw_tensor* x;        /* [M, N] or [B, M, N], with the limits of tw_epilogue_tensors. Required. */
  const tw_tensor* gate;     /* Shaped like x, or with one column that serves all. Required. */
  const tw_tensor* y;        /* Output: shaped like x. Required. */
  const tw_tensor* residual; /* Shaped like x. Optional. */
} tw_gate_tensors;

tw_status tw_gate_plan(const tw_context* context, const tw_gate_attrs* attrs, const tw_gate_tensors* tensors,
                       tw_plan** plan, tw_error* error);
tw_status tw_gate_run(const tw_plan* plan, const tw_gate_tensors* tensors, const tw_launch* launch, tw_error* error);

enum {
  TW_ROTARY_INTERLEAVED = 1 /* Pair i is the elements 2i and 2i + 1, as in GPT-J. Default: i and R + i, as in Llama. */
};

typedef struct tw_rotary_attrs {
  uint32_t struct_size;
  uint32_t flags; /* TW_ROTARY_* */
} tw_rotary_attrs;

/* Turns the first R pairs (a, b) of each head into (a cos - b sin, b cos + a sin), in place. */
typedef struct tw_rotary_tensors {
  uint32_t struct_size;
  uint32_t flags;         /* None is defined. */
  const tw_tensor* query; /* Updated: [T, Q, D] of a float type, with T up to 2^30 and Q x D up to 2^24. Required. */
  const tw_tensor* key;   /* Updated: the same, with its own heads and D. Optional. */
  const tw_tensor* positions; /* int32 or int64 [T]. One outside 0 to P - 1 changes nothing. Required. */
  const tw_tensor* cosines;   /* [P, R] of a float type, with R from 1 to D / 2. Required. */
  const tw_tensor* sines;     /* The same. Required. */
  const tw_tensor* skipped;   /* As in tw_kv_write_tensors, for the positions from P on. Optional. */
} tw_rotary_tensors;

tw_status tw_rotary_plan(const tw_context* context, const tw_rotary_attrs* attrs, const tw_rotary_tensors* tensors,
                         tw_plan** plan, tw_error* error);
tw_status tw_rotary_run(const tw_plan* plan, const tw_rotary_tensors* tensors, const tw_launch* launch,
                        tw_error* error);

typedef struct tw_rotary_write_attrs {
  uint32_t struct_size;
  uint32_t flags;      /* TW_ROTARY_* */
  int64_t layout;      /* TW_KV_* */
  double norm_epsilon; /* For the norms, as in tw_rms_norm_attrs. */
} tw_rotary_write_attrs;

/* All that lies between the projections and attention, in one launch. Each head of the query and the key takes its
 * RMSNorm, is turned as by tw_rotary_run, and is rounded once to its own type. The query is updated in place. The key
 * stays as it is, and its result goes into the cache with the value, as by tw_kv_write_run.
 *
 * Fields are as in those two operations. The query has the key's D, and no head has more than 576 elements. */
typedef struct tw_rotary_write_tensors {
  uint32_t struct_size;
  uint32_t flags; /* None is defined. */
  const tw_tensor* query;
  const tw_tensor* key; /* [T, H, D]. Required. */
  const tw_tensor* value;
  const tw_tensor* positions;
  const tw_tensor* cosines;
  const tw_tensor* sines;
  const tw_tensor* key_cache;
  const tw_tensor* value_cache;
  const tw_tensor* slots;
  const tw_tensor* key_scale;
  const tw_tensor* value_scale;
  const tw_tensor* query_norm_weight; /* [D] of a float type. Default: the query takes no norm. */
  const tw_tensor* key_norm_weight;   /* The same for the key. */
  const tw_tensor* skipped;           /* Counts both the positions and the slots that are too large. */
} tw_rotary_write_tensors;

tw_status tw_rotary_write_plan(const tw_context* context, const tw_rotary_write_attrs* attrs,
                               const tw_rotary_write_tensors* tensors, tw_plan** plan, tw_error* error);
tw_status tw_rotary_write_run(const tw_plan* plan, const tw_rotary_write_tensors* tensors, const tw_launch* launch,
                              tw_error* error);

typedef struct tw_argmax_attrs {
  uint32_t struct_size;
  uint32_t flags; /* None is defined. */
} tw_argmax_attrs;

/* The first column that has a row's largest value. NaN is larger than any number. */
typedef struct tw_argmax_tensors {
  uint32_t struct_size;
  uint32_t flags;           /* None is defined. */
  const tw_tensor* x;       /* [M, N] of a float type, with the limits of tw_epilogue_tensors. Required. */
  const tw_tensor* indices; /* Output: int32 or int64 [M]. Required. */
} tw_argmax_tensors;

tw_status tw_argmax_plan(const tw_context* context, const tw_argmax_attrs* attrs, const tw_argmax_tensors* tensors,
                         tw_plan** plan, tw_error* error);
tw_status tw_argmax_run(const tw_plan* plan, const tw_argmax_tensors* tensors, const tw_launch* launch,
                        tw_error* error);

/* ---- Sampling ----------------------------------------------------------------------------------------------------
 *
 * Each row of logits gives one token, by these steps in FP32:
 *
 *   1. The candidates are the allowed tokens whose logit z is not NaN or minus infinity. Plus infinity counts as the
 *      largest finite value.
 *   2. For a token of the history, z is divided by repetition_penalty if it is above 0, and else multiplied by it.
 *   3. At a temperature of 0 the first candidate with the largest z is taken. Otherwise a candidate has the weight
 *      w = exp((z - the largest z) / temperature), and stays if w is above 2^-32.
 *   4. It stays if fewer than top_k have a larger z,
 *   5. and if those with a larger z have less than top_p of the weight that step 4 left, or there are none,
 *   6. and if w is at least min_p. So equal logits stay or go together.
 *   7. The one with the least -ln(1 - u) / w is taken, which draws each in proportion to w.
 *
 * Token t has u = (r + 0.5) / 2^32, where r is word t mod 4 of Philox4x32-10 with the key (seed low, seed high) and the
 * counter (t / 4, i, offset low, offset high). i is 0 if each row has a seed, and the row's index if they share one.
 * A row with a seed of its own therefore depends neither on the other rows nor on its place among them. */

typedef struct tw_sample_attrs {
  uint32_t struct_size;
  uint32_t flags; /* None is defined. */
  int64_t max_m;  /* The largest M that a run may have. Default: that of the logits. */
} tw_sample_attrs;

/* Tensors are on the context's device, and outputs overlap nothing.
 *
 * A setting is [M], or a scalar of no dimensions for all rows. It is read when the kernel runs, except that a scalar
 * may be in host memory: then it is read during the call, and refused if it is out of range.
 *
 * A row with a setting out of range is not drawn from: its token is -1 and its log-probability NaN. Nor is one with no
 * allowed logit that is finite, even if one is plus infinity. */
typedef struct tw_sample_tensors {
  uint32_t struct_size;
  uint32_t flags;                      /* None is defined. */
  const tw_tensor* logits;             /* [M, V] of a float type: M is 0 to 2^30, and V 1 to 2^22. Required. */
  const tw_tensor* tokens;             /* Output: int32 or int64 [M]. Required. */
  const tw_tensor* temperature;        /* A setting: FP32, finite and not negative. Default: 1. */
  const tw_tensor* top_k;              /* A setting: int32 or int64. Default, and at 0 or less: no limit. */
  const tw_tensor* top_p;              /* A setting: FP32, 0 to 1. Default: 1. */
  const tw_tensor* min_p;              /* A setting: FP32, 0 to 1. Default: 0. */
  const tw_tensor* repetition_penalty; /* A setting: FP32, finite and above 0. Default: 1. */
  const tw_tensor* history;            /* int32 or int64 [M, H], given if and only if the penalty is. H is at most
                                          2^30. An entry outside 0 to V - 1 is padding; a repeated one counts once. */
  const tw_tensor* allowed;            /* int32 or uint32 [M, V / 32 rounded up]: token t is allowed if bit t mod 32 of
                                          word t / 32 is set. Default: all are. */
  const tw_tensor* seed;               /* A setting: int32, int64 or uint64. Required, unless the temperature is a 0 in
                                          host memory. */
  const tw_tensor* offset;             /* The same, but by default 0. Change it for each draw, as a position does. */
  const tw_tensor* log_probabilities;  /* Output: FP32 [M], the token's in the softmax of the logits as they were
                                          given, less any NaN: before the mask and every setting. Optional. */
  const tw_tensor* skipped;            /* As in tw_kv_write_tensors, for the rows that are not drawn from. Optional. */
} tw_sample_tensors;

/* A run may bring any tensors of the planned V, with M up to its bound. `attrs` may be NULL for the defaults. */
tw_status tw_sample_plan(const tw_context* context, const tw_sample_attrs* attrs, const tw_sample_tensors* tensors,
                         tw_plan** plan, tw_error* error);
tw_status tw_sample_run(const tw_plan* plan, const tw_sample_tensors* tensors, const tw_launch* launch,
                        tw_error* error);

/* ---- Layers with a state: the causal convolution and the gated delta rule ----------------------------------------
 *
 * A batch has S sequences, in any mix of prefill and decode. Each has its state in a slot of a pool, which a run reads
 * and updates. Three index tensors describe the batch, and are read when the kernel runs:
 *
 *   query_starts  int32 [S + 1], which rise or stay: sequence s has the tokens from [s] to before [s + 1]. Required.
 *   slots         int32 or int64 [S]. Sequences with tokens that share a slot get unspecified values. Required.
 *   seq_lens      int32 [S]: each sequence's tokens, the new ones included. One that has no others starts from a state
 *                 of zeros, whatever its slot holds. Default: every sequence goes on from its slot.
 *
 * A sequence without tokens, or whose slot is negative or past the pool, touches no state and no row of y. `skipped`,
 * as in tw_kv_write_tensors, counts those with tokens and a slot past the pool. Whatever the indices hold, nothing
 * outside a tensor is touched. A sequence's bits never depend on the other sequences.
 *
 * Tensors are on the context's device, and outputs overlap nothing. T and S are 0 to 2^30. */

typedef struct tw_causal_conv_attrs {
  uint32_t struct_size;
  uint32_t flags;     /* None is defined. */
  int64_t activation; /* As in tw_gate_attrs. */
} tw_causal_conv_attrs;

/* y[t, c] = activation(bias[c] + the sum over j of weight[c, j] * x[t - (W - 1) + j, c]), in FP32. The state stands in
 * for the tokens before this run's, and bits do not depend on how a sequence is cut into runs. */
typedef struct tw_causal_conv_tensors {
  uint32_t struct_size;
  uint32_t flags;          /* None is defined. */
  const tw_tensor* x;      /* [T, C] of a float type, with C from 1 to 2^20. Required. */
  const tw_tensor* weight; /* [C, W] of a float type, with W from 2 to 4. Required. */
  const tw_tensor* states; /* Updated: [slots, W - 1, C], FP32 or of the type of x: the last inputs, oldest first.
                              Required. */
  const tw_tensor* slots;
  const tw_tensor* query_starts;
  const tw_tensor* y; /* Output: [T, C] of a float type. Required. */
  const tw_tensor* seq_lens;
  const tw_tensor* bias; /* [C] of a float type. Optional. */
  const tw_tensor* skipped;
} tw_causal_conv_tensors;

/* A run may bring any tensors. `attrs` may be NULL for the defaults. */
tw_status tw_causal_conv_plan(const tw_context* context, const tw_causal_conv_attrs* attrs,
                              const tw_causal_conv_tensors* tensors, tw_plan** plan, tw_error* error);
tw_status tw_causal_conv_run(const tw_plan* plan, const tw_causal_conv_tensors* tensors, const tw_launch* launch,
                             tw_error* error);

enum {
  /* A token's bits do not depend on how its sequence is cut into runs. A GPU then takes tokens one by one in FP32,
   * which makes long prompts several times slower. */
  TW_DELTA_RULE_BATCH_INVARIANT = 1
};

typedef struct tw_delta_rule_attrs {
  uint32_t struct_size;
  uint32_t flags; /* TW_DELTA_RULE_* */
  int64_t max_m;  /* The largest T that a run may have. Default: that of the query. */
  double scale;   /* Above 0, and a normal number in FP32. Default: 1 / sqrt(K). */
} tw_delta_rule_attrs;

/* For each token in turn and each head h, with its state S [K, V] and the query and key of head h / (H / G):
 *
 *   q = query / sqrt(sum of query^2 + 1e-6), and k likewise
 *   alpha = exp(-exp(a_log) x softplus(a + dt_bias));  beta = sigmoid(b)
 *   S = alpha x S;  S = S + beta x k (value - S^T k)^T;  y = scale x S^T q
 *
 * Sums and states are FP32. For 32 or more 16-bit tokens of a sequence and K up to 128, a GPU rounds the factors of its
 * products to FP16's precision. A value that is not finite may then make NaN of the 31 tokens before it too. */
typedef struct tw_delta_rule_tensors {
  uint32_t struct_size;
  uint32_t flags;          /* None is defined. */
  const tw_tensor* query;  /* [T, G, K] of a float type, with K from 1 to 256. Required, as are the next eight. */
  const tw_tensor* key;    /* The same, of that type. */
  const tw_tensor* value;  /* [T, H, V] of that type: H is a multiple of G, and H and V are 1 to 4096. */
  const tw_tensor* a;      /* [T, H] of a float type. */
  const tw_tensor* b;      /* The same. */
  const tw_tensor* states; /* Updated: FP32 [slots, H, K, V]. */
  const tw_tensor* slots;
  const tw_tensor* query_starts;
  const tw_tensor* y; /* Output: [T, H, V] of a float type. */
  const tw_tensor* seq_lens;
  const tw_tensor* a_log;   /* [H] of a float type. Without it, a is ln(alpha), at most 0, and b is beta, 0 to 2. */
  const tw_tensor* dt_bias; /* The same, only with `a_log`. Default: zeros. */
  const tw_tensor* skipped;
} tw_delta_rule_tensors;

/* A run may bring any tensors of the planned G, H, K, V and type of query, with T up to its bound. `attrs` may be NULL
 * for the defaults. */
tw_status tw_delta_rule_plan(const tw_context* context, const tw_delta_rule_attrs* attrs,
                             const tw_delta_rule_tensors* tensors, tw_plan** plan, tw_error* error);
tw_status tw_delta_rule_run(const tw_plan* plan, const tw_delta_rule_tensors* tensors, const tw_launch* launch,
                            tw_error* error);

/* ---- Mixture of experts: routing ---------------------------------------------------------------------------------
 *
 *   score  = the softmax of a token's logits, or the sigmoid of each
 *   key    = score + choice_bias; without that or groups, the logit itself
 *   ids    = the k experts with the largest keys, the largest first. Ties go to the lower id
 *   weight = scale x score / (the sum of the k scores, + 1e-20 for the sigmoid)     each step in FP32
 *
 * A logit or key that is NaN counts as the lowest finite FP32 value, and an infinite one as the nearest. So a token's
 * ids are always distinct and in range, and no weight is NaN. A token's results depend on no other token. */

enum { TW_SCORING_SOFTMAX = 0, TW_SCORING_SIGMOID = 1 };

enum {
  TW_ROUTE_UNNORMALIZED = 1,   /* weight = scale x score. */
  TW_ROUTE_GROUPS_BY_BEST = 2, /* A group ranks by its largest key. Default: by the sum of its two largest. */
  TW_ROUTE_BATCH_INVARIANT = 4 /* As TW_LINEAR_BATCH_INVARIANT, for the product with `router`. */
};

typedef struct tw_route_attrs {
  uint32_t struct_size;
  uint32_t flags;      /* TW_ROUTE_* */
  int64_t scoring;     /* TW_SCORING_* */
  int64_t groups;      /* Cuts the experts into so many equal runs. It divides E. Default: no groups. */
  int64_t kept_groups; /* Only experts of the best so many groups are chosen; ties go to the lower group. From 1 to
                          `groups`, and they hold k experts at least. Required with `groups`. */
  double scale;        /* Above 0, and a normal number in FP32. Default: 1. */
  int64_t max_m;       /* The largest T that a run may have. Default: that of x, or without a `router` any. */
} tw_route_attrs;

/* Tensors are on the context's device, and outputs overlap nothing.
 *
 * With a `router`, the run first writes logits = x . router^T + router_bias, as tw_linear_run would. They are FP32
 * then. For a few tokens, a GPU does both steps in one launch. TW_LAUNCH_OVERLAP's promise covers the router. */
typedef struct tw_route_tensors {
  uint32_t struct_size;
  uint32_t flags;               /* None is defined. */
  const tw_tensor* logits;      /* [T, E] of a float type, with T from 0 to 2^30 and E from 1 to 1024. Required. */
  const tw_tensor* ids;         /* Output: int32 or int64 [T, k], with k from 1 to 16 and at most E. Required. */
  const tw_tensor* weights;     /* Output: [T, k] of a float type. Required. */
  const tw_tensor* choice_bias; /* [E] of a float type. It sways the choice, and not the weights. Optional. */
  const tw_tensor* x;           /* [T, K] of a float type, with K from 1 to 2^20. Given if and only if the next is. */
  const tw_tensor* router;      /* [E, K] of a float type. Optional. */
  const tw_tensor* router_bias; /* [E] of a float type. Optional. */
} tw_route_tensors;

/* Plans for tensors like these, whose `data` is not looked at. A run may bring any T up to its bound, any addresses and
 * strides, and biases or none. E, k, K and the types of x and the router stay as planned. `attrs` may be NULL for the
 * defaults. */
tw_status tw_route_plan(const tw_context* context, const tw_route_attrs* attrs, const tw_route_tensors* tensors,
                        tw_plan** plan, tw_error* error);
tw_status tw_route_run(const tw_plan* plan, const tw_route_tensors* tensors, const tw_launch* launch, tw_error* error);

/* ---- Mixture of experts: stacks of weights ------------------------------------------------------------------ */

enum {
  /* Each expert has a gate and an up projection, of I rows each, so N is 2I. They come from `sources` and `up_sources`,
   * or else from the first and second half of each source's rows. In the latter case a source's n_begin and n_count
   * count within I, and cut gate and up alike. */
  TW_STACK_GATED = 1,
  /* With TW_STACK_GATED and no `up_sources`: a source's even rows are the gate, and its odd rows the up projection. */
  TW_STACK_INTERLEAVED = 2,
  /* One source holds all experts. Its n and k are one expert's, and each of its tensors has a first dimension E. A
   * tensor of one element serves every expert, as does a group_index, levels or nested_levels of one dimension. */
  TW_STACK_ONE_SOURCE = 4
};

/* All shards have one shape and one weight type, and E x N x K is at most 2^38. Formats, groups and the types of scales
 * may differ, and each expert may have its own act-order. A gate and an up projection with different act-orders, or
 * offsets beside zeros of a float type, are TW_ERROR_UNSUPPORTED. So are shards of a K type, IQ4_XS, MXFP4 or NVFP4
 * whose k_begin differ modulo 128. */
typedef struct tw_stack_attrs {
  uint32_t struct_size;
  uint32_t flags;                            /* TW_STACK_* */
  int64_t experts;                           /* E: 1 to 1024. Required. */
  const tw_weight_source* const* sources;    /* E of them, or one with TW_STACK_ONE_SOURCE. Required. */
  const tw_weight_source* const* up_sources; /* As many, for TW_STACK_GATED. Optional. */
  void* memory;                              /* These three are as in tw_weight_attrs. */
  uint64_t memory_size;
  void* stream;
} tw_stack_attrs;

/* E matrices [N, K] on one device, in one piece of memory. Its layout is private, as a weight's is. */
typedef struct tw_stack tw_stack;

typedef struct tw_stack_info {
  uint32_t struct_size;
  uint32_t flags;       /* TW_STACK_GATED, or 0. */
  tw_device device;     /* Where it lives. */
  int64_t experts;      /* E. */
  int64_t n;            /* An expert's rows after sharding, gate and up together. */
  int64_t k;            /* Its columns, after sharding. */
  uint64_t memory_size; /* Bytes of device memory that it takes. */
} tw_stack_info;

/* The bytes that tw_stack_create needs for these sources; `memory` and `memory_size` are not looked at. */
tw_status tw_stack_memory_size(const tw_context* context, const tw_stack_attrs* attrs, uint64_t* size, tw_error* error);
/* Imports exactly. On return the stack is ready on every stream, and the sources are no longer needed. */
tw_status tw_stack_create(const tw_context* context, const tw_stack_attrs* attrs, tw_stack** stack, tw_error* error);
tw_status tw_stack_get_info(const tw_stack* stack, tw_stack_info* info, tw_error* error);
void tw_stack_destroy(tw_stack* stack);

/* ---- Mixture of experts: the products ----------------------------------------------------------------------------
 *
 * Both operations are made of this product of a row with one expert e of a stack:
 *
 *   a = the row, rounded to the compute type; in mode a8, quantized as by tw_quantize_rows_run
 *   v = a . stack[e]^T + bias[e]          as by tw_linear_run, but dense weights are not rounded; FP32 from here on
 *   product(row, e) = activation(v)       gated: activation(g) x u, with g = min(gate, limit), u = clamp(up, +-limit)
 *                                         TW_ACTIVATION_CLAMPED_SWIGLU: g x sigmoid(1.702 g) x (u + 1)
 *
 * A gated stack's bias has the gate's columns and then the up projection's, whatever order its sources had. Routes are
 * read on the device, so one graph serves them all. The weights and bias of an expert without rows are not read. */

enum {
  /* A row's bits depend neither on the other rows nor on their number or routes. It may be slower. */
  TW_EXPERT_BATCH_INVARIANT = 1
};

/* Of both operations. */
typedef struct tw_expert_attrs {
  uint32_t struct_size;
  uint32_t flags;     /* TW_EXPERT_* */
  int64_t max_m;      /* The most rows that x may have in a run. Default: those of x. */
  int32_t compute;    /* TW_COMPUTE_*: mode a16, F32 or, for INT4 weights with K up to 2^17, mode a8. */
  int32_t family;     /* TW_FAMILY_* */
  int32_t activation; /* TW_ACTIVATION_* */
  float leaky_slope;  /* As in tw_epilogue_attrs. */
  double limit; /* Finite and above 0, for a gated stack. Default: 7 for TW_ACTIVATION_CLAMPED_SWIGLU, else none. */
  const char* kernel; /* Optional: a name from tw_plan_get_kernel, which both products then use, for any routes. */
} tw_expert_attrs;

/* The whole layer. For each token t, and each j whose e = ids[t, j] lies in 0 to E - 1:
 *
 *   h    = product(x[t], e) with `up` and the activation
 *   z[j] = product(h, e) with `down` and no activation
 *   y[t] = (weights[t, 0] x z[0] + weights[t, 1] x z[1] + ...) + residual[t]
 *
 * So the inner activations h are rounded from FP32 to the compute type. In mode a8 they are rounded to bfloat16, and
 * each (t, j) is then quantized with a scale of its own. z may be rounded to the type of y, and so must lie in its
 * range. The k terms are added in FP32 in the order of j. Any other id adds nothing, whatever its weight. A repeated id
 * adds each time. No token is dropped.
 *
 * Tensors are on the context's device. Outputs overlap nothing, except that the residual may be y itself. */
typedef struct tw_moe_tensors {
  uint32_t struct_size;
  uint32_t flags;             /* None is defined. */
  const tw_tensor* x;         /* [T, H] of a float type. T may be 0. T x k is at most 2^30, and with the larger of the
                                 stacks' N at most 2^38. Required. */
  const tw_tensor* ids;       /* int32 or int64 [T, k], with k from 1 to 16. Required. */
  const tw_tensor* weights;   /* [T, k] of a float type. Required. */
  const tw_stack* up;         /* E x [2I, H] if it is gated, else E x [I, H]. Required. */
  const tw_stack* down;       /* E x [H, I], not gated. Its weight type may differ from that of `up`. Required. */
  const tw_tensor* y;         /* Output: [T, H] of a float type. Required. */
  const tw_tensor* up_bias;   /* [E, N of up] of a float type. Optional. */
  const tw_tensor* down_bias; /* [E, H] of a float type. Optional. */
  const tw_tensor* residual;  /* [T, H] of a float type, such as a shared expert's output. Optional. */
  const tw_tensor* skipped;   /* As in tw_kv_write_tensors, for the ids from E on. Optional. */
} tw_moe_tensors;

/* Plans for tensors like these, whose `data` is not looked at. `attrs` may be NULL for the defaults. A run may bring
 * any T up to max_m, any addresses and strides, other optional tensors, and other stacks of the same shape and weight
 * type that fit as in tw_linear_plan. k and the types of x and y stay as planned. TW_LAUNCH_OVERLAP's promise covers
 * the stacks. The workspace grows with max_m x k, and not with max_m x E. */
tw_status tw_moe_plan(const tw_context* context, const tw_expert_attrs* attrs, const tw_moe_tensors* tensors,
                      tw_plan** plan, tw_error* error);
tw_status tw_moe_run(const tw_plan* plan, const tw_moe_tensors* tensors, const tw_launch* launch, tw_error* error);

/* The product alone, for rows that are sorted by expert: y[r] = product(x[r], e), rounded once, for each r from
 * offsets[e] up to offsets[e + 1]. Each offset is first raised to 0 and to those before it, and then lowered to R. Rows
 * that belong to no expert are left as they are in y.
 *
 * Tensors are on the context's device, and y overlaps nothing. */
typedef struct tw_grouped_linear_tensors {
  uint32_t struct_size;
  uint32_t flags;           /* None is defined. */
  const tw_tensor* x;       /* [R, K] of a float type, with R from 0 to 2^30 and R x N at most 2^38. Required. */
  const tw_tensor* offsets; /* int32 or int64 [E + 1]. Required. */
  const tw_stack* stack;    /* E x [N, K]. Required. */
  const tw_tensor* y;       /* Output: [R, N], or [R, N / 2] if the stack is gated, of a float type. Required. */
  const tw_tensor* bias;    /* [E, N] of a float type. Optional. */
} tw_grouped_linear_tensors;

/* Plans, and what their runs may bring, are as for tw_moe_plan. */
tw_status tw_grouped_linear_plan(const tw_context* context, const tw_expert_attrs* attrs,
                                 const tw_grouped_linear_tensors* tensors, tw_plan** plan, tw_error* error);
tw_status tw_grouped_linear_run(const tw_plan* plan, const tw_grouped_linear_tensors* tensors, const tw_launch* launch,
                                tw_error* error);

/* ---- The quantizer ---------------------------------------------------------------------------------------------
 *
 * These calls block, and work on the context's host threads. Matrices of a float type are finite, and in host memory
 * or on the context's device, where they are read after the work queued on `stream`. All other tensors are in host
 * memory, and outputs overlap nothing. Results do not depend on the threads, but may improve with any version. */

typedef struct tw_statistics_args {
  uint32_t struct_size;
  uint32_t flags;              /* None is defined. */
  const tw_tensor* matrix;     /* [M, K] or [B, M, K] of a float type, with K from 1 to 2^20 and at most 2^38
                                  elements. Required. */
  const tw_tensor* statistics; /* FP64 [2, K], zeroed before the first call: each column's sum of squares, then its
                                  largest magnitude. Updated. Required. */
  void* stream;
} tw_statistics_args;

/* Takes a calibration batch, or a weight matrix, into its columns' statistics. */
tw_status tw_statistics_add(const tw_context* context, const tw_statistics_args* args, tw_error* error);

typedef struct tw_calibrate_args {
  uint32_t struct_size;
  uint32_t flags;                     /* None is defined. */
  const tw_tensor* x_statistics;      /* Of the activations. Required. */
  const tw_tensor* weight_statistics; /* Of every weight that takes them. Required for `smoothing`. */
  double strength;                    /* Above 0 and up to 1, for `smoothing`. Default: 0.5. */
  const tw_tensor* smoothing;         /* Output, [K] of a float type: max |x|^strength / max |w|^(1 - strength), scaled
                                         to a geometric mean of 1 and kept within 2^-10 to 2^10. Optional. */
  const tw_tensor* x_scale;           /* Output, one FP32 element: the static scale at which no x that was seen is
                                         clamped, after `smoothing`. Optional. */
} tw_calibrate_args;

tw_status tw_calibrate(const tw_calibrate_args* args, tw_error* error);

/* How entries of the Ortho stream are chosen. Errors are weighted by their column's sum of squares. */
enum {
  TW_SELECT_RESIDUALS = 0, /* The largest errors of Base, which is the same as without a stream. */
  TW_SELECT_OUTLIERS = 1   /* Weights whose removal shrinks their group's scale, too. Better with the stream, and
                              worse without. */
};

enum {
  TW_QUANTIZE_NO_CLIPPING = 1 /* Each group's grid spans its weights. Default: the best of that and narrower ones. */
};

/* The outputs are a tw_weight_source of TW_FORMAT_CODES and a tw_ortho_attrs. */
typedef struct tw_quantize_weight_args {
  uint32_t struct_size;
  uint32_t flags;                /* TW_QUANTIZE_* */
  const tw_tensor* matrix;       /* [N, K] of a float type, with the limits of a tw_weight_source. Required. */
  int64_t group_size;            /* 16 or more, or -1 for one group a row. The last may be short. Default: 128. */
  int64_t selection;             /* TW_SELECT_* */
  const tw_tensor* x_statistics; /* Of the activations. Default: all columns count alike. */
  const tw_tensor* smoothing;    /* [K] of a float type, above 0, by which the matrix is multiplied first. Runs must
                                    then divide x by it. Optional. */
  const tw_tensor* codes;        /* Output: uint8 [N, K]. Required. */
  const tw_tensor* scales;       /* Output: [N, G] of a float type, none negative. Required. */
  const tw_tensor* zeros;        /* Output: uint8 [N, G]. Without it, every zero is 8. */
  const tw_tensor* row_starts;   /* Outputs, all three or none. Their length E, up to N x K, sets how many entries */
  const tw_tensor* columns;      /* are chosen. */
  const tw_tensor* values;
  void* stream;
} tw_quantize_weight_args;

/* Each is the RMS of the weighted errors over that of the weighted matrix. */
typedef struct tw_quantize_weight_info {
  uint32_t struct_size;
  uint32_t flags;    /* None is defined. */
  double error;      /* Of Base + Ortho. */
  double base_error; /* Of Base alone. */
} tw_quantize_weight_info;

/* `info` may be NULL. */
tw_status tw_quantize_weight(const tw_context* context, const tw_quantize_weight_args* args,
                             tw_quantize_weight_info* info, tw_error* error);

/* ---- Helpers for programs without the CUDA Toolkit ---------------------------------------------------------- */

/* Memory on the context's device, aligned to 256 bytes. A size of 0 gives NULL, and freeing NULL does nothing. */
tw_status tw_memory_allocate(const tw_context* context, uint64_t size, void** memory, tw_error* error);
tw_status tw_memory_free(const tw_context* context, void* memory, tw_error* error);
/* Enqueues a copy between any two of host and device memory that do not overlap. Synchronise before reading a host
 * destination or changing a host source. */
tw_status tw_memory_copy(const tw_context* context, void* destination, const void* source, uint64_t size, void* stream,
                         tw_error* error);
/* Enqueues filling `size` bytes of the device's memory with a pattern of 1, 2 or 4 bytes, which is read during the
 * call. The address and `size` are multiples of `pattern_size`. */
tw_status tw_memory_fill(const tw_context* context, void* destination, const void* pattern, uint64_t pattern_size,
                         uint64_t size, void* stream, tw_error* error);

/* Pinned host memory, which a GPU copies to and from without making the caller wait. Sizes, alignment and NULL are as
 * for tw_memory_allocate. */
tw_status tw_host_allocate(const tw_context* context, uint64_t size, void** memory, tw_error* error);
tw_status tw_host_free(const tw_context* context, void* memory, tw_error* error);

/* A stream that does not wait for the default one. On the CPU it is NULL without TW_CONTEXT_CPU_STREAMS. */
tw_status tw_stream_create(const tw_context* context, void** stream, tw_error* error);
tw_status tw_stream_synchronize(const tw_context* context, void* stream, tw_error* error);
tw_status tw_stream_destroy(const tw_context* context, void* stream, tw_error* error);

/* A point in a stream's work, on the context's device. One that has never been recorded is done. */
typedef struct tw_event tw_event;

tw_status tw_event_create(const tw_context* context, tw_event** event, tw_error* error);
/* Moves the event to the end of the work queued on `stream` so far. If that is being captured, the event only serves
 * tw_event_wait within the capture, until it is recorded again. */
tw_status tw_event_record(tw_event* event, void* stream, tw_error* error);
/* Makes the later work of `stream` wait for the event, without blocking. A captured event brings the stream into its
 * capture, whose own stream must wait for that work before the capture ends. */
tw_status tw_event_wait(const tw_event* event, void* stream, tw_error* error);
/* Sets `done` to 1 if the work before the event has finished, and else to 0. */
tw_status tw_event_query(const tw_event* event, int32_t* done, tw_error* error);
tw_status tw_event_synchronize(const tw_event* event, tw_error* error);
/* Blocks until both are done. They belong to one device, and have been recorded. */
tw_status tw_event_elapsed(const tw_event* start, const tw_event* end, double* seconds, tw_error* error);
void tw_event_destroy(tw_event* event);

/* Work captured from a stream, ready to replay. On the CPU, capturing NULL is TW_ERROR_UNSUPPORTED: see
 * TW_CONTEXT_CPU_STREAMS. With that flag, what tw_memory_allocate gives counts as device memory and not as host memory,
 * so a scalar in it is read at each replay. */
typedef struct tw_graph tw_graph;

/* Between these two calls, made on one thread, work enqueued on `stream` (not NULL) is recorded and not run. */
tw_status tw_graph_begin(const tw_context* context, void* stream, tw_error* error);
tw_status tw_graph_end(const tw_context* context, void* stream, tw_graph** graph, tw_error* error);
tw_status tw_graph_launch(const tw_graph* graph, void* stream, tw_error* error);
void tw_graph_destroy(tw_graph* graph);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*, performance-enum-size) */

#endif /* TILEWRIGHT_TILEWRIGHT_H */
