// Random weights of every type, of such a size that a product's outputs are about as large as its inputs.
#pragma once

#include <string_view>

#include "check/trial.h"

namespace tw::cli {

// The weight types' names, and those of variants that take other paths through the kernels.
std::vector<std::string_view> weight_kinds();

// K is a multiple of 256. The trial owns the results.
const tw_weight* random_weight(Trial& trial, const std::vector<std::string_view>& parts, int64_t n_each, int64_t k,
                               uint32_t flags = 0);
const tw_stack* random_stack(Trial& trial, std::string_view kind, int64_t experts, int64_t n, int64_t k,
                             uint32_t flags = 0);
const tw_ortho* random_ortho(Trial& trial, const tw_weight* base);

}  // namespace tw::cli
