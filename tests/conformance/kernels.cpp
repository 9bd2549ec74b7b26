// Every kernel that a plan could pick, not only those that the heuristic likes today.
#include "support/linear.h"

namespace test {
namespace {

TEST_SUITE("kernels") {
  TEST_CASE("a plain product whose edges cut every tile, with K long enough to wrap every ring") {
    check_kernels(Layer({.n = 264, .k = 4744}), {.m = 67, .bias = Type::kF16});
  }

  TEST_CASE("the general epilogue and fine groups") {
    const Layer layer({.n = 203, .k = 4224, .group_size = 32, .zeros = Zeros::kInteger});
    check_kernels(layer, {.m = 35,
                          .x_type = Type::kBf16,
                          .epilogue = {.activation = TW_ACTIVATION_SILU, .dropout = 0.2F},
                          .residual = Type::kF32,
                          .mask = true});
  }

  TEST_CASE("the largest slabs, and tokens in several tiles") {
    const Layer layer({.n = 136, .k = 1100, .group_size = 16, .scale_type = Type::kF32, .zeros = Zeros::kOffset});
    check_kernels(layer, {.m = 270, .epilogue = {.activation = TW_ACTIVATION_RELU}, .residual = Type::kF16}, 3);
  }

  TEST_CASE("regular epilogues, which large tiles finish a line at a time") {
    const Quantized q({.n = 272, .k = 384});
    const Layer gated(q, TW_WEIGHT_GATED);
    Problem problem{.m = 300,
                    .attrs = {.flags = TW_LINEAR_BATCH_INVARIANT},
                    .epilogue = {.activation = TW_ACTIVATION_GELU_TANH, .dropout = 0.1F},
                    .bias = Type::kF16,
                    .residual = Type::kBf16,
                    .alpha = 2};
    check_kernels(Layer(q), problem);
    problem.epilogue.flags = TW_EPILOGUE_GATED;
    problem.y_type = Type::kF32;
    problem.residual.reset();
    check_kernels(gated, problem);
  }

  TEST_CASE("light epilogues, which tiles of few tokens finish in pairs") {
    const Quantized q({.n = 976, .k = 1152});
    const Layer gated(q, TW_WEIGHT_GATED);
    Problem problem{.m = 13,
                    .epilogue = {.activation = TW_ACTIVATION_SILU},
                    .bias = Type::kBf16,
                    .residual = Type::kF32,
                    .alpha = 2};
    check_kernels(Layer(q), problem, 3);
    problem.epilogue.flags = TW_EPILOGUE_GATED;
    check_kernels(gated, problem, 3);
    problem.m = 3;
    problem.y_type = Type::kF32;
    problem.residual = Type::kF16;
    check_kernels(gated, problem, 5);
  }

  TEST_CASE("a sample of the schedules, on a layer small enough for the sanitizers") {
    Layer layer({.n = 136, .k = 1024});
    check_kernels(layer, {.m = 40}, 29);
    check_kernels(layer, {.m = 40, .epilogue = {.dropout = 0.2F}}, 29);
    check_kernels(layer, {.m = 40, .attrs = {.flags = TW_LINEAR_BATCH_INVARIANT}, .epilogue = {.dropout = 0.2F}}, 5);
    check_kernels(Layer({.n = 72, .k = 9216}), {.m = 8}, 43);  // The blocks of a cluster go round their rings.
    layer.correct(Sparse(136, 1024, 0.02, 0.01));
    for (const int64_t m : {1, 40}) check_kernels(layer, {.m = m}, 59);
  }

  TEST_CASE("aligned rows of x and y that end inside a 16-byte piece") {
    check_kernels(Layer({.n = 260, .k = 251}), {.m = 70, .x_at = {.padding = 5}, .y_at = {.padding = 4}});
  }

  TEST_CASE("more tiles than the device runs at once") {
    const Layer layer({.n = 2760, .k = 384});
    check_kernels(layer, {.m = 2200, .attrs = {.flags = TW_LINEAR_BATCH_INVARIANT}}, 3);
    check_kernels(
        layer, {.m = 1700, .attrs = {.flags = TW_LINEAR_BATCH_INVARIANT}, .bias = Type::kF16, .residual = Type::kF16},
        5);
  }

  TEST_CASE("batch_invariant: a row's bits do not depend on the batch") {
    constexpr int64_t kRows = 700;
    bool dense = false;
    SUBCASE("4-bit") {}
    SUBCASE("dense") { dense = true; }
    const Layer layer =
        dense ? dense_layer({.n = 520, .k = 2304}) : Layer({.n = 520, .k = 2304, .zeros = Zeros::kInteger});
    for (const Type y_type : {Type::kF16, Type::kF32}) {
      Problem problem{.m = kRows, .y_type = y_type, .attrs = {.flags = TW_LINEAR_BATCH_INVARIANT}, .bias = Type::kF16};
      if (y_type == Type::kF32) problem.epilogue.activation = TW_ACTIVATION_GELU, problem.alpha = 0.3F;
      Linear whole(layer, problem);
      const Dense all = whole.run();
      for (const int64_t m : {1, 5, 16, 40, 100, 257}) {
        const int64_t first = random_between(0, kRows - m);
        problem.m = m;
        problem.y_at.offset = m % 2;
        Linear part(layer, problem);
        part.tensors.bias = whole.tensors.bias;
        part.inputs.bias = whole.inputs.bias;
        part.set_x(whole.x_values.slice(first, m, 0, 2304));
        CHECK_MESSAGE((part.run() == all.slice(first, m, 0, 520)), "M = ", m);
      }
    }
  }

  TEST_CASE("the families agree, and a device without tensor cores refuses theirs") {
    const Layer layer({.n = 200, .k = 1024, .zeros = Zeros::kInteger});
    const bool has_tensor_cores = (tilewright::info(backend().device).features & TW_FEATURE_TENSOR_CORES) != 0;
    for (const Type type : kHalfTypes) {
      Linear standard(layer, {.m = 50, .x_type = type, .y_type = Type::kF32, .attrs = {.family = TW_FAMILY_STANDARD}});
      CHECK(tilewright::kernel_info(standard.plan.get(), 1).family == TW_FAMILY_STANDARD);
      for (const int32_t family : {TW_FAMILY_TUNED, TW_FAMILY_WMMA}) {
        Problem problem = standard.problem;
        problem.attrs.family = family;
        if (!has_tensor_cores) {
          check_refused(TW_ERROR_UNSUPPORTED, "attrs.family", [&] { check_linear(layer, problem); });
          continue;
        }
        Linear other(layer, problem);
        CHECK(tilewright::kernel_info(other.plan.get(), 1).family == family);
        other.set_x(standard.x_values);
        check_close(other.run(), standard.run(), 1e-5);
      }
    }
  }

  TEST_CASE("an unknown kernel is refused") {
    const Layer layer({.n = 64, .k = 256});
    Linear linear(layer, {.m = 4});
    check_refused(TW_ERROR_UNSUPPORTED, "\"%s{}\"", [&] { linear.make_plan("%s{}"); });
  }
}

}  // namespace
}  // namespace test
