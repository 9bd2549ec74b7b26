// What each specialised way from a GEMM's accumulators to y can do. The general one, `finish_chunks`, does everything.
#pragma once

#include "common/ops/epilogue_features.h"

namespace tw::gpu {

// PlainEpilogue: threads round their sums and store them in pairs.
inline constexpr uint32_t kPlainPath = kColumnBias | kPartialOctet;
// The same through shared memory and TMA, which stores whole 16-byte pieces even at the end of a row.
inline constexpr uint32_t kStagedPath = kColumnBias;
// PairOutput: for few tokens, each thread finishes its own pair of weight rows.
inline constexpr uint32_t kLightPath =
    kColumnBias | kActivation | kGate | kAlpha | kResidual | kOtherOutputType | kPartialOctet | kIrregularResidual;
// `finish_lines`: for many tokens, a warpgroup takes whole lines of y, several at once.
inline constexpr uint32_t kRegularPath =
    kColumnBias | kHeadBias | kActivation | kGate | kDropout | kAlpha | kResidual | kOtherOutputType;

}  // namespace tw::gpu
