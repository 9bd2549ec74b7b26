// tw_kv_write_plan and tw_kv_write_run: all validation, then the plugin.
#include "core/operation.h"
#include "ops/kv_cache/write_operands.h"

namespace tw {
namespace {

class KvWrite {
 public:
  static constexpr std::string_view kName = "tw_kv_write";

  KvWrite(tw_plan& plan, const tw_kv_write_attrs* attrs, const tw_kv_write_tensors& tensors)
      : attrs_(read_optional_struct(attrs, "attrs")) {
    expect_flags(attrs_.flags, 0, "attrs.flags");
    expect_enumerator(attrs_.layout, TW_KV_SPLIT, "attrs.layout", "TW_KV_*");
    const KvWriteOperands operands(tensors, attrs_.layout, plan.context->device);
    token_type_ = operands.key.dtype;
    cache_type_ = operands.keys.tensor.dtype;
    plan.attach(KvWriteSpec{});
  }

  void run(const tw_plan& plan, const tw_kv_write_tensors& tensors, const tw_launch* given_launch) const {
    const KvWriteOperands operands(tensors, attrs_.layout, plan.context->device);
    expect_planned_type(operands.key, token_type_);
    expect_planned_type(operands.keys.tensor, cache_type_);
    const tw_launch launch = plan.read_launch(given_launch);
    KvWriteCall call = operands.bind();
    if (call.tokens != 0) plan.run(call, launch);
  }

 private:
  tw_kv_write_attrs attrs_;
  tw_dtype token_type_{};
  tw_dtype cache_type_{};
};

}  // namespace
}  // namespace tw

tw_status tw_kv_write_plan(const tw_context* context, const tw_kv_write_attrs* attrs,
                           const tw_kv_write_tensors* tensors, tw_plan** plan, tw_error* error) {
  return tw::plan_operation<tw::KvWrite>(context, attrs, tensors, plan, error);
}

tw_status tw_kv_write_run(const tw_plan* plan, const tw_kv_write_tensors* tensors, const tw_launch* launch,
                          tw_error* error) {
  return tw::run_operation<tw::KvWrite>(plan, tensors, launch, error);
}
