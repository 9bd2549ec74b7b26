#pragma once

#include <initializer_list>

#include "common/ops/epilogue.h"

namespace tw {

// Makes one tall matrix of the batches of an epilogue and of these inputs, if all their strides allow it. If not, it
// changes nothing.
bool merge_batches(int32_t& batches, Epilogue& epilogue, std::initializer_list<Matrix*> inputs);

}  // namespace tw
