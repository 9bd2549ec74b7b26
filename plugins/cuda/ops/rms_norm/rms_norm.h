// The kernels of RMSNorm, the rotary embedding and argmax. Each takes its call as its parameter.
#pragma once

#include "common/ops/rms_norm.h"

namespace tw::gpu {

inline constexpr int kMaxGlueThreads = 1024;

// The grid is (rows of all batches).
const void* rms_norm_kernel();
// The same for aligned rows of whole octets, one a thread. y has 16 bits; x, the residual and the sum its type or FP32.
const void* regular_rms_norm_kernel(ValueType x, ValueType y);
// The grid is (tokens, blocks that take turns at a token's pairs).
const void* rotary_kernel();
// The grid is (rows).
const void* argmax_kernel();

}  // namespace tw::gpu
