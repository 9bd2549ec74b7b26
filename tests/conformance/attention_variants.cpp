// Attention's sinks, caps and masks, values that differ from the keys in size, and all of them together.
#include "support/attention_case.h"
#include "support/random_cases.h"

namespace test {
namespace {

using tilewright::kFloat8E4m3;
using tilewright::kFloat8E5m2;

AttentionProblem random_problem(int round) {
  const auto [head_size, value_size] =
      one_of<std::pair<int64_t, int64_t>>({{64, 64},
                                           {128, 128},
                                           {128, 128},
                                           {192, 128},
                                           {576, 512},
                                           {16 * random_between(1, 36), 16 * random_between(1, 32)}});
  AttentionProblem problem{.sequences = {},
                           .head_size = head_size,
                           .value_size = value_size,
                           .heads = random_between(1, 3),
                           .group = one_of<int64_t>({1, 4, random_between(1, 20)}),
                           .block_size = one_of({1, 5, 8, 16, 64}),
                           .layout = kLayouts[round % 3],
                           .query = one_of({Type::kF16, Type::kBf16, Type::kF16, Type::kBf16, Type::kF32}),
                           .window = one_of<int64_t>({0, 0, random_between(1, 200)}),
                           .softcap = one_of({0.0, 0.0, 3.0, 50.0}),
                           .flags = static_cast<uint32_t>(one_of<int64_t>({0, random_between(0, 3)})),
                           .mask_columns = one_of<int64_t>({0, random_between(1, 50)}),
                           .spare_pages = random_between(0, 40),
                           .spare_queries = random_between(0, 2),
                           .odd_strides = round % 4 == 0,
                           .overlap = round % 2 == 0};
  problem.values_in_keys = problem.layout != TW_KV_SPLIT && value_size <= head_size && random_between(0, 1) == 0;
  if (round % 5 < 2) problem.cache = one_of({kFloat8E4m3, kFloat8E5m2});
  if (random_between(0, 1) == 0) problem.sinks = kTypes[random_between(0, 2)];
  for (int64_t i = random_between(1, 4); i > 0; --i)
    problem.sequences.push_back({one_of<int64_t>({1, random_between(0, 30)}), random_between(0, 300)});
  return problem;
}

TEST_SUITE("attention_variants") {
  TEST_CASE("sinks, also for rows without tokens and for contexts that are split") {
    for (const Type type : kTypes) check_mixes({.query = type, .sinks = type});
    check_attention({.sequences = {{1, 0}, {1, 3000}, {9, 4}, {30, 2000}}, .heads = 1, .sinks = Type::kF32});
    for (const int64_t heads : {1, 8})
      check_attention({.sequences = {{1, 5000}}, .head_size = 16, .heads = heads, .sinks = Type::kF16});
  }

  TEST_CASE("soft-capping") {
    for (const double softcap : {0.5, 30.0, 1e6}) check_mixes({.head_size = 128, .softcap = softcap});
    check_mixes({.cache = kFloat8E4m3, .scale = 1, .softcap = 20, .fp8_scales = 2});
    check_mixes({.query = Type::kF32, .softcap = 2});
  }

  TEST_CASE("non-causal attention, with a window too") {
    for (const int64_t window : {0, 1, 40}) check_mixes({.window = window, .flags = TW_ATTENTION_NON_CAUSAL});
    check_attention({.sequences = {{50, 7}, {2, 1}}, .flags = TW_ATTENTION_NON_CAUSAL});
  }

  TEST_CASE("a caller's mask, narrower or wider than the new tokens") {
    for (const int64_t columns : {1, 20, 200}) {
      for (const uint32_t flags : {0, int{TW_ATTENTION_NON_CAUSAL}})
        check_mixes({.flags = flags, .mask_columns = columns});
    }
    check_attention({.sequences = {{300, 600}}, .head_size = 128, .heads = 1, .group = 1, .mask_columns = 300});
  }

  TEST_CASE("values of another size than the keys") {
    for (const auto& [head_size, value_size] : {std::pair(192, 128), {64, 128}, {512, 512}, {320, 264}, {24, 7}})
      check_mixes(
          {.head_size = head_size, .value_size = value_size, .heads = 1, .query = kHalfTypes[value_size / 8 % 2]});
    check_mixes({.head_size = 576, .value_size = 512, .heads = 1, .layout = TW_KV_SPLIT});
  }

  TEST_CASE("values that are a view of the keys") {
    for (const int64_t group : {16, 128}) {
      check_attention({.sequences = {{1, 700}, {1, 1}, {2, 130}},
                       .head_size = 576,
                       .value_size = 512,
                       .values_in_keys = true,
                       .heads = 1,
                       .group = group,
                       .query = Type::kBf16});
    }
    check_mixes({.head_size = 576, .value_size = 512, .values_in_keys = true, .heads = 1, .cache = kFloat8E4m3});
    check_mixes({.head_size = 512, .values_in_keys = true, .heads = 1});
    check_mixes({.head_size = 128, .value_size = 64, .values_in_keys = true, .cache = kFloat8E5m2});
    check_mixes({.head_size = 192, .value_size = 128, .values_in_keys = true});
  }

  TEST_CASE("a shared FP8 cache takes both scales or neither") {
    for (const int64_t value_size : {32, 64}) {
      AttentionCase own({.value_size = value_size, .values_in_keys = true, .cache = kFloat8E4m3});
      own.tensors.value_scale = nullptr;
      check_refused(TW_ERROR_INVALID, "give both key_scale and value_scale", [&] { own.enqueue(); });
      CHECK(own.untouched());
    }
  }

  TEST_CASE("wide heads run on the tensor cores wherever shared memory allows") {
    const std::string plugin = tilewright::info(context()).plugin;
    for (const int64_t head_size : {512, 576}) {
      const AttentionCase own({.sequences = {{1, 1}}, .head_size = head_size, .value_size = 512});
      for (const int64_t rows : {1, 1000}) {
        CHECK(tilewright::kernel_info(own.plan.get(), rows).family ==
              (on_gpu() && plugin != "sm_75" ? TW_FAMILY_TUNED : TW_FAMILY_STANDARD));
      }
    }
  }

  TEST_CASE("random problems, with any strides") {
    for (int round = 0; round < random_cases(60); ++round) check_attention(random_problem(round));
  }
}

}  // namespace
}  // namespace test
