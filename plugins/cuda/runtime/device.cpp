#include "cuda/runtime/device.h"

#include <memory>

namespace tw::gpu {
namespace {

CUstream as_stream(void* stream) { return static_cast<CUstream>(stream); }
CUdeviceptr as_address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

// While anyone captures a graph, the driver by default refuses to free memory, and ends that capture. But a garbage
// collector destroys objects at any time, and freeing them has no part in the graph.
template <typename Action>
CUresult beside_any_capture(const Action& action) {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  check(driver().cuThreadExchangeStreamCaptureMode(&mode), "relax the thread's capture mode");
  const CUresult result = action();
  driver().cuThreadExchangeStreamCaptureMode(&mode);
  return result;
}

class GpuEvent final : public Event {
 public:
  explicit GpuEvent(const GpuDevice& device) : device_(device) {
    check(driver().cuEventCreate(&event_, CU_EVENT_DEFAULT), "create an event");
  }
  GpuEvent(const GpuEvent&) = delete;
  GpuEvent& operator=(const GpuEvent&) = delete;
  ~GpuEvent() override {
    device_.enter(nullptr, [&] { beside_any_capture([&] { return driver().cuEventDestroy(event_); }); });
  }

  tw_status record(void* stream, tw_error* error) noexcept override {
    return device_.enter(error, [&] { check(driver().cuEventRecord(event_, as_stream(stream)), "record the event"); });
  }

  tw_status make_wait(void* stream, tw_error* error) const noexcept override {
    return device_.enter(error, [&] {
      check(driver().cuStreamWaitEvent(as_stream(stream), event_, 0), "make the stream wait for the event");
    });
  }

  tw_status query(bool* done, tw_error* error) const noexcept override {
    return device_.enter(error, [&] {
      const CUresult result = beside_any_capture([&] { return driver().cuEventQuery(event_); });
      *done = result != CUDA_ERROR_NOT_READY;
      if (*done) check(result, "query the event");
    });
  }

  tw_status synchronize(tw_error* error) const noexcept override {
    return device_.enter(error, [&] {
      check(beside_any_capture([&] { return driver().cuEventSynchronize(event_); }), "wait for the event");
    });
  }

  tw_status seconds_since(const Event& start, double* seconds, tw_error* error) const noexcept override {
    return device_.enter(error, [&] {
      float milliseconds = 0;
      check(driver().cuEventElapsedTime(&milliseconds, static_cast<const GpuEvent&>(start).event_, event_),
            "time the events");
      *seconds = milliseconds / 1e3;
    });
  }

 private:
  const GpuDevice& device_;
  CUevent event_ = nullptr;
};

}  // namespace

// The context is never released, as with the CUDA runtime: the last release would free the caller's memory too.
GpuDevice::GpuDevice(int32_t id, const Architecture& architecture) : architecture_(architecture) {
  check(driver().cuDeviceGet(&device_, id), "find the device");
  check(driver().cuDevicePrimaryCtxRetain(&context_, device_), "create the device's context");
}

int GpuDevice::attribute(CUdevice_attribute which) const {
  int value = 0;
  check(driver().cuDeviceGetAttribute(&value, which, device_), "query the device");
  return value;
}

int GpuDevice::shared_per_block() const {
  return std::min(attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN), architecture_.shared_per_block);
}

ComputeType GpuDevice::weight_rounding(ComputeType compute) const noexcept {
  return compute == ComputeType::kBf16 && !architecture_.has(Feature::kBf16Mma) ? ComputeType::kF16 : compute;
}

tw_status GpuDevice::allocate(uint64_t size, void** memory, tw_error* error) noexcept {
  return enter(error, [&] {
    CUdeviceptr address = 0;
    check(driver().cuMemAlloc(&address, size), text("allocate ", size, " bytes of device memory").c_str());
    *memory = bits_as<void*>(address);
  });
}

tw_status GpuDevice::release(void* memory, tw_error* error) noexcept {
  return enter(error, [&] {
    check(beside_any_capture([&] { return driver().cuMemFree(as_address(memory)); }), "free device memory");
  });
}

tw_status GpuDevice::copy(void* to, const void* from, uint64_t size, void* stream, tw_error* error) noexcept {
  return enter(error, [&] {
    check(driver().cuMemcpyAsync(as_address(to), as_address(from), size, as_stream(stream)), "copy memory");
  });
}

tw_status GpuDevice::fill(void* to, uint32_t pattern, int width, uint64_t count, void* stream,
                          tw_error* error) noexcept {
  return enter(error, [&] {
    const auto with = [&](auto function, auto value) {
      check(function(as_address(to), value, count, as_stream(stream)), "fill memory");
    };
    if (width == 1) with(driver().cuMemsetD8Async, static_cast<uint8_t>(pattern));
    if (width == 2) with(driver().cuMemsetD16Async, static_cast<uint16_t>(pattern));
    if (width == 4) with(driver().cuMemsetD32Async, pattern);
  });
}

tw_status GpuDevice::allocate_host(uint64_t size, void** memory, tw_error* error) noexcept {
  return enter(error, [&] {
    check(driver().cuMemHostAlloc(memory, size, CU_MEMHOSTALLOC_PORTABLE),
          text("allocate ", size, " bytes of pinned host memory").c_str());
  });
}

tw_status GpuDevice::release_host(void* memory, tw_error* error) noexcept {
  return enter(error, [&] {
    check(beside_any_capture([&] { return driver().cuMemFreeHost(memory); }), "free pinned host memory");
  });
}

tw_status GpuDevice::create_event(Event** event, tw_error* error) noexcept {
  return enter(error, [&] { *event = std::make_unique<GpuEvent>(*this).release(); });
}

tw_status GpuDevice::create_stream(void** stream, tw_error* error) noexcept {
  return enter(error, [&] {
    CUstream created = nullptr;
    check(driver().cuStreamCreate(&created, CU_STREAM_NON_BLOCKING), "create a stream");
    *stream = created;
  });
}

tw_status GpuDevice::synchronize(void* stream, tw_error* error) noexcept {
  return enter(error, [&] { check(driver().cuStreamSynchronize(as_stream(stream)), "finish the stream's work"); });
}

tw_status GpuDevice::destroy_stream(void* stream, tw_error* error) noexcept {
  return enter(error, [&] {
    check(beside_any_capture([&] { return driver().cuStreamDestroy(as_stream(stream)); }), "destroy the stream");
  });
}

tw_status GpuDevice::is_capturing(void* stream, bool* capturing, tw_error* error) noexcept {
  return enter(error, [&] {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    check(driver().cuStreamIsCapturing(as_stream(stream), &status), "query the stream");
    *capturing = status != CU_STREAM_CAPTURE_STATUS_NONE;
  });
}

tw_status GpuDevice::begin_capture(void* stream, tw_error* error) noexcept {
  return enter(error, [&] {
    if (stream == nullptr) invalid("stream is NULL, the default stream, which cannot be captured; create one");
    check(driver().cuStreamBeginCapture(as_stream(stream), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL), "begin the capture");
  });
}

tw_status GpuDevice::end_capture(void* stream, void** graph, tw_error* error) noexcept {
  return enter(error, [&] {
    CUgraph recorded = nullptr;
    const CUresult ended = driver().cuStreamEndCapture(as_stream(stream), &recorded);
    if (ended == CUDA_ERROR_ILLEGAL_STATE) invalid("stream is not capturing; call tw_graph_begin first");
    check(ended, "end the capture");
    CUgraphExec executable = nullptr;
    const CUresult result = driver().cuGraphInstantiateWithFlags(&executable, recorded, 0);
    driver().cuGraphDestroy(recorded);
    check(result, "instantiate the graph");
    *graph = executable;
  });
}

tw_status GpuDevice::launch_graph(void* graph, void* stream, tw_error* error) noexcept {
  return enter(error, [&] {
    check(driver().cuGraphLaunch(static_cast<CUgraphExec>(graph), as_stream(stream)), "launch the graph");
  });
}

void GpuDevice::destroy_graph(void* graph) noexcept {
  enter(nullptr,
        [&] { beside_any_capture([&] { return driver().cuGraphExecDestroy(static_cast<CUgraphExec>(graph)); }); });
}

}  // namespace tw::gpu
