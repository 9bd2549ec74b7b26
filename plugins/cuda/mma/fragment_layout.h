// Where the four registers of a 16-bit MMA fragment lie: `coord(lane, register)` is the first of two neighbours.
#pragma once

#include "cuda/copy/layout.h"

namespace tw::gpu {

// A of one m16k16 step.
struct FragmentA {
  TW_HOST_DEVICE static constexpr Coord coord(int lane, int i) {
    return {lane / 4 + i % 2 * 8, lane % 4 * 2 + i / 2 * 8};
  }
};

// B of two n8k16 steps, with N along the rows.
struct FragmentB {
  TW_HOST_DEVICE static constexpr Coord coord(int lane, int i) { return {lane / 4, lane % 4 * 2 + i * 8}; }
};

// B of one k16 step for two n8 blocks. A transposing store puts those blocks' rounded sums in the same places.
struct FragmentWideB {
  TW_HOST_DEVICE static constexpr Coord coord(int lane, int i) {
    return {lane / 4 + i / 2 * 8, lane % 4 * 2 + i % 2 * 8};
  }
};

// Each register is an 8 x 8 matrix. `ldmatrix` and `stmatrix` take the address of one of their rows from each lane.
template <typename Fragment>
TW_HOST_DEVICE constexpr Coord matrix_row(int lane) {
  return Fragment::coord(lane % 8 * 4, lane / 8);
}

}  // namespace tw::gpu
