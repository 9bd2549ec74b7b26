// Dense weights.
#include "support/linear.h"

namespace test {
namespace {

constexpr tw_epilogue_attrs kSwiGlu{.flags = TW_EPILOGUE_GATED, .activation = TW_ACTIVATION_SILU};
constexpr tw_linear_attrs kWholeK{.flags = TW_LINEAR_BATCH_INVARIANT};

TEST_SUITE("dense") {
  TEST_CASE("every M around the tiles' edges") {
    for (const Type type : kHalfTypes) {
      const Layer layer = dense_layer({.n = 328, .k = 328, .type = type});
      for (const int64_t m : {0, 1, 8, 16, 17, 33, 64, 65, 129, 257, 600})
        check_linear(layer, {.m = m, .x_type = type});
    }
  }

  TEST_CASE("any shape") {
    constexpr int64_t kShapes[][2] = {{1, 1}, {1, 4096}, {1000, 1}, {7, 13}, {63, 72}, {65, 129}, {9001, 200}};
    for (const auto& [n, k] : kShapes) {
      const Layer layer = dense_layer({.n = n, .k = k});
      for (const int64_t m : {n == 1 ? 40 : 3, 150}) check_linear(layer, {.m = m, .y_type = Type::kF32});
    }
  }

  TEST_CASE("x, the weight and y choose their types independently") {
    for (const Type type : kTypes) {
      const Layer layer = dense_layer({.n = 130, .k = 200, .type = type});
      for (const Type x : kTypes) {
        if (x == Type::kF32 && backend().family == TW_FAMILY_WMMA) continue;
        for (const Type y : kTypes) check_linear(layer, {.m = 21, .x_type = x, .y_type = y});
      }
    }
  }

  TEST_CASE("16-bit operands of one type are multiplied exactly") {
    for (const Type type : kHalfTypes) {
      const Layer layer = dense_layer({.n = 130, .k = 512, .type = type});
      Linear linear(layer, {.m = 21, .x_type = type, .y_type = Type::kF32});
      check_close(linear.run(), multiply(linear.x_values, layer.values), 1e-5);
    }
  }

  TEST_CASE("each row of a wider weight keeps its range") {
    for (const Type type : {Type::kBf16, Type::kF32}) {
      Layer layer = dense_layer({.n = 100, .k = 264, .type = type});
      const auto exponent = [](int64_t row) { return static_cast<int>(row % 7 * 20 - 60); };
      for (int64_t i = 0; i < std::ssize(layer.values.values); ++i)
        layer.values.values[i] = std::ldexp(layer.values.values[i], exponent(i / 264));
      layer.dense->write(layer.values);
      for (const Type x : kHalfTypes) {
        const Linear linear(layer, {.m = 70, .x_type = x, .y_type = Type::kF32});
        linear.enqueue();
        const Dense y = transposed(linear.y.read());
        const Dense expected = multiply(layer.values, linear.x_values);
        for (int64_t row = 0; row < y.rows; ++row)
          check_close(y.slice(row, 1, 0, 70), expected.slice(row, 1, 0, 70), linear.tolerance());
      }
    }
  }

  TEST_CASE("a huge x times a tiny weight") {
    check_linear(dense_layer({.n = 70, .k = 256, .type = Type::kBf16, .gain = 1e-28}),
                 {.m = 9, .x_type = Type::kBf16, .x_deviation = 1e36});
  }

  TEST_CASE("any element-aligned pointer and stride, gated or not") {
    constexpr Placement kPlacements[] = {
        {},          {.offset = 1},        {.padding = 3},         {.offset = 8, .padding = 24},
        {.step = 3}, {.transposed = true}, {.rows_reversed = true}};
    for (const Placement& at : kPlacements) {
      const Layer layer = dense_layer({.n = 138, .k = 264, .at = at});
      check_linear(layer, {.m = 45});
      check_linear(layer, {.m = 45, .epilogue = kSwiGlu, .bias = Type::kF16, .x_at = at});
    }
  }

  TEST_CASE("a weight too large to be staged at once") {
    const Layer layer = dense_layer({.n = 530, .k = 33000, .type = Type::kBf16, .at = {.offset = 1}});
    check_linear(layer, {.m = 3, .epilogue = {.dropout = 0.5F}, .bias = Type::kF32, .beta = 1});
    check_linear(layer, {.m = 3, .x_type = Type::kBf16, .epilogue = kSwiGlu});
  }

  TEST_CASE("every kernel: a plain product whose edges cut every tile, with K long enough to wrap every ring") {
    check_kernels(dense_layer({.n = 264, .k = 2376}), {.m = 67, .bias = Type::kF16});
  }

  TEST_CASE("every kernel: the general epilogue, gated") {
    check_kernels(dense_layer({.n = 206, .k = 1088, .type = Type::kBf16}),
                  {.m = 150, .x_type = Type::kBf16, .epilogue = kSwiGlu, .residual = Type::kF32, .mask = true});
  }

  TEST_CASE("every kernel: regular epilogues") {
    const Layer layer = dense_layer({.n = 272, .k = 200});
    check_kernels(layer, {.m = 300,
                          .attrs = kWholeK,
                          .epilogue = {.activation = TW_ACTIVATION_GELU_TANH, .dropout = 0.1F},
                          .bias = Type::kF16,
                          .residual = Type::kF16});
    check_kernels(layer, {.m = 300, .y_type = Type::kF32, .attrs = kWholeK, .epilogue = kSwiGlu});
  }

  TEST_CASE("more tiles than the device runs at once") {
    const Layer layer = dense_layer({.n = 2760, .k = 136});
    check_kernels(layer, {.m = 1700, .attrs = kWholeK});
    check_linear(layer, {.m = 1700, .residual = Type::kF16});
    check_linear(layer, {.m = 1700, .beta = 1});
  }
}

}  // namespace
}  // namespace test
