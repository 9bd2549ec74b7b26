#include "support/sparse.h"

#include <algorithm>

namespace test {

Sparse::Sparse(int64_t n, int64_t k, const std::function<double(int64_t, int64_t)>& density, double deviation,
               Type value_type)
    : values(n, k), type(value_type) {
  std::normal_distribution<double> normal(0, deviation);
  for (int64_t i = 0; i < n * k; ++i) {
    if (random_real(0, 1) < density(i / k, i % k)) values.values[i] = rounded(normal(random()), type);
  }
}

CsrTensors::CsrTensors(const Sparse& sparse) {
  for (int64_t row = 0; row < sparse.values.rows; ++row) {
    for (int32_t column = 0; column < sparse.values.columns; ++column) {
      if (sparse.values(row, column) != 0) columns.push_back(column);
    }
    std::shuffle(columns.begin() + row_starts.back(), columns.end(), random());
    for (size_t i = values.size(); i < columns.size(); ++i)
      values.push_back(encode(sparse.values(row, columns[i]), sparse.type));
    row_starts.push_back(std::ssize(columns));
  }
  const std::vector entries{std::ssize(columns)};
  tensors.emplace_back(row_starts.data(), tilewright::kCpu, tilewright::kInt64, std::vector{std::ssize(row_starts)});
  tensors.emplace_back(columns.data(), tilewright::kCpu, tilewright::kInt32, entries);
  tensors.emplace_back(values.data(), tilewright::kCpu, dtype_of(sparse.type), entries,
                       std::vector<int64_t>{sparse.type == Type::kF32 ? 1 : 2});
}

tw_ortho_attrs CsrTensors::attrs() const {
  return sized<tw_ortho_attrs>(
      {.row_starts = tensors[0].get(), .columns = tensors[1].get(), .values = tensors[2].get()});
}

}  // namespace test
