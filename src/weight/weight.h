#pragma once

#include <memory>
#include <vector>

#include "core/tensor.h"
#include "weight/packed_memory.h"
#include "weight/part.h"

struct tw_weight {
  static constexpr tw::Kind kKind = tw::Kind::kWeight;
  static constexpr const char* kName = "tw_weight";
  tw::Kind kind = kKind;
  std::shared_ptr<const tw::Context> context;
  std::vector<tw::WeightPart> parts;  // In the order of their rows. Only a sole part has a gated layout.
  tw::PackedMemory memory;
  uint64_t order = 0;  // A hash of where each row and column lies, which an Ortho stream must share.
  uint32_t flags = 0;
  double a8_error = 0;

  [[nodiscard]] int32_t n() const { return parts.back().first_row + parts.back().layout.n; }
  [[nodiscard]] int32_t k() const { return parts.back().layout.k; }
  // Its memory, for `expect_apart`.
  [[nodiscard]] tw::Tensor bytes() const {
    return tw::byte_range(memory.data(), parts.back().offset + parts.back().bytes(), "weight");
  }
  // Each packed column's source, or -1. It may come from the device.
  [[nodiscard]] std::vector<int32_t> column_map(const tw::WeightPart& part, void* stream) const;
};

namespace tw {

// Refuses one that is on another device.
const tw_weight& read_weight(const tw_weight* given, tw_device device, const char* name = "weight");

}  // namespace tw
