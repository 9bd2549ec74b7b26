// The CPU as a device: memory is the host's, and work is done on return, so there are no streams or graphs.
#include <cstdlib>
#include <cstring>

#include "cpu/planners.h"

namespace tw::cpu {
namespace {

tw_status no_graphs(tw_error* error) {
  return guarded(error, [] { unsupported("the cpu plugin has no graphs: its runs are done when they return"); });
}

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int threads) : pool_(threads) {}

  [[nodiscard]] ComputeType weight_rounding(ComputeType compute) const noexcept override {
    return compute == ComputeType::kInt8 ? compute : ComputeType::kF32;
  }

  tw_status plan(OperationId operation, const void* spec, Plan** plan, tw_error* error) noexcept override {
    return guarded(
        error, [&] { visit_spec(operation, spec, [&](const auto& own) { *plan = make_plan(own, pool_).release(); }); });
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
