// What the descriptors of the operations share.
#pragma once

#include "fuzz/sources.h"

namespace fuzz {

using tilewright::kInt64;

template <typename Attrs, typename Tensors>
struct Call {
  Attrs attrs{};
  Tensors tensors{};
  tilewright::Weight weight;
  tilewright::Ortho ortho;
  tilewright::Weight next_weight;
};

// Extents that may have a first dimension B.
class Batch {
 public:
  explicit Batch(Scene& s) : count_(s.one_in(3) ? std::optional(s.extent(0, 3)) : std::nullopt) {}

  [[nodiscard]] Extents of(Extents shape) const {
    if (count_) shape.insert(shape.begin(), *count_);
    return shape;
  }
  [[nodiscard]] Extents shared_or_not(Scene& s, const Extents& shape) const { return s.one_in(2) ? of(shape) : shape; }
  [[nodiscard]] int64_t bound(Scene& s) const {
    return s.field(s.one_in(2) ? plus(count_.value_or(1), s.below(3)) : 0);
  }

 private:
  std::optional<int64_t> count_;
};

// With NaNs and infinities, at times.
inline tw_tensor* activations(Scene& s, const Extents& shape) {
  if (!s.one_in(4)) return s.float_input(shape);
  const tw_dtype dtype = s.float_type();
  return s.input(dtype, shape, s.any_bits());
}

// Kernels must pass over any index that is out of range.
inline tw_tensor* indices(Scene& s, tw_dtype dtype, const Extents& shape, int64_t count) {
  return s.input(dtype, shape, s.one_in(8) ? s.any_bits() : s.integers(-1, count));
}

inline tw_tensor* counter(Scene& s) { return s.one_in(2) ? s.output(s.index_type(), {1}) : nullptr; }

template <auto kDescribe, auto kPlan, auto kRun>
void plan_and_run(Scene& s) {
  auto call = kDescribe(s);
  const auto* attrs = s.give(call.attrs);
  const auto plan = s.create<tilewright::Plan>(kPlan, context(), attrs, s.give(call.tensors));
  if (!plan) return;
  tw_kernel_info kernel{sizeof kernel};
  const int64_t m = s.field(tilewright::info(plan.get()).max_m);
  s.call(tw_plan_get_kernel, plan.get(), m, s.field<int64_t>(0), &kernel);
  if (s.one_in(8)) {
    s.spoil();  // These tensors have nothing to do with the plan.
    s.retire_tensors();
    call = kDescribe(s);
  }
  const auto* tensors = s.give(call.tensors);
  s.call(kRun, plan.get(), tensors, s.launch(plan.get()));
}

// Those that have an epilogue or quantized rows.
void run_linear(Scene& s);
void run_linear_backward(Scene& s);
void run_epilogue(Scene& s);
void run_epilogue_backward(Scene& s);
void run_quantize_rows(Scene& s);

void run_kv_write(Scene& s);
void run_rotary_write(Scene& s);
void run_attention(Scene& s);

void run_gate(Scene& s);
void run_sample(Scene& s);
void run_causal_conv(Scene& s);
void run_delta_rule(Scene& s);

// Routing, the import of a stack, or a product with one.
void run_experts(Scene& s);

}  // namespace fuzz
