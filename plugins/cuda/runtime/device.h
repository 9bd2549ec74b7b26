// What every GPU plugin shares: the device's context, memory, streams and graphs.
#pragma once

#include "common/interface/plugin.h"
#include "common/util/error.h"
#include "cuda/runtime/driver.h"

namespace tw::gpu {

class GpuDevice : public Device {
 public:
  explicit GpuDevice(int32_t id);

  [[nodiscard]] CUdevice handle() const { return device_; }
  [[nodiscard]] int attribute(CUdevice_attribute which) const;

  // Runs `body` in the device's context, and turns what it throws into a status.
  template <typename Body>
  tw_status enter(tw_error* error, const Body& body) const noexcept {
    return guarded(error, [&] {
      const ContextScope scope(context_);
      body();
    });
  }

  tw_status allocate(uint64_t size, void** memory, tw_error* error) noexcept override;
  tw_status release(void* memory, tw_error* error) noexcept override;
  tw_status copy(void* to, const void* from, uint64_t size, void* stream, tw_error* error) noexcept override;
  tw_status create_stream(void** stream, tw_error* error) noexcept override;
  tw_status synchronize(void* stream, tw_error* error) noexcept override;
  tw_status destroy_stream(void* stream, tw_error* error) noexcept override;
  tw_status is_capturing(void* stream, bool* capturing, tw_error* error) noexcept override;
  tw_status begin_capture(void* stream, tw_error* error) noexcept override;
  tw_status end_capture(void* stream, void** graph, tw_error* error) noexcept override;
  tw_status launch_graph(void* graph, void* stream, tw_error* error) noexcept override;
  void destroy_graph(void* graph) noexcept override;

 private:
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
};

}  // namespace tw::gpu
