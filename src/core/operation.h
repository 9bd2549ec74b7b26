// The frame of every tw_*_plan and tw_*_run.
#pragma once

#include <concepts>

#include "core/operand_list.h"
#include "core/plan.h"

namespace tw {

// An operation is a class whose objects are its plans' state: what each run is held to.
template <typename Op, typename Attrs, typename Tensors>
concept Operation = requires(tw_plan& plan, const Attrs* attrs, const Tensors& tensors, const tw_launch* launch) {
  // What its two functions' names start with.
  { Op::kName } -> std::convertible_to<std::string_view>;
  // Validates all but addresses, and attaches the plugin's part to the plan.
  Op(plan, attrs, tensors);
  // Validates a run, and enqueues it unless it is empty.
  std::declval<const Op&>().run(plan, tensors, launch);
};

template <typename Op, typename Attrs, typename Tensors>
  requires Operation<Op, Attrs, Tensors>
tw_status plan_operation(const tw_context* context, const Attrs* attrs, const Tensors* tensors, tw_plan** plan,
                         tw_error* error) noexcept {
  return guarded(error, [&] {
    auto made = std::make_unique<tw_plan>(read_handle(context, "context"), Op::kName);
    tw_plan*& result = required(plan, "plan");
    made->state = std::make_shared<const Op>(*made, attrs, read_struct(tensors, "tensors"));
    result = made.release();
  });
}

template <typename Op, typename Tensors>
tw_status run_operation(const tw_plan* plan, const Tensors* tensors, const tw_launch* launch,
                        tw_error* error) noexcept {
  return guarded(error, [&] {
    const tw_plan& self = read_plan(plan, Op::kName);
    static_cast<const Op*>(self.state.get())->run(self, read_struct(tensors, "tensors"), launch);
  });
}

}  // namespace tw
