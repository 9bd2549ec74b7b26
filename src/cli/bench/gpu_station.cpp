// Times graph replays with the driver's events.
#include <cuda.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "bench/cublas.h"
#include "bench/numbers.h"

namespace tw::cli {
namespace {

constexpr int64_t kRotatedBytes = int64_t{256} << 20;
constexpr int64_t kMostCopies = 1024;  // Only weights below 256 KiB reach it, and then stay in L2.
constexpr int kFewestCalls = 8;

// Measured on an H100: a kernel that only reads gets 3.1 of the nominal 3.35 TB/s, after this much for its launch.
constexpr double kUsableBandwidth = 0.925;
constexpr double kLaunchMicroseconds = 1.7;
constexpr double kOverlappedLaunchMicroseconds = 0.3;
constexpr int kHopperFlopsPerClock = 4096;  // Of one SM, in FP16.

class GpuStation final : public Station {
 public:
  explicit GpuStation(tilewright::Context context) : Station(std::move(context)) {
    TW_CALL(driver_, cuDeviceGet, &gpu_, device().id);
    CUcontext primary = nullptr;
    TW_CALL(driver_, cuDevicePrimaryCtxRetain, &primary, gpu_);
    TW_CALL(driver_, cuCtxSetCurrent, primary);
    for (CUevent* event : {&start_, &end_}) TW_CALL(driver_, cuEventCreate, event, CU_EVENT_DEFAULT);
  }

  [[nodiscard]] int copies(uint64_t weight_bytes) const override {
    return static_cast<int>(
        std::clamp<int64_t>(ceil_div(kRotatedBytes, static_cast<int64_t>(weight_bytes)), 2, kMostCopies));
  }

  double time(const Call& call, int copies, double idle_seconds, std::optional<double> enough) override {
    const auto calls = static_cast<int>(round_up(kFewestCalls, copies));
    const tilewright::Graph graph = tilewright::capture(context(), stream(), [&] {
      for (int i = 0; i < calls; ++i) call(i % copies);
    });
    const auto replay = [&] {
      TW_CALL(driver_, cuEventRecord, start_, static_cast<CUstream>(stream()));
      tilewright::call(tw_graph_launch, graph.get(), stream());
      TW_CALL(driver_, cuEventRecord, end_, static_cast<CUstream>(stream()));
      tilewright::call(tw_stream_synchronize, context(), stream());
      float milliseconds = 0;
      TW_CALL(driver_, cuEventElapsedTime, &milliseconds, start_, end_);
      return milliseconds * 1000.0 / calls;
    };
    if (enough) {
      // The first replay also loads the kernel and the graph.
      const double first = replay();
      const double least = std::min(first, replay());
      if (least > *enough) return least;
    }
    std::this_thread::sleep_for(std::chrono::duration<double>(idle_seconds));
    return median_of_runs(replay);
  }

  [[nodiscard]] std::optional<double> floor(double bytes, double flops, bool overlap) const override {
    if (attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) != 9) return std::nullopt;
    // Clock rates are in kHz, and memory moves data on both edges.
    const double bytes_per_us = attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) * 2e-3 *
                                attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8 * kUsableBandwidth;
    const double flops_per_us = attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE) * 1e-3 *
                                attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) * kHopperFlopsPerClock;
    return (overlap ? kOverlappedLaunchMicroseconds : kLaunchMicroseconds) +
           std::max(bytes / bytes_per_us, flops / flops_per_us);
  }

  std::function<void(const void*)> prepare_baseline(const DenseProduct& product) override {
    if (!cublas_) cublas_.emplace(*this);
    return cublas_->prepare(product);
  }

 private:
  [[nodiscard]] int attribute(CUdevice_attribute which) const {
    int value = 0;
    TW_CALL(driver_, cuDeviceGetAttribute, &value, which, gpu_);
    return value;
  }

  SharedLibrary driver_{"libcuda.so.1"};
  CUdevice gpu_ = 0;
  CUevent start_ = nullptr;
  CUevent end_ = nullptr;
  std::optional<Cublas> cublas_;
};

}  // namespace

std::unique_ptr<Station> open_gpu_station(tilewright::Context context) {
  return std::make_unique<GpuStation>(std::move(context));
}

}  // namespace tw::cli
