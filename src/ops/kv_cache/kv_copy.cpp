// tw_kv_copy_plan and tw_kv_copy_run: all validation, then a strided copy for each cache.
#include "core/operation.h"
#include "ops/copy/normal_form.h"

namespace tw {
namespace {

struct Operands {
  Operands(const tw_kv_copy_tensors& t, tw_device device)
      : keys(read_tensor(t.key_cache, "key_cache")),
        values(read_optional_tensor(t.value_cache, "value_cache")),
        pairs(read_tensor(t.pairs, "pairs")),
        skipped(read_optional_tensor(t.skipped, "skipped")),
        sources(pairs.indices()),
        counter(skipped ? skipped->counter() : Counter{}) {
    expect_flags(t.flags, 0, "tensors.flags");
    pairs.expect_shape({pairs.shape[0], 2}, "[P, source and destination]");
    for_each_operand({keys, values}, [&](const Tensor& cache) { check_cache(cache); });
    expect_on_device({keys, values, pairs, skipped}, device);
  }

  void check_cache(const Tensor& cache) const {
    if (cache.ndim == 0 || cache.elements == 0)
      invalid(cache.name, " has shape ", cache.shape_text(), "; expected [blocks, ...], with elements");
    if (cache.shape[0] != keys.shape[0])
      invalid(cache.name, " has ", cache.shape[0], " blocks, but key_cache has ", keys.shape[0]);
    expect_size(pairs.shape[0], 0, kMaxElements / (cache.elements / cache.shape[0]),
                "P of pairs, for blocks of this size,");
    cache.expect_distinct_elements();
  }

  [[nodiscard]] CopyCall call(const Tensor& cache) const {
    CopyCall call = normal_form(cache, cache, 1, Conversion::verbatim(cache.element_size()));
    call.dims[call.ndim++] = {pairs.shape[0], cache.strides[0], cache.strides[0]};
    call.sources = call.destinations = sources;
    call.destinations.data = pairs.data + pairs.strides[1] * pairs.element_size();
    call.blocks = cache.shape[0];
    if (&cache == &keys) call.skipped = counter;
    return call;
  }

  Tensor keys;
  std::optional<Tensor> values;
  Tensor pairs;
  std::optional<Tensor> skipped;
  Indices sources;
  Counter counter;
};

class KvCopy {
 public:
  static constexpr std::string_view kName = "tw_kv_copy";

  KvCopy(tw_plan& plan, const tw_kv_copy_attrs* attrs, const tw_kv_copy_tensors& tensors) {
    expect_flags(read_optional_struct(attrs, "attrs").flags, 0, "attrs.flags");
    static_cast<void>(Operands(tensors, plan.context->device));
    plan.attach(CopySpec{});
  }

  static void run(const tw_plan& plan, const tw_kv_copy_tensors& tensors, const tw_launch* given_launch) {
    const Operands operands(tensors, plan.context->device);
    const tw_launch launch = plan.read_launch(given_launch);
    expect_addresses({operands.keys, operands.values, operands.skipped}, {operands.pairs});
    if (operands.pairs.elements == 0) return;
    for_each_operand({operands.keys, operands.values}, [&](const Tensor& cache) {
      CopyCall call = operands.call(cache);
      plan.run(call, launch);
    });
  }
};

}  // namespace
}  // namespace tw

tw_status tw_kv_copy_plan(const tw_context* context, const tw_kv_copy_attrs* attrs, const tw_kv_copy_tensors* tensors,
                          tw_plan** plan, tw_error* error) {
  return tw::plan_operation<tw::KvCopy>(context, attrs, tensors, plan, error);
}

tw_status tw_kv_copy_run(const tw_plan* plan, const tw_kv_copy_tensors* tensors, const tw_launch* launch,
                         tw_error* error) {
  return tw::run_operation<tw::KvCopy>(plan, tensors, launch, error);
}
