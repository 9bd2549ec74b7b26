#pragma once

#include <memory>
#include <vector>

#include "common/weight_types/weight_layout.h"
#include "core/compute_mode.h"
#include "weight/packed_memory.h"

namespace tw {

// Refuses a mode that such a weight lacks.
void expect_mode(const WeightLayout& weight, ComputeMode mode);

}  // namespace tw

struct tw_weight {
  static constexpr tw::Kind kKind = tw::Kind::kWeight;
  static constexpr const char* kName = "tw_weight";
  tw::Kind kind = kKind;
  std::shared_ptr<const tw::Context> context;
  tw::WeightLayout layout;
  tw::PackedMemory memory;
  uint64_t order = 0;  // A hash of where each row and column lies, which an Ortho stream must share.
  uint32_t flags = 0;
  double a8_error = 0;

  // Each packed column's source, or -1. It may come from the device.
  [[nodiscard]] std::vector<int32_t> column_map(void* stream) const;
};
