// tw_attention against FP64.
#include <cmath>

#include "support/attention_case.h"

namespace test {
namespace {

using tilewright::kFloat8E4m3;
using tilewright::kFloat8E5m2;

TEST_SUITE("attention") {
  TEST_CASE("every head size, in both 16-bit types") {
    for (const int64_t head_size : {8, 64, 80, 96, 128, 200, 256}) {
      for (const Type type : kHalfTypes) check_mixes({.head_size = head_size, .query = type});
    }
    for (const int64_t head_size : {1, 19, 575}) check_attention({.head_size = head_size});
  }

  TEST_CASE("every layout and type of cache, with FP8 scales or without") {
    for (const int64_t layout : kLayouts) {
      check_mixes({.head_size = 128, .layout = layout});
      for (const tw_dtype cache : {kFloat8E4m3, kFloat8E5m2}) {
        check_mixes({.head_size = 128, .layout = layout, .cache = cache, .fp8_scales = 2});
        check_mixes(
            {.head_size = 80, .layout = layout, .query = Type::kBf16, .cache = cache, .fp8_scales = layout % 2});
      }
    }
    for (const Type query : kTypes) {
      for (const Type other : kTypes) {
        check_attention({.query = query, .cache = dtype_of(other)});
        check_mixes({.query = query, .y = other});
      }
    }
  }

  TEST_CASE("any head ratio and any page size") {
    for (const int64_t group : {1, 5, 7, 16, 71})
      check_mixes({.head_size = 32, .heads = group < 16 ? 3 : 1, .group = group});
    for (const int64_t block_size : {1, 3, 17, 256, 1000}) check_mixes({.block_size = block_size});
  }

  TEST_CASE("a sliding window reads neither the table nor the cache before it") {
    for (const int64_t window : {1, 2, 16, 63, 130, 299}) check_mixes({.window = window, .scale = 0.2});
    check_attention({.sequences = {{600, 900}}, .head_size = 128, .heads = 1, .group = 1, .window = 400});
    check_attention({.window = int64_t{1} << 40});
  }

  TEST_CASE("BF16 keeps its range") {
    for (const double size : {0x1p-60, 0x1p60})
      check_mixes({.query = Type::kBf16, .key_size = size, .value_magnitude = size});
  }

  TEST_CASE("a row with nothing to attend to gives zeros, and an empty batch nothing") {
    check_attention({.sequences = {{1, 0}, {0, 5}, {4, 2}, {0, 0}}, .spare_queries = 4});
    check_attention({.sequences = {{300, 100}, {50, 0}}, .spare_queries = 200});
    check_attention({.sequences = {{2, 0}}});
    check_attention({.sequences = {{0, 7}}});
    check_attention({.sequences = {}, .spare_queries = 1});
  }

  TEST_CASE("a block outside the cache reads as zeros, and is counted, as is a length past the table") {
    for (const int64_t queries : {1, 40}) {
      AttentionCase own({.sequences = {{queries, 70}, {0, 30}, {queries, 208}, {1, 5}}});
      own.count_skipped();
      own.misdirect(0, 1, -1);
      own.misdirect(0, 2, INT32_MIN);
      own.misdirect(2, 0, INT32_MAX);
      own.misdirect(2, 12, static_cast<int32_t>(own.tensors.key_cache->shape[0]));
      own.overstate(1, 999);  // It has no queries.
      own.overstate(2, 209);
      for (const int64_t count : {5, 10}) {
        own.enqueue();
        own.check();
        CHECK(own.skipped() == count);
      }
    }
  }

  TEST_CASE("a replayed graph sees new lengths, and the same inputs give the same bits") {
    for_each_mix({}, [](const AttentionProblem& problem) {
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
      const AttentionCase own({.head_size = head_size, .query = kHalfTypes[head_size / 16 % 2]});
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
    refused("key_cache has heads of 32 elements, but query has 64",
            [&](auto& t) { t.key_cache = narrow.tensors.key_cache; });
    refused("expected [T, Q, V] = [26, 6, 32]", [&](auto& t) { t.value_cache = narrow.tensors.value_cache; });
    refused("the plan is for V = 64",
            [&](auto& t) { t.value_cache = narrow.tensors.value_cache, t.y = narrow.tensors.y; });
    refused("sinks has shape [26, 6]; expected [Q] = [6]", [&](auto& t) { t.sinks = narrow.tensors.log_sum_exp; });
    refused("mask has type int32", [](auto& t) { t.mask = t.block_table; });
    refused("skipped has shape [4]", [](auto& t) { t.skipped = t.seq_lens; });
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
    check_refused(TW_ERROR_UNSUPPORTED, "D of query is 584; the limit is 576",
                  [] { const AttentionCase own({.head_size = 584}); });
    check_refused(TW_ERROR_UNSUPPORTED, "V of value_cache is 584",
                  [] { const AttentionCase own({.value_size = 584}); });
    for (const double softcap : {-1.0, 1e7, 1e-7, std::nan("")})
      check_refused(TW_ERROR_INVALID, "attrs.softcap is", [&] { const AttentionCase own({.softcap = softcap}); });
    AttentionCase view({.value_size = 32, .values_in_keys = true, .cache = kFloat8E4m3});
    view.tensors.value_scale = nullptr;
    check_refused(TW_ERROR_INVALID, "give both key_scale and value_scale", [&] { view.enqueue(); });
  }
}

}  // namespace
}  // namespace test
