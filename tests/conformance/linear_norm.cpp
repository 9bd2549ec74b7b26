// A linear layer that normalises its x first.
#include "support/encoded.h"

namespace test {
namespace {

constexpr int32_t kModes[] = {TW_COMPUTE_A16_F16, TW_COMPUTE_A16_BF16, TW_COMPUTE_F32, TW_COMPUTE_A8};

Type any_type() { return kTypes[random_between(0, 2)]; }

Problem normed(int32_t compute, int64_t m) {
  return {.m = m,
          .x_type = any_type(),
          .y_type = Type::kF32,
          .attrs = {.compute = compute, .norm_epsilon = random_between(0, 1) == 0 ? 0 : 0.25},
          .x_deviation = compute == TW_COMPUTE_A8 ? 1.0 : 3.0,
          .norm = any_type()};
}

TEST_SUITE("linear_norm") {
  TEST_CASE("a norm first, in every mode, with act-order, smoothing, batches and any strides") {
    for (const int32_t compute : kModes) {
      for (const bool act_order : {false, true}) {
        const Layer layer({.n = 100, .k = random_between(200, 700), .group_size = 32, .act_order = act_order});
        for (const int64_t m : {0, 1, 130}) check_linear(layer, normed(compute, m));
        for (const Placement& at : kOddPlacements) {
          Problem problem = normed(compute, 3);
          problem.batches = 2;
          problem.x_at = problem.others_at = at;
          if (random_between(0, 1) == 0) problem.smoothing = any_type();
          check_linear(layer, problem);
        }
      }
    }
  }

  TEST_CASE("rows longer than a block of threads, shards, dense weights and parts") {
    for (const int32_t compute : kModes) {
      check_linear(Layer({.n = 64, .k = 8200, .act_order = true}), normed(compute, 2));
      check_linear(Layer({.n = 64, .k = 16500}), normed(compute, 2));
      if (compute == TW_COMPUTE_A8) continue;
      Encoded shard("int4", 70, 512);
      shard.source.k_begin = 40;
      shard.source.k_count = 301;
      check_linear(shard.layer(), normed(compute, 5));
      check_linear(dense_layer({.n = 70, .k = 333, .type = any_type()}), normed(compute, 5));
      const Encoded first("q6_k", 40, 256);
      const Encoded second("bf16", 24, 256);
      check_linear(concatenated({&first, &second}), normed(compute, 5));
    }
  }

  TEST_CASE("with batch invariance, a row's bits do not depend on the others") {
    const Layer layer({.n = 128, .k = 4096, .act_order = true});
    for (const int32_t compute : {TW_COMPUTE_A16_BF16, TW_COMPUTE_A8}) {
      Problem problem = normed(compute, 200);
      problem.x_type = Type::kF32;
      problem.attrs.flags = TW_LINEAR_BATCH_INVARIANT;
      Linear many(layer, problem);
      const Dense x = random_dense(200, 4096, Type::kF32);
      many.x.write(x);
      many.enqueue();
      const Array row(Type::kF32, x.slice(77, 1, 0, 4096));
      const Array y(tilewright::kFloat32, {1, 128});
      many.tensors.x = row.tensor();
      many.tensors.y = y.tensor();
      many.enqueue();
      CHECK((y.read() == many.y.read().slice(77, 1, 0, 128)));
    }
  }

  TEST_CASE("bad input writes nothing") {
    const Layer layer({.n = 64, .k = 128});
    const auto refused_plan = [&](const char* words, const Problem& problem) {
      check_refused(TW_ERROR_INVALID, words, [&] { check_linear(layer, problem); });
    };
    refused_plan("norm_weight is NULL", {.attrs = {.norm_epsilon = 1e-5}});
    refused_plan("attrs.norm_epsilon is 2", {.attrs = {.norm_epsilon = 2}, .norm = Type::kF32});

    Linear with(layer, {.norm = Type::kF16});
    Linear without(layer, {});
    Linear quantized(layer, {.quantized_x = TW_COMPUTE_A8});
    const Array wide(tilewright::kFloat16, {129});
    const auto refused = [](const char* words, Linear& linear, const tw_tensor* weight) {
      linear.tensors.norm_weight = weight;
      check_refused(TW_ERROR_INVALID, words, [&] { linear.enqueue(); });
      CHECK(linear.y.untouched());
    };
    refused("the plan is for none", without, with.tensors.norm_weight);
    refused("x is quantized already", quantized, with.tensors.norm_weight);
    refused("the plan is for one", with, nullptr);
    refused("norm_weight has shape [129]", with, wide.tensor());
    const tilewright::Tensor inside(with.y.data(), backend().device, tilewright::kFloat16, {128}, {0});
    refused("overlaps", with, inside.get());
  }
}

}  // namespace
}  // namespace test
