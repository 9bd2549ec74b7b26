// A float matrix to Base and Ortho. Rows are independent but for the choice of entries, which has a pass of its own.
#include "common/util/range.h"
#include "quantizer/selection.h"
#include "quantizer/weight_job.h"
#include "weight/squared_error.h"

namespace tw {
namespace {

void store_index(const Tensor& tensor, int64_t index, int64_t value) {
  if (tensor.element_size() == 8) {
    reinterpret_cast<int64_t*>(tensor.data)[index * tensor.strides[0]] = value;
  } else {
    reinterpret_cast<int32_t*>(tensor.data)[index * tensor.strides[0]] = static_cast<int32_t>(value);
  }
}

int64_t index_of(const Tensor& matrix, int64_t row, int64_t column) {
  return row * matrix.strides[0] + column * matrix.strides[1];
}

class Quantizer {
 public:
  explicit Quantizer(const WeightJob& job)
      : job_(job), selection_(job.n, entries() > 0 ? job.k : 0), errors_(job.n), base_errors_(job.n) {}

  tw_quantize_weight_info run() {
    if (entries() > 0) {
      job_.pool->for_each(job_.n, [&](int64_t row) { score_row(row); });
      selection_.choose(entries(), *job_.pool);
    }
    job_.pool->for_each(job_.n, [&](int64_t row) { write_row(row); });
    for (int64_t row = 0; row < job_.row_starts.elements; ++row)
      store_index(job_.row_starts, row, selection_.row_start(row));
    return {.error = relative_error(errors_), .base_error = relative_error(base_errors_)};
  }

 private:
  [[nodiscard]] int64_t entries() const { return job_.columns.elements; }

  // Calls `visit(first column, group)`.
  template <typename Visit>
  void for_each_group(std::span<const float> weights, std::span<const float> importance, const Visit& visit) const {
    for_each_range(static_cast<int>(job_.k), static_cast<int>(job_.group_size), [&](Range columns) {
      visit(columns.first,
            Group{weights.subspan(columns.first, columns.count), importance.subspan(columns.first, columns.count)});
    });
  }

  void score_row(int64_t row) {
    const double density = static_cast<double>(entries()) / static_cast<double>(job_.n * job_.k);
    std::vector<double> gains(job_.group_size);
    for_each_group(job_.row(row), job_.importance, [&](int first, Group group) {
      const size_t size = group.weights.size();
      const GroupGrid grid = fit_grid(group, job_.options);
      if (job_.removes_outliers)
        range_gains(group, job_.options, density * static_cast<double>(size), std::span(gains).first(size));
      for (size_t i = 0; i < size; ++i) {
        const double residual = grid.residual(group.weights[i]);
        // A weight's residual changes once its group is fitted again, so the typical one stands in for it.
        const double own =
            job_.removes_outliers ? static_cast<double>(grid.scale) * grid.scale / 12 : residual * residual;
        selection_.score(row, first + static_cast<int64_t>(i), group.importance[i] * own + gains[i]);
      }
    });
  }

  // An entry's code is the nearest, like any other: that keeps its value small, and Base whole without it.
  void write_row(int64_t row) {
    const std::vector<int32_t> chosen = selection_.columns(row);
    std::vector<float> residuals = job_.row(row);
    std::vector<float> importance = job_.importance;
    for (const int32_t column : chosen) importance[column] *= job_.removes_outliers ? 0 : 1;
    const double signal = weighted_squares(residuals);
    for_each_group(residuals, importance, [&](int first, Group group) {
      const GroupGrid grid = fit_grid(group, job_.options);
      store_float(job_.scales.data, index_of(job_.scales, row, first / job_.group_size), job_.options.scale_type,
                  grid.scale);
      if (!job_.options.symmetric)
        job_.zeros.data[index_of(job_.zeros, row, first / job_.group_size)] = static_cast<uint8_t>(grid.zero);
      for (int64_t column = first; column < first + std::ssize(group.weights); ++column) {
        const int code = grid.code(residuals[column]);
        job_.codes.data[index_of(job_.codes, row, column)] = static_cast<uint8_t>(code);
        residuals[column] -= grid.value(code);
      }
    });
    base_errors_[row] = {weighted_squares(residuals), signal};
    int64_t index = selection_.row_start(row);
    for (const int32_t column : chosen) {
      const ValueType type = job_.values.float_type();
      store_index(job_.columns, index, column);
      store_float(job_.values.data, index++ * job_.values.strides[0], type, residuals[column]);
      residuals[column] -= round_to(residuals[column], type);
    }
    errors_[row] = {weighted_squares(residuals), signal};
  }

  [[nodiscard]] double weighted_squares(const std::vector<float>& row) const {
    double sum = 0;
    for (size_t i = 0; i < row.size(); ++i) sum += static_cast<double>(row[i]) * row[i] * job_.importance[i];
    return sum;
  }

  const WeightJob& job_;
  Selection selection_;
  std::vector<SquaredError> errors_;
  std::vector<SquaredError> base_errors_;
};

}  // namespace
}  // namespace tw

tw_status tw_quantize_weight(const tw_context* context, const tw_quantize_weight_args* args,
                             tw_quantize_weight_info* info, tw_error* error) {
  return tw::guarded(error, [&] {
    if (info != nullptr) tw::checked_size(info, "info");
    const tw::WeightJob job(*tw::read_handle(context, "context").shared, tw::read_struct(args, "args"));
    const tw_quantize_weight_info result = tw::Quantizer(job).run();
    if (info != nullptr) tw::write_info(info, result);
  });
}
