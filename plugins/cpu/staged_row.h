// A row of x as the kernels read it: rounded as the mode asks, and in the order in which the decoders give weights.
#pragma once

#include "common/weight_types/nibbles.h"
#include "cpu/vectors.h"

namespace tw::cpu {

inline constexpr int kPanelSteps = kPanelColumns / kStepColumns;
inline constexpr int kHalfColumns = kPanelColumns / 2;
inline constexpr int kStripColumns = 1024;  // Are summed at once. Mode a8's sums of so many are still exact in FP32.

// Decoders first swap some of a panel's codes, so that the four bytes of every lane belong to the four steps in turn.
// This is where a byte goes, and where it came from.
constexpr int swapped(int byte) { return (byte & ~6) | (byte & 2) << 1 | (byte & 4) >> 1; }
constexpr int byte_place(int column) { return swapped(byte_of_column(column)); }
static_assert(byte_place(37) % kPanelSteps == 37 / kStepColumns && byte_place(26) % kPanelSteps == 26 / kStepColumns);

template <typename Isa>
UnsignedInts<Isa> swap_codes(const UnsignedInts<Isa>& codes) {
  const auto shorts = bits_as<UnsignedShorts<Isa>>(codes);
  return bits_as<UnsignedInts<Isa>>(shuffle(shorts, shorts, [](int i) { return swapped(2 * i) / 2; }));
}

// Floats lie step by step, so that a vector of weights has one scale. A dense weight's are in plain order.
constexpr int float_place(int column) {
  return column / kStepColumns * kStepColumns + byte_place(column) / kPanelSteps;
}

// Of each vector of bytes, one vector of shorts has the even ones and the next the odd ones.
template <typename Isa>
constexpr int short_place(int column) {
  constexpr int kBytes = sizeof(Shorts<Isa>);
  const int byte = byte_place(column);
  return byte / kBytes * kBytes + byte % 2 * (kBytes / 2) + byte % kBytes / 2;
}

// In floats. One cache line more than the row, so that rows of a power-of-two length do not compete for the same cache
// sets.
inline int64_t staged_pitch(int64_t columns) { return columns + 16; }

// In mode a8 a row's room holds these in place of floats.
struct WholeRow {
  float* start;
  int columns;

  [[nodiscard]] int8_t* bytes() const { return reinterpret_cast<int8_t*>(start); }
  // The same values, for an instruction set that does not add the products of bytes.
  [[nodiscard]] int16_t* shorts() const { return reinterpret_cast<int16_t*>(start + columns / 4); }
  // The values' sums over each half of a panel, and over each strip.
  [[nodiscard]] int16_t* half_sums() const { return shorts() + columns; }
  [[nodiscard]] int32_t* strip_sums() const { return reinterpret_cast<int32_t*>(half_sums() + columns / 4); }
  [[nodiscard]] float& scale() const { return start[columns]; }
};

}  // namespace tw::cpu
