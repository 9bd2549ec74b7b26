#pragma once

#include <cmath>
#include <span>

namespace tw {

// Sums of squares, over a part of a matrix.
struct SquaredError {
  double error = 0;
  double signal = 0;
};

// Adds the parts in their order, so that threads make no difference.
inline double relative_error(std::span<const SquaredError> parts) {
  SquaredError total;
  for (const SquaredError& part : parts) total = {total.error + part.error, total.signal + part.signal};
  return total.error == 0 ? 0 : std::sqrt(total.error / total.signal);
}

}  // namespace tw
