#include "weight/formats/csr.h"

#include <cmath>

#include "core/size_limits.h"

namespace tw {
namespace {

// Before anything is copied from the device.
Tensor checked_row_starts(const tw_ortho_attrs& attrs, int64_t n) {
  const Tensor row_starts = read_tensor(attrs.row_starts, "row_starts");
  expect_csr(row_starts, read_tensor(attrs.columns, "columns"), read_tensor(attrs.values, "values"), n);
  return row_starts;
}

}  // namespace

void expect_csr(const Tensor& row_starts, const Tensor& columns, const Tensor& values, int64_t n) {
  row_starts.expect_indices();
  row_starts.expect_shape({n + 1}, "[N + 1]");
  columns.expect_indices();
  columns.expect_shape({columns.elements}, "[E]");
  expect_size(columns.elements, 0, kMaxEntries, "the length of columns");
  static_cast<void>(values.float_type());
  values.expect_shape({columns.elements}, "[E of columns]");
}

Csr::Csr(const tw_ortho_attrs& attrs, int64_t n, int64_t k, const Context& context)
    : k_(k),
      row_starts_(checked_row_starts(attrs, n), context, attrs.stream),
      columns_(read_tensor(attrs.columns, "columns"), context, attrs.stream),
      values_(read_tensor(attrs.values, "values"), context, attrs.stream),
      type_(values_.float_type()) {
  if (row_start(0) != 0) invalid("row_starts[0] is ", row_start(0), "; expected 0");
  for (int64_t row = 1; row <= n; ++row) {
    const int64_t least = row == n ? entries() : row_start(row - 1);
    if (row_start(row) < least || row_start(row) > entries()) {
      invalid("row_starts[", row, "] is ", row_start(row), "; expected ", row == n ? "" : text(least, " to "),
              entries(), ", the length of columns");
    }
  }
}

int32_t Csr::column(int64_t index, int64_t row) const {
  const int64_t found = columns_.integer(index);
  if (found < 0 || found >= k_)
    invalid("columns[", index, "], in row ", row, ", is ", found, "; expected 0 to ", k_ - 1);
  return static_cast<int32_t>(found);
}

float Csr::value(int64_t index, int64_t row) const {
  const float found = FloatGrid{values_.vector(), type_}.at(0, index);
  if (!std::isfinite(found)) invalid("values[", index, "], in row ", row, ", is ", found, "; expected a finite number");
  return found;
}

}  // namespace tw
