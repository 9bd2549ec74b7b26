// What any family says of an `attrs.kernel` that it cannot use.
#pragma once

#include "common/util/error.h"

namespace tw::gpu {

[[noreturn]] inline void refuse_named_kernel(const char* name) {
  unsupported("attrs.kernel is \"", name != nullptr ? name : "",
              "\", which cannot serve this plan; tw_plan_get_kernel lists those that can, for its family and flags, if "
              "m is its max_m");
}

[[noreturn]] inline void refuse_unplanned_weight() {
  unsupported(
      "the kernel that attrs.kernel names does not fit this weight or these strides; plan with this run's tensors");
}

}  // namespace tw::gpu
