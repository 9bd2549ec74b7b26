#pragma once

#include "common/weight_types/ortho_layout.h"
#include "core/tensor.h"
#include "weight/weight.h"

struct tw_ortho {
  static constexpr tw::Kind kKind = tw::Kind::kOrtho;
  static constexpr const char* kName = "tw_ortho";
  tw::Kind kind = kKind;
  std::shared_ptr<const tw::Context> context;
  tw::OrthoLayout layout;
  tw::PackedMemory memory;
  uint64_t order = 0;  // That of its weight.
  int64_t entries = 0;

  // Its memory, for `expect_apart`.
  [[nodiscard]] tw::Tensor bytes() const { return tw::byte_range(memory.data(), layout.bytes(), "ortho"); }
};

namespace tw {

// Refuses one that does not fit the weight.
const tw_ortho& read_ortho(const tw_ortho* given, const tw_weight& weight);
// Checks all but its address and value, which the next does.
std::optional<Tensor> read_ortho_alpha(const tw_tensor* given, const tw_ortho* ortho, tw_device device);
Scalar<float> bind_ortho_alpha(const std::optional<Tensor>& alpha);
// No stream, if there is none or it would add nothing.
OrthoStream bind_ortho(const tw_ortho* ortho, const std::optional<Tensor>& alpha);

}  // namespace tw
