#pragma once

#include "common/epilogue_alone.h"
#include "common/epilogue_backward.h"
#include "common/range.h"
#include "common/thread_pool.h"
#include "common/weight_layout.h"

namespace tw::cpu {

// `sums` has a row for each token.
void finish_tile(const Epilogue& epilogue, Range tokens, int row_block, const float (*sums)[kSlabRows]);
void run_epilogue(const EpilogueCall& call, ThreadPool& pool);
// Its workspace has a float for each column that a bias gradient sums.
void run_epilogue_backward(const EpilogueBackwardCall& call, ThreadPool& pool);

}  // namespace tw::cpu
