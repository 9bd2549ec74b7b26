#pragma once

#include "common/util/portable.h"

namespace tw {

struct Range {
  int first;
  int count;
};

// Cuts 0 to `total` into ranges of `most`, and a shorter last one.
template <typename Visit>
void for_each_range(int total, int most, const Visit& visit) {
  for (Range range{0, 0}; range.first < total; range.first += range.count) {
    range.count = min_of(most, total - range.first);
    visit(range);
  }
}

}  // namespace tw
