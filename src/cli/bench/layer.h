// Random operands on the device, and the host's knowledge of their values.
#pragma once

#include <vector>

#include "bench/options.h"
#include "bench/station.h"

namespace tw::cli {

std::vector<uint32_t> random_words(int64_t count);

// Normally distributed 16-bit or 8-bit values. A pool of prime length repeats, so that a gigabyte is drawn in no time.
class RandomArray {
 public:
  RandomArray(const Station& station, int64_t size, Element type, double deviation);

  [[nodiscard]] const void* data() const { return memory_.get(); }
  [[nodiscard]] double at(int64_t index) const {
    const int64_t own = index % period_;
    return decode(size_of(type_) == 1 ? reinterpret_cast<const uint8_t*>(pool_.data())[own] : pool_[own], type_);
  }

 private:
  Element type_;
  int64_t period_;
  std::vector<uint16_t> pool_;
  tilewright::Memory memory_;
};

using UseSource = std::function<void(const tw_weight_source&)>;

// A random GPTQ checkpoint in host memory.
class RandomCheckpoint {
 public:
  RandomCheckpoint(const Op& op, int64_t n, int64_t k);

  void with_source(const UseSource& use) const;
  [[nodiscard]] tilewright::Weight import(const Station& station, uint32_t flags = 0) const;
  [[nodiscard]] double at(int64_t row, int64_t column) const;
  [[nodiscard]] double scale(int64_t row, int64_t column) const;

 private:
  Op op_;
  int64_t n_;
  int64_t k_;
  std::vector<uint32_t> codes_;
  std::vector<uint16_t> scales_;
  std::vector<uint32_t> zeros_;
};

// 0.5% of a checkpoint's places, as CSR in host memory.
class RandomOrtho {
 public:
  RandomOrtho(const RandomCheckpoint& base, int64_t n, int64_t k, bool skewed);

  [[nodiscard]] tilewright::Ortho import(const tw_weight* weight) const;
  [[nodiscard]] double dot(int64_t row, const RandomArray& x, int64_t first) const;

 private:
  std::vector<int64_t> row_starts_{0};
  std::vector<int32_t> columns_;
  std::vector<uint16_t> values_;  // FP16.
};

tw_dtype dtype_of(Element type);

}  // namespace tw::cli
