// tw_linear_plan and tw_linear_run: all validation, then the plugin.
#include <algorithm>
#include <vector>

#include "core/operation.h"
#include "core/size_limits.h"
#include "ops/epilogue/batches.h"
#include "ops/linear/parts_plan.h"
#include "ops/linear/product.h"
#include "ops/rms_norm/row_norm.h"

namespace tw {
namespace {

// Batches that share their weight become one tall product, which reads it once.
bool merge_batches(LinearCall& call) {
  return call.dense.batch_bytes == 0 &&
         tw::merge_batches(call.batches, call.epilogue, {&call.x, &call.x_scales.column});
}

void log_choices(const tw_plan& plan, int64_t n, int64_t k) {
  const Log& log = plan.context->log;
  if (!log.enabled(TW_LOG_DEBUG)) return;
  for (int64_t m = 1;; m *= 4) {
    const auto rows = static_cast<int32_t>(std::min<int64_t>(m, plan.max_m));
    log.write(TW_LOG_DEBUG, "linear ", rows, "x", n, "x", k, ": ", plan.kernel(rows, 0).name);
    if (rows == plan.max_m) return;
  }
}

// What a run's weight must have in common with the plan's.
class PlannedWeight {
 public:
  PlannedWeight() = default;
  explicit PlannedWeight(const Product& product)
      : name_(product.weight.name), n_(product.shape().n), parts_(product.parts().begin(), product.parts().end()) {}

  void expect_fit(const Product& product) const {
    const Parts parts = product.parts();
    const char* name = product.weight.name;
    if (name != name_) invalid(name, " is set, but the plan is for a ", name_);
    const int64_t n = product.shape().n;
    const int32_t k = parts.front().layout.k;
    if (n != n_ || k != parts_.front().layout.k)
      invalid(name, " has shape [", n, ", ", k, "], but the plan is for [", n_, ", ", parts_.front().layout.k, "]");
    const auto kind = [](const WeightPart& part) { return std::pair(part.layout.type, part.layout.n); };
    if (!std::ranges::equal(parts, parts_, {}, kind, kind))
      invalid(name, " has type ", type_text(parts), ", but the plan is for ", type_text(parts_));
    for (size_t i = 0; i < parts.size(); ++i) {
      if (parts[i].layout.packed_k <= parts_[i].layout.planned_k()) continue;
      invalid("weight has groups that pad it to ", parts[i].layout.packed_k, " columns, but the plan has room for ",
              parts_[i].layout.planned_k(), "; plan with this weight");
    }
  }

 private:
  std::string_view name_;  // Of its field: a literal.
  int64_t n_ = 0;
  std::vector<WeightPart> parts_;
};

class Linear {
 public:
  static constexpr std::string_view kName = "tw_linear";

  Linear(tw_plan& plan, const tw_linear_attrs* attrs, const tw_linear_tensors& tensors) {
    const tw_linear_attrs options = read_optional_struct(attrs, "attrs");
    const Product product(tensors, plan.context->device);
    expect_flags(options.flags, TW_LINEAR_BATCH_INVARIANT, "attrs.flags");
    expect_enumerator(options.family, TW_FAMILY_WMMA, "attrs.family", "TW_FAMILY_*");
    const OutputShape shape = product.shape();
    plan.set_bounds(options.max_m, options.max_batches, product.input.count(), std::min(kMaxM, kMaxElements / shape.n));
    epilogue_ = read_epilogue_attrs(options.epilogue, shape.n);
    product.expect_gating(epilogue_);
    weight_ = PlannedWeight(product);
    x_type_ = product.input.x.dtype;
    mode_ = read_compute(options.compute, product.input.own_mode());
    product.expect_mode(mode_);
    normalizes_ = product.norm_weight.has_value();
    epsilon_ = read_epsilon(options.norm_epsilon, "attrs.norm_epsilon");
    if (options.norm_epsilon != 0 && !normalizes_) invalid("attrs.norm_epsilon is set, but norm_weight is NULL");
    const EpilogueOperands operands(epilogue_, epilogue_tensors(product.tensors), shape, plan.context->device);
    y_type_ = operands.y().dtype;

    LinearCall sample = product.call(mode_, operands.without_scalars());
    const int32_t batches = std::max(plan.max_batches, 1);
    // One batch does not show that the weight will differ between several.
    const bool may_differ = product.weight.ndim == 3 && sample.batches <= 1;
    if (!may_differ && merge_batches(sample)) plan.merged_batches = batches;
    const LinearSpec spec{.weight = sample.weight,
                          .max_m = plan.max_m * batches,
                          .compute = mode_.type,
                          .family = options.family,
                          .scales_blocks = mode_.scales_blocks,
                          .batch_invariant = (options.flags & TW_LINEAR_BATCH_INVARIANT) != 0,
                          .kernel = options.kernel,
                          .batches = batches / plan.merged_batches,
                          .normalizes = normalizes_};
    plan.backend =
        product.parts().size() == 1 ? plan.ask_plugin(spec) : plan_parts(plan, product.parts(), spec, epilogue_);
    log_choices(plan, shape.n, product.input.x.columns());
  }

  void run(const tw_plan& plan, const tw_linear_tensors& tensors, const tw_launch* given_launch) const {
    const Product product(tensors, plan.context->device);
    product.expect_gating(epilogue_);
    weight_.expect_fit(product);
    plan.expect_bounds(product.input.count());
    expect_planned_type(product.input.x, x_type_);
    if (product.norm_weight.has_value() != normalizes_)
      invalid("norm_weight is ", normalizes_ ? "NULL, but the plan is for one" : "set, but the plan is for none");
    product.expect_mode(mode_);
    const EpilogueOperands operands(epilogue_, epilogue_tensors(product.tensors), product.shape(),
                                    plan.context->device);
    expect_planned_type(operands.y(), y_type_);
    const tw_launch launch = plan.read_launch(given_launch);

    LinearCall call = product.call(mode_, operands.bind());
    const Tensor workspace = plan.workspace(launch);
    product.for_each_tensor([&](const Tensor& input) {
      input.expect_data();
      operands.expect_outputs_apart(input);
      workspace.expect_apart(input);
    });
    operands.expect_all_apart(workspace);
    product.bind(call, mode_);
    call.norm = bind_norm(product.norm_weight, epsilon_);
    if (product.input.x.elements == 0) return;

    merge_batches(call);
    if (product.parts().size() == 1) {
      plan.run(call, launch);
    } else {
      PartsCall whole{call, product.parts(), product.weight.data};
      plan.run(whole, launch);
    }
  }

 private:
  tw_epilogue_attrs epilogue_{};
  PlannedWeight weight_;
  ComputeMode mode_;
  tw_dtype x_type_{};
  tw_dtype y_type_{};
  bool normalizes_ = false;
  float epsilon_ = 0;
};

}  // namespace
}  // namespace tw

tw_status tw_linear_plan(const tw_context* context, const tw_linear_attrs* attrs, const tw_linear_tensors* tensors,
                         tw_plan** plan, tw_error* error) {
  return tw::plan_operation<tw::Linear>(context, attrs, tensors, plan, error);
}

tw_status tw_linear_run(const tw_plan* plan, const tw_linear_tensors* tensors, const tw_launch* launch,
                        tw_error* error) {
  return tw::run_operation<tw::Linear>(plan, tensors, launch, error);
}
