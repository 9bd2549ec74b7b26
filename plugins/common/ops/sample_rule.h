// The arithmetic of sampling that every plugin shares. Weights are integers, so that their sums do not depend on the
// order in which a GPU's threads add them. Each filter then comes down to a least logit.
#pragma once

#include <cfloat>
#include <cmath>

#include "common/ops/activations.h"
#include "common/util/philox.h"
#include "common/util/rank.h"

namespace tw {

inline constexpr float kNoCandidate = -INFINITY;
// A token stays only if its weight is less than so many halvings below the best one's.
inline constexpr float kFarthest = 32;

TW_HOST_DEVICE bool is_temperature(float value) { return value >= 0 && value <= FLT_MAX; }
TW_HOST_DEVICE bool is_probability(float value) { return value >= 0 && value <= 1; }
TW_HOST_DEVICE bool is_penalty(float value) { return value > 0 && value <= FLT_MAX; }

// A finite number, or kNoCandidate.
TW_HOST_DEVICE float candidate_of(float logit) { return logit >= -FLT_MAX ? fminf(logit, FLT_MAX) : kNoCandidate; }

// One row's settings.
struct SampleRule {
  float temperature;
  float top_p;
  float min_p;
  float penalty;
  int32_t top_k;  // 0 if it cuts nothing.
  uint32_t stream;
  uint64_t seed;
  uint64_t offset;

  [[nodiscard]] TW_HOST_DEVICE bool is_valid() const {
    return is_temperature(temperature) && is_probability(top_p) && is_probability(min_p) && is_penalty(penalty);
  }
  [[nodiscard]] TW_HOST_DEVICE bool draws() const { return temperature > 0; }
  [[nodiscard]] TW_HOST_DEVICE bool has_top_k() const { return top_k > 0; }
  [[nodiscard]] TW_HOST_DEVICE bool has_top_p() const { return top_p < 1; }

  [[nodiscard]] TW_HOST_DEVICE float penalized(float z) const {
    if (z == kNoCandidate) return z;
    return z > 0 ? fminf(z / penalty, FLT_MAX) : fmaxf(z * penalty, -FLT_MAX);
  }

  // The weight at which top-p stops: it keeps the largest logits until they have this much.
  [[nodiscard]] TW_HOST_DEVICE uint64_t nucleus(uint64_t total) const {
    const auto share = static_cast<uint64_t>(ceil(static_cast<double>(total) * top_p));
    return share > 0 ? share : 1;
  }

  // The random words of the four tokens from a multiple of 4 on.
  [[nodiscard]] TW_HOST_DEVICE Words4 random(int token) const {
    return philox(seed, uint64_t{stream} << 32 | static_cast<uint32_t>(token) / 4, offset);
  }
};

// Turns a row's logits into distances: how many times the best token's weight is halved to give theirs.
struct Tempering {
  TW_HOST_DEVICE Tempering(const SampleRule& rule, float largest)
      : half_best(largest / 2),
        factor(fminf(2 * kLog2E / rule.temperature, FLT_MAX)),
        reach(fminf(nextafterf(-log2f(rule.min_p), INFINITY), kFarthest)) {}

  // In halves, whose difference cannot overflow.
  [[nodiscard]] TW_HOST_DEVICE float distance(float z) const { return multiply_add(z, -0.5F, half_best) * factor; }

  float half_best;
  float factor;
  float reach;  // Min-p keeps the distances below it.
};

// For results that are normal numbers, or may be flushed to 0.
TW_HOST_DEVICE float power_of_two(float exponent) {
#ifdef __CUDA_ARCH__
  float result = 0;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(exponent));
  return result;
#else
  return std::exp2(exponent);
#endif
}

// From 1 to 2^31, for a distance below kFarthest.
TW_HOST_DEVICE uint32_t weight_at(float distance) {
  return static_cast<uint32_t>(multiply_add(power_of_two(-distance), 0x1p31F, 0.5F));
}

TW_HOST_DEVICE float uniform_of(uint32_t word) { return multiply_add(static_cast<float>(word), 0x1p-32F, 0x1p-33F); }

// Tokens race: each arrives after an exponential time whose rate is its weight.
TW_HOST_DEVICE float arrival(uint32_t word, float distance) {
  return -log1pf(-uniform_of(word)) * power_of_two(distance);
}
// The largest of these is the winner's `ranked_column`.
TW_HOST_DEVICE uint64_t race_entry(float time, int token) { return ranked_column(-time, token); }

// A term of the denominator of the plain softmax, in which the largest logit has kPlainUnit.
inline constexpr uint64_t kPlainUnit = uint64_t{1} << 40;
TW_HOST_DEVICE uint64_t plain_weight(float logit, float largest) {
  return static_cast<uint64_t>(power_of_two((candidate_of(logit) - largest) * kLog2E) * static_cast<float>(kPlainUnit));
}

}  // namespace tw
