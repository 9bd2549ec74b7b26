// The ops that only move memory. Each times one case, and throws if its output is wrong.
#pragma once

#include "bench/workload.h"

namespace tw::cli {

Measurement time_memory_op(Station& station, const Op& op, const std::vector<int64_t>& extents, double idle);

}  // namespace tw::cli
