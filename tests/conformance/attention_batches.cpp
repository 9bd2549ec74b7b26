// Attention over long and uneven batches, which a GPU cuts into pieces, and its batch-invariant flag.
#include <cmath>
#include <numeric>

#include "support/attention_case.h"

namespace test {
namespace {

// Runs the last queries of one sequence alone, and expects the bits that they had in `y` and `log_sums`.
void check_same_bits(AttentionCase& own, Sequence chunk, int64_t first_query, const Dense& y, const Dense& log_sums) {
  std::vector<Sequence> sequences(own.problem.sequences.size(), {0, 0});
  sequences[0] = chunk;
  std::vector<int64_t> rows(chunk.queries);
  std::iota(rows.begin(), rows.end(), first_query);
  own.regroup(sequences, rows);
  own.enqueue();
  const int64_t heads = log_sums.columns;
  CHECK((own.result().slice(0, chunk.queries * heads, 0, y.columns) ==
         y.slice(first_query * heads, chunk.queries * heads, 0, y.columns)));
  CHECK((own.log_sums().slice(0, chunk.queries, 0, heads) == log_sums.slice(first_query, chunk.queries, 0, heads)));
}

// The first sequence's queries are taken again in chunks, from the first on, so that none overwrites a later one.
void check_invariance(AttentionProblem problem, Sequence first) {
  problem.flags |= TW_ATTENTION_BATCH_INVARIANT;
  problem.sequences = {first, {1, 300}, {20, 40}};
  AttentionCase own(problem);
  own.enqueue();
  own.check();
  const Dense y = own.result();
  const Dense log_sums = own.log_sums();
  int64_t done = 0;
  for (const int64_t queries : {int64_t{1}, int64_t{3}, int64_t{1}, first.queries - 6, int64_t{1}}) {
    check_same_bits(own, {queries, first.length - first.queries + done + queries}, done, y, log_sums);
    done += queries;
  }
}

TEST_SUITE("attention_batches") {
  TEST_CASE("long contexts are split, beside short ones and in a table with room to spare") {
    for (const int64_t head_size : {64, 128, 256, 512}) {
      check_attention({.sequences = {{1, 5000}}, .head_size = head_size, .heads = 1, .group = 4});
      check_attention(
          {.sequences = {{40, 1500}, {0, 9}, {3, 3}}, .head_size = head_size, .heads = 1, .spare_queries = 2});
    }
    check_attention({.sequences = {{1, 3}, {2, 3000}, {1, 0}},
                     .cache = tilewright::kFloat8E4m3,
                     .spare_pages = 2000,
                     .spare_queries = 3});
    check_attention({.sequences = {{1, 4000}, {3, 90}}, .head_size = 19, .heads = 1, .query = Type::kF32});
    check_attention({.sequences = {{1100, 1100}}, .head_size = 128, .heads = 1, .group = 2});
  }

  TEST_CASE("a lone decode, of every length up to a cluster's share and past it") {
    for (const int64_t length : {1, 130, 200, 330, 520, 1000, 3000}) {
      check_attention({.sequences = {{1 + length % 4, length}}, .head_size = length % 3 == 1 ? 80 : 256, .heads = 1});
      check_attention({.sequences = {{1, length}}, .head_size = 16, .heads = 8, .group = 2, .spare_pages = 500});
    }
    check_attention(
        {.sequences = {{1, 900}}, .head_size = 128, .heads = 8, .group = 1, .cache = tilewright::kFloat8E4m3});
  }

  TEST_CASE("batches of about one tile for each SM, with padding and a sequence of several queries") {
    for (const int64_t count : {36, 60, 64, 100, 128}) {
      std::vector<Sequence> sequences(count);
      for (Sequence& own : sequences) own = {random_between(0, 1), random_between(0, 300)};
      sequences[0] = {9, 1000};
      sequences[1] = {0, 5};
      check_attention({.sequences = sequences, .head_size = 128, .heads = 2, .group = 4, .spare_queries = 1});
    }
  }

  TEST_CASE("random batches of heavy-tailed lengths, under one graph") {
    for (const int64_t heads : {1, 3, 8, 16}) {
      AttentionProblem problem{.sequences = std::vector<Sequence>(40, {heads % 2 == 0 ? 1 : 12, 0}),
                               .head_size = 16,
                               .heads = heads,
                               .group = 2,
                               .shares_pages = true};
      problem.sequences[0].length = 6000;
      AttentionCase own(problem);
      const auto replay = recorded([&] { own.enqueue(); });
      for (int round = 0; round < 3; ++round) {
        int64_t left = 40 * problem.sequences[0].queries - 1;
        std::vector<Sequence> sequences{{1, 6000}};
        while (sequences.size() < 40) {
          const int64_t queries = std::min(left, one_of<int64_t>({0, 1, 1, 1, random_between(0, left / 3)}));
          sequences.push_back({queries, std::lround(std::exp2(random_real(0, 12.5))) - 1});
          left -= queries;
        }
        own.draw(sequences);
        replay();
        own.check();
      }
    }
  }

  TEST_CASE("many sequences, and more pieces than a GPU runs at once") {
    for (const int64_t queries : {2, 90}) {
      AttentionProblem problem{.sequences = {}, .head_size = 8, .heads = 1, .group = 1, .block_size = 4};
      while (problem.sequences.size() < 1100)
        problem.sequences.push_back({random_between(0, queries), random_between(0, 20)});
      check_attention(problem);
    }
    for (const int64_t head_size : {128, 256, 512}) {
      AttentionProblem problem{
          .sequences = {{1, 300}}, .head_size = head_size, .heads = 1, .group = 1, .shares_pages = true};
      while (problem.sequences.size() < 300)
        problem.sequences.push_back({17, random_between(0, 40000 / head_size - 20)});
      check_attention(problem);
    }
  }

  TEST_CASE("the many small weights of a long context count, beside a key that leads") {
    // Without the flag, the context is split.
    for (const uint32_t flags : {0, int{TW_ATTENTION_BATCH_INVARIANT}}) {
      const auto check = [&](AttentionProblem problem, int64_t queries) {
        problem.heads = problem.group = 1;
        problem.block_size = 256;
        problem.flags = flags;
        problem.sequences = {{queries, 131072 + random_between(0, 300)}};
        check_attention(problem);
      };
      check({.head_size = flags == 0 ? 32 : 128, .first_key_lead = 18}, 6);
      check({.head_size = 16, .first_key_lead = 1}, 70);
      check({.head_size = 8, .query = Type::kF32, .first_key_lead = 20}, 1);
    }
  }

  TEST_CASE("pieces of several segments, in which the largest score moves") {
    for (const int64_t head_size : {64, 256, 512}) {
      check_attention({.sequences = {{3, 17000}, {2, 8194}},
                       .head_size = head_size,
                       .heads = 1,
                       .group = 1,
                       .query = kHalfTypes[random_between(0, 1)],
                       .flags = TW_ATTENTION_BATCH_INVARIANT,
                       .shares_pages = true});
    }
    check_attention({.sequences = std::vector<Sequence>(150, {1, 70000}),
                     .head_size = 8,
                     .heads = 1,
                     .group = 1,
                     .block_size = 256,
                     .shares_pages = true});
  }

  TEST_CASE("scores that leap far above all earlier ones") {
    for (const Type type : kHalfTypes) {
      for (const double scale : {0.5, 4.0})
        check_attention(
            {.sequences = {{140, 900}, {1, 700}}, .head_size = 128, .heads = 1, .query = type, .scale = scale});
    }
    check_invariance({.head_size = 128, .scale = 0.5}, {200, 700});
  }

  TEST_CASE("batch-invariant bits depend neither on the batch nor on the chunks of a prompt") {
    check_invariance({.head_size = 128}, {200, 330});
    check_invariance({.query = Type::kBf16, .window = 75, .softcap = 9, .sinks = Type::kF32}, {150, 500});
    check_invariance({.head_size = 192, .value_size = 128, .cache = tilewright::kFloat8E4m3}, {90, 90});
    check_invariance({.head_size = 576, .value_size = 512, .values_in_keys = true, .heads = 1}, {50, 170});
    check_invariance({.head_size = 16, .heads = 1}, {60, 8220});
    check_invariance({.head_size = 20, .query = Type::kF32, .window = 45}, {70, 540});
  }
}

}  // namespace
}  // namespace test
