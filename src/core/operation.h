// The frame of an operation whose runs may bring any tensors. `Operands` validates them, and has:
//   kOperation, kPlan (the device's member), `read_attrs(attrs, planned)` and `bind(planned)`, which checks addresses
//   and returns the plugin's call, or nothing if there is no work.
#pragma once

#include "core/operand_list.h"
#include "core/plan.h"

namespace tw {

template <typename Operands, typename Attrs, typename Tensors>
tw_status plan_plainly(const tw_context* context, const Attrs* attrs, const Tensors* tensors, tw_plan** plan,
                       tw_error* error) noexcept {
  return make_plan(context, Operands::kOperation, plan, error, [&](tw_plan& made) {
    Operands::read_attrs(read_optional_struct(attrs, "attrs"), made.planned);
    const Operands operands(read_struct(tensors, "tensors"), made.context->device);
    made.attach<typename decltype(operands.bind(made.planned))::value_type>(Operands::kPlan);
  });
}

template <typename Operands, typename Tensors>
tw_status run_plainly(const tw_plan* plan, const Tensors* tensors, const tw_launch* launch, tw_error* error) noexcept {
  return guarded(error, [&] {
    const tw_plan& self = read_plan(plan, Operands::kOperation);
    const Operands operands(read_struct(tensors, "tensors"), self.context->device);
    const tw_launch where = self.read_launch(launch);
    if (auto call = operands.bind(self.planned)) self.run(*call, where);
  });
}

}  // namespace tw
