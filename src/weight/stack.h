#pragma once

#include <memory>

#include "common/ops/moe.h"
#include "weight/packed_memory.h"
#include "weight/part.h"

struct tw_stack {
  static constexpr tw::Kind kKind = tw::Kind::kStack;
  static constexpr const char* kName = "tw_stack";
  tw::Kind kind = kKind;
  std::shared_ptr<const tw::Context> context;
  tw::PackedMemory memory;
  tw::Stack view;  // As plugins get it.
};

namespace tw {

// Refuses one that is on another device.
const Stack& read_stack(const tw_stack* given, const char* name, tw_device device);

}  // namespace tw
