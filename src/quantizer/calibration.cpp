// Columns' statistics, and the smoothing and the static scale that follow from them.
#include <algorithm>
#include <cfloat>
#include <cmath>

#include "common/ops/row_scales.h"
#include "common/util/thread_pool.h"
#include "core/size_limits.h"
#include "quantizer/host_matrix.h"

namespace tw {
namespace {

void add_statistics(const Context& context, const tw_statistics_args& args) {
  constexpr int64_t kTaskColumns = 256;
  expect_flags(args.flags, 0, "args.flags");
  const Tensor given = read_tensor(args.matrix, "matrix");
  if (given.ndim != 2 && given.ndim != 3)
    invalid("matrix has shape ", given.shape_text(), "; expected [M, K] or [B, M, K]");
  const int64_t k = given.columns();
  expect_size(k, 1, kMaxK, "K of matrix");
  expect_size(given.elements, 0, kMaxElements, "the size of matrix");
  const Statistics statistics(args.statistics, "statistics", k);
  expect_own_memory({&statistics.tensor}, {&given});
  context.expect_no_capture(args.stream, "args.stream");
  const HostMatrix matrix(given, context, args.stream);

  // Kept apart until every element has passed.
  std::vector<double> squares(k);
  std::vector<double> largest(k);
  const int64_t tasks = ceil_div(k, kTaskColumns);
  ThreadPool(static_cast<int>(std::min<int64_t>(context.threads, tasks))).for_each(tasks, [&](int64_t task) {
    for (int64_t row = 0; row < matrix.rows(); ++row) {
      for (int64_t column = task * kTaskColumns; column < std::min(k, (task + 1) * kTaskColumns); ++column) {
        const double value = matrix.at(row, column);
        squares[column] += value * value;
        largest[column] = std::max(largest[column], std::abs(value));
      }
    }
  });
  for (int64_t column = 0; column < k; ++column) {
    statistics.squares(column) += squares[column];
    statistics.largest(column) = std::max(statistics.largest(column), largest[column]);
  }
}

// SmoothQuant's rule (Xiao et al., 2023). A column that is zero on either side is left as it is.
std::vector<float> choose_smoothing(const Statistics& x, const Statistics& weight, double strength, ValueType type) {
  constexpr double kLargestExponent = 10;
  const int64_t k = x.tensor.columns();
  const auto is_used = [&](int64_t column) { return x.largest(column) > 0 && weight.largest(column) > 0; };
  const auto exponent = [&](int64_t column) {
    return strength * std::log2(x.largest(column)) - (1 - strength) * std::log2(weight.largest(column));
  };
  double sum = 0;
  double used = 0;
  for (int64_t column = 0; column < k; ++column) {
    if (!is_used(column)) continue;
    sum += exponent(column);
    ++used;
  }
  std::vector<float> factors(k, 1);
  for (int64_t column = 0; column < k; ++column) {
    if (!is_used(column)) continue;
    factors[column] = round_to(
        static_cast<float>(std::exp2(std::clamp(exponent(column) - sum / used, -kLargestExponent, kLargestExponent))),
        type);
  }
  return factors;
}

void calibrate(const tw_calibrate_args& args) {
  expect_flags(args.flags, 0, "args.flags");
  const Statistics x(args.x_statistics, "x_statistics", 0);
  const int64_t k = x.tensor.columns();
  const Tensor x_scale = args.x_scale != nullptr ? read_host_tensor(args.x_scale, "x_scale") : Tensor{};
  if (args.x_scale != nullptr) x_scale.expect_one_float();

  std::vector<float> factors(k, 1);
  if (args.smoothing != nullptr) {
    if (std::isnan(args.strength) || args.strength < 0 || args.strength > 1)
      invalid("args.strength is ", args.strength, "; expected above 0 and up to 1");
    const Statistics weight(args.weight_statistics, "weight_statistics", k);
    const Tensor smoothing = read_host_tensor(args.smoothing, "smoothing");
    smoothing.expect_shape({k}, "[K]");
    expect_own_memory({&smoothing, &x_scale}, {&x.tensor, &weight.tensor});
    factors = choose_smoothing(x, weight, args.strength != 0 ? args.strength : 0.5, smoothing.float_type());
    for (int64_t column = 0; column < k; ++column)
      store_float(smoothing.data, column * smoothing.strides[0], smoothing.float_type(), factors[column]);
  } else if (args.weight_statistics != nullptr || args.strength != 0) {
    invalid(args.strength != 0 ? "args.strength" : "weight_statistics",
            " is set, but smoothing, for which it is, is NULL");
  } else {
    expect_own_memory({&x_scale}, {&x.tensor});
  }

  double scale = kLeastRowScale;
  for (int64_t column = 0; column < k; ++column) scale = std::max(scale, x.largest(column) / factors[column] / 127);
  if (args.x_scale != nullptr)
    store_float(x_scale.data, 0, ValueType::kF32, static_cast<float>(std::min<double>(scale, FLT_MAX)));
}

}  // namespace
}  // namespace tw

tw_status tw_statistics_add(const tw_context* context, const tw_statistics_args* args, tw_error* error) {
  return tw::guarded(
      error, [&] { tw::add_statistics(*tw::read_handle(context, "context").shared, tw::read_struct(args, "args")); });
}

tw_status tw_calibrate(const tw_calibrate_args* args, tw_error* error) {
  return tw::guarded(error, [&] { tw::calibrate(tw::read_struct(args, "args")); });
}
