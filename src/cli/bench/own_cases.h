// The ops that have cases of their own. Each times one, and throws if its output is wrong.
#pragma once

#include "bench/batches.h"
#include "bench/harness.h"

namespace tw::cli {

Measurement time_memory_op(const Harness& harness, const std::vector<int64_t>& extents);
Measurement time_delta_net(const Harness& harness, int64_t batch, int64_t tokens);
Measurement time_sample(const Harness& harness, int64_t rows, int64_t vocabulary);
Measurement time_attention(const Harness& harness, const Batch& batch);
Measurement time_decoder(const Harness& harness, int64_t batch, int64_t context);

}  // namespace tw::cli
