#pragma once

#include <memory>
#include <vector>

#include "common/weight_types/weight_layout.h"
#include "weight/packed_memory.h"

namespace tw {

inline void expect_mode_a8(WeightType type) {
  if (!info_of(type).has_mode_a8) unsupported("a weight of type ", info_of(type).name, " has no mode a8; use mode a16");
}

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
