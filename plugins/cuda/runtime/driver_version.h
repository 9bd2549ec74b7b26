// A plugin runs on every driver of its Toolkit's major version, and does without what an old one lacks.
#pragma once

#include <cuda_runtime_api.h>

namespace tw::gpu {

// The newest CUDA that the driver supports, as 1000 x major + 10 x minor; 0 if there is no driver.
inline int driver_version() {
  static const int version = [] {
    int found = 0;
    cudaDriverGetVersion(&found);
    return found;
  }();
  return version;
}

}  // namespace tw::gpu
