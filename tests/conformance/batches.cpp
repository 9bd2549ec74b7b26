// Strided batches, with a weight for each or one for all.
#include "support/linear.h"

namespace test {
namespace {

constexpr Placement kPlacements[] = {{},
                                     {.batch_padding = 8},
                                     {.batch_padding = 3},
                                     {.batches_in_rows = true},
                                     {.batches_reversed = true},
                                     {.transposed = true}};

// A 4-bit weight, a dense one for all batches, and dense ones for each.
std::vector<Layer> layers_for(int64_t batches, int64_t n, int64_t k) {
  std::vector<Layer> layers;
  layers.emplace_back(QuantizedSpec{.n = n, .k = k});
  layers.push_back(dense_layer({.n = n, .k = k}));
  layers.push_back(dense_layer({.n = n, .k = k, .batches = batches}));
  return layers;
}

TEST_SUITE("batches") {
  TEST_CASE("any strides, with every operand of the epilogue") {
    for (const Layer& layer : layers_for(3, 72, 136)) {
      for (const Placement& at : kPlacements) {
        for (const int64_t m : {1, 70}) {
          check_linear(layer, {.batches = 3, .m = m, .x_at = at});
          check_linear(layer, {.batches = 3, .m = m, .bias = Type::kF16, .y_at = at});
          check_linear(layer, {.batches = 3,
                               .m = m,
                               .epilogue = {.dropout = 0.3F},
                               .residual = Type::kF16,
                               .beta = 2,
                               .mask = true,
                               .others_at = at});
        }
      }
    }
  }

  TEST_CASE("a dense weight's batches, in any strides and type") {
    for (const Placement& at : kPlacements) {
      for (const Type type : kTypes) {
        const Layer layer = dense_layer({.n = 70, .k = 64, .type = type, .batches = 4, .at = at});
        check_linear(layer, {.batches = 4, .m = 19, .x_type = Type::kBf16});
        check_linear(layer, {.batches = 4, .m = 19, .epilogue = {.flags = TW_EPILOGUE_GATED}});
      }
    }
  }

  TEST_CASE("each kind of bias, for each batch or for all") {
    constexpr tw_epilogue_attrs kKinds[] = {
        {}, {.bias_kind = TW_BIAS_PER_ROW}, {.bias_kind = TW_BIAS_PER_HEAD, .head_size = 9}};
    for (const Layer& layer : layers_for(5, 72, 64)) {
      for (const tw_epilogue_attrs& kind : kKinds) {
        for (const bool per_batch : {false, true}) {
          for (const int64_t m : {1, 20})
            check_linear(layer,
                         {.batches = 5, .m = m, .epilogue = kind, .bias = Type::kF32, .bias_per_batch = per_batch});
        }
      }
    }
  }

  TEST_CASE("one x for every batch") {
    const Layer layer = dense_layer({.n = 72, .k = 64, .batches = 2});
    for (const int64_t offset : {0, 1}) {
      Linear linear(layer, {.batches = 2, .m = 5, .x_at = {.offset = offset}});
      const Dense one = linear.x_values.slice(0, 5, 0, 64);
      linear.set_x(one.above(one));
      const tilewright::Tensor repeated(linear.x.data(), backend().device, tilewright::kFloat16, {2, 5, 64},
                                        {0, 64, 1});
      linear.tensors.x = repeated.get();
      linear.run();
    }
  }

  TEST_CASE("one plan serves every B up to its bound, and matrices") {
    const Layer layer({.n = 136, .k = 256});
    Linear owner(layer, {.batches = 0, .m = 3, .attrs = {.max_m = 40, .max_batches = 30}});
    CHECK(tilewright::info(owner.plan.get()).max_batches == 30);
    for (const std::optional<int64_t> batches : {std::optional<int64_t>{}, {0}, {1}, {30}}) {
      for (const Placement& at : {Placement{.offset = 1}, Placement{.batch_padding = 1}}) {
        Linear linear(layer, {.batches = batches, .m = 40, .x_at = at});
        tilewright::call(tw_linear_run, owner.plan.get(), &linear.tensors, &owner.launch);
        linear.check();
      }
    }
    owner.run();
  }

  TEST_CASE("batch_invariant: a row's bits depend neither on B nor on whether batches are merged") {
    const Layer layer = dense_layer({.n = 136, .k = 1024});
    Problem problem{.batches = 6, .m = 30, .attrs = {.flags = TW_LINEAR_BATCH_INVARIANT}};
    Linear merged(layer, problem);
    const Dense all = merged.run();
    problem.batches = 2;
    problem.x_at.batch_padding = 8;
    Linear part(layer, problem);
    part.set_x(merged.x_values.slice(60, 60, 0, 1024));
    CHECK((part.run() == all.slice(60, 60, 0, 136)));
  }

  TEST_CASE("x and y may be slices of one buffer, unless they meet") {
    const Layer layer = dense_layer({.n = 4, .k = 8});
    Linear linear(layer, {.batches = 2, .m = 3});
    Array both(tilewright::kFloat16, {2, 3, 12}, {.batch_padding = 4});
    Dense values(6, 12);
    for (int i = 0; i < 6 * 8; ++i) values(i / 8, i % 8) = linear.x_values.values[i];
    both.write(values);
    const auto slice = [&](int64_t first, int64_t columns) {
      return tilewright::Tensor(static_cast<uint16_t*>(both.data()) + first, backend().device, tilewright::kFloat16,
                                {2, 3, columns}, {40, 12, 1});
    };
    const tilewright::Tensor x = slice(0, 8);
    linear.tensors.x = x.get();
    for (const int64_t first : {7, 9, 8}) {
      const tilewright::Tensor y = slice(first, 4);
      linear.tensors.y = y.get();
      if (first == 8) {
        linear.enqueue();
      } else {
        check_refused(TW_ERROR_INVALID, "y overlaps x", [&] { linear.enqueue(); });
      }
    }
    check_close(both.read().slice(0, 6, 8, 4), multiply(linear.x_values, layer.values), 1e-3);
  }

  TEST_CASE("more batches than a grid has, and than are staged at once") {
    constexpr int64_t kBatches = 70000;
    const Layer layer = dense_layer({.n = 8, .k = 8, .batches = kBatches});
    check_linear(layer, {.batches = kBatches, .m = 1, .epilogue = {.dropout = 0.5F}});
    check_linear(layer, {.batches = kBatches, .m = 1, .x_type = Type::kBf16});
  }

  TEST_CASE("every kernel") {
    for (const Layer& layer : layers_for(2, 200, 1096)) {
      Problem problem{.batches = 2, .m = 70, .bias = Type::kF16, .bias_per_batch = true};
      check_kernels(layer, problem, 4);
      problem.epilogue.dropout = 0.2F;
      problem.residual = Type::kF16;
      check_kernels(layer, problem, 4);
    }
  }
}

}  // namespace
}  // namespace test
