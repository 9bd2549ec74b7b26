#include "bench/station.h"

#include <algorithm>
#include <array>
#include <chrono>

namespace tw::cli {

Station::Station(tilewright::Context context)
    : context_(std::move(context)), stream_(tilewright::create_stream(context_.get())) {}

const tw_context* Station::context(const char* plugin) {
  if (plugin == nullptr) return context();
  tilewright::Context& forced = forced_[plugin];
  if (!forced)
    forced = tilewright::create_context(tilewright::sized<tw_context_attrs>({.device = device(), .plugin = plugin}));
  return forced.get();
}

void Station::copy(void* to, const void* from, uint64_t size) const {
  tilewright::call(tw_memory_copy, context(), to, from, size, stream());
  tilewright::call(tw_stream_synchronize, context(), stream());
}

int Station::copies(uint64_t /*weight_bytes*/) const { return 1; }

double Station::time(const Call& call, int /*copies*/, double /*idle_seconds*/, std::optional<double> /*enough*/) {
  return median_of_runs([&] { return host_microseconds([&] { call(0); }); });
}

std::optional<double> Station::floor(double /*bytes*/, double /*flops*/, bool /*overlap*/) const {
  return std::nullopt;
}

std::function<void(const void*)> Station::prepare_baseline(const DenseProduct& /*product*/) {
  throw std::runtime_error("the baseline needs a GPU");
}

std::unique_ptr<Station> open_station() {
  tilewright::Context context = tilewright::create_context();
#ifdef TW_HAS_CUDA
  if (tilewright::info(context.get()).device.type == TW_DEVICE_CUDA) return open_gpu_station(std::move(context));
#endif
  return std::make_unique<Station>(std::move(context));
}

double median_of_runs(const std::function<double()>& run) {
  for (int i = 0; i < Station::kWarmRuns; ++i) run();
  std::array<double, Station::kTimedRuns> times{};
  std::ranges::generate(times, run);
  std::ranges::sort(times);
  return times[times.size() / 2];
}

double host_microseconds(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace tw::cli
