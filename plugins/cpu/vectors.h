// The compiler's vectors. Code on them is inlined into one entry point for each instruction set.
#pragma once

#include <cstdint>

namespace tw::cpu {

inline constexpr int kLanes = 8;
using Floats = float __attribute__((vector_size(kLanes * 4)));
using Ints = int32_t __attribute__((vector_size(kLanes * 4)));

#ifdef __x86_64__
inline bool has_avx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }
#endif

}  // namespace tw::cpu
