// Hopper's warpgroup MMA with B in shared memory, and A there or in registers: D[64, N] += A[64, 16] x B[N, 16]^T.
// For INT8 and FP8, K is 32.
#pragma once

#include "common/util/value_types.h"
#include "cuda/ptx/sync.cuh"

namespace tw::gpu {

// Before the first MMA that reads registers which ordinary instructions wrote.
__device__ __forceinline__ void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kPending>
__device__ __forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Stops the compiler from moving the use of a register across the fences and waits, which do not name it.
__device__ __forceinline__ void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
__device__ __forceinline__ void pin(uint32_t& value) { asm volatile("" : "+r"(value)::"memory"); }
__device__ __forceinline__ void pin(int32_t& value) { asm volatile("" : "+r"(value)::"memory"); }
template <typename T, int kCount>
__device__ __forceinline__ void pin(T (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) pin(values[i]);  // NOLINT(modernize-loop-convert): that would leave them in memory.
}

template <int kRegisters>
__device__ __forceinline__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
template <int kRegisters>
__device__ __forceinline__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// Describes an operand in shared memory: rows of 128 bytes under the 128-byte swizzle, so eight rows take 1024 bytes.
__device__ __forceinline__ uint64_t wgmma_descriptor(uint32_t address_in_16_bytes) {
  constexpr uint64_t kEightRows = uint64_t{1024 / 16} << 32;
  constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;
  return kSwizzle128 | kEightRows | address_in_16_bytes;
}

// For a B whose rows go along K. Each 64 of its N columns are such a tile, `panel_bytes` after the last.
__device__ __forceinline__ uint64_t wgmma_transposed_descriptor(uint32_t address_in_16_bytes, uint32_t panel_bytes) {
  return wgmma_descriptor(address_in_16_bytes) | panel_bytes / 16 << 16;
}

template <ComputeType kType, int kN>
__device__ __forceinline__ void wgmma_transposed(float (&d)[kN / 2], const uint32_t (&a)[4], uint64_t b) = delete;
// D = A x B^T, whatever D held.
template <ComputeType kType, int kN>
__device__ __forceinline__ void wgmma_afresh(float (&d)[kN / 2], uint64_t a, uint64_t b) = delete;
template <ComputeType kType, int kN>
__device__ __forceinline__ void wgmma_afresh(float (&d)[kN / 2], const uint32_t (&a)[4], uint64_t b) = delete;
template <ComputeType kType, int kN>
__device__ __forceinline__ void wgmma(float (&d)[kN / 2], const uint32_t (&a)[4], uint64_t b) = delete;
template <ComputeType kType, int kN>
__device__ __forceinline__ void wgmma(float (&d)[kN / 2], uint64_t a, uint64_t b) = delete;
template <ComputeType kType, int kN>
__device__ __forceinline__ void wgmma(int32_t (&d)[kN / 2], const uint32_t (&a)[4], uint64_t b) = delete;

// An asm statement must spell out every register.
// clang-format off
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names and types.
#define TW_NAMES_4 "%0,%1,%2,%3"
#define TW_NAMES_8 TW_NAMES_4 ",%4,%5,%6,%7"
#define TW_NAMES_16 TW_NAMES_8 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define TW_NAMES_24 TW_NAMES_16 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define TW_NAMES_32 TW_NAMES_24 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define TW_NAMES_48 TW_NAMES_32 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define TW_NAMES_64 TW_NAMES_48 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define TW_NAMES_80 TW_NAMES_64 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"
#define TW_NAMES_96 TW_NAMES_80 ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define TW_NAMES_112 TW_NAMES_96 ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111"
#define TW_NAMES_128 TW_NAMES_112 ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define TW_SUMS_4(c, i) c(d[(i)]), c(d[(i) + 1]), c(d[(i) + 2]), c(d[(i) + 3])
#define TW_SUMS_8(c, i) TW_SUMS_4(c, i), TW_SUMS_4(c, (i) + 4)
#define TW_SUMS_16(c, i) TW_SUMS_8(c, i), TW_SUMS_8(c, (i) + 8)
#define TW_SUMS_24(c, i) TW_SUMS_16(c, i), TW_SUMS_8(c, (i) + 16)
#define TW_SUMS_32(c, i) TW_SUMS_16(c, i), TW_SUMS_16(c, (i) + 16)
#define TW_SUMS_48(c, i) TW_SUMS_32(c, i), TW_SUMS_16(c, (i) + 32)
#define TW_SUMS_64(c, i) TW_SUMS_32(c, i), TW_SUMS_32(c, (i) + 32)
#define TW_SUMS_80(c, i) TW_SUMS_64(c, i), TW_SUMS_16(c, (i) + 64)
#define TW_SUMS_96(c, i) TW_SUMS_64(c, i), TW_SUMS_32(c, (i) + 64)
#define TW_SUMS_112(c, i) TW_SUMS_96(c, i), TW_SUMS_16(c, (i) + 96)
#define TW_SUMS_128(c, i) TW_SUMS_64(c, i), TW_SUMS_64(c, (i) + 64)

#define TW_WGMMA_START(suffix, n, sums) "wgmma.mma_async.sync.aligned.m64n" #n suffix " {" TW_NAMES_##sums "}, "
#define TW_WGMMA_FROM_REGISTERS(name, type, Sum, c, suffix, last, n, sums, i0, i1, i2, i3, i4)                   \
  template <>                                                                                                    \
  __device__ __forceinline__ void name<ComputeType::type, n>(Sum (&d)[sums], const uint32_t (&a)[4], uint64_t b) { \
    asm volatile(TW_WGMMA_START(suffix, n, sums) "{%" #i0 ",%" #i1 ",%" #i2 ",%" #i3 "}, %" #i4 last             \
                 : TW_SUMS_##sums(c, 0)                                                                          \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));                                          \
  }
#define TW_WGMMA_FROM_SHARED(name, type, c, suffix, last, n, sums, i0, i1, ...)                        \
  template <>                                                                                          \
  __device__ __forceinline__ void name<ComputeType::type, n>(float (&d)[sums], uint64_t a, uint64_t b) { \
    asm volatile(TW_WGMMA_START(suffix, n, sums) "%" #i0 ", %" #i1 last                                \
                 : TW_SUMS_##sums(c, 0)                                                                \
                 : "l"(a), "l"(b));                                                                    \
  }
#define TW_WGMMA_OF_FLOATS(type, suffix, ...)                                                       \
  TW_WGMMA_FROM_REGISTERS(wgmma, type, float, "+f", suffix, ", 1, 1, 1, 0;", __VA_ARGS__)            \
  TW_WGMMA_FROM_REGISTERS(wgmma_transposed, type, float, "+f", suffix, ", 1, 1, 1, 1;", __VA_ARGS__) \
  TW_WGMMA_FROM_SHARED(wgmma, type, "+f", suffix, ", 1, 1, 1, 0, 0;", __VA_ARGS__)                   \
  TW_WGMMA_FROM_SHARED(wgmma_afresh, type, "=f", suffix, ", 0, 1, 1, 0, 0;", __VA_ARGS__)
// The last five arguments are the numbers of the operands that follow the sums.
#define TW_WGMMA(...)                                                                                      \
  TW_WGMMA_OF_FLOATS(kF16, "k16.f32.f16.f16", __VA_ARGS__)                                                 \
  TW_WGMMA_OF_FLOATS(kBf16, "k16.f32.bf16.bf16", __VA_ARGS__)                                              \
  TW_WGMMA_FROM_REGISTERS(wgmma, kFp8, float, "+f", "k32.f32.e4m3.e4m3", ", 1, 1, 1;", __VA_ARGS__)        \
  TW_WGMMA_FROM_REGISTERS(wgmma_afresh, kFp8, float, "=f", "k32.f32.e4m3.e4m3", ", 0, 1, 1;", __VA_ARGS__) \
  TW_WGMMA_FROM_REGISTERS(wgmma, kInt8, int32_t, "+r", "k32.s32.s8.s8", ", 1;", __VA_ARGS__)

TW_WGMMA(8, 4, 4, 5, 6, 7, 8)
TW_WGMMA(16, 8, 8, 9, 10, 11, 12)
TW_WGMMA(32, 16, 16, 17, 18, 19, 20)
TW_WGMMA(48, 24, 24, 25, 26, 27, 28)
TW_WGMMA(64, 32, 32, 33, 34, 35, 36)
TW_WGMMA(96, 48, 48, 49, 50, 51, 52)
TW_WGMMA(128, 64, 64, 65, 66, 67, 68)
TW_WGMMA(160, 80, 80, 81, 82, 83, 84)
TW_WGMMA(192, 96, 96, 97, 98, 99, 100)
TW_WGMMA(224, 112, 112, 113, 114, 115, 116)
TW_WGMMA(256, 128, 128, 129, 130, 131, 132)
// NOLINTEND(bugprone-macro-parentheses)
// clang-format on

}  // namespace tw::gpu
