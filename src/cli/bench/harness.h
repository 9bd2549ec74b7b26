// What the ops with cases of their own share. Values have the op's 16-bit type, and the last call, whose output is
// checked, is on the last copy.
#pragma once

#include "bench/checks.h"
#include "bench/workload.h"
#include "text.h"

namespace tw::cli {

class Harness {
 public:
  Harness(Station& station, const Op& op, double idle) : station_(station), op_(op), idle_(idle) {}

 protected:
  static constexpr double kIdleSeconds = 0.04;
  static constexpr int kChecked = 64;
  static constexpr int64_t kElementBytes = 2;

  [[nodiscard]] RandomArray random(int64_t size, double deviation = 1) const {
    return {station_, size, op_.type, deviation};
  }

  template <typename T>
  [[nodiscard]] tilewright::Memory upload(const std::vector<T>& values) const {
    tilewright::Memory memory = tilewright::allocate(station_.context(), values.size() * sizeof(T));
    station_.copy(memory.get(), values.data(), values.size() * sizeof(T));
    return memory;
  }

  [[nodiscard]] std::vector<double> download(const void* array, int64_t first, int64_t count) const {
    std::vector<uint16_t> bits(count);
    station_.copy(bits.data(), static_cast<const uint16_t*>(array) + first, count * kElementBytes);
    std::vector<double> values(count);
    std::ranges::transform(bits, values.begin(), [&](uint16_t own) { return decode(own, op_.type); });
    return values;
  }

  [[nodiscard]] tilewright::Tensor view(const RandomArray& array, int64_t first, std::vector<int64_t> shape,
                                        std::vector<int64_t> strides = {}) const {
    return {static_cast<const uint16_t*>(array.data()) + first, station_.device(), dtype_of(op_.type), std::move(shape),
            std::move(strides)};
  }

  // `with_tensors(copy, use)` calls `use` with that copy's tensors. Each call reads and writes `moved` elements.
  template <typename Plan, typename Run, typename Attrs, typename WithTensors>
  Measurement time(Plan make, Run run, const Attrs& attrs, const WithTensors& with_tensors, int copies, int64_t moved,
                   double flops = 0) {
    using tilewright::sized;
    tilewright::Plan plan;
    with_tensors(
        0, [&](auto tensors) { plan = tilewright::plan(make, station_.context(), sized(attrs), sized(tensors)); });
    const uint64_t size = tilewright::info(plan.get()).workspace_size;
    const tilewright::Memory workspace = tilewright::allocate(station_.context(), size);
    const auto launch =
        sized<tw_launch>({.stream = station_.stream(), .workspace = workspace.get(), .workspace_size = size});
    const Call call = [&](int copy) {
      with_tensors(copy, [&](auto tensors) {
        tensors = sized(tensors);
        tilewright::call(run, plan.get(), &tensors, &launch);
      });
    };
    const auto bytes = static_cast<double>(moved * kElementBytes);
    const double pause = flops > kHeavyFlops ? kHeavyIdleSeconds : kIdleSeconds;
    return {station_.time(call, copies, idle_ * pause, std::nullopt), station_.floor(bytes, flops, false), "", bytes};
  }

  void check(const void* output, int64_t index, double wanted, double tolerance) const {
    const double found = download(output, index, 1)[0];
    if (std::abs(found - wanted) <= tolerance * (std::abs(wanted) + 1)) return;
    throw std::runtime_error(text(op_.name, " is wrong: element ", index, " is ", found, ", not ", wanted));
  }

  Station& station_;
  const Op& op_;
  double idle_;

 private:
  static constexpr double kHeavyFlops = 1e10;  // Such a call heats the card as a large GEMM does.
  static constexpr double kHeavyIdleSeconds = 0.4;
};

}  // namespace tw::cli
