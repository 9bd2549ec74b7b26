// Mode a8 against a model of its documented arithmetic, to the rounding of y.
#include <algorithm>
#include <cmath>

#include "support/a8_model.h"
#include "support/linear.h"

namespace test {
namespace {

constexpr tw_linear_attrs kA8{.compute = TW_COMPUTE_A8};

TEST_SUITE("a8") {
  TEST_CASE("every M around the tiles' edges, from INT8 and from floats") {
    const Layer layer({.n = 328, .k = 640});
    for (const int64_t m : {0, 1, 2, 8, 9, 16, 17, 33, 64, 65, 129, 256, 257, 600}) {
      check_linear(layer, {.m = m, .quantized_x = TW_COMPUTE_A8});
      check_linear(layer, {.m = m, .x_type = kTypes[m % 3], .attrs = kA8});
    }
  }

  TEST_CASE("each group size, scale type and kind of zero, which dequantize reports too") {
    for (const int64_t group_size : {16, 32, 64, 128, 256, -1}) {
      for (const Type scale_type : kTypes) {
        for (const Zeros zeros : kAllZeros) {
          INFO("groups of ", group_size, ", scales ", scale_type, ", zeros ", zeros);
          const Layer layer({100, 512, group_size, scale_type, zeros});
          check_linear(layer, {.m = 12, .y_type = Type::kF32, .quantized_x = TW_COMPUTE_A8});
          const Dense used = dequantize(layer.weight.get(), TW_COMPUTE_A8);
          check_close(used, a8_weights(*layer.base), 1e-6);
          CHECK(relative_error(used, layer.values) < 0.015);
        }
      }
    }
  }

  TEST_CASE("random problems") {
    for (int round = 0; round < 50; ++round) {
      const Layer layer({.n = random_between(20, 400),
                         .k = random_between(1, 1500),
                         .group_size = random_between(16, 300),
                         .scale_type = kTypes[random_between(0, 2)],
                         .zeros = kAllZeros[random_between(0, 3)],
                         .act_order = round % 4 == 0});
      Problem problem{.m = random_between(1, 1 << random_between(1, 8)),
                      .x_type = kTypes[random_between(0, 2)],
                      .y_type = kTypes[random_between(0, 2)],
                      .attrs = kA8,
                      .scalars_on_host = round % 2 == 0,
                      .quantized_x = round % 3 == 0 ? TW_COMPUTE_A8 : 0};
      problem.x_scales = static_cast<Scales>(random_between(problem.quantized_x != 0 ? 1 : 0, 2));
      if (round % 3 == 1) problem.smoothing = kTypes[random_between(0, 2)];
      check_linear(layer, problem);
    }
  }

  TEST_CASE("any address and stride, and shards that start inside a group") {
    const Layer layer({.n = 136, .k = 272});
    for (const Placement& at : kOddPlacements) {
      check_linear(layer, {.m = 45, .x_at = at, .others_at = at, .quantized_x = TW_COMPUTE_A8});
      check_linear(layer, {.m = 3, .attrs = kA8, .x_at = at, .y_at = at, .others_at = at, .smoothing = Type::kF16});
    }
    check_linear(Layer({.n = 72, .k = 250}), {.m = 70, .x_at = {.padding = 6}, .quantized_x = TW_COMPUTE_A8});
    const Quantized whole({.n = 72, .k = 1024});
    for (const int64_t begin : {8, 16, 64, 77}) {
      Checkpoint checkpoint(whole, TW_FORMAT_CODES);
      checkpoint.source.k_begin = begin;
      checkpoint.source.k_count = 512;
      Quantized part = whole;
      part.k = 512;
      part.codes = whole.codes.slice(0, 72, begin, 512);
      part.group_of.assign(whole.group_of.begin() + begin, whole.group_of.begin() + begin + 512);
      Layer shard(checkpoint.import(), part.weights());
      shard.base = std::make_unique<Quantized>(part);
      check_linear(shard, {.m = 20, .quantized_x = TW_COMPUTE_A8});
      check_linear(shard, {.m = 20, .attrs = kA8});
    }
  }

  TEST_CASE("batches, merged or not") {
    const Layer layer({.n = 72, .k = 256});
    for (const Scales scales : {Scales::kOne, Scales::kByRow, Scales::kByBatchAndRow}) {
      for (const Placement& at :
           {Placement{}, Placement{.batch_padding = 16}, Placement{.offset = 1, .batch_padding = 3}}) {
        check_linear(layer, {.batches = 3, .m = 19, .x_at = at, .quantized_x = TW_COMPUTE_A8, .x_scales = scales});
        check_linear(layer, {.batches = 3, .m = 19, .attrs = kA8, .x_at = at, .x_scales = scales});
      }
    }
  }

  TEST_CASE("a row of zeros gives zeros, and a NaN or an infinity spoils its own row alone") {
    const Layer layer({.n = 72, .k = 200});
    for (const Scales scales : {Scales::kAbsent, Scales::kOne})
      check_rows_stay_apart(layer, {.m = 5, .attrs = kA8, .x_scales = scales});
  }

  TEST_CASE("extreme scales, rows of zeros, and the longest K at the largest products") {
    for (const double size : {1e-15, 1e15}) {
      check_linear(Layer({.n = 70, .k = 256, .scale_type = Type::kF32, .gain = size}),
                   {.m = 9, .x_type = Type::kBf16, .attrs = kA8, .x_deviation = size});
    }
    Quantized uneven({.n = 70, .k = 512, .zeros = Zeros::kInteger});
    std::fill_n(&uneven.scales(3, 0), 6, 0);
    uneven.scales(9, 1) *= 1024;
    check_linear(Layer(uneven), {.m = 9, .y_type = Type::kF32, .quantized_x = TW_COMPUTE_A8});

    Quantized longest({.n = 8, .k = 1 << 17, .group_size = -1});
    std::ranges::fill(longest.codes.values, 0);
    const Layer layer(longest);
    Linear linear(layer, {.m = 2, .y_type = Type::kF32, .quantized_x = TW_COMPUTE_A8});
    Dense x = linear.x_values;
    std::ranges::fill(x.values, -128);
    linear.set_x(x);
    linear.run();
    check_refused(TW_ERROR_UNSUPPORTED, "K in mode a8 is 131073",
                  [] { check_linear(Layer({.n = 1, .k = (1 << 17) + 1}), {.attrs = kA8}); });
  }

  TEST_CASE("the weights' rounding has no bias, which activations of one sign would add up") {
    for (const Zeros zeros : kAllZeros) {
      Quantized q({.n = 64, .k = 8192, .group_size = 32, .zeros = zeros});
      for (double& scale : q.scales.values) scale = std::abs(scale);
      const Layer layer(q);
      const Dense used = dequantize(layer.weight.get(), TW_COMPUTE_A8);
      double sum = 0;
      double squares = 0;
      for (size_t i = 0; i < used.values.size(); ++i) {
        sum += used.values[i] - layer.values.values[i];
        squares += std::pow(used.values[i] - layer.values.values[i], 2);
      }
      CHECK(std::abs(sum) < 0.03 * std::sqrt(squares * 64 * 8192));
    }
  }

  TEST_CASE("an import measures what the grid changes") {
    const Quantized q({.n = 200, .k = 700, .group_size = 64, .zeros = Zeros::kInteger, .act_order = true});
    CHECK(tilewright::info(Layer(q, TW_WEIGHT_MEASURE_A8).weight.get()).a8_error ==
          doctest::Approx(relative_error(a8_weights(q), q.weights())).epsilon(1e-4).scale(0));
  }

  TEST_CASE("every kernel") {
    check_kernels(Layer({.n = 264, .k = 4752}), {.m = 67, .bias = Type::kF16, .quantized_x = TW_COMPUTE_A8}, 2);
    check_kernels(Layer({.n = 203, .k = 1100, .group_size = 16, .scale_type = Type::kF32, .zeros = Zeros::kOffset}),
                  {.m = 35,
                   .y_type = Type::kF32,
                   .attrs = kA8,
                   .epilogue = {.activation = TW_ACTIVATION_SILU, .dropout = 0.2F},
                   .mask = true},
                  3);
    const tw_linear_attrs whole_k{.flags = TW_LINEAR_BATCH_INVARIANT};
    check_kernels(Layer(Quantized({.n = 272, .k = 384}), TW_WEIGHT_GATED),
                  {.m = 300,
                   .attrs = whole_k,
                   .epilogue = {.flags = TW_EPILOGUE_GATED, .activation = TW_ACTIVATION_SILU},
                   .residual = Type::kF16,
                   .quantized_x = TW_COMPUTE_A8});
    check_kernels(Layer({.n = 4424, .k = 256}),
                  {.m = 2100, .y_type = Type::kBf16, .attrs = whole_k, .quantized_x = TW_COMPUTE_A8}, 4);
  }

  TEST_CASE("batch_invariant: a row's bits do not depend on the batch") {
    Layer layer({.n = 264, .k = 2304});
    layer.correct(Sparse(264, 2304, 0.005, 0.03));
    Problem problem{.m = 400, .attrs = {.flags = TW_LINEAR_BATCH_INVARIANT, .compute = TW_COMPUTE_A8}};
    Linear whole(layer, problem);
    const Dense all = whole.run();
    for (const int64_t m : {1, 20, 100}) {
      problem.m = m;
      Linear part(layer, problem);
      part.set_x(whole.x_values.slice(m, m, 0, 2304));
      CHECK((part.run() == all.slice(m, m, 0, 264)));
    }
  }

  TEST_CASE("smoothing works in the other modes too") {
    const Layer layer({.n = 72, .k = 300, .act_order = true});
    for (const Type type : kHalfTypes) {
      check_linear(layer, {.m = 9, .x_type = type, .smoothing = Type::kF32});
      check_linear(dense_layer({.n = 72, .k = 256, .type = type}), {.m = 9, .x_type = type, .smoothing = type});
    }
  }

  TEST_CASE("operands that do not fit the mode") {
    const Layer layer({.n = 64, .k = 256});
    const auto refused = [&](const char* words, const Problem& problem) {
      check_refused(TW_ERROR_INVALID, words, [&] { check_linear(layer, problem); });
    };
    refused("x_scales is NULL", {.quantized_x = TW_COMPUTE_A8, .x_scales = Scales::kAbsent});
    refused("x_scales is set", {.x_scales = Scales::kOne});
    refused("smoothing is set", {.quantized_x = TW_COMPUTE_A8, .smoothing = Type::kF16});
    refused("x has type int8",
            {.attrs = {.compute = TW_COMPUTE_A16_F16}, .quantized_x = TW_COMPUTE_A8, .x_scales = Scales::kAbsent});
    refused("x_scales is 0", {.attrs = kA8, .scalars_on_host = true, .x_deviation = 1e-60, .x_scales = Scales::kOne});

    const Layer dense = dense_layer({.n = 64, .k = 256});
    const Linear linear(dense, {.m = 2});
    check_refused(TW_ERROR_UNSUPPORTED, "type dense has no mode a8",
                  [&] { tilewright::plan(tw_linear_plan, context(), sized(kA8), linear.tensors); });
  }
}

}  // namespace
}  // namespace test
