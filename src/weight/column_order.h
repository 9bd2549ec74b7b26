// Orders and pads the columns so that each span of them shares its scales, whatever the groups look like.
#pragma once

#include <cstdint>
#include <vector>

#include "common/weight_types/weight_layout.h"

namespace tw {

// For each source of a matrix, its group for every column.
using Groupings = std::vector<const std::vector<int32_t>*>;
// Each packed column's source column, or -1 for padding.
using ColumnMap = std::vector<int32_t>;

// Sets `span`, `packed_k`, `lead` and `gathered` of a layout whose other fields are set, so that it serves each of the
// matrices, and returns their maps. Several matrices are always gathered.
std::vector<ColumnMap> order_columns(const std::vector<Groupings>& matrices, WeightLayout& layout);

// The same, but for the span, for a type whose columns keep their places in a slab: column 0 lies at `lead`.
ColumnMap keep_columns(int32_t lead, WeightLayout& layout);

}  // namespace tw
