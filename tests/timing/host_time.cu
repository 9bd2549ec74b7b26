// What a run costs the host, beside the launch of an empty kernel with as large a parameter.
#include <chrono>

#include "cuda/gemm/hopper/params.h"
#include "support/linear.h"

namespace test {
namespace {

__global__ void empty(const __grid_constant__ tw::gpu::WgmmaParams /*p*/) {}

// The least of many rounds, each short enough for the stream's queue.
template <typename Enqueue>
double microseconds(const Enqueue& enqueue) {
  constexpr int kCalls = 100;
  double least = 1e9;
  for (int round = 0; round < 200; ++round) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kCalls; ++i) enqueue();
    least =
        std::min(least, std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());
    synchronize();
  }
  return least / kCalls;
}

TEST_SUITE("host_time") {
  TEST_CASE("a run takes at most 3 us beyond its launch") {
    REQUIRE(cudaSetDevice(backend().device.id) == cudaSuccess);
    tw::gpu::WgmmaParams params{};
    void* arguments[] = {&params};
    const double launch = microseconds([&] {
      cudaLaunchKernel(reinterpret_cast<const void*>(empty), 1, 1, arguments, 0, static_cast<cudaStream_t>(stream()));
    });
    REQUIRE(cudaGetLastError() == cudaSuccess);
    const Layer layer({.n = 1024, .k = 1024});
    for (const int64_t m : {1, 200}) {
      const Linear linear(layer, {.m = m, .bias = Type::kF16});
      const double run = microseconds([&] { linear.enqueue(); });
      MESSAGE("M = ", m, ": ", run, " us, where a launch takes ", launch);
      CHECK(run - launch <= 3);
    }
  }
}

}  // namespace
}  // namespace test
