#pragma once

#include "common/ops/epilogue.h"
#include "common/util/range.h"
#include "common/weight_types/weight_layout.h"

namespace tw::cpu {

// `sums` has a row for each token.
void finish_tile(const Epilogue& epilogue, Range tokens, int row_block, const float (*sums)[kSlabRows]);

}  // namespace tw::cpu
