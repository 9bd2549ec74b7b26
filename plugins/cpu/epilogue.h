#pragma once

#include "common/epilogue_alone.h"
#include "common/epilogue_backward.h"
#include "common/thread_pool.h"

namespace tw::cpu {

void run_epilogue(const EpilogueCall& call, ThreadPool& pool);
// Its workspace has a float for each column that a bias gradient sums.
void run_epilogue_backward(const EpilogueBackwardCall& call, ThreadPool& pool);

}  // namespace tw::cpu
