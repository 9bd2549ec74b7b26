// What hardware this machine has. The NVIDIA driver is opened at run time, so the library loads without one.
#pragma once

#include <tilewright/tilewright.h>

#include <string>

namespace tw {

struct GpuCensus {
  int32_t count = 0;
  std::string why_none;
};

// Fails if there is a driver, but it is broken.
GpuCensus count_gpus();

// Fails if there is no such device.
tw_device_info describe_device(tw_device device);

}  // namespace tw
