// The layer of experts, against FP64.
#include <algorithm>

#include "support/expert_cases.h"

namespace test {
namespace {

// Both stacks of a layer.
struct Mlps {
  Mlps(const std::string& kind, int64_t experts, int64_t hidden, int64_t width, Form form = Form::kApart)
      : up({.kind = kind, .experts = experts, .outputs = width, .k = hidden, .form = form}),
        down({.kind = kind, .experts = experts, .outputs = hidden, .k = width}) {}
  // With mode a8.
  Mlps(int64_t experts, int64_t hidden, int64_t width, Zeros zeros = Zeros::kInteger)
      : up(std::vector(experts, QuantizedSpec{2 * width, hidden, 64, Type::kF16, zeros}), true),
        down(std::vector(experts, QuantizedSpec{hidden, width, 32, Type::kF16, zeros}), false) {}

  [[nodiscard]] Moe layer(const ExpertProblem& problem) const { return {up, down, problem}; }

  Experts up;
  Experts down;
};

constexpr int32_t kModes[] = {TW_COMPUTE_A16_F16, TW_COMPUTE_A16_BF16, TW_COMPUTE_F32, TW_COMPUTE_A8};

TEST_SUITE("moe") {
  TEST_CASE("every weight type, in every float type") {
    for (const std::string kind : kAllKinds) {
      INFO(kind);
      const Mlps mlps(kind, 3, 256, 256, kForms[random_between(0, 3)]);
      for (const Type type : kTypes) mlps.layer({.m = random_between(1, 12), .x_type = type}).run();
    }
  }

  TEST_CASE("0 to 4096 tokens, in every mode") {
    const Mlps mlps(6, 72, 40);
    for (const int64_t m : {0, 1, 2, 8, 65, 289, 4096}) {
      for (const int32_t compute : kModes) {
        INFO(m, " tokens, mode ", compute);
        const tw_expert_attrs attrs{.compute = compute, .activation = TW_ACTIVATION_SILU};
        mlps.layer({.m = m, .attrs = attrs, .x_type = Type::kF32, .bias = Type::kF16, .residual = Type::kBf16}).run();
      }
    }
  }

  TEST_CASE("models' widths, stacks of two types, 1024 experts, and 16 choices") {
    for (const int64_t width : {704, 2880}) {
      const Experts up({.kind = "mxfp4", .experts = 2, .outputs = width, .k = 96, .form = Form::kInterleaved});
      const Experts down({.kind = "q5_0", .experts = 2, .outputs = 96, .k = width});
      Moe(up, down, {.attrs = {.activation = TW_ACTIVATION_CLAMPED_SWIGLU}, .x_type = Type::kBf16, .bias = Type::kBf16})
          .run();
    }
    const Mlps many("f16", 1024, 24, 9);
    for (const int64_t m : {1, 600}) many.layer({.m = m, .top_k = 16}).run();
    Mlps("f32", 1, 33, 1).layer({.top_k = 1, .x_type = Type::kF32}).run();
  }

  TEST_CASE("every activation, gated or not, and any strides") {
    for (const Form form : {Form::kUngated, Form::kHalved}) {
      const Mlps mlps("int4", 4, 130, 75, form);
      for (int32_t activation = 0; activation <= TW_ACTIVATION_RELU_SQUARED; ++activation) {
        if (activation == TW_ACTIVATION_CLAMPED_SWIGLU && !mlps.up.gated()) continue;
        CAPTURE(activation);
        mlps.layer({.top_k = 3,
                    .attrs = {.activation = activation,
                              .limit = activation >= TW_ACTIVATION_SILU && mlps.up.gated() ? 1.5 : 0},
                    .x_type = kTypes[random_between(0, 2)],
                    .y_type = kTypes[random_between(0, 2)],
                    .bias = kTypes[random_between(0, 2)],
                    .residual = kTypes[random_between(0, 2)],
                    .index_type = tilewright::kInt64,
                    .at = kOddPlacements[activation % 6]})
            .run();
      }
    }
  }

  TEST_CASE("every pair of kernels, on uneven routes") {
    const Mlps mlps(8, 640, 520);
    Moe moe = mlps.layer({.m = 90, .top_k = 3, .bias = Type::kF16, .residual = Type::kF16});
    moe.set_ids([](int64_t, int64_t) { return 8 / random_between(1, 9) - 1; });
    moe.for_each_kernel([&] { moe.run(); });
  }

  TEST_CASE("a single token, by every pair of kernels, with ids that repeat or add nothing") {
    const Mlps mlps(8, 1280, 1160);
    for (const tw_dtype index_type : {tilewright::kInt32, tilewright::kInt64}) {
      Moe moe = mlps.layer({.m = 1, .top_k = 16, .bias = Type::kF16, .residual = Type::kF16, .index_type = index_type});
      moe.for_each_kernel([&] {
        moe.set_ids([](int64_t, int64_t) { return random_between(-2, 9); });
        moe.run();
      });
    }
  }

  TEST_CASE("each expert has its own act-order, in both products") {
    const auto specs = [](int64_t n, int64_t k) {
      return std::vector(4, QuantizedSpec{.n = n, .k = k, .group_size = 32, .act_order = true});
    };
    const Experts up(specs(192, 128), true);
    const Experts down(specs(128, 96), false);
    for (const int32_t compute : kModes) {
      Moe moe(up, down, {.m = 30, .attrs = {.compute = compute, .activation = TW_ACTIVATION_SILU}});
      moe.set_ids([](int64_t, int64_t) { return random_between(-1, 4); });
      moe.run();
    }
  }

  TEST_CASE("mode a8 with every kind of zero") {
    for (const Zeros zeros : kAllZeros)
      Mlps(3, 192, 160, zeros)
          .layer({.m = 20, .attrs = {.compute = TW_COMPUTE_A8, .activation = TW_ACTIVATION_GELU}})
          .run();
  }

  TEST_CASE("the inner activations are rounded, and the experts' results for a float32 y are not") {
    const auto check_rounding = [](const Mlps& mlps, int32_t compute) {
      Moe moe = mlps.layer({.m = 200, .attrs = {.compute = compute}, .x_type = Type::kBf16, .y_type = Type::kF32});
      // Its rows have a largest value of 127 steps, so that neither mode changes x.
      Dense steps(200, 64);
      for (int64_t i = 0; i < std::ssize(steps.values); ++i)
        steps.values[i] = static_cast<double>(i % 64 == 0 ? 127 : random_between(-127, 127)) / 64;
      moe.set_x(steps);
      const Dense got = moe.run();
      const double error = relative_error(got, moe.expected());
      moe.rounds_inputs = false;
      CHECK(error < relative_error(got, moe.expected()) / 4);
    };
    check_rounding(Mlps("bf16", 2, 64, 128), TW_COMPUTE_A16_BF16);
    check_rounding(Mlps(2, 64, 128), TW_COMPUTE_A8);
  }

  TEST_CASE("a token's results are added in the order of its ids") {
    const Mlps mlps("int4", 3, 64, 64);
    Moe moe = mlps.layer({.m = 3, .top_k = 3, .attrs = {.flags = TW_EXPERT_BATCH_INVARIANT}, .y_type = Type::kF32});
    const Dense row = moe.x_values.slice(0, 1, 0, 64);
    moe.set_x(row.above(row).above(row));
    // Two large terms cancel. They wipe out a small one that comes before them, and spare one that comes after.
    Dense weights(3, 3);
    weights.values = {0x1p60, -0x1p60, 1, 1, 0x1p60, -0x1p60, 1, 0, 0};
    moe.set_weights(weights);
    moe.set_ids(
        [](int64_t token, int64_t choice) { return std::array{2, 2, 0, 0, 2, 2, 0, -1, -1}.at(3 * token + choice); });
    moe.enqueue();
    const Dense got = moe.y.read();
    CHECK((got.slice(0, 1, 0, 64) == got.slice(2, 1, 0, 64)));
    CHECK((got.slice(1, 1, 0, 64) == Dense(1, 64)));
    CHECK((got.slice(2, 1, 0, 64) != Dense(1, 64)));
  }

  TEST_CASE("one graph serves any routes, with overlap after the kernel that makes x") {
    const Mlps mlps("int4", 8, 64, 48);
    for (const int64_t m : {1, 3, 700}) {
      Moe before = mlps.layer({.m = m, .residual = Type::kF16});
      Moe moe = mlps.layer({.m = m, .top_k = 4, .bias = Type::kF32, .index_type = tilewright::kInt64});
      // Each layer squares its rows' sizes. Small weights keep the second layer's within FP16.
      Dense small(m, 2);
      std::ranges::fill(small.values, 0x1p-4);
      before.set_weights(small);
      moe.tensors.x = before.y.tensor();
      before.launch.flags = moe.launch.flags = TW_LAUNCH_OVERLAP;
      const auto replay = recorded([&] { before.enqueue(), moe.enqueue(); });
      constexpr int64_t kFar = int64_t{1} << 32;
      const std::function<int64_t(int64_t, int64_t)> routings[] = {
          [](int64_t, int64_t) { return 5; },
          [](int64_t, int64_t choice) { return choice == 2 ? 7 : -1; },
          [](int64_t, int64_t choice) { return 6 - 2 * choice; },
          [](int64_t, int64_t) { return 8 / random_between(1, 8) - 1; },
          [](int64_t, int64_t) { return random_between(-2, 9); },
          [](int64_t token, int64_t choice) {
            return std::array<int64_t, 4>{INT64_MIN, kFar + 1, 1 - kFar, token % 8}.at(choice);
          },
          [](int64_t, int64_t) { return -1; }};
      for (const auto& routing : routings) {
        moe.set_ids(routing);
        replay();
        moe.set_x(before.y.read());
        before.y.poison();
        moe.check();
      }
    }
  }

  TEST_CASE("a NaN stays in its own token, and the weight of an id that adds nothing is not used") {
    const Mlps mlps(4, 64, 64);
    for (const int32_t compute : kModes) {
      Moe moe = mlps.layer(
          {.attrs = {
               .flags = TW_EXPERT_BATCH_INVARIANT, .compute = compute, .activation = TW_ACTIVATION_CLAMPED_SWIGLU}});
      moe.set_ids([](int64_t token, int64_t choice) { return choice == 0 ? token % 2 : token % 2 * 5 - 1; });
      for (int64_t token = 0; token < 9; ++token) moe.weight_values(token, 1) = NAN;
      moe.set_weights(moe.weight_values);
      const Dense clean = moe.run();
      moe.x_values(8, 3) = NAN;
      moe.set_x(moe.x_values);
      moe.enqueue();
      const Dense got = moe.y.read();
      CHECK((got.slice(0, 8, 0, 64) == clean.slice(0, 8, 0, 64)));
      CHECK(std::ranges::all_of(got.slice(8, 1, 0, 64).values, [](double value) { return std::isnan(value); }));
    }
  }

  TEST_CASE("batch invariance, and the same bits on every run") {
    const Mlps mlps(4, 192, 96);
    for (const int32_t compute : kModes) {
      ExpertProblem problem{.m = 330, .top_k = 3, .attrs = {.compute = compute}, .y_type = Type::kF32};
      Moe plain = mlps.layer(problem);
      const Dense once = plain.run();
      plain.enqueue();
      CHECK((plain.y.read() == once));

      problem.attrs.flags = TW_EXPERT_BATCH_INVARIANT;
      Moe many = mlps.layer(problem);
      const Dense all = many.run();
      for (const int64_t m : {1, 18}) {
        problem.m = m;
        const int64_t first = random_between(0, 330 - m);
        Moe few = mlps.layer(problem);
        few.set_x(many.x_values.slice(first, m, 0, 192));
        few.set_weights(many.weight_values.slice(first, m, 0, 3));
        few.set_ids([&](int64_t token, int64_t choice) { return many.id_values(first + token, choice); });
        CHECK((few.run() == all.slice(first, m, 0, 192)));
      }
    }
  }

  TEST_CASE("a plan serves fewer tokens, other stacks, and a residual that is y") {
    const Mlps planned("int4", 4, 128, 128);
    const Mlps other("int4_offsets", 4, 128, 128, Form::kInterleaved);
    const Moe large = planned.layer({.m = 1, .attrs = {.max_m = 500, .activation = TW_ACTIVATION_SILU}});
    for (const int64_t m : {0, 5, 500}) {
      Moe moe = other.layer({.m = m, .bias = Type::kF16, .residual = Type::kF16});
      moe.y.write(moe.residual_values);
      moe.tensors.residual = moe.tensors.y;
      tilewright::call(tw_moe_run, large.plan.get(), &moe.tensors, &large.launch);
      moe.check();
    }
  }

  TEST_CASE("the workspace does not grow with tokens x experts") {
    constexpr int64_t kTokens = 1 << 18;
    const Moe moe = Mlps("f16", 1024, 8, 8).layer({.top_k = 1, .attrs = {.max_m = kTokens}});
    CHECK(moe.launch.workspace_size < kTokens * 1024);
  }
}

}  // namespace
}  // namespace test
