// The device that is being measured: its memory, its clock and its limits.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tilewright/tilewright.hpp>

namespace tw::cli {

// FP16 operands in device memory: y[m, n] = x[m, k] . weight[n, k]^T.
struct DenseProduct {
  int64_t m;
  int64_t n;
  int64_t k;
  const void* x;
  void* y;
};

// Enqueues one call, on the given copy of the weights.
using Call = std::function<void(int copy)>;

// As it stands, the CPU.
class Station {
 public:
  static constexpr int kWarmRuns = 2;
  static constexpr int kTimedRuns = 7;

  explicit Station(tilewright::Context context);
  Station(const Station&) = delete;
  Station& operator=(const Station&) = delete;
  virtual ~Station() = default;

  [[nodiscard]] const tw_context* context() const { return context_.get(); }
  // A context of the same device with the named plugin, or the default one for null.
  const tw_context* context(const char* plugin);
  [[nodiscard]] tw_device device() const { return tilewright::info(context()).device; }
  [[nodiscard]] void* stream() const { return stream_.get(); }
  void copy(void* to, const void* from, uint64_t size) const;

  // How many copies of a weight keep it out of the cache.
  [[nodiscard]] virtual int copies(uint64_t weight_bytes) const;
  // The median microseconds of a call. If a first look finds more than `enough`, that figure is returned.
  virtual double time(const Call& call, int copies, double idle_seconds, std::optional<double> enough);
  // The microseconds below which no kernel can go, if the device's limits are known.
  [[nodiscard]] virtual std::optional<double> floor(double bytes, double flops, bool overlap) const;
  // The baseline, as a function of the weights' address.
  virtual std::function<void(const void*)> prepare_baseline(const DenseProduct& product);

 private:
  tilewright::Context context_;
  tilewright::Stream stream_;
  std::map<std::string, tilewright::Context> forced_;
};

std::unique_ptr<Station> open_station();
std::unique_ptr<Station> open_gpu_station(tilewright::Context context);

// The median of what `run` returns, after the warm runs.
double median_of_runs(const std::function<double()>& run);
double host_microseconds(const std::function<void()>& work);

}  // namespace tw::cli
