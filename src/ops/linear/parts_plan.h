// The linear layer on a weight of several parts, as one product of the plugin's for each.
#pragma once

#include "common/ops/linear.h"
#include "core/plan.h"
#include "weight/part.h"

namespace tw {

// Of the whole weight, whose own three fields are left empty.
struct PartsCall : LinearCall {
  Parts parts;
  uint8_t* memory = nullptr;
};

// A PlanOf<PartsCall>. `spec` is that of the whole, but for its weight. Its `kernel` and the plan's descriptions are
// those of the part with the most rows.
std::unique_ptr<Plan> plan_parts(const tw_plan& owner, Parts parts, const LinearSpec& spec,
                                 const tw_epilogue_attrs& epilogue);

}  // namespace tw
