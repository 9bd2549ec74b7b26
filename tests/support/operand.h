// Tensors that start with fresh random values, and indices with any strides.
#pragma once

#include <cmath>

#include "support/array.h"
#include "support/buffer.h"

namespace test {

inline Placement any_placement(bool odd) {
  return odd ? kOddPlacements[random()() % std::size(kOddPlacements)] : Placement{};
}

struct Operand : Array {
  Operand(Type of, const Extents& shape, const Placement& placement = {})
      : Array(dtype_of(of), shape, placement), type(of) {
    values = random_dense((shape.size() == 3 ? shape[0] : 1) * (shape.size() > 1 ? shape[shape.size() - 2] : 1),
                          shape.back(), type);
    write(values);
  }

  // `slack` is what FP32 arithmetic may add to the one rounding.
  void check_close(const Dense& wanted, double slack = 1e-6) const {
    const Dense found = read();
    int64_t wrong = 0;
    for (size_t i = 0; i < wanted.values.size(); ++i) {
      const double margin = slack * (1 + std::abs(wanted.values[i]));
      const bool is_close = found.values[i] >= rounded(wanted.values[i] - margin, type) &&
                            found.values[i] <= rounded(wanted.values[i] + margin, type);
      wrong += is_close ? 0 : 1;
    }
    CHECK(wrong == 0);
  }

  Type type;
  Dense values;
};

inline Strided indices_of(tw_dtype dtype, const Extents& values) {
  const Extents shape{std::ssize(values)};
  Strided indices(dtype, shape, Strides::random(shape));
  indices.fill([next = values.begin()]() mutable { return *next++; });
  return indices;
}

}  // namespace test
