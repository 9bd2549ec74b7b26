// What a GPU architecture's code may use. Each plugin's architecture.cmake states its own.
#pragma once

#include <cstdint>
#include <initializer_list>

namespace tw {

enum class Feature : uint8_t {
  kAsyncCopy,         // cp.async
  kWideMma,           // mma.sync with K = 16 for FP16, and K = 32 for INT8
  kBf16Mma,           // Without it, BF16 operands are scaled into FP16.
  kWarpReduce,        // redux.sync
  kFloat8Conversion,  // cvt to and from E4M3 and E5M2
  kFloat8Mma,         // MMAs that multiply E4M3
  kMatrixStore,       // stmatrix
  kClusters,          // Thread block clusters, and their distributed shared memory
  kDependentLaunch,   // Programmatic dependent launch, which TW_LAUNCH_OVERLAP asks for
  kWgmma              // Warpgroup MMAs, and TMA
};

constexpr uint32_t feature_bits(std::initializer_list<Feature> features) {
  uint32_t bits = 0;
  for (const Feature feature : features) bits |= 1U << static_cast<int>(feature);
  return bits;
}

struct Architecture {
  const char* name;
  int min_capability;  // Of the GPUs that it serves. It is that in its name, except in a build for tests.
  int max_capability;
  int shared_per_block;  // The most bytes of shared memory that its kernels may ask for.
  uint32_t features;

  [[nodiscard]] constexpr bool has(Feature feature) const { return (features & feature_bits({feature})) != 0; }
};

}  // namespace tw
