#pragma once

#include <cmath>
#include <initializer_list>

namespace tw::gpu {

// The largest, and somewhat more where others come close: limits never overlap perfectly.
inline double soft_maximum(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += (time * time) * (time * time) * (time * time) * (time * time);
  return std::sqrt(std::sqrt(std::sqrt(sum)));
}

}  // namespace tw::gpu
