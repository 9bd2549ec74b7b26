// The CPU as a device: memory is the host's, and work is done on return unless it is captured.
#include <cstdlib>
#include <cstring>

#include "cpu/planners.h"
#include "cpu/streams.h"

namespace tw::cpu {
namespace {

void expect_no_capture(const void* stream) {
  if (is_capturing(stream)) invalid("stream is capturing a graph; make this call after the capture has ended");
}

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int threads) : pool_(std::make_shared<ThreadPool>(threads)) {}

  [[nodiscard]] ComputeType weight_rounding(ComputeType compute) const noexcept override {
    return compute == ComputeType::kInt8 ? compute : ComputeType::kF32;
  }

  tw_status plan(OperationId operation, const void* spec, Plan** plan, tw_error* error) noexcept override {
    return guarded(error, [&] { *plan = plan_on_streams(operation, spec, pool_).release(); });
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

  tw_status allocate_host(uint64_t size, void** memory, tw_error* error) noexcept override {
    return allocate(size, memory, error);
  }
  tw_status release_host(void* memory, tw_error* error) noexcept override { return release(memory, error); }

  tw_status copy(void* to, const void* from, uint64_t size, void* stream, tw_error* error) noexcept override {
    return enqueue(stream, error, [=](tw_error* /*inner*/) -> tw_status {
      std::memcpy(to, from, size);
      return TW_OK;
    });
  }

  tw_status fill(void* to, uint32_t pattern, int width, uint64_t count, void* stream,
                 tw_error* error) noexcept override {
    return enqueue(stream, error, [=](tw_error* /*inner*/) -> tw_status {
      if (width == 1) std::memset(to, static_cast<uint8_t>(pattern), count);
      if (width == 2) std::fill_n(static_cast<uint16_t*>(to), count, static_cast<uint16_t>(pattern));
      if (width == 4) std::fill_n(static_cast<uint32_t*>(to), count, pattern);
      return TW_OK;
    });
  }

  tw_status create_event(Event** event, tw_error* error) noexcept override {
    return guarded(error, [&] { *event = make_event().release(); });
  }

  [[nodiscard]] bool may_be_stream(const void* stream) const noexcept override { return is_stream(stream); }
  tw_status create_stream(void** stream, tw_error* error) noexcept override {
    return guarded(error, [&] { *stream = cpu::create_stream(); });
  }
  tw_status synchronize(void* stream, tw_error* error) noexcept override {
    return guarded(error, [&] { expect_no_capture(stream); });
  }
  tw_status destroy_stream(void* stream, tw_error* error) noexcept override {
    return guarded(error, [&] { cpu::destroy_stream(stream); });
  }

  tw_status is_capturing(void* stream, bool* capturing, tw_error* error) noexcept override {
    return guarded(error, [&] { *capturing = cpu::is_capturing(stream); });
  }
  tw_status begin_capture(void* stream, tw_error* error) noexcept override {
    return guarded(error, [&] { cpu::begin_capture(stream); });
  }
  tw_status end_capture(void* stream, void** graph, tw_error* error) noexcept override {
    return guarded(error, [&] { *graph = std::make_unique<Graph>(cpu::end_capture(stream)).release(); });
  }
  tw_status launch_graph(void* graph, void* stream, tw_error* error) noexcept override {
    return guarded(error, [&] {
      expect_no_capture(stream);
      for (const Work& work : *static_cast<const Graph*>(graph)) checked(work);
    });
  }
  void destroy_graph(void* graph) noexcept override { delete static_cast<Graph*>(graph); }

 private:
  std::shared_ptr<ThreadPool> pool_;
};

tw_status open_device(int32_t /*device_id*/, int32_t threads, Device** device, tw_error* error) noexcept {
  return guarded(error, [&] { *device = std::make_unique<CpuDevice>(threads).release(); });
}

}  // namespace
}  // namespace tw::cpu

const tw::Plugin* tw_plugin() {
  static constexpr tw::Plugin kPlugin{tw::kBuildId, "cpu", 0, 0, 0, tw::cpu::open_device};
  return &kPlugin;
}
