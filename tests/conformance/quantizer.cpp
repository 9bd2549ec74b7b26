// Float weights to Base and Ortho, and calibration.
#include <algorithm>
#include <cmath>

#include "support/linear.h"
#include "support/scaled_rows.h"

namespace test {
namespace {

using tilewright::call;

// A tensor in host memory that starts out as NaN or 255.
template <typename T>
struct Host {
  Host(tw_dtype dtype, const std::vector<int64_t>& shape,
       T fill = std::numeric_limits<T>::has_quiet_NaN ? std::numeric_limits<T>::quiet_NaN() : static_cast<T>(255))
      : values(shape.size() == 1 ? shape[0] : shape[0] * shape[1], fill),
        tensor(values.data(), tilewright::kCpu, dtype, shape) {}

  std::vector<T> values;
  tilewright::Tensor tensor;
};

struct Statistics : Host<double> {
  explicit Statistics(int64_t k) : Host(tilewright::kFloat64, {2, k}, 0) {}

  void add(const tw_tensor* matrix) const {
    const auto args = sized<tw_statistics_args>({.matrix = matrix, .statistics = tensor.get(), .stream = stream()});
    call(tw_statistics_add, context(), &args);
  }
  void add(const Dense& batch) const { add(Array(Type::kF32, batch).tensor()); }
};

struct Job {
  Job(const Dense& weights, int64_t entries, int64_t group_size = 128, Type type = Type::kF32)
      : matrix(type, weights, {.padding = 3}),
        codes(tilewright::kUint8, {weights.rows, weights.columns}),
        scales(tilewright::kFloat16,
               {weights.rows, group_size < 0 ? 1 : (weights.columns + group_size - 1) / group_size}),
        zeros(tilewright::kUint8, {weights.rows, scales.tensor.get()->shape[1]}),
        row_starts(tilewright::kInt32, {weights.rows + 1}),
        columns(tilewright::kInt64, {entries}),
        values(tilewright::kFloat32, {entries}),
        args(sized<tw_quantize_weight_args>({.matrix = matrix.tensor(),
                                             .group_size = group_size,
                                             .codes = codes.tensor.get(),
                                             .scales = scales.tensor.get(),
                                             .row_starts = row_starts.tensor.get(),
                                             .columns = columns.tensor.get(),
                                             .values = values.tensor.get(),
                                             .stream = stream()})) {}

  tw_quantize_weight_info run(const tw_context* where = context()) const {
    auto info = sized<tw_quantize_weight_info>();
    call(tw_quantize_weight, where, &args, &info);
    return info;
  }

  // With Base + Ortho as its values.
  [[nodiscard]] Layer import() const {
    const int64_t* shape = codes.tensor.get()->shape;
    Layer layer(tilewright::create_weight(context(), sized<tw_weight_source>({.format = TW_FORMAT_CODES,
                                                                              .n = shape[0],
                                                                              .k = shape[1],
                                                                              .group_size = args.group_size,
                                                                              .codes = args.codes,
                                                                              .scales = args.scales,
                                                                              .zeros = args.zeros})),
                Dense(shape[0], shape[1]));
    layer.ortho = tilewright::create_ortho(
        layer.weight.get(),
        sized<tw_ortho_attrs>({.row_starts = args.row_starts, .columns = args.columns, .values = args.values}));
    layer.values = dequantize(layer.weight.get(), TW_COMPUTE_DEFAULT, layer.ortho.get());
    return layer;
  }

  Array matrix;
  Host<uint8_t> codes;
  Host<uint16_t> scales;
  Host<uint8_t> zeros;
  Host<int32_t> row_starts;
  Host<int64_t> columns;
  Host<float> values;
  tw_quantize_weight_args args;
};

// One weight in 300 is several times the others' size.
Dense heavy_tailed(int64_t n, int64_t k) {
  Dense weights = random_dense(n, k, Type::kBf16, 0.02);
  for (double& weight : weights.values) weight *= random_between(0, 299) == 0 ? 8 : 1;
  return weights;
}

// One column in 64 is far louder than the others.
Dense activations(int64_t m, int64_t k) {
  Dense x = random_dense(m, k, Type::kF16);
  for (size_t i = 0; i < x.values.size(); i += 64) x.values[i] *= 32;
  return x;
}

TEST_SUITE("quantizer") {
  TEST_CASE("its outputs import, and have the errors that it reports") {
    for (const int64_t group_size : {16, 128, 100, -1}) {
      for (const Type type : kTypes) {
        const Dense weights = random_dense(70, 330, type, 0.02);
        Job job(weights, 231, group_size, type);
        job.args.selection = random_between(TW_SELECT_RESIDUALS, TW_SELECT_OUTLIERS);
        if (type != Type::kF16) job.args.zeros = job.zeros.tensor.get();
        const tw_quantize_weight_info info = job.run();
        const Layer layer = job.import();
        CHECK(relative_error(layer.values, weights) == doctest::Approx(info.error));
        CHECK(relative_error(dequantize(layer.weight.get()), weights) == doctest::Approx(info.base_error));
        CHECK((info.error < info.base_error && info.error < 0.115));
        check_linear(layer, {.m = 5});
      }
    }
  }

  TEST_CASE("without clipping every weight is within half a step, and with it the error is less") {
    const Dense weights = random_dense(64, 512, Type::kF32);
    for (const bool symmetric : {true, false}) {
      Job job(weights, 0);
      if (!symmetric) job.args.zeros = job.zeros.tensor.get();
      const double clipped = job.run().error;
      job.args.flags = TW_QUANTIZE_NO_CLIPPING;
      CHECK(clipped < 0.97 * job.run().error);
      const Dense got = job.import().values;
      double most = 0;
      for (size_t i = 0; i < got.values.size(); ++i)
        most = std::max(most,
                        std::abs(got.values[i] - weights.values[i]) / decode(job.scales.values[i / 128], Type::kF16));
      CHECK(most < 0.51);
    }
  }

  TEST_CASE("residuals leave Base alone and are the largest; outliers gain more, at a cost to Base") {
    const Dense weights = heavy_tailed(128, 1024);
    const Job plain(weights, 0);
    Job job(weights, 655);
    const double without = plain.run().error;
    const tw_quantize_weight_info residuals = job.run();
    CHECK((job.codes.values == plain.codes.values && job.scales.values == plain.scales.values));
    const Dense left = job.import().values;
    double largest_left = 0;
    for (size_t i = 0; i < left.values.size(); ++i)
      largest_left = std::max(largest_left, std::abs(left.values[i] - weights.values[i]));
    CHECK(std::ranges::all_of(job.values.values, [&](float value) { return std::abs(value) > 0.99 * largest_left; }));

    job.args.selection = TW_SELECT_OUTLIERS;
    const tw_quantize_weight_info outliers = job.run();
    MESSAGE("errors: ", without, " without a stream, ", residuals.error, " with residuals, ", outliers.error,
            " with outliers, ", outliers.base_error, " with those off");
    CHECK((residuals.error < without && outliers.error < 0.85 * residuals.error && outliers.base_error > without));
  }

  TEST_CASE("calibration lowers the error of the outputs, for activations that it has not seen") {
    const Dense weights = heavy_tailed(128, 1024);
    const Dense x = activations(32, 1024);
    const Statistics statistics(1024);
    for (int batch = 0; batch < 3; ++batch) statistics.add(activations(20, 1024));
    for (const int32_t selection : {TW_SELECT_RESIDUALS, TW_SELECT_OUTLIERS}) {
      Job job(weights, 1310);
      job.args.selection = selection;
      const auto output_error = [&] {
        return job.run(), relative_error(multiply(x, job.import().values), multiply(x, weights));
      };
      const double blind = output_error();
      job.args.x_statistics = statistics.tensor.get();
      CHECK(output_error() < 0.75 * blind);
    }
  }

  TEST_CASE("smoothing and a static scale keep mode a8 close, though some columns are loud") {
    const Dense weights = random_dense(128, 1024, Type::kF16, 0.02);
    const Dense x = activations(64, 1024);
    const Statistics of_x(1024);
    const Statistics of_weights(1024);
    of_x.add(x);
    of_weights.add(weights);
    const Host<float> smoothing(tilewright::kFloat32, {1024});
    const Host<float> x_scale(tilewright::kFloat32, {1});
    const auto args = sized<tw_calibrate_args>({.x_statistics = of_x.tensor.get(),
                                                .weight_statistics = of_weights.tensor.get(),
                                                .smoothing = smoothing.tensor.get(),
                                                .x_scale = x_scale.tensor.get()});
    call(tw_calibrate, &args);
    const auto rule = [&](int64_t column) {
      return std::sqrt(of_x.values[1024 + column] / of_weights.values[1024 + column]);
    };
    CHECK(smoothing.values[0] / smoothing.values[5] == doctest::Approx(rule(0) / rule(5)));
    Dense factors(1, 1024);
    std::ranges::copy(smoothing.values, factors.values.begin());
    const std::vector<double> seen = smoothed(x, factors).values;
    CHECK(127 * x_scale.values[0] == doctest::Approx(std::max(std::ranges::max(seen), -std::ranges::min(seen))));

    Job job(weights, 0);
    job.args.smoothing = smoothing.tensor.get();
    job.args.x_statistics = of_x.tensor.get();
    job.run();
    const Layer layer = job.import();
    Linear linear(layer, {.m = 64, .smoothing = Type::kF32});
    Array divisors(tilewright::kFloat32, {1024});
    divisors.write(factors);
    linear.tensors.smoothing = divisors.tensor();
    linear.tensors.x_scales = x_scale.tensor.get();
    linear.x.write(x);
    linear.plan =
        tilewright::plan(tw_linear_plan, context(), sized<tw_linear_attrs>({.compute = TW_COMPUTE_A8}), linear.tensors);
    linear.enqueue();
    CHECK(relative_error(linear.y.read(), multiply(smoothed(x, factors), layer.values)) < 0.04);
    CHECK(relative_error(linear.y.read(), multiply(x, weights)) < 0.09);
  }

  TEST_CASE("statistics add up over batches of any layout, and a bad batch leaves them alone") {
    Dense x = random_dense(12, 300, Type::kBf16);
    Array batches(tilewright::kBfloat16, {3, 4, 300}, {.batch_padding = 5, .transposed = true});
    batches.write(x);
    const Statistics statistics(300);
    statistics.add(batches.tensor());
    statistics.add(x);
    for (int64_t column = 0; column < 300; ++column) {
      const Dense own = transposed(x.slice(0, 12, column, 1));
      CHECK(statistics.values[column] == doctest::Approx(2 * multiply(own, own)(0, 0)));
      CHECK(statistics.values[300 + column] == std::max(std::ranges::max(own.values), -std::ranges::min(own.values)));
    }
    const std::vector<double> before = statistics.values;
    x(9, 290) = NAN;
    batches.write(x);
    check_refused(TW_ERROR_INVALID, "matrix[2, 1, 290] is", [&] { statistics.add(batches.tensor()); });
    CHECK((statistics.values == before));
  }

  TEST_CASE("degenerate matrices, a stream of every weight, and any number of threads") {
    Dense weights = random_dense(20, 40, Type::kF32);
    for (int64_t column = 0; column < 40; ++column)
      weights(0, column) = 0, weights(1, column) = 3, weights(2, column) *= 1e-20;
    const tw_context_info own = tilewright::info(context());
    const tilewright::Context alone =
        tilewright::create_context(sized<tw_context_attrs>({.device = own.device, .plugin = own.plugin, .threads = 1}));
    for (const int32_t selection : {TW_SELECT_RESIDUALS, TW_SELECT_OUTLIERS}) {
      Job all(weights, 800, 16);
      all.args.selection = selection;
      all.args.zeros = all.zeros.tensor.get();
      all.run();
      check_close(all.import().values, weights, 1e-6);

      Job some(weights, 50, 16);
      some.args.selection = selection;
      const double error = some.run().error;
      const std::vector<int64_t> columns = some.columns.values;
      CHECK((some.run(alone.get()).error == error && some.columns.values == columns));
    }
    CHECK(Job(Dense(3, 1), 1).run().error == 0);
  }

  TEST_CASE("bad input is refused, and nothing is written") {
    const auto refused = [](tw_status status, const char* words, const auto& spoil) {
      Dense weights = random_dense(40, 256, Type::kF32);
      Job job(weights, 10);
      spoil(job.args, weights);
      job.matrix.write(weights);
      check_refused(status, words, [&] { job.run(); });
      CHECK(std::ranges::count(job.codes.values, 255) == 40 * 256);
    };
    const Statistics empty(256);
    const Host<float> negative(tilewright::kFloat32, {256}, -1);
    refused(TW_ERROR_INVALID, "matrix[39, 255] is inf", [](auto& /*args*/, Dense& w) { w(39, 255) = HUGE_VAL; });
    refused(TW_ERROR_UNSUPPORTED, "scales of float16", [](auto& /*args*/, Dense& w) { w(39, 0) = 1e6; });
    refused(TW_ERROR_UNSUPPORTED, "so use scales of bfloat16 or float32", [](auto& /*args*/, Dense& w) {
      for (double& weight : w.values) weight *= 1e-8;
    });
    refused(TW_ERROR_UNSUPPORTED, "group_size is 8", [](auto& args, Dense& /*w*/) { args.group_size = 8; });
    refused(TW_ERROR_INVALID, "scales has shape [40, 2]", [](auto& args, Dense& /*w*/) { args.group_size = 64; });
    refused(TW_ERROR_UNSUPPORTED, "args.selection is 2", [](auto& args, Dense& /*w*/) { args.selection = 2; });
    refused(TW_ERROR_INVALID, "values is NULL", [](auto& args, Dense& /*w*/) { args.values = nullptr; });
    refused(TW_ERROR_INVALID, "x_statistics is all zeros",
            [&](auto& args, Dense& /*w*/) { args.x_statistics = empty.tensor.get(); });
    refused(TW_ERROR_INVALID, "smoothing[0] is -1",
            [&](auto& args, Dense& /*w*/) { args.smoothing = negative.tensor.get(); });
    const auto args =
        sized<tw_calibrate_args>({.x_statistics = empty.tensor.get(), .smoothing = negative.tensor.get()});
    check_refused(TW_ERROR_INVALID, "weight_statistics is NULL", [&] { call(tw_calibrate, &args); });
  }
}

}  // namespace
}  // namespace test
