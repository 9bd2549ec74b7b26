// Picks the entries of a matrix that have the highest scores, at two bytes for each weight.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

#include "common/util/thread_pool.h"

namespace tw {

class Selection {
 public:
  Selection(int64_t n, int64_t k) : k_(k), ranks_(n * k), starts_(n + 1), ties_(n) {}

  // Scores within about 1% of each other count as equal, and the earlier rows then come first.
  void score(int64_t row, int64_t column, double value) {
    constexpr int64_t kLeastExponent = 1023 - 256;
    const int64_t rank = (std::bit_cast<int64_t>(value) >> (52 - 7)) - (kLeastExponent << 7);
    ranks_[row * k_ + column] = static_cast<uint16_t>(std::clamp<int64_t>(rank, 0, UINT16_MAX));
  }

  void choose(int64_t entries, ThreadPool& pool) {
    std::vector<int64_t> histogram(UINT16_MAX + 1);
    for (const uint16_t rank : ranks_) ++histogram[rank];
    int64_t ties = entries;
    for (threshold_ = UINT16_MAX; threshold_ > 0 && histogram[threshold_] < ties; --threshold_)
      ties -= histogram[threshold_];
    pool.for_each(std::ssize(ties_), [&](int64_t row) {
      const auto first = ranks_.begin() + row * k_;
      starts_[row + 1] = std::count_if(first, first + k_, [&](uint16_t rank) { return rank > threshold_; });
      ties_[row] = std::count(first, first + k_, threshold_);
    });
    for (size_t row = 0; row < ties_.size(); ++row) {
      ties_[row] = std::min(ties_[row], ties);
      ties -= ties_[row];
      starts_[row + 1] += starts_[row] + ties_[row];
    }
  }

  [[nodiscard]] int64_t row_start(int64_t row) const { return starts_[row]; }

  [[nodiscard]] std::vector<int32_t> columns(int64_t row) const {
    std::vector<int32_t> chosen;
    int64_t ties = ties_[row];
    for (int32_t column = 0; column < k_; ++column) {
      const uint16_t rank = ranks_[row * k_ + column];
      if (rank > threshold_ || (rank == threshold_ && ties-- > 0)) chosen.push_back(column);
    }
    return chosen;
  }

 private:
  int64_t k_;
  std::vector<uint16_t> ranks_;
  std::vector<int64_t> starts_;
  std::vector<int64_t> ties_;  // That each row takes at the threshold.
  int threshold_ = 0;
};

}  // namespace tw
