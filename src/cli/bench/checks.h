// What the checks of every op's output share.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <random>
#include <vector>

#include "bench/numbers.h"

namespace tw::cli {

inline constexpr uint64_t kRng[2] = {2024, 7};  // Dropout's seed and offset.

// The first index, the last, and random ones.
inline std::vector<int64_t> sample(int64_t extent, int count) {
  std::random_device random;
  std::vector<int64_t> indices{0, extent - 1};
  while (std::ssize(indices) < count) indices.push_back(random() % extent);
  return indices;
}

// The numbers below `count`, in any order.
template <typename T>
std::vector<T> shuffled(int64_t count) {
  std::vector<T> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  std::ranges::shuffle(numbers, std::mt19937(std::random_device{}()));
  return numbers;
}

inline std::vector<float> normal_floats(int64_t count) {
  std::vector<float> values(count);
  std::mt19937 random(std::random_device{}());
  std::normal_distribution<float> normal;
  std::ranges::generate(values, [&] { return normal(random); });
  return values;
}

// GELU (tanh), then the dropout of this element.
inline double activated(double v, float dropout, int64_t index) {
  const auto threshold = static_cast<uint32_t>(std::lround(dropout * 65536.0));
  if (threshold != 0 && dropout_lane(kRng[0], kRng[1], index) < threshold) return 0;
  return v / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (v + 0.044715 * v * v * v))) / (1 - dropout);
}

}  // namespace tw::cli
