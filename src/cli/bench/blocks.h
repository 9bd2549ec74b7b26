// A random matrix in host memory, of one of the formats that an op may name.
#pragma once

#include <functional>

#include "bench/layer.h"

namespace tw::cli {

inline constexpr int64_t kFp8Block = 128;  // Rows and columns that share a scale.

class RandomBlocks {
 public:
  RandomBlocks(const Op& op, int64_t n, int64_t k);

  void with_source(const UseSource& use) const;
  [[nodiscard]] tilewright::Weight import(const Station& station) const { return import(station, 0, n_); }
  // From an import of that row alone, which the tests show to be exact.
  [[nodiscard]] std::vector<float> row(const Station& station, int64_t index) const;

 private:
  [[nodiscard]] tilewright::Weight import(const Station& station, int64_t first, int64_t rows) const;
  // Each block has FP16 units, at those offsets and of about those sizes.
  void fill_gguf(int64_t columns, int64_t bytes, std::initializer_list<std::pair<int, double>> units);
  void fill_scales(int64_t bytes_each, int64_t count, const std::function<uint32_t(double)>& bits_for);

  int32_t format_;
  int64_t n_;
  int64_t k_;
  std::vector<uint32_t> codes_;
  int64_t row_bytes_ = 0;
  std::vector<uint8_t> scales_;
  tw_dtype scale_type_ = tilewright::kUint8;
  int64_t scale_rows_;
  float global_scale_ = 0;
};

}  // namespace tw::cli
