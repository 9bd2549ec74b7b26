#pragma once

#include "common/attention.h"
#include "common/thread_pool.h"

namespace tw::cpu {

void run_attention(const AttentionCall& call, ThreadPool& pool);

}  // namespace tw::cpu
