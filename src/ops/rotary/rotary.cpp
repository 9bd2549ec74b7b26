// tw_rotary_plan and tw_rotary_run: all validation, then the plugin.
#include "core/operation.h"
#include "ops/rotary/operands.h"

namespace tw {
namespace {

class Rotary {
 public:
  static constexpr std::string_view kName = "tw_rotary";

  Rotary(tw_plan& plan, const tw_rotary_attrs* attrs, const tw_rotary_tensors& tensors) {
    const uint32_t flags = read_optional_struct(attrs, "attrs").flags;
    expect_flags(flags, TW_ROTARY_INTERLEAVED, "attrs.flags");
    interleaved_ = (flags & TW_ROTARY_INTERLEAVED) != 0;
    static_cast<void>(RotaryOperands(tensors, plan.context->device));
    plan.attach(RotarySpec{});
  }

  void run(const tw_plan& plan, const tw_rotary_tensors& tensors, const tw_launch* given_launch) const {
    const RotaryOperands operands(tensors, plan.context->device);
    const tw_launch launch = plan.read_launch(given_launch);
    if (auto call = operands.bind(interleaved_)) plan.run(*call, launch);
  }

 private:
  bool interleaved_;
};

}  // namespace
}  // namespace tw

tw_status tw_rotary_plan(const tw_context* context, const tw_rotary_attrs* attrs, const tw_rotary_tensors* tensors,
                         tw_plan** plan, tw_error* error) {
  return tw::plan_operation<tw::Rotary>(context, attrs, tensors, plan, error);
}

tw_status tw_rotary_run(const tw_plan* plan, const tw_rotary_tensors* tensors, const tw_launch* launch,
                        tw_error* error) {
  return tw::run_operation<tw::Rotary>(plan, tensors, launch, error);
}
