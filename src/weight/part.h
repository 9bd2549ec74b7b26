// A weight has a part for each run of sources that can share a layout. Plugins see one part at a time.
#pragma once

#include <span>
#include <string>

#include "common/weight_types/weight_view.h"
#include "core/compute_mode.h"

namespace tw {

inline constexpr int64_t kPartAlignment = 128;  // A cache line.

struct WeightPart {
  WeightLayout layout;
  int32_t first_row = 0;
  int64_t offset = 0;  // In the weight's memory.

  // A dense part keeps its rows in the sources' order, each padded to whole octets so that kernels read it in place.
  [[nodiscard]] int64_t dense_pitch() const { return round_up(layout.k, kOctet); }
  [[nodiscard]] int64_t dense_row_bytes() const { return dense_pitch() * size_of(element_of(layout.type)); }
  // No matrix, if it is packed.
  [[nodiscard]] Matrix dense(uint8_t* memory) const {
    return layout.dense() ? Matrix{memory + offset, dense_pitch(), 1, element_of(layout.type), true} : Matrix{};
  }
  // Null, if it is dense.
  [[nodiscard]] const uint8_t* packed(const uint8_t* memory) const {
    return layout.dense() ? nullptr : memory + offset;
  }
  [[nodiscard]] WeightView view(uint8_t* memory) const {
    const uint8_t* own = packed(memory);
    return {layout, own, layout.block_bytes(), layout.row_bounds(own), layout.column_map(own), dense(memory)};
  }
  [[nodiscard]] int64_t bytes() const { return layout.dense() ? layout.n * dense_row_bytes() : layout.bytes(); }
};

using Parts = std::span<const WeightPart>;

// What lies from this row and column on, in every batch. An absent matrix stays absent.
Matrix starting_at(Matrix matrix, int64_t row, int64_t column);
// Such as "q4_k" or "float16".
const char* type_text(const WeightLayout& layout);
// The same, or such as "q4_k (4096 rows) + float16 (1024 rows)".
std::string type_text(Parts parts);
// Refuses a mode that a part lacks.
void expect_mode(Parts parts, ComputeMode mode);

}  // namespace tw
