#pragma once

#include "common/ops/attention.h"
#include "common/util/thread_pool.h"

namespace tw::cpu {

void run_attention(const AttentionCall& call, ThreadPool& pool);

}  // namespace tw::cpu
