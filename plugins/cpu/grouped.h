// Rows that are sorted by expert, times their experts' weights, with the linear layer's staging and tiles.
#pragma once

#include <array>

#include "common/ops/moe.h"
#include "common/util/thread_pool.h"
#include "cpu/tile.h"

namespace tw::cpu {

// Expert e has the sorted rows from [e] up to [e + 1].
using ExpertStarts = std::array<int32_t, kMaxExperts + 1>;

struct SortedRows {
  const ExpertStarts& starts;
  Matrix x;
  const int32_t* sources = nullptr;  // Each sorted row's row of x. Null if x is sorted itself.
};

// It is batch-invariant, as the tiles are.
class GroupedProduct {
 public:
  // `most_rows` bounds the sorted rows of a run.
  GroupedProduct(const ExpertOptions& options, int64_t most_rows, ThreadPool& pool);

  [[nodiscard]] const char* name() const { return kernel_.name; }
  // In bytes: whole cache lines.
  [[nodiscard]] int64_t staging_size(const WeightLayout& planned) const;
  // y is sorted too.
  void run(const ExpertProduct& product, const SortedRows& rows, const Matrix& y, float* staged) const;

 private:
  void run_rows(const ExpertProduct& product, const SortedRows& rows, Range window, const Matrix& y,
                float* staged) const;

  LinearSpec mode_;  // Staging reads only how x is rounded.
  int staged_rows_;
  TileKernel kernel_;
  ThreadPool& pool_;
};

}  // namespace tw::cpu
