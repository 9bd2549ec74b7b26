#pragma once

#include <memory>

#include "context.h"

struct tw_weight {
  static constexpr tw::Kind kKind = tw::Kind::kWeight;
  static constexpr const char* kName = "tw_weight";
  tw::Kind kind = kKind;
  std::shared_ptr<const tw::Context> context;
  tw::WeightLayout layout;
  uint8_t* packed = nullptr;
  bool owns_memory = false;

  tw_weight() = default;
  tw_weight(const tw_weight&) = delete;
  tw_weight& operator=(const tw_weight&) = delete;
  ~tw_weight() {
    if (owns_memory) context->backend->release(packed, nullptr);
  }
};
