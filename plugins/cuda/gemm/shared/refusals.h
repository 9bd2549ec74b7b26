// What any family says if it has no kernel for a plan or a run.
#pragma once

#include "common/ops/linear.h"
#include "common/util/error.h"

namespace tw::gpu {

[[noreturn]] inline void refuse_plan(const LinearSpec& spec, const char* family) {
  if (spec.kernel == nullptr) {
    unsupported("the ", family, " family of this plugin has no kernel that multiplies ", info_of(spec.weight.type).name,
                " weights in ", name_of(spec.compute));
  }
  unsupported("attrs.kernel is \"", spec.kernel,
              "\", which cannot serve this plan; tw_plan_get_kernel lists those that can, for its family and flags, if "
              "m is its max_m");
}

[[noreturn]] inline void refuse_unplanned_weight() {
  unsupported(
      "the kernel that attrs.kernel names does not fit this weight, these strides or this stream's share of the GPU; "
      "plan with this run's tensors, or name no kernel");
}

}  // namespace tw::gpu
