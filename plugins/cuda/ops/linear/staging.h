// Kernels that bring an x or a dense weight into the type and the packed order in which a product reads it.
#pragma once

#include "common/ops/row_norm.h"
#include "common/ops/row_scales.h"
#include "common/weight_types/weight_layout.h"
#include "cuda/gemm/shared/row_factors.h"
#include "cuda/runtime/kernel.h"

namespace tw::gpu {

// Whose a row of a grouped product is.
struct alignas(8) SortedRow {
  int32_t source;  // Its row of x.
  int32_t expert;  // -1 if it is nobody's.
};

// Only a grouped product has them. Each row is then staged in its own expert's order of columns.
struct SortedRows {
  const SortedRow* rows = nullptr;
  int64_t map_stride = 0;  // From one expert's column map to the next's.
  bool in_order = false;   // The source's rows are sorted already.

  [[nodiscard]] TW_HOST_DEVICE bool skips(unsigned row) const { return rows != nullptr && rows[row].expert < 0; }
};

struct RowSource {
  Matrix from;
  int32_t first_row = 0;
  bool in_halves = false;
  WeightLayout weight;  // For its order of columns.
  const int32_t* column_map = nullptr;
  Matrix smoothing;
  SortedRows sorted;
  RowNorm norm;

  // Whether each octet is one load of 16 bytes, and needs nothing more.
  [[nodiscard]] bool is_plain() const {
    return from.vectorizable && size_of(from.type) == 2 && weight.k % kOctet == 0 && !weight.gathered &&
           smoothing.data == nullptr && !norm.exists();
  }
};

inline constexpr int kStagingThreads = 128;
inline constexpr int kMostNormThreads = 512;  // More would leave each too few registers.

// The grid is (rows, blocks that take turns at pieces of an octet for each thread, batches).
struct StageParams {
  RowSource source;
  ValueType rounding;
  Matrix staged;       // [rows, packed_k]
  RowFactors factors;  // They need the whole row, as a norm does, so a row then has one block.
};

inline constexpr int kHeldOctets = 4;  // By each thread. It reads any further ones twice.

// The grid is (rows, 1, batches). A quantized source is only reordered.
struct QuantizeParams {
  RowSource source;
  RowScales given;   // Of the source's rows.
  Matrix quantized;  // [rows, packed_k]
  RowScales scales;
};

// With `normalizes`, it serves only a source that has a norm.
const void* staging_kernel(bool normalizes);
const void* quantize_kernel(ValueType type, bool normalizes = false);
// For a source that `is_plain`. Without the other ways to read, it has registers for twice as many rows at once.
const void* plain_quantize_kernel(ValueType type);

// Few rows are all latency, so they get a thread for each octet.
inline Launch quantize_launch(int rows, int columns, int batches, bool overlap, void* stream) {
  const int octets_each = int64_t{rows} * batches <= 128 ? 1 : kHeldOctets;
  return {.grid_x = rows,
          .grid_z = batches,
          .threads = min_of(round_up(ceil_div(columns, kOctet * octets_each), 32), kMaxBlockThreads),
          .overlap = overlap,
          .stream = stream};
}

}  // namespace tw::gpu
