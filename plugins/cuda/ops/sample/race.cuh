// The exponential race that draws a token.
#pragma once

#include "cuda/ops/sample/row.cuh"

namespace tw::gpu {

// A thread's part in a row's race. The best token always stays, so it is the first leader. Since -ln(1 - u) is at least
// u, most other tokens are seen to lose without a logarithm.
class Race {
 public:
  __device__ __forceinline__ Race(const SampleRule& rule, const Peak& peak)
      : rule_(rule), token_(column_of(peak.best)), time_(arrival(word_of(token_), 0)) {}

  __device__ __forceinline__ void enter(int token, float distance) { enter(token, distance, word_of(token)); }

  // Of eight tokens from a multiple of 8 on, those that are nearer than `limit`.
  __device__ __forceinline__ void enter(int token, const Octet& distances, float limit) {
#pragma unroll
    for (int half = 0; half < kOctet; half += 4) {
      const float* own = distances.at + half;
      if (fminf(fminf(own[0], own[1]), fminf(own[2], own[3])) >= limit) continue;
      const Words4 words = rule_.random(token + half);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        enter(token + half + i, own[i] < limit ? own[i] : INFINITY, words.at[i]);
      }
    }
  }

  [[nodiscard]] __device__ __forceinline__ uint64_t leader() const { return race_entry(time_, token_); }

 private:
  [[nodiscard]] __device__ __forceinline__ uint32_t word_of(int token) const {
    const Words4 words = rule_.random(token);
    const bool odd = (token & 1) != 0;
    const uint32_t early = odd ? words.at[1] : words.at[0];
    const uint32_t late = odd ? words.at[3] : words.at[2];
    return (token & 2) != 0 ? late : early;
  }

  __device__ __forceinline__ void enter(int token, float distance, uint32_t word) {
    constexpr float kRoomForRounding = 0.999F;
    if (uniform_of(word) * power_of_two(distance) * kRoomForRounding >= time_) return;
    const float time = arrival(word, distance);
    if (time > time_ || (time == time_ && token > token_)) return;
    time_ = time;
    token_ = token;
  }

  const SampleRule& rule_;
  int token_;
  float time_;
};

}  // namespace tw::gpu
