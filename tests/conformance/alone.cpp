// The epilogue as an operation of its own, and its dropout.
#include <cmath>
#include <numeric>

#include "support/linear.h"

namespace test {
namespace {

void check_alone(int64_t n, const Problem& problem) { Alone(n, problem).run(); }

Problem everything(uint32_t flags, int64_t m) {
  return {.m = m,
          .epilogue = {.flags = flags, .activation = TW_ACTIVATION_GELU_TANH, .dropout = 0.2F},
          .bias = Type::kF16,
          .residual = Type::kF16,
          .alpha = 1.5F,
          .beta = -0.25F,
          .mask = true};
}

// The bits of `odd` tell which tensors get the placement.
Problem placed(const Placement& at, int odd, Type type) {
  Problem problem = everything(odd % 3 == 0 ? TW_EPILOGUE_BIT_MASK : 0, 43);
  problem.x_type = type;
  problem.y_type = odd % 2 == 0 ? Type::kF32 : type;
  problem.x_at = (odd & 1) != 0 ? at : Placement{};
  problem.y_at = (odd & 2) != 0 ? at : Placement{};
  problem.others_at = (odd & 4) != 0 ? at : Placement{};
  return problem;
}

double mean(const std::vector<double>& values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

TEST_SUITE("alone") {
  TEST_CASE("the rare activations, on whole and ragged rows") {
    for (tw_epilogue_attrs attrs : kRareActivations) {
      CAPTURE(attrs.activation);
      check_alone(208, {.m = 9, .x_type = Type::kF32, .y_type = Type::kF32, .epilogue = attrs, .x_deviation = 300});
      check_alone(203, {.m = 9, .x_type = Type::kF32, .y_type = Type::kF32, .epilogue = attrs, .bias = Type::kF16});
      attrs.flags = TW_EPILOGUE_GATED;
      check_alone(208, {.m = 9, .epilogue = attrs});
    }
    for (const double cap : {0.0, -1.0, 1e7, std::nan("")}) {
      check_refused(TW_ERROR_INVALID, "epilogue.cap is",
                    [&] { check_alone(8, {.m = 1, .epilogue = {.activation = TW_ACTIVATION_TANH_CAP, .cap = cap}}); });
    }
  }

  TEST_CASE("every activation and pair of types, plain and gated") {
    for (int32_t activation = TW_ACTIVATION_NONE; activation <= TW_ACTIVATION_SILU; ++activation) {
      CAPTURE(activation);
      for (const uint32_t flags : {0U, uint32_t{TW_EPILOGUE_GATED}}) {
        for (const Type x : kTypes) {
          for (const Type y : kTypes)
            check_alone(208, {.m = 41,
                              .x_type = x,
                              .y_type = y,
                              .epilogue = {.flags = flags, .activation = activation},
                              .bias = y,
                              .residual = x});
        }
      }
      check_alone(64, {.m = 32, .epilogue = {.activation = activation}, .x_deviation = 300});
    }
  }

  TEST_CASE("every shape, with heads and tails") {
    for (const int64_t n : {1, 7, 8, 9, 100, 2048, 4097}) {
      for (const int64_t m : {0, 1, 9, 67}) {
        for (const uint32_t flags : {0U, uint32_t{TW_EPILOGUE_BIT_MASK}}) {
          Problem problem = everything(flags, m);
          problem.y_type = n == 1 ? Type::kBf16 : Type::kF16;  // A lone element may all but cancel.
          check_alone(n, problem);
          problem.epilogue.flags |= TW_EPILOGUE_GATED;
          check_alone(2 * n, problem);
        }
      }
    }
    check_alone(3, everything(0, 70000));
  }

  TEST_CASE("any strides and alignment, shared or each tensor's own") {
    for (const Placement& at : kOddPlacements) {
      for (int odd = 1; odd < 8; ++odd) {
        check_alone(136, placed(at, odd, Type::kBf16));
        check_alone(136, placed(at, odd, Type::kF32));
      }
    }
  }

  TEST_CASE("bias by column, row and head, in batches that merge and that do not") {
    for (const tw_epilogue_attrs& attrs :
         {tw_epilogue_attrs{.dropout = 0.5F},
          {.bias_kind = TW_BIAS_PER_ROW, .dropout = 0.5F},
          {.flags = TW_EPILOGUE_GATED, .bias_kind = TW_BIAS_PER_HEAD, .head_size = 13}}) {
      for (const bool per_batch : {false, true}) {
        for (const Placement& at : {Placement{}, {.offset = 3, .batch_padding = 5}, {.batches_in_rows = true}}) {
          for (const int64_t m : {1, 35})
            check_alone(208, {.batches = 3,
                              .m = m,
                              .epilogue = attrs,
                              .bias = Type::kF32,
                              .bias_per_batch = per_batch,
                              .mask = true,
                              .x_at = at,
                              .y_at = at});
        }
      }
    }
    check_alone(8, {.batches = 0, .m = 4});
    check_alone(2,
                {.batches = 66000, .m = 2, .epilogue = {.dropout = 0.5F}, .bias = Type::kF16, .bias_per_batch = true});
  }

  TEST_CASE("alpha and beta from the host and the device; at 0, y is not read") {
    for (const bool on_host : {false, true}) {
      check_alone(200, {.m = 33, .alpha = 0, .beta = 2, .scalars_on_host = on_host});
      check_alone(200, {.m = 33, .alpha = -3, .beta = 0, .scalars_on_host = on_host});
    }
  }

  TEST_CASE("y may be x, the gate half of x, or the residual") {
    for (const int64_t n : {256, 202}) {
      Alone same(n, {.m = 70, .epilogue = {.activation = TW_ACTIVATION_SILU}, .bias = Type::kF16});
      same.y.write(same.x_values);
      same.tensors.x = same.tensors.y;
      same.enqueue();
      same.check();

      Alone sum(n, {.m = 70, .residual = Type::kF16});
      sum.y.write(sum.inputs.residual);
      sum.tensors.residual = sum.tensors.y;
      sum.enqueue();
      sum.check();

      Alone gated(n, {.m = 70, .epilogue = {.flags = TW_EPILOGUE_GATED, .activation = TW_ACTIVATION_SILU}});
      gated.run();
      const tilewright::Tensor half(gated.x.data(), backend().device, tilewright::kFloat16, {70, n / 2}, {n, 1});
      gated.tensors.y = half.get();
      gated.enqueue();
      CHECK((gated.x.read().slice(0, 70, 0, n / 2) == gated.y.read()));
      CHECK((gated.x.read().slice(0, 70, n / 2, n / 2) == gated.x_values.slice(0, 70, n / 2, n / 2)));
    }
  }

  TEST_CASE("it gives the bits that the fused epilogue gives") {
    const Layer layer = dense_layer({.n = 203, .k = 64});
    Linear products(layer, {.m = 50, .y_type = Type::kF32, .attrs = {.flags = TW_LINEAR_BATCH_INVARIANT}});
    Problem problem = everything(0, 50);
    problem.attrs = products.problem.attrs;
    problem.y_type = Type::kF32;  // A narrower one would hide the last bits.
    Linear fused(layer, problem);
    fused.set_x(products.x_values);
    const Dense wanted = fused.run();
    const Dense wanted_mask = fused.mask->read();
    products.run();
    const tw_linear_tensors& t = fused.tensors;
    fused.reset_outputs();
    run_once(tw_epilogue_plan, tw_epilogue_run, fused.inputs.attrs,
             tw_epilogue_tensors{0, 0, products.y.tensor(), t.y, t.bias, t.residual, t.alpha, t.beta, t.rng, t.mask});
    CHECK((fused.mask->read() == wanted_mask));
    CHECK((fused.y.read() == wanted));
  }

  TEST_CASE("dropout keeps its share, whatever the neighbouring seeds, offsets and elements do") {
    constexpr int64_t kCount = 512 * 512;
    for (const float dropout : {0.0F, 0.1F, 0.5F, 1.0F}) {
      Alone alone(512, {.m = 512, .epilogue = {.dropout = dropout}, .mask = true});
      const auto draw = [&](uint64_t seed, uint64_t offset) {
        alone.inputs.seed = seed;
        alone.set_scalars(1, offset);
        alone.run();
        return alone.mask->read().values;
      };
      const auto check_rate = [](double rate, double p) {
        CHECK(std::abs(rate - p) <= 6 * std::sqrt(p * (1 - p) / kCount));
      };
      const uint64_t seed = random()();
      const std::vector<double> kept = draw(seed, 0);
      const double keep = 1.0 - dropout;
      check_rate(mean(kept), keep);
      std::vector<double> shifted(kept.begin() + 1, kept.end());
      shifted.push_back(kept.front());
      // Of those that one mask keeps, an independent one keeps its share.
      for (const std::vector<double>& other : {draw(seed + 1, 0), draw(seed, 1), shifted}) {
        const double both = std::inner_product(kept.begin(), kept.end(), other.begin(), 0.0) / kCount;
        check_rate(both - mean(kept) * mean(other) + keep * keep, keep * keep);
      }
    }
  }

  TEST_CASE("a replayed graph draws anew when the offset moves") {
    Alone alone(300, {.m = 40, .epilogue = {.dropout = 0.5F}, .mask = true});
    const auto replay = recorded([&] { alone.enqueue(); });
    Dense last;
    for (uint64_t offset = 0; offset < 3; ++offset) {
      alone.set_scalars(1, offset);
      replay();
      alone.check();
      CHECK((alone.mask->read() != last));
      last = alone.mask->read();
    }
  }

  TEST_CASE("overlapped launches keep a chain's order") {
    constexpr int64_t kSide = 1024;
    Alone alone(kSide, {.m = kSide, .x_type = Type::kF32, .alpha = 2, .scalars_on_host = true});
    alone.launch.flags = TW_LAUNCH_OVERLAP;
    const tilewright::Tensor turned(alone.y.data(), backend().device, tilewright::kFloat32, {kSide, kSide}, {1, kSide});
    const auto back = sized<tw_copy_tensors>({.x = turned.get(), .y = alone.x.tensor()});
    const tilewright::Plan transpose = tilewright::plan(tw_copy_plan, context(), sized<tw_copy_attrs>(), back);
    recorded([&] {
      for (int i = 0; i < 10; ++i) {
        alone.enqueue();
        tilewright::call(tw_copy_run, transpose.get(), &back, &alone.launch);
      }
    })();
    for (double& value : alone.x_values.values) value *= 1024;
    CHECK((alone.x.read() == alone.x_values));
  }

  TEST_CASE("bad input is refused, and nothing is written") {
    const Alone other(34, {.m = 4, .x_type = Type::kBf16});
    const Alone wide(32, {.m = 4, .x_type = Type::kF32});
    const auto refused = [](const char* words, const auto& spoil) {
      Alone alone(32, {.m = 4, .epilogue = {.dropout = 0.5F}, .mask = true});
      spoil(alone.tensors);
      check_refused(TW_ERROR_INVALID, words, [&] { alone.enqueue(); });
      CHECK((alone.y.untouched() && alone.mask->untouched()));
    };
    refused("x is NULL", [](auto& t) { t.x = nullptr; });
    refused("x has type uint8", [](auto& t) { t.x = t.mask; });
    refused("the plan is for N = 32", [&](auto& t) { t.x = other.tensors.x; });
    refused("y has shape [4, 34]", [&](auto& t) { t.y = other.tensors.y; });
    refused("y has type float32, but the plan is for float16", [&](auto& t) { t.y = wide.tensors.y; });
    refused("rng is NULL", [](auto& t) { t.rng = nullptr; });
    tw_tensor moved{};
    refused("y overlaps x", [&](auto& t) {
      moved = *t.y;
      moved.byte_offset = 2;
      t.x = &moved;
    });

    const auto plan = [&](const tw_epilogue_attrs& attrs, const tw_tensor* x) {
      tilewright::plan(tw_epilogue_plan, context(), sized(attrs), sized<tw_epilogue_tensors>({.x = x, .y = x}));
    };
    for (const float dropout : {-0.1F, 1.5F, NAN})
      check_refused(TW_ERROR_INVALID, "epilogue.dropout is", [&] { plan({.dropout = dropout}, other.tensors.x); });
    const auto shaped = [](std::vector<int64_t> shape) {
      return tilewright::Tensor(nullptr, backend().device, tilewright::kFloat16, std::move(shape));
    };
    check_refused(TW_ERROR_INVALID, "needs an even number",
                  [&] { plan({.flags = TW_EPILOGUE_GATED}, shaped({2, 5}).get()); });
    check_refused(TW_ERROR_INVALID, "expected [M, N]", [&] { plan({}, shaped({5}).get()); });
    check_refused(TW_ERROR_UNSUPPORTED, "2^38", [&] { plan({}, shaped({1 << 20, 1 << 19}).get()); });
  }
}

}  // namespace
}  // namespace test
