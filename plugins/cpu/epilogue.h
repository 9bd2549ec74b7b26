#pragma once

#include "common/ops/epilogue_alone.h"
#include "common/ops/epilogue_backward.h"
#include "common/util/range.h"
#include "common/util/thread_pool.h"
#include "common/weight_types/weight_layout.h"

namespace tw::cpu {

// `sums` has a row for each token.
void finish_tile(const Epilogue& epilogue, Range tokens, int row_block, const float (*sums)[kSlabRows]);
void run_epilogue(const EpilogueCall& call, ThreadPool& pool);
// Its workspace has a float for each column that a bias gradient sums.
void run_epilogue_backward(const EpilogueBackwardCall& call, ThreadPool& pool);

}  // namespace tw::cpu
