// tw_rotary_write_plan and tw_rotary_write_run: all validation, then the plugin.
#include "common/ops/rotary_write.h"

#include "core/operation.h"
#include "ops/kv_cache/write_operands.h"
#include "ops/rms_norm/row_norm.h"
#include "ops/rotary/operands.h"

namespace tw {
namespace {

struct Operands {
  Operands(const tw_rotary_write_tensors& t, const tw_rotary_write_attrs& attrs, tw_device device)
      : write({.flags = t.flags,
               .key = t.key,
               .value = t.value,
               .key_cache = t.key_cache,
               .value_cache = t.value_cache,
               .slots = t.slots,
               .key_scale = t.key_scale,
               .value_scale = t.value_scale,
               .skipped = t.skipped},
              attrs.layout, device),
        rotary({.query = t.query,
                .key = t.key,
                .positions = t.positions,
                .cosines = t.cosines,
                .sines = t.sines,
                .skipped = t.skipped},
               device, false),
        query_gains(read_norm_weight(t.query_norm_weight, "query_norm_weight", rotary.query, device)),
        key_gains(read_norm_weight(t.key_norm_weight, "key_norm_weight", write.key, device)) {
    write.slots.expect_shape_of(rotary.positions);
    if (rotary.query.columns() != write.keys.head_size)
      invalid("query has shape ", rotary.query.shape_text(), "; expected the key's D, which is ", write.keys.head_size);
    expect_size(write.keys.head_size, 1, kMaxWrittenHead, "D of key");
    if (write.values) expect_size(write.values->head_size, 1, kMaxWrittenHead, "D of value_cache");
  }

  // Each of the two checks its own tensors' addresses. This keeps its outputs apart from the other's.
  void expect_apart() const {
    const std::optional<Tensor> value_cache = write.values ? std::optional(write.values->tensor) : std::nullopt;
    const std::optional<Tensor> value_scale = write.values ? write.values->scale : std::nullopt;
    expect_addresses({rotary.query}, {write.value, write.slots, write.keys.scale, value_scale, query_gains, key_gains});
    for_each_operand({write.keys.tensor, value_cache, write.skipped}, [&](const Tensor& output) {
      expect_addresses({output},
                       {rotary.query, rotary.positions, rotary.cosines, rotary.sines, query_gains, key_gains});
    });
  }

  KvWriteOperands write;
  RotaryOperands rotary;
  std::optional<Tensor> query_gains;
  std::optional<Tensor> key_gains;
};

class RotaryWrite {
 public:
  static constexpr std::string_view kName = "tw_rotary_write";

  RotaryWrite(tw_plan& plan, const tw_rotary_write_attrs* attrs, const tw_rotary_write_tensors& tensors)
      : attrs_(read_optional_struct(attrs, "attrs")),
        epsilon_(read_epsilon(attrs_.norm_epsilon, "attrs.norm_epsilon")) {
    expect_flags(attrs_.flags, TW_ROTARY_INTERLEAVED, "attrs.flags");
    expect_enumerator(attrs_.layout, TW_KV_SPLIT, "attrs.layout", "TW_KV_*");
    const Operands o(tensors, attrs_, plan.context->device);
    if (attrs_.norm_epsilon != 0 && !o.query_gains && !o.key_gains)
      invalid("attrs.norm_epsilon is set, but query_norm_weight and key_norm_weight are NULL");
    plan.attach(RotaryWriteSpec{});
  }

  void run(const tw_plan& plan, const tw_rotary_write_tensors& tensors, const tw_launch* given_launch) const {
    const Operands o(tensors, attrs_, plan.context->device);
    const tw_launch launch = plan.read_launch(given_launch);
    o.expect_apart();
    const KvWriteCall write = o.write.bind();
    const std::optional<RotaryCall> rotary = o.rotary.bind((attrs_.flags & TW_ROTARY_INTERLEAVED) != 0);
    if (!rotary) return;
    RotaryWriteCall call{*rotary, write, bind_norm(o.query_gains, epsilon_), bind_norm(o.key_gains, epsilon_)};
    plan.run(call, launch);
  }

 private:
  tw_rotary_write_attrs attrs_;
  float epsilon_;
};

}  // namespace
}  // namespace tw

tw_status tw_rotary_write_plan(const tw_context* context, const tw_rotary_write_attrs* attrs,
                               const tw_rotary_write_tensors* tensors, tw_plan** plan, tw_error* error) {
  return tw::plan_operation<tw::RotaryWrite>(context, attrs, tensors, plan, error);
}

tw_status tw_rotary_write_run(const tw_plan* plan, const tw_rotary_write_tensors* tensors, const tw_launch* launch,
                              tw_error* error) {
  return tw::run_operation<tw::RotaryWrite>(plan, tensors, launch, error);
}
