// Sampling takes up to four passes, none of which sorts. In the first three a block takes one span of a row.
#pragma once

#include "cuda/ops/sample/params.h"

namespace tw::gpu {

// Finds the largest logits, and marks the history.
const void* sample_peaks_entry();
// Makes the row's histogram of distances from its best token.
const void* sample_histogram_entry();
// Finds the histogram's border. Races the tokens before it, and lists those in it.
const void* sample_race_entry();
// A block for each row finds exactly where the filters cut the border, races what they keep, and writes the results.
const void* sample_finish_entry();

}  // namespace tw::gpu
