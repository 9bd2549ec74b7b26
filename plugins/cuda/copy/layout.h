// Where things lie: threads and values within a copy, and elements within a tile. All of it runs on the host too.
#pragma once

#include <cstdint>
#include <type_traits>

#include "common/util/portable.h"

namespace tw::gpu {

struct Coord {
  int row = 0;
  int column = 0;

  TW_HOST_DEVICE constexpr Coord operator+(Coord other) const { return {row + other.row, column + other.column}; }
};

enum class Order : uint8_t { kRowMajor, kColumnMajor };

// Numbers the cells of a grid: the threads of a copy, or the atoms that each of them moves.
template <int kRowCount, int kColumnCount, Order kOrder = Order::kRowMajor>
struct Layout {
  static constexpr int kRows = kRowCount;
  static constexpr int kColumns = kColumnCount;
  static constexpr int kSize = kRows * kColumns;

  TW_HOST_DEVICE static constexpr Coord coord(unsigned index) {
    if constexpr (kOrder == Order::kRowMajor) {
      return {static_cast<int>(index / kColumns % kRows), static_cast<int>(index % kColumns)};
    }
    return {static_cast<int>(index % kRows), static_cast<int>(index / kRows % kColumns)};
  }
};

// XORs `kBits` bits of a byte offset, from bit `kFrom` up, into those from bit `kInto` up, so that a column of a
// tile spreads over the banks.
template <int kBits, int kInto, int kFrom>
struct Swizzle {
  static constexpr int kChanged = ((1 << kBits) - 1) << kInto;

  TW_HOST_DEVICE static constexpr int apply(int offset) {
    return offset ^ ((offset >> kFrom) & ((1 << kBits) - 1)) << kInto;
  }
};

template <typename First, typename Second>
struct Swizzles {
  TW_HOST_DEVICE static constexpr int apply(int offset) { return Second::apply(First::apply(offset)); }
};

using NoSwizzle = Swizzle<0, 0, 0>;
using Swizzle128 = Swizzle<3, 4, 7>;  // TMA's and wgmma's, for rows of 128 bytes.

// A row-major tile in shared memory. Its shape and swizzle are part of its type, and it has no edge.
template <typename T, int kRowCount, int kColumnCount, typename SwizzleType = NoSwizzle>
struct SharedTile {
  using Element = T;
  using Swizzle = SwizzleType;
  static constexpr int kRows = kRowCount;
  static constexpr int kColumns = kColumnCount;
  static constexpr int kRowBytes = kColumns * static_cast<int>(sizeof(T));
  static constexpr int kBytes = kRows * kRowBytes;

  T* data;

  TW_HOST_DEVICE static constexpr int byte_offset(Coord at) {
    return Swizzle::apply(at.row * kRowBytes + at.column * static_cast<int>(sizeof(T)));
  }
  [[nodiscard]] TW_HOST_DEVICE T* address(Coord at) const {
    using Byte = std::conditional_t<std::is_const_v<T>, const char, char>;
    return reinterpret_cast<T*>(reinterpret_cast<Byte*>(data) + byte_offset(at));
  }
  // For a thread's own place and a constant step from there. Where there is no swizzle, the step stays a constant in
  // the instruction, and takes no register.
  [[nodiscard]] TW_HOST_DEVICE T* address(Coord own, Coord step) const {
    if constexpr (std::is_same_v<Swizzle, NoSwizzle>) return SharedTile{address(own)}.address(step);
    return address(own + step);
  }
  // The same where their rows share no bit, nor do their columns. A swizzle then costs one XOR.
  [[nodiscard]] TW_HOST_DEVICE T* address_apart(Coord own, Coord step) const {
    const int offset = byte_offset(step);
    return reinterpret_cast<T*>(reinterpret_cast<char*>(data) + (byte_offset(own) ^ (offset & Swizzle::kChanged)) +
                                (offset & ~Swizzle::kChanged));
  }
  TW_HOST_DEVICE static constexpr bool contains(Coord /*own*/, Coord /*step*/ = {}) { return true; }
};

// A 16-bit tile as wgmma reads it: each 64 columns are a swizzled tile of their own.
template <int kRowCount, int kColumnCount>
struct PanelTile {
  using Panel = SharedTile<uint16_t, kRowCount, 64, Swizzle128>;
  static constexpr int kBytes = kColumnCount / Panel::kColumns * Panel::kBytes;

  uint16_t* data;

  TW_HOST_DEVICE static constexpr int byte_offset(Coord at) {
    const int panel = quotient(at.column, Panel::kColumns);
    return panel * Panel::kBytes + Panel::byte_offset({at.row, at.column - panel * Panel::kColumns});
  }
  [[nodiscard]] TW_HOST_DEVICE uint16_t* address(Coord at) const {
    return reinterpret_cast<uint16_t*>(reinterpret_cast<char*>(data) + byte_offset(at));
  }
  // For a place within 16 x 16, and a step of whole such squares.
  [[nodiscard]] TW_HOST_DEVICE uint16_t* address(Coord own, Coord step) const {
    const int panel = quotient(step.column, Panel::kColumns);
    return Panel{data + panel * Panel::kBytes / 2}.address_apart(own,
                                                                 {step.row, step.column - panel * Panel::kColumns});
  }
};

// A window on a matrix in global memory, of which `rows` x `columns` exist. Its edge falls between atoms.
template <typename T, typename Stride = int64_t>
struct GlobalTile {
  T* data;
  Stride row_stride;
  int rows;
  int columns;

  [[nodiscard]] TW_HOST_DEVICE T* address(Coord at) const { return data + at.row * row_stride + at.column; }
  [[nodiscard]] TW_HOST_DEVICE T* address(Coord own, Coord step) const {
    return address(own) + step.row * row_stride + step.column;
  }
  [[nodiscard]] TW_HOST_DEVICE GlobalTile from(Coord origin) const {
    return {data + int64_t{origin.row} * row_stride + origin.column, row_stride, rows - origin.row,
            columns - origin.column};
  }
  // In this form a constant step is compared with one value, and takes no register either.
  [[nodiscard]] TW_HOST_DEVICE bool contains(Coord own, Coord step = {}) const {
    return step.row < rows - own.row && step.column < columns - own.column;
  }
};

}  // namespace tw::gpu
