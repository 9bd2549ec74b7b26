// The grouped product, against FP64.
#include <numeric>

#include "support/expert_cases.h"

namespace test {
namespace {

void check_kernels(const Experts& experts, const std::vector<int64_t>& counts, ExpertProblem problem) {
  std::vector<int64_t> offsets(counts.size() + 1);
  std::partial_sum(counts.begin(), counts.end(), offsets.begin() + 1);
  problem.m = offsets.back();
  Grouped grouped(experts, problem);
  grouped.set_offsets(offsets);
  grouped.for_each_kernel([&] {
    const Dense first = grouped.run();
    grouped.enqueue();
    CHECK((grouped.y.read() == first));
    grouped.y.poison();
  });
}

TEST_SUITE("grouped") {
  TEST_CASE("every kernel, at every width of tile") {
    // Each main loop's width is met exactly or missed by one, and the last expert has more tiles than share their
    // weights.
    const std::vector<int64_t> sizes{1, 8, 0, 9, 16, 31, 33, 48, 64, 65, 128, 129, 161, 224, 256, 257, 300, 2100};
    const int64_t count = std::ssize(sizes);
    const Experts int4(std::vector(count, QuantizedSpec{264, 640, 128}), true);
    check_kernels(int4, sizes, {.bias = Type::kF16});
    check_kernels(int4, sizes, {.attrs = {.compute = TW_COMPUTE_A8}, .x_type = Type::kBf16});
    for (const char* kind : {"mxfp4", "bf16"}) {
      INFO(std::string(kind));
      const Experts experts({.kind = kind, .experts = count, .outputs = 70, .k = 288});
      check_kernels(experts, sizes, {.attrs = {}, .x_type = Type::kBf16, .bias = Type::kF32});
    }
  }

  TEST_CASE("every kernel of every weight type") {
    for (const std::string kind : kAllKinds) {
      INFO(kind);
      const Experts experts({.kind = kind, .experts = 5, .outputs = 36, .k = 768, .form = Form::kHalved});
      for (const Type type : kHalfTypes) check_kernels(experts, {3, 20, 40, 70, 120}, {.x_type = type});
    }
  }

  TEST_CASE("a sample of the experts' kernels, small enough for the sanitizers") {
    const Experts experts({.experts = 3, .outputs = 72, .k = 640, .form = Form::kHalved});
    check_kernels(experts, {70, 0, 9}, {.bias = Type::kF16});
  }

  TEST_CASE("each expert has its own act-order") {
    const Experts experts(std::vector(3, QuantizedSpec{.n = 72, .k = 256, .group_size = 32, .act_order = true}), true);
    for (const int32_t compute : {TW_COMPUTE_A16_F16, TW_COMPUTE_A8})
      Grouped(experts, {.m = 40, .attrs = {.compute = compute}}).run();
  }

  TEST_CASE("a kernel that does not exist is refused") {
    const Experts experts({.outputs = 32, .k = 32});
    check_refused(TW_ERROR_UNSUPPORTED, "attrs.kernel is \"none\"",
                  [&] { Grouped(experts, {.attrs = {.kernel = "none"}}).run(); });
  }

  TEST_CASE("every weight type in mode a16") {
    for (const std::string kind : kAllKinds) {
      INFO(kind);
      const Experts experts(
          {.kind = kind, .experts = 3, .outputs = 70, .k = 512, .form = kForms[random_between(0, 1)]});
      for (const Type type : kHalfTypes) Grouped(experts, {.m = 21, .x_type = type, .bias = type}).run();
    }
  }

  TEST_CASE("0 to 4096 rows, in every mode") {
    const Experts experts(std::vector(5, QuantizedSpec{66, 136, 32}), true);
    for (const int64_t m : {0, 1, 2, 97, 385, 4096}) {
      for (const int32_t compute : {TW_COMPUTE_A16_BF16, TW_COMPUTE_F32, TW_COMPUTE_A8}) {
        INFO(m, " rows, mode ", compute);
        Grouped(experts, {.m = m, .attrs = {.compute = compute}, .y_type = Type::kF32}).run();
      }
    }
  }

  TEST_CASE("every activation, gated or not, and any strides") {
    for (const Form form : {Form::kUngated, Form::kInterleaved}) {
      const Experts experts({.outputs = 37, .k = 130, .form = form});
      for (int32_t activation = 0; activation <= TW_ACTIVATION_RELU_SQUARED; ++activation) {
        if (activation == TW_ACTIVATION_CLAMPED_SWIGLU && !experts.gated()) continue;
        CAPTURE(activation);
        const tw_expert_attrs attrs{.activation = activation,
                                    .leaky_slope = activation == TW_ACTIVATION_LEAKY_RELU ? 0.2F : 0};
        Grouped(experts, {.attrs = attrs,
                          .x_type = Type::kF32,
                          .bias = Type::kBf16,
                          .index_type = tilewright::kInt64,
                          .at = kOddPlacements[activation % 6]})
            .run();
      }
    }
  }

  TEST_CASE("the limit clamps the gate from above, and the up projection on both sides") {
    const Experts experts({.outputs = 64, .k = 128, .form = Form::kApart});
    for (const int32_t activation : {TW_ACTIVATION_CLAMPED_SWIGLU, TW_ACTIVATION_SILU, TW_ACTIVATION_NONE}) {
      for (const double limit : {0.0, 2.5}) {
        Grouped grouped(experts, {.attrs = {.activation = activation, .limit = limit}, .x_type = Type::kF32});
        grouped.set_x(random_dense(9, 128, Type::kF32, 6));
        grouped.run();
      }
    }
  }

  TEST_CASE("offsets that skip rows, fall, or lie outside") {
    const Experts experts({.outputs = 40, .k = 128});
    Grouped grouped(experts, {.m = 500, .index_type = tilewright::kInt64});
    constexpr int64_t kFar = int64_t{1} << 32;
    for (const std::vector<int64_t>& offsets :
         std::vector<std::vector<int64_t>>{{0, 0, 0, 0, 0},
                                           {0, 0, 500, 500, 500},
                                           {7, 9, 9, 420, 433},
                                           {0, 300, 100, 350, 20},
                                           {500, 400, 300, 200, 100},
                                           {-5, 3, 501, 600, 10},
                                           {INT64_MIN, 1 - kFar, 9, kFar + 20, 30}}) {
      grouped.set_offsets(offsets);
      grouped.run();
    }
  }

  TEST_CASE("a graph serves new offsets, with overlap after the product that makes x") {
    const Experts up({.outputs = 96, .k = 128, .form = Form::kHalved});
    const Experts down({.kind = "q8_0", .outputs = 128, .k = 96});
    Grouped first(up, {.m = 150});
    Grouped second(down, {.m = 150, .attrs = {}});
    second.tensors.x = first.y.tensor();
    first.launch.flags = second.launch.flags = TW_LAUNCH_OVERLAP;
    const auto replay = recorded([&] { first.enqueue(), second.enqueue(); });
    for (int round = 0; round < 3; ++round) {
      first.shuffle_offsets();
      second.shuffle_offsets();
      replay();
      second.set_x(first.check());
      second.check();
    }
  }

  TEST_CASE("batch invariance") {
    const Experts experts({.experts = 2, .outputs = 72, .k = 1280, .form = Form::kHalved});
    const tw_expert_attrs attrs{.flags = TW_EXPERT_BATCH_INVARIANT, .activation = TW_ACTIVATION_SILU};
    Grouped many(experts, {.m = 400, .attrs = attrs, .y_type = Type::kF32});
    many.set_offsets({0, 3, 400});
    const Dense all = many.run();
    for (const int64_t m : {1, 17}) {
      Grouped few(experts, {.m = m, .attrs = attrs, .y_type = Type::kF32});
      few.set_x(many.x_values.slice(380, m, 0, 1280));
      few.set_offsets({0, 0, m});
      CHECK((few.run() == all.slice(380, m, 0, 72)));
    }
  }

  TEST_CASE("bad input writes nothing") {
    const Experts experts({.outputs = 32, .k = 32, .form = Form::kHalved});
    const Grouped grouped(experts, {});
    const auto refused = [&](const char* words, const auto& spoil) {
      tw_grouped_linear_tensors tensors = grouped.tensors;
      spoil(tensors);
      check_refused(TW_ERROR_INVALID, words,
                    [&] { tilewright::call(tw_grouped_linear_run, grouped.plan.get(), &tensors, &grouped.launch); });
      CHECK(grouped.y.untouched());
    };
    const Array short_offsets(tilewright::kInt32, {4});
    const Array wide(tilewright::kFloat16, {9, 64});
    const Experts ungated({.outputs = 32, .k = 32});
    refused("expected [E + 1] = [5]", [&](auto& t) { t.offsets = short_offsets.tensor(); });
    refused("offsets has type float16", [&](auto& t) { t.offsets = wide.tensor(); });
    refused("expected [R, N / 2] = [9, 32]", [&](auto& t) { t.y = wide.tensor(); });
    refused("expected [R, K of the stack] = [9, 32]", [&](auto& t) { t.x = wide.tensor(); });
    refused("expected [E, N] = [4, 64]", [&](auto& t) { t.bias = wide.tensor(); });
    refused("y overlaps x", [&](auto& t) { t.x = t.y; });
    refused("stack is NULL", [&](auto& t) { t.stack = nullptr; });
    refused("the plan is for 4 x [64, 32] (gated)", [&](auto& t) { t.stack = ungated.stack.get(); });
  }
}

}  // namespace
}  // namespace test
