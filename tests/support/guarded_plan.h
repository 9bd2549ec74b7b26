// A plan with a workspace that starts as poison, is misaligned and has guard bands.
#pragma once

#include "support/array.h"

namespace test {

template <typename Tensors>
class GuardedPlan {
 public:
  using Run = tw_status (*)(const tw_plan*, const Tensors*, const tw_launch*, tw_error*);

  // The structs need no sizes.
  template <typename Make, typename Attrs>
  GuardedPlan(Make make, Run function, const Attrs& attrs, const Tensors& tensors)
      : plan_(tilewright::plan(make, context(), sized(attrs), sized(tensors))),
        run_(function),
        size_(tilewright::info(plan_.get()).workspace_size),
        workspace_(tilewright::kUint8, {static_cast<int64_t>(size_) + 1}, {.offset = 1}) {}

  void enqueue(const Tensors& tensors, uint32_t flags = 0) const {
    const Tensors given = sized(tensors);
    const auto launch =
        sized<tw_launch>({.flags = flags, .stream = stream(), .workspace = workspace_.data(), .workspace_size = size_});
    tilewright::call(run_, plan_.get(), &given, &launch);
  }

  void run(const Tensors& tensors) const {
    enqueue(tensors);
    workspace_.check_guards();
  }

 private:
  tilewright::Plan plan_;
  Run run_;
  uint64_t size_;
  Array workspace_;
};

}  // namespace test
