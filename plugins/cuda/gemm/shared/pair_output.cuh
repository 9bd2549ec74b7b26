// The output path for few tokens (kLightPath). Each thread finishes the sums that it holds, with no exchange: its two
// weight rows are two neighbouring outputs, or a gate and its up value. That leaves the fewest instructions after the
// last MMA, which is what counts at this size.
#pragma once

#include "common/ops/epilogue_stages.h"
#include "common/util/pending_octet.h"
#include "cuda/gemm/shared/chunk_layout.h"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {

template <int kChunks>
class PairOutput {
  static constexpr int kTokens = 2 * kChunks;  // Of a thread.

 public:
  struct Addends {
    PendingFloat bias[2];
    PendingFloat residual[kTokens][2];
    float alpha = 1;
  };

  // By a whole warp, before its main loop. It has `chunks` of one band, from a token and a packed weight row on.
  __device__ __forceinline__ PairOutput(const Epilogue& e, bool adds, Coord origin, int chunks, float factor)
      : e_(e), origin_(origin), factor_(kept(factor)) {
    const Coord at = own();
    y_ = kept(e.y.of_batch(batch_index()).address(at.row, at.column));
    tokens_ = kept(at.column < e.columns ? min_of(e.rows - at.row, chunks * kChunkTokens) : 0);
    const bool activates = e.activation != TW_ACTIVATION_NONE || e.gated;
    traits_ = kept((adds ? kAdds : 0) | (activates ? kActivates : 0) | (e.gated ? kGated : 0) |
                   (e.y.type == ValueType::kF32 ? kToF32 : 0) | (e.y.type == ValueType::kF16 ? kToF16 : 0));
  }

  // Starts to load them.
  [[nodiscard]] __device__ __forceinline__ Addends fetch() const {
    Addends addends;
    if (!has(kAdds)) return addends;
    wait_for_predecessor();
    addends.alpha = e_.output_factor();
    const Coord at = own();
    if (e_.bias.data != nullptr && tokens_ > 0) {
      const Matrix bias = e_.bias.of_batch(batch_index());
#pragma unroll
      for (int i = 0; i < 2; ++i)
        addends.bias[i] = {bias, (at.column + i * (e_.gated ? e_.columns : 1)) * bias.column_stride};
    }
    if (e_.residual.data != nullptr && tokens_ > 0) {
      const Matrix residual = e_.residual.of_batch(batch_index());
#pragma unroll
      for (int i = 0; i < 2 * kTokens; ++i) {
        const int token = at.row + min_of(token_of(i / 2), tokens_ - 1);
        addends.residual[i / 2][i % 2] = {residual, token * residual.row_stride + at.column + (e_.gated ? 0 : i % 2)};
      }
    }
    return addends;
  }

  // The sums came from an x that was loaded after the preceding kernel had ended, so y needs no further wait.
  __device__ __forceinline__ void finish(const float (&sums)[2 * kTokens], const Addends& addends) const {
    float v[2 * kTokens];
#pragma unroll
    for (int i = 0; i < 2 * kTokens; ++i) v[i] = sums[i] * factor_ + 0.0F;  // As a bias of 0 makes -0.
    if (has(kAdds | kActivates)) apply_stages(v, addends);
    if (has(kToF32)) {
      store<float, float2>([&](int i) { return float2{v[2 * i], v[2 * i + 1]}; });
    } else {
      store<uint16_t, uint32_t>([&](int i) {
        const uint32_t as_f16 = pack_pair<ValueType::kF16>(v[2 * i], v[2 * i + 1]);
        const uint32_t as_bf16 = pack_pair<ValueType::kBf16>(v[2 * i], v[2 * i + 1]);
        return has(kToF16) ? as_f16 : as_bf16;
      });
    }
  }

 private:
  static constexpr int kAdds = 1;
  static constexpr int kActivates = 2;
  static constexpr int kGated = 4;
  static constexpr int kToF16 = 8;
  static constexpr int kToF32 = 16;

  // A thread's values, as the epilogue's stages take them.
  struct Pairs {
    float (&values)[2 * kTokens];

    template <typename Function>
    __device__ __forceinline__ void transform(const Function& function) {
#pragma unroll
      for (int i = 0; i < 2 * kTokens; ++i) values[i] = function(values[i], i / 2, i % 2);
    }
  };

  [[nodiscard]] __device__ __forceinline__ bool has(int traits) const { return (traits_ & traits) != 0; }

  __device__ __forceinline__ void apply_stages(float (&v)[2 * kTokens], const Addends& addends) const {
    float up[kTokens];
#pragma unroll
    for (int i = 0; i < 2 * kTokens; ++i) {
      v[i] += addends.bias[i % 2].get();
      up[i / 2] = has(kGated) ? v[i] : 1;
    }
    Pairs pairs{v};
    Activate{}(e_, pairs);
#pragma unroll
    for (int i = 0; i < 2 * kTokens; ++i)
      v[i] = multiply_add(addends.alpha, i % 2 == 0 ? v[i] * up[i / 2] : v[i], addends.residual[i / 2][i % 2].get());
  }

  __device__ __forceinline__ static constexpr int token_of(int i) { return i / 2 * kChunkTokens + i % 2; }

  // In y.
  [[nodiscard]] __device__ __forceinline__ Coord own() const {
    const Coord at = origin_ + RoundedCopy::coord(lane_index(), 0);
    return {at.row, at.column >> (e_.gated ? 1 : 0)};
  }

  template <typename T, typename Both, typename Make>
  __device__ __forceinline__ void store(const Make& make) const {
    struct Pair {
      T at[2];
    };
#pragma unroll
    for (int i = 0; i < kTokens; ++i) {
      T* to = reinterpret_cast<T*>(y_) + token_of(i) * e_.y.row_stride;  // NOLINT(performance-no-int-to-ptr)
      __builtin_assume(__isGlobal(to));
      const Both both = make(i);
      if (token_of(i) < tokens_ && has(kGated)) *to = bits_as<Pair>(both).at[0];
      if (token_of(i) < tokens_ && !has(kGated)) *reinterpret_cast<Both*>(to) = both;
    }
  }

  const Epilogue& e_;
  Coord origin_;
  float factor_;
  uintptr_t y_;
  int traits_;
  int tokens_;  // From this thread's first on; 0 or less if it has no output.
};

}  // namespace tw::gpu
