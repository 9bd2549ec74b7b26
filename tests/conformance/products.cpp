// The product itself: shapes, groups, types, ranges, shards and placements.
#include <algorithm>
#include <cmath>

#include "support/linear.h"

namespace test {
namespace {

int32_t compute_of(Type type) { return type == Type::kF16 ? TW_COMPUTE_A16_F16 : TW_COMPUTE_A16_BF16; }

// Each shard multiplies its own columns of one x, as a rank of a tensor-parallel layer does.
void check_shards_sum_to_whole(const Quantized& q, const std::vector<int64_t>& cuts) {
  constexpr int64_t kRows = 19;
  const Dense x = random_dense(kRows, q.k, Type::kF16);
  Checkpoint checkpoint(q, TW_FORMAT_GPTQ_V2);
  Dense sum(kRows, q.n);
  for (size_t i = 0; i + 1 < cuts.size(); ++i) {
    const int64_t begin = checkpoint.source.k_begin = cuts[i];
    const int64_t count = checkpoint.source.k_count = cuts[i + 1] - begin;
    const Layer layer(checkpoint.import(), q.weights().slice(0, q.n, begin, count));
    Linear linear(layer, {.m = kRows, .y_type = Type::kF32, .x_at = {.offset = begin, .padding = q.k - count}});
    linear.set_x(x.slice(0, kRows, begin, count));
    std::ranges::transform(sum.values, linear.run().values, sum.values.begin(), std::plus{});
  }
  check_close(sum, multiply(x, q.weights()), 1e-3);
}

double size_of_row(int64_t row) { return std::ldexp(1.0, static_cast<int>(row * 7 % 31) - 17); }

// Each column of y is held to its own size.
void check_each_row(const Layer& layer, int64_t m) {
  const Linear linear(layer, {.m = m, .y_type = Type::kF32});
  linear.enqueue();
  Dense got = linear.y.read();
  Dense used = multiply(linear.x_values, dequantize(layer.weight.get(), TW_COMPUTE_A16_F16, layer.ortho.get()));
  Dense exact = multiply(linear.x_values, dequantize(layer.weight.get(), TW_COMPUTE_DEFAULT, layer.ortho.get()));
  for (Dense* y : {&got, &used, &exact}) {
    for (int64_t i = 0; i < m * layer.n; ++i)
      y->values[i] /= size_of_row(i % layer.n) * (layer.ortho && i % 5 == 0 ? 128 : 1);
  }
  check_close(got, exact, 1e-3);
  check_close(got, used, layer.ortho ? 1e-3 : 1e-5);
}

TEST_SUITE("products") {
  TEST_CASE("every M around the tiles' edges") {
    const Layer layer({.n = 328, .k = 640});
    for (const int64_t m : {0, 1, 2, 7, 8, 9, 16, 17, 31, 33, 64, 65, 127, 129, 255, 256, 257, 600, 1100}) {
      for (const Type type : kHalfTypes) check_linear(layer, {.m = m, .x_type = type});
    }
  }

  TEST_CASE("shapes that peers refuse") {
    constexpr int64_t kShapes[][2] = {{32, 10944}, {200, 2112}, {32, 704}, {1, 1},    {1, 4096},
                                      {1000, 1},   {7, 13},     {63, 127}, {65, 129}, {9001, 200}};
    for (const auto& [n, k] : kShapes) {
      const Layer layer({.n = n, .k = k, .zeros = Zeros::kInteger});
      // A lone sum can cancel, and then has no relative error to speak of.
      for (const int64_t m : {n == 1 ? 40 : 3, 150}) check_linear(layer, {.m = m});
    }
  }

  TEST_CASE("random problems") {
    for (int round = 0; round < 60; ++round) {
      const Layer layer({.n = random_between(20, 500),
                         .k = random_between(1, 1500),
                         .group_size = random_between(16, 300),
                         .scale_type = kTypes[random_between(0, 2)],
                         .zeros = kAllZeros[random_between(0, 3)],
                         .act_order = round % 4 == 0});
      check_linear(layer, {.m = random_between(1, 1 << random_between(1, 8)),
                           .x_type = kHalfTypes[random_between(0, 1)],
                           .y_type = kTypes[random_between(0, 2)]});
    }
  }

  TEST_CASE("each group size, scale type and kind of zero multiplies by the weights that dequantize reports") {
    for (const int64_t group_size : {16, 32, 64, 128, 256, -1}) {
      for (const Type scale_type : kTypes) {
        for (const Zeros zeros : kAllZeros) {
          INFO("groups of ", group_size, ", scales ", scale_type, ", zeros ", zeros);
          const Layer layer({100, 512, group_size, scale_type, zeros});
          for (const Type type : kHalfTypes) {
            Linear linear(layer, {.m = 12, .x_type = type, .y_type = Type::kF32});
            const Dense used = dequantize(layer.weight.get(), compute_of(type));
            check_close(linear.run(), multiply(linear.x_values, used), 1e-5);
          }
        }
      }
    }
  }

  TEST_CASE("x, y and the product choose their types independently") {
    const Layer layer({.n = 130, .k = 384});
    for (const Type x : kTypes) {
      for (const Type y : kTypes) {
        for (const Type compute : kHalfTypes) {
          check_linear(layer, {.m = 21, .x_type = x, .y_type = y, .attrs = {.compute = compute_of(compute)}});
        }
      }
    }
  }

  TEST_CASE("FP32 is computed in FP32, which tensor cores refuse") {
    const auto run = [] {
      for (const Zeros zeros : kAllZeros) {
        const Layer layer({.n = 130, .k = 388, .group_size = 32, .scale_type = Type::kF32, .zeros = zeros});
        check_linear(layer, {.m = 21, .x_type = Type::kF32});
        check_linear(layer, {.m = 3, .y_type = Type::kF32, .attrs = {.compute = TW_COMPUTE_F32}});
      }
    };
    if (backend().family == TW_FAMILY_WMMA) {
      check_refused(TW_ERROR_UNSUPPORTED, "TW_COMPUTE_A16_F16", run);
    } else {
      run();
    }
  }

  TEST_CASE("nothing is narrowed on the way") {
    // Sums far past FP16's range, scaled back by alpha.
    check_linear(Layer({.n = 70, .k = 2048, .gain = 3000}), {.m = 9, .alpha = 1e-6F, .x_deviation = 3000});
    // BF16 activations and scales outside FP16's range.
    for (const double size : {1e-12, 1e12}) {
      check_linear(Layer({.n = 70, .k = 512}), {.m = 9, .x_type = Type::kBf16, .x_deviation = size});
      for (const Type scale_type : {Type::kBf16, Type::kF32}) {
        const Layer layer({.n = 70, .k = 512, .scale_type = scale_type, .gain = size});
        for (const Type type : kHalfTypes) check_linear(layer, {.m = 9, .x_type = type, .y_type = Type::kF32});
      }
    }
    check_linear(Layer({.n = 70, .k = 256, .scale_type = Type::kBf16, .gain = 1e-28}),
                 {.m = 9, .x_type = Type::kBf16, .x_deviation = 1e36});
    // FP16 scales whose weights overflow FP16, and subnormal ones.
    check_linear(Layer({.n = 70, .k = 256, .zeros = Zeros::kInteger, .gain = 2e6}), {.m = 9, .x_deviation = 1e-3});
    check_linear(Layer({.n = 70, .k = 256, .gain = 1e-4}), {.m = 9, .x_deviation = 1e3});
  }

  TEST_CASE("each row of a weight has a range of its own, with an Ortho stream too") {
    constexpr int64_t kRows = 150;
    for (const auto& [group_size, scale_type] : {std::pair(128, Type::kF32), {32, Type::kBf16}}) {
      Quantized q({.n = kRows, .k = 512, .group_size = group_size, .scale_type = scale_type, .zeros = Zeros::kInteger});
      Sparse sparse(kRows, 512, 0.01, 0.01, Type::kF32);
      for (int64_t row = 0; row < kRows; ++row) {
        for (int64_t group = 0; group < q.scales.columns; ++group) q.scales(row, group) *= size_of_row(row);
        // Some rows' entries are too large to be patched.
        for (int64_t column = 0; column < 512; ++column)
          sparse.values(row, column) *= size_of_row(row) * (row % 5 == 0 ? 1024 : 1);
      }
      Layer layer(q);
      for (const int64_t m : {1, 12, 300}) check_each_row(layer, m);
      layer.correct(sparse);
      for (const int64_t m : {1, 12, 300}) check_each_row(layer, m);
    }
  }

  TEST_CASE("each row of BF16 has a range of its own") {
    const Layer layer({.n = 72, .k = 2300});
    Linear linear(layer, {.m = 5, .x_type = Type::kBf16});
    Dense x = linear.x_values;
    for (int64_t i = 0; i < std::ssize(x.values); ++i)
      x.values[i] = std::ldexp(x.values[i], static_cast<int>(i / x.columns) * 50 - 100);
    linear.set_x(x);
    const Dense y = linear.run();
    for (int64_t row = 0; row < x.rows; ++row) {
      check_close(y.slice(row, 1, 0, y.columns), multiply(x.slice(row, 1, 0, x.columns), layer.values),
                  linear.tolerance());
    }
  }

  TEST_CASE("shards that split a group sum to the whole") {
    check_shards_sum_to_whole(Quantized({.n = 96, .k = 1408, .zeros = Zeros::kInteger}), {0, 352, 704, 1056, 1408});
    check_shards_sum_to_whole(Quantized({.n = 96, .k = 1024}), {0, 1, 131, 500, 1023, 1024});
    check_shards_sum_to_whole(Quantized({.n = 96, .k = 1024, .group_size = 32, .act_order = true}),
                              {0, 256, 512, 768, 1024});
  }

  TEST_CASE("uneven and empty groups") {
    Quantized q({.n = 80, .k = 900, .group_size = 32, .zeros = Zeros::kInteger, .act_order = true});
    for (int32_t& group : q.group_of) group = static_cast<int32_t>(random_between(0, 5) * random_between(0, 5));
    check_linear(Layer(q), {.m = 33});
  }

  TEST_CASE("any element-aligned pointer and stride") {
    const Layer layer({.n = 136, .k = 264});
    for (const Placement& at : kOddPlacements) {
      for (const int64_t m : {1, 45}) {
        check_linear(layer, {.m = m, .x_at = at});
        check_linear(layer, {.m = m, .y_at = at});
        check_linear(layer, {.m = m, .bias = Type::kF16, .others_at = at});
        check_linear(layer,
                     {.m = m, .y_type = Type::kF32, .residual = Type::kF32, .beta = 1, .y_at = at, .others_at = at});
      }
    }
  }

  TEST_CASE("an x whose rows are all one row") {
    const Layer layer({.n = 64, .k = 256});
    Linear linear(layer, {.m = 2});
    const Dense row = linear.x_values.slice(0, 1, 0, 256);
    linear.set_x(row.above(row));
    const tilewright::Tensor repeated(linear.x.data(), backend().device, tilewright::kFloat16, {2, 256}, {0, 1});
    linear.tensors.x = repeated.get();
    linear.run();
  }

  TEST_CASE("an x too large to be staged at once") {
    check_linear(Layer({.n = 8, .k = 33000}), {.m = 530,
                                               .epilogue = {.bias_kind = TW_BIAS_PER_ROW, .dropout = 0.5F},
                                               .bias = Type::kF32,
                                               .x_at = {.offset = 1}});
  }

  TEST_CASE("a NaN or an infinity stays in its own row") {
    const Layer layer({.n = 72, .k = 200});
    Linear linear(layer, {.m = 4});
    Dense x = linear.x_values;
    x(0, 199) = NAN;
    x(3, 0) = HUGE_VAL;
    linear.set_x(x);
    linear.enqueue();
    const Dense y = linear.y.read();
    check_close(y.slice(1, 2, 0, 72), multiply(x.slice(1, 2, 0, 200), layer.values), 1e-3);
    CHECK(std::ranges::all_of(y.slice(0, 1, 0, 72).values, [](double v) { return std::isnan(v); }));
  }

  TEST_CASE("offsets past 32 bits") {
    constexpr int64_t kStride = (int64_t{1} << 31) + 1024;
    constexpr int64_t kRows = 3;
    const Layer layer({.n = 64, .k = 256});
    Linear linear(layer, {.m = kRows});
    // The rows of x and y share one allocation, of which next to nothing is touched.
    const tilewright::Memory memory =
        tilewright::allocate(context(), ((kRows - 1) * kStride + 1024) * sizeof(uint16_t));
    auto* far = static_cast<uint16_t*>(memory.get());
    const tilewright::Tensor x(far, backend().device, tilewright::kFloat16, {kRows, 256}, {kStride, 1});
    const tilewright::Tensor y(far + 512, backend().device, tilewright::kFloat16, {kRows, 64}, {kStride, 1});
    for (int64_t row = 0; row < kRows; ++row)
      copy(far + row * kStride, static_cast<uint16_t*>(linear.x.data()) + row * 256, 512);
    linear.tensors.x = x.get();
    linear.tensors.y = y.get();
    linear.enqueue();
    for (int64_t row = 0; row < kRows; ++row)
      copy(static_cast<uint16_t*>(linear.y.data()) + row * 64, far + 512 + row * kStride, 128);
    linear.check();
  }
}

}  // namespace
}  // namespace test
