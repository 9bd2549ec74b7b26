// What every GPU plugin shares: the device's context, memory, streams and graphs.
#pragma once

#include "common/interface/plugin.h"
#include "common/util/error.h"
#include "common/util/features.h"
#include "cuda/runtime/driver.h"

namespace tw::gpu {

class GpuDevice : public Device {
 public:
  GpuDevice(int32_t id, const Architecture& architecture);

  [[nodiscard]] const Architecture& architecture() const { return architecture_; }
  [[nodiscard]] CUdevice handle() const { return device_; }
  [[nodiscard]] int attribute(CUdevice_attribute which) const;
  // The device's limit or the architecture's, whichever is less.
  [[nodiscard]] int shared_per_block() const;

  // Runs `body` in the device's context, and turns what it throws into a status.
  template <typename Body>
  tw_status enter(tw_error* error, const Body& body) const noexcept {
    return guarded(error, [&] {
      const ContextScope scope(context_);
      body();
    });
  }

  [[nodiscard]] ComputeType weight_rounding(ComputeType compute) const noexcept override;
  tw_status allocate(uint64_t size, void** memory, tw_error* error) noexcept override;
  tw_status release(void* memory, tw_error* error) noexcept override;
  tw_status copy(void* to, const void* from, uint64_t size, void* stream, tw_error* error) noexcept override;
  tw_status fill(void* to, uint32_t pattern, int width, uint64_t count, void* stream,
                 tw_error* error) noexcept override;
  tw_status allocate_host(uint64_t size, void** memory, tw_error* error) noexcept override;
  tw_status release_host(void* memory, tw_error* error) noexcept override;
  tw_status create_event(Event** event, tw_error* error) noexcept override;
  [[nodiscard]] bool may_be_stream(const void* /*stream*/) const noexcept override { return true; }
  tw_status create_stream(void** stream, tw_error* error) noexcept override;
  tw_status synchronize(void* stream, tw_error* error) noexcept override;
  tw_status destroy_stream(void* stream, tw_error* error) noexcept override;
  tw_status is_capturing(void* stream, bool* capturing, tw_error* error) noexcept override;
  tw_status begin_capture(void* stream, tw_error* error) noexcept override;
  tw_status end_capture(void* stream, void** graph, tw_error* error) noexcept override;
  tw_status launch_graph(void* graph, void* stream, tw_error* error) noexcept override;
  void destroy_graph(void* graph) noexcept override;

 private:
  Architecture architecture_;
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
};

}  // namespace tw::gpu
