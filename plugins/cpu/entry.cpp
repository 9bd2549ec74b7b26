// The CPU as a device: memory is the host's, and work is done on return, so there are no streams or graphs.
#include <cstdlib>
#include <cstring>

#include "common/interface/plugin.h"
#include "common/interface/simple_plan.h"
#include "common/util/error.h"
#include "cpu/attention.h"
#include "cpu/copies.h"
#include "cpu/epilogue.h"
#include "cpu/glue.h"
#include "cpu/linear.h"
#include "cpu/rows.h"

namespace tw::cpu {
namespace {

tw_status no_graphs(tw_error* error) {
  return guarded(error, [] { unsupported("the cpu plugin has no graphs: its runs are done when they return"); });
}

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int threads) : pool_(threads) {}

  [[nodiscard]] ValueType weight_rounding(ValueType compute) const noexcept override {
    return compute == ValueType::kInt8 ? compute : ValueType::kF32;
  }

  tw_status plan_linear(const LinearSpec& spec, LinearPlan** plan, tw_error* error) noexcept override {
    return guarded(error, [&] { *plan = make_linear_plan(spec, pool_).release(); });
  }

  tw_status plan_quantize_rows(PlanOf<QuantizeRowsCall>** plan, tw_error* error) noexcept override {
    return plan_simply("quantize_rows", quantize_rows, plan, error);
  }
  tw_status plan_epilogue(PlanOf<EpilogueCall>** plan, tw_error* error) noexcept override {
    return plan_simply("epilogue", run_epilogue, plan, error);
  }
  tw_status plan_epilogue_backward(int32_t summed_columns, PlanOf<EpilogueBackwardCall>** plan,
                                   tw_error* error) noexcept override {
    return plan_simply("epilogue_backward", run_epilogue_backward, plan, error, summed_columns * sizeof(float));
  }
  tw_status plan_copy(PlanOf<CopyCall>** plan, tw_error* error) noexcept override {
    return plan_simply("copy", run_copy, plan, error);
  }
  tw_status plan_kv_write(PlanOf<KvWriteCall>** plan, tw_error* error) noexcept override {
    return plan_simply("kv_write", run_kv_write, plan, error);
  }
  tw_status plan_attention(const AttentionSpec& /*spec*/, PlanOf<AttentionCall>** plan,
                           tw_error* error) noexcept override {
    return plan_simply("attention", run_attention, plan, error);
  }
  tw_status plan_rms_norm(PlanOf<RmsNormCall>** plan, tw_error* error) noexcept override {
    return plan_simply("rms_norm", run_rms_norm, plan, error);
  }
  tw_status plan_rotary(PlanOf<RotaryCall>** plan, tw_error* error) noexcept override {
    return plan_simply("rotary", run_rotary, plan, error);
  }
  tw_status plan_argmax(PlanOf<ArgmaxCall>** plan, tw_error* error) noexcept override {
    return plan_simply("argmax", run_argmax, plan, error);
  }

  tw_status allocate(uint64_t size, void** memory, tw_error* error) noexcept override {
    return guarded(error, [&] {
      if (posix_memalign(memory, 256, size) != 0) {
        fail(TW_ERROR_OUT_OF_MEMORY, "cannot allocate ", size, " bytes of host memory");
      }
    });
  }

  tw_status release(void* memory, tw_error* /*error*/) noexcept override {
    std::free(memory);
    return TW_OK;
  }

  tw_status copy(void* to, const void* from, uint64_t size, void* /*stream*/, tw_error* /*error*/) noexcept override {
    std::memcpy(to, from, size);
    return TW_OK;
  }

  tw_status create_stream(void** stream, tw_error* /*error*/) noexcept override {
    *stream = nullptr;
    return TW_OK;
  }
  tw_status synchronize(void* /*stream*/, tw_error* /*error*/) noexcept override { return TW_OK; }
  tw_status destroy_stream(void* /*stream*/, tw_error* /*error*/) noexcept override { return TW_OK; }

  tw_status is_capturing(void* /*stream*/, bool* capturing, tw_error* /*error*/) noexcept override {
    *capturing = false;
    return TW_OK;
  }
  tw_status begin_capture(void* /*stream*/, tw_error* error) noexcept override { return no_graphs(error); }
  tw_status end_capture(void* /*stream*/, void** /*graph*/, tw_error* error) noexcept override {
    return no_graphs(error);
  }
  tw_status launch_graph(void* /*graph*/, void* /*stream*/, tw_error* error) noexcept override {
    return no_graphs(error);
  }
  void destroy_graph(void* /*graph*/) noexcept override {}

 private:
  template <typename Call>
  tw_status plan_simply(const char* name, void (*run)(const Call&, ThreadPool&), PlanOf<Call>** plan, tw_error* error,
                        uint64_t workspace_size = 0) noexcept {
    const auto guarded_run = [this, run](const Call& call, tw_error* failure) {
      return guarded(failure, [&] { run(call, pool_); });
    };
    return guarded(error, [&] { *plan = new_simple_plan<Call>(name, guarded_run, workspace_size); });
  }

  ThreadPool pool_;
};

tw_status open_device(int32_t /*device_id*/, int32_t threads, Device** device, tw_error* error) noexcept {
  return guarded(error, [&] { *device = std::make_unique<CpuDevice>(threads).release(); });
}

}  // namespace
}  // namespace tw::cpu

const tw::Plugin* tw_plugin() {
  static constexpr tw::Plugin kPlugin{tw::kBuildId, "cpu", 0, 0, tw::cpu::open_device};
  return &kPlugin;
}
