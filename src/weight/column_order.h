// Orders and pads the columns so that each span of them shares its scales, whatever the groups look like.
#pragma once

#include <cstdint>
#include <vector>

#include "common/weight_types/weight_layout.h"

namespace tw {

// Each argument gives one source's group for every column. Sets `span`, `packed_k`, `lead` and `gathered` of a
// layout whose other fields are set, and returns each packed column's source column, or -1 for padding.
std::vector<int32_t> order_columns(const std::vector<const std::vector<int32_t>*>& groupings, WeightLayout& layout);

// The same, but for the span, for a type whose columns keep their places in a slab: column 0 lies at `lead`.
std::vector<int32_t> keep_columns(int32_t lead, WeightLayout& layout);

}  // namespace tw
