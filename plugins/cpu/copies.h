#pragma once

#include "common/ops/kv_write.h"
#include "common/ops/strided_copy.h"
#include "common/util/thread_pool.h"

namespace tw::cpu {

void run_copy(const CopyCall& call, ThreadPool& pool);
void run_kv_write(const KvWriteCall& call, ThreadPool& pool);

}  // namespace tw::cpu
