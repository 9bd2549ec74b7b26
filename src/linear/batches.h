#pragma once

#include "common/plugin.h"

namespace tw {

// Makes one tall product of batches that share their weight, which is then read once, if their strides allow it.
bool merge_batches(LinearCall& call);

}  // namespace tw
