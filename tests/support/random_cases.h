// How many random problems a test draws, and the draws that they share.
#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <optional>
#include <string>

#include "support/reference.h"

namespace test {

inline constexpr int64_t kFewestOutputs = 96;  // A relative error means little for fewer.

// The sanitizers have time for only a few.
inline int random_cases(int by_default) {
  const char* wanted = std::getenv("TW_TEST_CASES");
  return wanted != nullptr ? std::stoi(wanted) : by_default;
}

// A check that is slow runs for one case in every `stride`.
inline void for_random_cases(void (*check)(), int stride = 1) {
  for (int number = 0; number < random_cases(200); number += stride) {
    CAPTURE(number);
    check();
  }
}

inline bool one_in(int64_t count) { return random_between(1, count) == 1; }
inline bool coin() { return one_in(2); }
inline Type any_type() { return kTypes[random_between(0, 2)]; }

template <typename T>
T one_of(std::initializer_list<T> choices) {
  return choices.begin()[random()() % choices.size()];
}

template <typename T>
std::optional<T> maybe(T value) {
  return one_in(3) ? std::optional(value) : std::nullopt;
}

// From 1 to `most`, and small ones as often as large ones.
inline int64_t any_count(int64_t most) {
  const auto bits = static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(most)));
  return random_between(1, std::min(most, int64_t{1} << random_between(1, bits)));
}

// The same up to about 2^bits, with tiles' edges more often than chance would have it.
inline int64_t any_extent(int bits) {
  const int64_t extent = random_between(1, int64_t{1} << random_between(1, bits));
  return one_in(3) ? (extent + 63) / 64 * 64 + random_between(-1, 1) * random_between(0, 1) : extent;
}

// The same, but so that `rows` of them are enough outputs.
inline int64_t any_width(int bits, int64_t rows) {
  return std::max(any_extent(bits), (kFewestOutputs + rows - 1) / rows);
}

// One that has no slope, limit or cap.
inline int32_t any_plain_activation() {
  return one_of({TW_ACTIVATION_NONE, TW_ACTIVATION_RELU, TW_ACTIVATION_GELU, TW_ACTIVATION_GELU_TANH,
                 TW_ACTIVATION_SILU, TW_ACTIVATION_SIGMOID, TW_ACTIVATION_RELU_SQUARED});
}

// An epilogue with any activation, and the gate if it is wanted.
inline tw_epilogue_attrs any_activation(bool gated) {
  tw_epilogue_attrs attrs{.activation = static_cast<int32_t>(random_between(TW_ACTIVATION_NONE, TW_ACTIVATION_SILU))};
  if (one_in(3)) attrs = kRareActivations[random()() % std::size(kRareActivations)];
  if (!gated) return attrs;
  // A square times the up projection is a cube, which may leave FP16's range.
  if (attrs.activation == TW_ACTIVATION_RELU_SQUARED) attrs.activation = TW_ACTIVATION_RELU;
  attrs.flags = TW_EPILOGUE_GATED;
  return attrs;
}

}  // namespace test
