// A kernel that is loaded on one device, so that launching it can neither allocate nor synchronise.
#pragma once

#include <map>
#include <vector>

#include "cuda/runtime/device.h"

namespace tw::gpu {

inline constexpr int kMaxGridZ = 65535;
inline constexpr int kMaxBlockThreads = 1024;

// Whole warps, with a thread for each item if there is room.
constexpr int threads_for(int items, int most = kMaxBlockThreads) { return min_of(round_up(items, 32), most); }

// A __global__ function, as the driver takes it.
template <typename Parameter>
const void* entry_of(void (*kernel)(Parameter)) {
  return reinterpret_cast<const void*>(kernel);
}

struct Launch {
  int grid_x = 1;
  int grid_y = 1;
  int grid_z = 1;
  int threads = 0;
  int shared_bytes = 0;
  int cluster = 1;       // Blocks along x.
  bool overlap = false;  // Only for a kernel that waits for its predecessor itself.
  void* stream = nullptr;
  int cluster_y = 1;
};

// Whether the stream has only some of the SMs, which may allow smaller clusters than the device does.
bool is_of_green_context(void* stream);

// All calls are made inside the device's context.
class Kernel {
 public:
  Kernel() = default;
  // `entry` is the address of a __global__ function with one parameter.
  Kernel(const GpuDevice& device, const void* entry, int max_shared_bytes);

  void launch(const Launch& launch, const void* parameter) const;
  [[nodiscard]] int resident_clusters(const Launch& launch) const;
  // The most blocks that a cluster may have on the launch's stream. It is too slow to ask for every launch.
  [[nodiscard]] int largest_cluster(const Launch& launch) const;

 private:
  CUkernel kernel_ = nullptr;
  CUfunction function_ = nullptr;
};

// Kernels without dynamic shared memory, by their entries.
class KernelSet {
 public:
  KernelSet(const GpuDevice& device, const std::vector<const void*>& entries) {
    for (const void* entry : entries) kernels_.try_emplace(entry, device, entry, 0);
  }

  void launch(const void* entry, const Launch& launch, const void* parameter) const {
    kernels_.at(entry).launch(launch, parameter);
  }

 private:
  std::map<const void*, Kernel> kernels_;
};

}  // namespace tw::gpu
