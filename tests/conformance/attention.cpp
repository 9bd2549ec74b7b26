// tw_attention against FP64.
#include <cmath>

#include "support/attention_case.h"

namespace test {
namespace {

using tilewright::kFloat8E4m3;
using tilewright::kFloat8E5m2;

// A GPU has one kernel for few rows a sequence, and one for many. Each must take the other's sequences too.
template <typename Check>
void for_both_kernels(AttentionProblem problem, const Check& check) {
  problem.sequences = {{1, 70}, {1, 1}, {11, 200}, {1, 129}, {1, 16}};
  check(problem);
  problem.sequences = {{150, 150}, {1, 300}, {37, 290}};
  check(problem);
}

void check_both_kernels(const AttentionProblem& problem) { for_both_kernels(problem, check_attention); }

template <typename T>
T one_of(std::initializer_list<T> choices) {
  return choices.begin()[random()() % choices.size()];
}

TEST_SUITE("attention") {
  TEST_CASE("every head size, in both 16-bit types") {
    for (const int64_t head_size : {8, 64, 80, 96, 128, 200, 256}) {
      for (const Type type : kHalfTypes) check_both_kernels({.head_size = head_size, .query = type});
    }
    for (const int64_t head_size : {1, 19, 512}) check_attention({.head_size = head_size});
  }

  TEST_CASE("every layout and type of cache, with FP8 scales or without") {
    for (const int64_t layout : kLayouts) {
      check_both_kernels({.head_size = 128, .layout = layout});
      for (const tw_dtype cache : {kFloat8E4m3, kFloat8E5m2}) {
        check_both_kernels({.head_size = 128, .layout = layout, .cache = cache, .fp8_scales = 2});
        check_both_kernels(
            {.head_size = 80, .layout = layout, .query = Type::kBf16, .cache = cache, .fp8_scales = layout % 2});
      }
    }
    for (const Type query : kTypes) {
      for (const Type other : kTypes) {
        check_attention({.query = query, .cache = dtype_of(other)});
        check_both_kernels({.query = query, .y = other});
      }
    }
  }

  TEST_CASE("any head ratio and any page size") {
    for (const int64_t group : {1, 5, 7, 16, 71})
      check_both_kernels({.head_size = 32, .heads = group < 16 ? 3 : 1, .group = group});
    for (const int64_t block_size : {1, 3, 17, 256, 1000}) check_both_kernels({.block_size = block_size});
  }

  TEST_CASE("a sliding window reads neither the table nor the cache before it") {
    for (const int64_t window : {1, 2, 16, 63, 130, 299}) check_both_kernels({.window = window, .scale = 0.2});
    check_attention({.sequences = {{600, 900}}, .head_size = 128, .heads = 1, .group = 1, .window = 400});
    check_attention({.window = int64_t{1} << 40});
  }

  TEST_CASE("long contexts are split, beside short ones and in a table with room to spare") {
    for (const int64_t head_size : {64, 128, 256}) {
      check_attention({.sequences = {{1, 5000}}, .head_size = head_size, .heads = 1, .group = 4});
      check_attention(
          {.sequences = {{40, 1500}, {0, 9}, {3, 3}}, .head_size = head_size, .heads = 1, .spare_queries = 2});
    }
    check_attention(
        {.sequences = {{1, 3}, {2, 3000}, {1, 0}}, .cache = kFloat8E4m3, .spare_pages = 2000, .spare_queries = 3});
    for (const int64_t length : {130, 200, 330, 520, 1000})
      check_attention(
          {.sequences = {{1, length}, {5, length - 60}}, .head_size = length % 3 == 1 ? 80 : 256, .heads = 1});
    check_attention({.sequences = {{1100, 1100}}, .head_size = 128, .heads = 1, .group = 2});
  }

  TEST_CASE("the many small weights of a long context count, beside a key that leads") {
    // Spare queries leave no workspace for splits, and empty sequences call for the kernel of few rows.
    const auto check = [](AttentionProblem problem, int64_t queries, size_t sequences) {
      problem.heads = problem.group = 1;
      problem.block_size = 256;
      problem.spare_queries = 1100000 / problem.head_size;
      problem.sequences.assign(sequences, {0, 0});
      problem.sequences.front() = {queries, 131072 + random_between(0, 300)};
      check_attention(problem);
    };
    check({.head_size = 128, .first_key_lead = 18}, 6, 1);
    check({.head_size = 64, .first_key_lead = 18}, 1, 600);
    check({.head_size = 16, .first_key_lead = 1}, 70, 1);
    check({.head_size = 16, .query = Type::kF32, .first_key_lead = 20}, 1, 1);
  }

  TEST_CASE("unsplit contexts of several segments, in which the largest score moves") {
    for (const int64_t head_size : {64, 256}) {
      const AttentionProblem problem{.sequences = {{3, 8194}, {2, 17000}},
                                     .head_size = head_size,
                                     .heads = 1,
                                     .group = 1,
                                     .query = kHalfTypes[random_between(0, 1)],
                                     .spare_queries = 1100000 / head_size};
      check_attention(problem);
    }
    AttentionProblem decode{
        .sequences = {{1, 70000}}, .head_size = 32, .heads = 1, .group = 2, .block_size = 256, .spare_queries = 16000};
    decode.sequences.resize(1100);
    check_attention(decode);
  }

  TEST_CASE("many sequences") {
    for (const int64_t queries : {2, 90}) {
      AttentionProblem problem{.sequences = {}, .head_size = 8, .heads = 1, .group = 1, .block_size = 4};
      while (problem.sequences.size() < 1100)
        problem.sequences.push_back({random_between(0, queries), random_between(0, 20)});
      check_attention(problem);
    }
  }

  TEST_CASE("a row with nothing to attend to gives zeros, and an empty batch nothing") {
    check_attention({.sequences = {{1, 0}, {0, 5}, {4, 2}, {0, 0}}, .spare_queries = 4});
    check_attention({.sequences = {{300, 100}, {50, 0}}, .spare_queries = 200});
    check_attention({.sequences = {{2, 0}}});
    check_attention({.sequences = {{0, 7}}});
    check_attention({.sequences = {}, .spare_queries = 1});
  }

  TEST_CASE("a block outside the cache reads as zeros") {
    for_both_kernels({}, [](const AttentionProblem& problem) {
      AttentionCase own(problem);
      own.misdirect(0, 1, -1);
      own.misdirect(0, 2, INT32_MIN);
      own.misdirect(2, 0, INT32_MAX);
      own.misdirect(2, 5, static_cast<int32_t>(own.tensors.key_cache->shape[0]));
      own.enqueue();
      own.check();
    });
  }

  TEST_CASE("random problems, with any strides") {
    for (int round = 0; round < 40; ++round) {
      AttentionProblem problem{.sequences = {},
                               .head_size = 16 * random_between(1, 16),
                               .heads = random_between(1, 3),
                               .group = random_between(1, 8),
                               .block_size = one_of({1, 5, 16, 64}),
                               .layout = kLayouts[round % 3],
                               .query = one_of({Type::kF16, Type::kBf16}),
                               .window = one_of<int64_t>({0, 0, random_between(1, 200)}),
                               .spare_pages = random_between(0, 40),
                               .spare_queries = random_between(0, 2),
                               .odd_strides = round % 4 != 0,
                               .overlap = round % 2 == 0};
      if (round % 5 < 2) problem.cache = one_of({kFloat8E4m3, kFloat8E5m2});
      for (int64_t i = random_between(1, 4); i > 0; --i)
        problem.sequences.push_back({one_of<int64_t>({1, random_between(0, 40)}), random_between(0, 260)});
      check_attention(problem);
    }
  }

  TEST_CASE("a replayed graph sees new lengths, and the same inputs give the same bits") {
    for_both_kernels({}, [](const AttentionProblem& problem) {
      AttentionCase own(problem);
      const auto replay = recorded([&] { own.enqueue(); });
      replay();
      own.check();
      const Dense first = own.result();
      replay();
      CHECK((own.result() == first));
      std::vector<Sequence> others(problem.sequences.rbegin(), problem.sequences.rend());
      for (Sequence& sequence : others) sequence.length /= 2;
      own.draw(others);
      replay();
      own.check();
    });
  }

  TEST_CASE("16-bit heads of the usual sizes run on the tensor cores") {
    for (const int64_t head_size : {64, 80, 96, 128}) {
      const AttentionCase own({.head_size = head_size});
      for (const int64_t rows : {1, 1000})
        CHECK(tilewright::kernel_info(own.plan.get(), rows).family ==
              (on_gpu() ? TW_FAMILY_TUNED : TW_FAMILY_STANDARD));
    }
  }

  TEST_CASE("bad input is refused, and nothing is written") {
    const AttentionCase other({.sequences = {{1, 1}}, .head_size = 32, .heads = 5, .group = 1, .query = Type::kBf16});
    const AttentionCase narrow({.head_size = 32});
    const auto refused = [](const char* words, const auto& spoil) {
      AttentionCase own({});
      spoil(own.tensors);
      check_refused(TW_ERROR_INVALID, words, [&] { own.enqueue(); });
      CHECK(own.untouched());
    };
    refused("block_table is NULL", [](auto& t) { t.block_table = nullptr; });
    refused("a multiple of the caches' 2 heads", [&](auto& t) { t.query = other.tensors.query; });
    refused("value_cache has heads of 32 elements, but query has 64",
            [&](auto& t) { t.value_cache = narrow.tensors.value_cache; });
    refused("seq_lens has shape [1]; expected [S] = [4]", [&](auto& t) { t.seq_lens = other.tensors.seq_lens; });
    refused("query_starts has shape [4]; expected [S + 1] = [5]", [](auto& t) { t.query_starts = t.seq_lens; });
    refused("block_table has type float32", [](auto& t) { t.block_table = t.log_sum_exp; });
    refused("log_sum_exp has type float16", [](auto& t) { t.log_sum_exp = t.y; });
    refused("y overlaps query", [](auto& t) { t.y = t.query; });
    refused("query has type bfloat16, but the plan is for float16", [&](auto& t) { t = other.tensors; });
    refused("the plan is for D = 64", [&](auto& t) { t = narrow.tensors; });
    for (const double scale : {-1.0, 1e39, 1e-50, std::nan("")})
      check_refused(TW_ERROR_INVALID, "attrs.scale is", [&] { const AttentionCase own({.scale = scale}); });
    check_refused(TW_ERROR_INVALID, "attrs.window is -1", [] { const AttentionCase own({.window = -1}); });
    check_refused(TW_ERROR_UNSUPPORTED, "D of query is 520; the limit is 512",
                  [] { const AttentionCase own({.head_size = 520}); });
  }
}

}  // namespace
}  // namespace test
