// Attention's batches, for the ops whose cases are no shapes.
#pragma once

#include <string>
#include <vector>

#include "bench/options.h"

namespace tw::cli {

struct Sequence {
  int64_t queries;
  int64_t length;
};

struct Batch {
  std::string name;
  std::vector<Sequence> sequences;
  int64_t capacity = 0;  // The tokens that each row of the table has room for, if that is more than they need.
};

std::vector<Batch> named_batches(const Op& op);

}  // namespace tw::cli
