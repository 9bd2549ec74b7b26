// tw_linear_backward_plan and tw_linear_backward_run: all validation, then the plugin decodes the weight's transpose
// into the workspace, and multiplies by it as by any dense weight.
#include <algorithm>

#include "common/ops/linear.h"
#include "common/ops/transpose_weight.h"
#include "core/operation.h"
#include "weight/ortho.h"

namespace tw {
namespace {

struct Operands {
  Operands(const tw_linear_backward_tensors& t, tw_device device)
      : y_gradient(read_tensor(t.y_gradient, "y_gradient")),
        x_gradient(read_tensor(t.x_gradient, "x_gradient")),
        weight(&read_weight(t.weight, device)),
        ortho(t.ortho != nullptr ? &read_ortho(t.ortho, *weight) : nullptr),
        ortho_alpha(read_ortho_alpha(t.ortho_alpha, t.ortho, device)) {
    expect_flags(t.flags, 0, "tensors.flags");
    expect_float_types({y_gradient, x_gradient});
    if (y_gradient.ndim != 2) invalid("y_gradient has shape ", y_gradient.shape_text(), "; expected [M, N]");
    expect_size(weight->n(), 1, kMaxK, "N of weight");
    y_gradient.expect_shape({y_gradient.rows(), weight->n()}, "[M, N of the weight]");
    x_gradient.expect_shape({y_gradient.rows(), weight->k()}, "[M, K of the weight]");
    x_gradient.expect_distinct_elements();
    expect_on_device({y_gradient, x_gradient}, device);
  }

  [[nodiscard]] bool has_dense_part() const {
    return std::ranges::any_of(weight->parts, [](const WeightPart& part) { return part.layout.dense(); });
  }

  Tensor y_gradient;
  Tensor x_gradient;
  const tw_weight* weight;
  const tw_ortho* ortho;
  std::optional<Tensor> ortho_alpha;
};

struct BackwardCall {
  const Operands& operands;
  OrthoStream ortho;
  void* workspace = nullptr;
  void* stream = nullptr;
  bool overlap = false;
};

// As in the forward product, weights with FP16 scales stay as they are. The GEMM then needs no alpha, and is quicker.
bool may_leave_f16(const BackwardCall& call) {
  const auto is_scaled = [](const WeightPart& part) {
    return part.layout.scales_rows(ComputeType::kF16) || part.layout.scales.by_rows;
  };
  return call.ortho.cells != nullptr || std::ranges::any_of(call.operands.weight->parts, is_scaled);
}

// The workspace holds the product's own, the factor that undoes the scaling, and the transpose.
class BackwardPlan final : public PlanOf<BackwardCall> {
 public:
  BackwardPlan(const tw_plan& owner, const WeightLayout& transpose, ComputeType compute)
      : transpose_(transpose),
        decoder_(owner.ask_plugin(TransposeWeightSpec{})),
        product_(owner.ask_plugin(LinearSpec{.weight = transpose, .max_m = owner.max_m, .compute = compute})),
        factor_offset_(round_up(product_->workspace_size(), kWorkspaceAlignment)) {}

  [[nodiscard]] uint64_t workspace_size() const noexcept override { return place().offset + place().bytes(); }

  tw_status describe(int32_t m, int64_t rank, tw_kernel_info* info, tw_error* error) const noexcept override {
    return product_->describe(m, rank, info, error);
  }

  tw_status run(const BackwardCall& call, tw_error* error) const noexcept override {
    return guarded(error, [&] {
      const Operands& o = call.operands;
      auto* memory = static_cast<uint8_t*>(call.workspace);
      const Matrix dense = place().dense(memory);
      TransposeWeightCall decoding{.ortho = call.ortho, .stream = call.stream, .overlap = call.overlap};
      if (dense.type == ValueType::kF16 && may_leave_f16(call))
        decoding.inverse_factor = reinterpret_cast<float*>(memory + factor_offset_);
      for (const WeightPart& part : o.weight->parts) decoding.bound = std::max(decoding.bound, part.layout.bound);
      for (const WeightPart& part : o.weight->parts) {
        decoding.view = part.view(o.weight->memory.data());
        decoding.to = starting_at(dense, 0, part.first_row);
        run_plan(*decoder_, decoding);
      }
      // Without overlap, since the preceding kernel writes its weight.
      run_plan(*product_, LinearCall{.x = o.y_gradient.matrix(),
                                     .weight = transpose_,
                                     .dense = dense,
                                     .epilogue = {.y = o.x_gradient.matrix(),
                                                  .rows = static_cast<int32_t>(o.x_gradient.rows()),
                                                  .columns = transpose_.n,
                                                  .alpha = {1.0F, decoding.inverse_factor}},
                                     .workspace = call.workspace,
                                     .stream = call.stream});
    });
  }

 private:
  [[nodiscard]] WeightPart place() const {
    return {.layout = transpose_, .offset = static_cast<int64_t>(factor_offset_ + kWorkspaceAlignment)};
  }

  WeightLayout transpose_;
  std::unique_ptr<Plan> decoder_;
  std::unique_ptr<Plan> product_;
  uint64_t factor_offset_;
};

class LinearBackward {
 public:
  static constexpr std::string_view kName = "tw_linear_backward";

  LinearBackward(tw_plan& plan, const tw_linear_backward_attrs* given, const tw_linear_backward_tensors& tensors) {
    const tw_linear_backward_attrs attrs = read_optional_struct(given, "attrs");
    expect_flags(attrs.flags, 0, "attrs.flags");
    const Operands o(tensors, plan.context->device);
    n_ = o.weight->n();
    k_ = o.weight->k();
    type_ = o.y_gradient.dtype;
    takes_dense_parts_ = o.has_dense_part();
    const int64_t m = attrs.max_m != 0 ? attrs.max_m : o.y_gradient.rows();
    expect_size(m, 0, std::min(kMaxM, kMaxElements / k_), attrs.max_m != 0 ? "attrs.max_m" : "M of y_gradient");
    plan.set_row_bound(m, o.y_gradient);
    // A dense part has no bound to scale it by, so the product itself has to bring it into FP16's range.
    const ValueType type = o.y_gradient.float_type();
    const ValueType stored = type == ValueType::kF16 && takes_dense_parts_ ? ValueType::kF32 : type;
    plan.backend = std::make_unique<BackwardPlan>(plan, WeightLayout::of_dense(k_, n_, stored), compute_of(type));
  }

  void run(const tw_plan& plan, const tw_linear_backward_tensors& tensors, const tw_launch* given_launch) const {
    const Operands o(tensors, plan.context->device);
    if (o.weight->n() != n_ || o.weight->k() != k_)
      invalid("weight has shape [", o.weight->n(), ", ", o.weight->k(), "], but the plan is for [", n_, ", ", k_, "]");
    if (o.has_dense_part() && !takes_dense_parts_)
      invalid("weight has a dense part, but the planned one has none; plan with this weight");
    plan.expect_row_bound(o.y_gradient);
    expect_planned_type(o.y_gradient, type_);
    const tw_launch launch = plan.read_launch(given_launch);
    const std::optional<Tensor> stream = o.ortho != nullptr ? std::optional(o.ortho->bytes()) : std::nullopt;
    expect_addresses({o.x_gradient, plan.workspace(launch)}, {o.y_gradient, o.weight->bytes(), stream, o.ortho_alpha});
    BackwardCall call{o, bind_ortho(o.ortho, o.ortho_alpha)};
    if (o.x_gradient.elements != 0) plan.run(call, launch);
  }

 private:
  int32_t n_;
  int32_t k_;
  tw_dtype type_{};
  bool takes_dense_parts_;
};

}  // namespace
}  // namespace tw

tw_status tw_linear_backward_plan(const tw_context* context, const tw_linear_backward_attrs* attrs,
                                  const tw_linear_backward_tensors* tensors, tw_plan** plan, tw_error* error) {
  return tw::plan_operation<tw::LinearBackward>(context, attrs, tensors, plan, error);
}

tw_status tw_linear_backward_run(const tw_plan* plan, const tw_linear_backward_tensors* tensors,
                                 const tw_launch* launch, tw_error* error) {
  return tw::run_operation<tw::LinearBackward>(plan, tensors, launch, error);
}
