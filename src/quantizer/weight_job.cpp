#include "quantizer/weight_job.h"

#include <algorithm>
#include <cmath>

#include "core/size_limits.h"
#include "weight/formats/csr.h"

namespace tw {

WeightJob::WeightJob(const Context& context, const tw_quantize_weight_args& args)
    : removes_outliers(args.selection == TW_SELECT_OUTLIERS) {
  constexpr int64_t kDefaultGroupSize = 128;
  expect_flags(args.flags, TW_QUANTIZE_NO_CLIPPING, "args.flags");
  expect_enumerator(args.selection, TW_SELECT_OUTLIERS, "args.selection", "TW_SELECT_*");
  const Tensor matrix = read_tensor(args.matrix, "matrix");
  if (matrix.ndim != 2) invalid("matrix has shape ", matrix.shape_text(), "; expected [N, K]");
  n = matrix.rows();
  k = matrix.columns();
  expect_size(k, 1, kMaxK, "K of matrix");
  expect_size(n, 1, std::min(kMaxN, kMaxElements / k), "N of matrix");
  if (args.group_size < -1) invalid("args.group_size is ", args.group_size, "; expected 16 or more, -1 or 0");
  group_size = args.group_size == 0 ? kDefaultGroupSize : args.group_size;
  group_size = group_size == -1 ? k : std::min(group_size, k);
  if (group_size < std::min(kMinGroupSize, k))
    unsupported("args.group_size is ", group_size, "; groups need ", kMinGroupSize, " columns or more");

  read_outputs(args);
  const Tensor smoothing = read_smoothing(args.smoothing);
  const Tensor statistics = read_importance(args.x_statistics);
  expect_own_memory({&codes, &scales, &zeros, &row_starts, &columns, &values}, {&matrix, &smoothing, &statistics});
  context.expect_no_capture(args.stream, "args.stream");
  matrix_ = std::make_unique<HostMatrix>(matrix, context, args.stream);
  pool = std::make_unique<ThreadPool>(static_cast<int>(std::min<int64_t>(context.threads, n)));
  check_range();
}

void WeightJob::read_outputs(const tw_quantize_weight_args& args) {
  const int64_t groups = ceil_div(k, group_size);
  codes = read_host_tensor(args.codes, "codes");
  if (!codes.is(TW_TYPE_UINT, 8)) codes.refuse_type("uint8");
  codes.expect_shape({n, k}, "[N, K]");
  scales = read_host_tensor(args.scales, "scales");
  scales.expect_shape({n, groups}, "[N, G]");
  options = {scales.float_type(), args.zeros == nullptr, (args.flags & TW_QUANTIZE_NO_CLIPPING) == 0};
  if (args.zeros != nullptr) {
    zeros = read_host_tensor(args.zeros, "zeros");
    if (!zeros.is(TW_TYPE_UINT, 8)) zeros.refuse_type("uint8");
    zeros.expect_shape({n, groups}, "[N, G]");
  }
  if (args.row_starts == nullptr && args.columns == nullptr && args.values == nullptr) {
    if (removes_outliers) invalid("args.selection is TW_SELECT_OUTLIERS, but row_starts, columns and values are NULL");
    return;
  }
  row_starts = read_host_tensor(args.row_starts, "row_starts");
  columns = read_host_tensor(args.columns, "columns");
  values = read_host_tensor(args.values, "values");
  expect_csr(row_starts, columns, values, n);
  expect_range(columns.elements, 0, n * k, "the length of columns");
}

Tensor WeightJob::read_smoothing(const tw_tensor* given) {
  smoothing_.assign(k, 1);
  if (given == nullptr) return {};
  const Tensor tensor = read_host_tensor(given, "smoothing");
  tensor.expect_shape({k}, "[K]");
  for (int64_t column = 0; column < k; ++column) {
    const float factor = smoothing_[column] = load_float(tensor.data, column * tensor.strides[0], tensor.float_type());
    if (!std::isfinite(factor) || factor <= 0)
      invalid("smoothing[", column, "] is ", factor, "; expected a finite number above 0");
  }
  return tensor;
}

Tensor WeightJob::read_importance(const tw_tensor* given) {
  constexpr double kLeast = 1e-9;  // A column that calibration never saw active may be so later.
  importance.assign(k, 1);
  if (given == nullptr) return {};
  const Statistics statistics(given, "x_statistics", k);
  const auto size = [&](int64_t column) { return std::sqrt(statistics.squares(column)) / smoothing_[column]; };
  double largest = 0;
  for (int64_t column = 0; column < k; ++column) largest = std::max(largest, size(column));
  if (largest == 0) invalid("x_statistics is all zeros; add calibration batches with tw_statistics_add");
  for (int64_t column = 0; column < k; ++column)
    importance[column] = static_cast<float>(std::max(std::pow(size(column) / largest, 2), kLeast));
  return statistics.tensor;
}

void WeightJob::check_range() const {
  const bool half_values = values.elements > 0 && values.float_type() == ValueType::kF16;
  const float limit = half_values ? kF16Max : largest_weight(options.scale_type);
  std::vector<float> largest(n);
  pool->for_each(n, [&](int64_t index) {
    const std::vector<float> weights = row(index);
    const auto found = std::ranges::max_element(weights, {}, [](float weight) { return std::abs(weight); });
    largest[index] = std::abs(*found);
    if (largest[index] <= limit) return;
    unsupported("matrix[", index, ", ", found - weights.begin(), "] is ", *found, " after any smoothing; the limit is ",
                limit, " with ", half_values ? "values of float16" : text("scales of ", name_of(options.scale_type)));
  });
  const float overall = std::ranges::max(largest);
  if (overall != 0 && overall < least_largest_weight(options.scale_type)) {
    unsupported("the largest weight of matrix is ", overall, " after any smoothing; scales of ",
                name_of(options.scale_type), " need it to be ", least_largest_weight(options.scale_type), " or more",
                options.scale_type == ValueType::kF16 ? ", so use scales of bfloat16 or float32" : "");
  }
}

std::vector<float> WeightJob::row(int64_t index) const {
  std::vector<float> weights(k);
  for (int64_t column = 0; column < k; ++column) weights[column] = matrix_->at(index, column) * smoothing_[column];
  return weights;
}

}  // namespace tw
