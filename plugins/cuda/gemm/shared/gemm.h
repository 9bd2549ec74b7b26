// What the linear operation asks of a family of GEMM kernels. A Gemm holds those that one plan may use.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "common/ops/linear.h"
#include "common/util/error.h"
#include "cuda/gemm/ortho/correction.h"
#include "cuda/gemm/shared/row_factors.h"
#include "cuda/runtime/device.h"

namespace tw::gpu {

// Some rows of x or of a dense weight, where a kernel can read them.
struct Operand {
  Matrix matrix;
  int first = 0;  // The token or packed weight row that its row 0 is.
  int rows = 0;
  int columns = 0;
  int lead = 0;            // Packed column c is its column c - lead.
  bool in_halves = false;  // The gate's rows, then the up projection's, which a kernel takes in turn.
  RowFactors factors;
  RowScales scales;  // Of quantized rows.

  // As kernels copy it: bytes in pairs, any other type as it is.
  [[nodiscard]] Operand in_pairs() const {
    Operand pairs = *this;
    if (!is_quantized(matrix.type)) return pairs;
    pairs.matrix.row_stride /= 2;
    pairs.columns /= 2;
    pairs.lead /= 2;
    return pairs;
  }
};

// What one launch multiplies.
struct Piece {
  Operand x;
  Operand dense;
  WeightLayout weight;  // With this piece's rows.
  const uint8_t* packed = nullptr;
  OrthoStream ortho;
  int batches = 1;
  Epilogue epilogue;  // Of its first batch, and ending with its last token.
  void* stream = nullptr;
  bool overlap = false;
  void* scratch = nullptr;  // Of the family's `scratch_bytes`.
  NextWeight next;

  [[nodiscard]] Correction correction(float limit) const { return {ortho, limit, x.matrix, x.rows, x.lead}; }
};

// What the kernels of a family ask of their operands.
class GemmFamily : public Interface {
 public:
  [[nodiscard]] virtual int32_t family() const = 0;
  // The type in which its kernels read x.
  [[nodiscard]] virtual ValueType x_type() const = 0;
  // Given an operand of the type that they read, in the weight's order of columns.
  [[nodiscard]] virtual bool reads_in_place(const Operand& operand) const = 0;
};

// All calls are made inside the device's context.
class Gemm : public GemmFamily {
 public:
  // Whether its kernels wait for their predecessor themselves.
  [[nodiscard]] virtual bool can_overlap() const = 0;
  // Of the workspace, for its own use.
  [[nodiscard]] virtual int64_t scratch_bytes() const { return 0; }
  // The best first.
  [[nodiscard]] virtual std::vector<std::string> kernel_names(int m) const = 0;
  virtual void multiply(const Piece& piece) const = 0;
};

// For a plan's `describe`.
inline void describe_kernels(int32_t family, const std::vector<std::string>& names, int64_t rank,
                             tw_kernel_info* info) {
  info->family = family;
  info->candidates = std::ssize(names);
  if (rank < info->candidates) copy_text(info->name, names[rank]);
}

// A row of a plugin's manifest, and its kernel.
template <typename TileType>
struct ManifestEntry {
  TileType tile;
  const void* kernel;
};

template <typename Entry>
auto tiles_of(std::span<const Entry> entries) {
  std::vector<decltype(Entry::tile)> tiles;
  for (const Entry& entry : entries) tiles.push_back(entry.tile);
  return tiles;
}

}  // namespace tw::gpu
