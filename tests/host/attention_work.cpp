// The three ways in which a GPU's blocks share attention's work out: each covers the batch once, and evenly.
#include <doctest/doctest.h>

#include <algorithm>
#include <map>
#include <queue>
#include <set>

#include "cuda/ops/attention/lone_tile.h"
#include "cuda/ops/attention/queue.h"
#include "cuda/ops/attention/shares.h"
#include "support/numbers.h"

namespace tw::gpu {
namespace {

using test::random_between;

constexpr int kBlocks = 132;

struct Batch {
  Batch(const std::vector<std::pair<int, int>>& sequences, int heads, int window = 1 << 30) {
    for (const auto& [queries, length] : sequences) {
      starts.push_back(starts.back() + queries);
      lengths.push_back(length);
    }
    call = {.seq_lens = {lengths.data(), 1},
            .query_starts = {starts.data(), 1},
            .capacity = 1 << 17,
            .tokens = starts.back(),
            .sequences = static_cast<int32_t>(lengths.size()),
            .heads = heads,
            .group = 4,
            .window = window};
  }

  std::vector<int32_t> starts{0};
  std::vector<int32_t> lengths;
  AttentionCall call;
};

Batch random_batch(int most_queries) {
  std::vector<std::pair<int, int>> sequences(random_between(1, 1 << random_between(0, 8)));
  for (auto& [queries, length] : sequences) {
    queries = static_cast<int>(random_between(0, 2) == 0 ? random_between(0, most_queries) : 1);
    length = static_cast<int>(random_between(0, 1 << random_between(0, 16)));
  }
  return {sequences, static_cast<int>(random_between(1, 16)), random_between(0, 3) == 0 ? 300 : 1 << 30};
}

int passes_of(const Piece& piece) { return ceil_div(std::max(piece.end_key - piece.first_key, 0), 128); }

// A tile's parts are numbered, take its keys in order, and have slots of their own.
bool is_whole(const AttentionCall& call, std::vector<Piece> parts, std::set<int>& slots) {
  std::ranges::sort(parts, {}, &Piece::part);
  const RowTile& tile = parts[0].tile;
  int next = parts[0].first_key;
  if (next > Variant::keys(call, tile, 0).first || parts[0].lowest_key > Variant::keys(call, tile, 0).first)
    return false;
  for (int i = 0; i < std::ssize(parts); ++i) {
    const Piece& own = parts[i];
    if (own.part != i || own.parts != std::ssize(parts) || own.first_slot != parts[0].first_slot) return false;
    if (own.parts > 1 && !slots.insert(own.first_slot + i).second) return false;
    if (own.first_key >= own.end_key) continue;
    if (own.first_key != next || own.key_limit < own.end_key || own.key_limit > tile.length) return false;
    next = own.end_key;
  }
  const KeyRange last = Variant::keys(call, tile, tile.rows - 1);
  return last.last < 0 || next > last.last;
}

// `rows` come from elsewhere.
void check_cover(const AttentionCall& call, const std::vector<Piece>& pieces, int slot_count, int64_t rows = 0) {
  std::map<std::tuple<int, int, int>, std::vector<Piece>> tiles;
  for (const Piece& piece : pieces) tiles[{piece.tile.sequence, piece.tile.first_row, piece.head}].push_back(piece);
  std::set<int> slots;
  int64_t faults = 0;
  for (const auto& [key, parts] : tiles) {
    rows += parts[0].tile.rows;
    faults += is_whole(call, parts, slots) && parts[0].head < call.heads ? 0 : 1;
  }
  CHECK(faults == 0);
  CHECK(rows == int64_t{call.tokens} * call.group * call.heads);
  CHECK((slots.empty() || (*slots.begin() >= 0 && *slots.rbegin() < slot_count)));
}

struct Outcome {
  int longest = 0;  // Of any block, in passes and each piece's overhead.
  int total = 0;
  int split_pieces = 0;
  int blocks = kBlocks;
};

Outcome deal_shares(const AttentionCall& call, int overhead = 1) {
  const Tiling tiling{.row_shift = 4, .key_shift = 7};
  const SharePlan plan = SharePlan::make(call, tiling, kBlocks, overhead).value_or(SharePlan{});
  Outcome outcome;
  std::vector<Piece> pieces;
  for (int block = 0; block < plan.blocks(); ++block) {
    Share share{};
    int time = 0;
    int records[2] = {};
    for (bool is_first = true, has_more = true; has_more; is_first = false) {
      has_more = false;
      share.next(call, tiling, plan, block, is_first, [&](const Piece& piece) {
        has_more = share.may_have_more();
        pieces.push_back(piece);
        time += passes_of(piece) + 1;
        if (piece.parts > 1) ++records[piece.part == 0 ? 1 : 0];
      });
    }
    CHECK(std::max(records[0], records[1]) <= 1);
    outcome = {std::max(outcome.longest, time), outcome.total + time, outcome.split_pieces + records[0] + records[1]};
  }
  int64_t keyless = 0;
  for (int sequence = 0; sequence < call.sequences; ++sequence) {
    const RowTile all = call.rows_of(sequence);
    if (all.length == 0) keyless += all.rows * call.heads;
  }
  check_cover(call, pieces, 2 * plan.blocks(), keyless);
  outcome.blocks = plan.blocks();
  return outcome;
}

Outcome deal_queue(const AttentionCall& call, int slots) {
  const Tiling tiling{.row_shift = 7, .key_shift = 7};
  const QueuePlan plan{nullptr, kBlocks, slots, 192};
  QueueCandidate best = QueueCandidate::make(call, tiling, plan, 0);
  for (int number = 1; number < QueueCandidate::kCount; ++number) {
    const QueueCandidate own = QueueCandidate::make(call, tiling, plan, number);
    if (own.time < best.time) best = own;
  }
  std::vector<QueueReader> readers(kBlocks);
  std::priority_queue<std::pair<int, int>> free_blocks;  // Minus the time, and the block.
  for (int block = 0; block < kBlocks; ++block) free_blocks.emplace(0, block);
  Outcome outcome;
  std::vector<Piece> pieces;
  for (int number = 0;; ++number) {
    const auto [time, block] = free_blocks.top();
    Piece piece;
    readers[block].read(call, tiling, plan, slots < 0 ? QueueOrder::unsorted() : best.order, number, time == 0,
                        [&](const Piece& found) { piece = found; });
    if (piece.tile.rows == 0) break;
    pieces.push_back(piece);
    const int own = passes_of(piece) + 2;
    free_blocks.pop();
    free_blocks.emplace(time - own, block);
    outcome = {std::max(outcome.longest, own - time), outcome.total + own,
               outcome.split_pieces + (piece.parts > 1 ? 1 : 0)};
  }
  check_cover(call, pieces, slots);
  return outcome;
}

TEST_SUITE("attention_work") {
  TEST_CASE("shares cover any batch, and are even") {
    for (int round = 0; round < 300; ++round) {
      const Batch batch = random_batch(round % 2 == 0 ? 4 : 100);
      deal_shares(batch.call, static_cast<int>(random_between(2, 8)));
      const Outcome outcome = deal_shares(batch.call);
      if (round % 2 == 0) CHECK(outcome.longest <= 1.07 * outcome.total / outcome.blocks + 4);
    }
  }

  TEST_CASE("shares split no tile of an even batch, nor of one that is nearly so") {
    for (const int count : {16, 64})
      CHECK(deal_shares(Batch({static_cast<size_t>(count), {1, 2048}}, 8).call).split_pieces == 0);
    std::vector<std::pair<int, int>> sequences(16, {1, 1000});
    sequences[3].second = 1100;
    CHECK(deal_shares(Batch(sequences, 8).call).split_pieces == 0);
  }

  TEST_CASE("shares refuse a line that 32 bits cannot hold") {
    Batch batch({100000, {1, 1}}, 8);
    CHECK(SharePlan::make(batch.call, {.row_shift = 4, .key_shift = 7}, kBlocks, 1));
    batch.call.capacity = 1 << 30;
    CHECK_FALSE(SharePlan::make(batch.call, {.row_shift = 4, .key_shift = 7}, kBlocks, 1));
  }

  TEST_CASE("a lone tile stays in one cluster while it is short, and is then spread over all blocks") {
    const Tiling tiling{.row_shift = 4, .key_shift = 7};
    const LonePlan plan{4, 16, 16};
    for (const int length : {0, 1, 129, 2048, 2049, 5000, 100000}) {
      const Batch batch({{2, length}}, 8);
      std::vector<Piece> pieces;
      int longest = 0;
      for (int block = 0; block < 8 * plan.blocks; ++block) {
        Piece piece = plan.piece(batch.call, tiling, block / plan.blocks, block % plan.blocks);
        if (piece.tile.rows == 0) continue;
        CHECK((piece.parts > 1) == (length > 2048));
        // A cluster's blocks are parts too, which it merges itself.
        if (piece.parts == 1)
          piece.part = block % plan.blocks, piece.parts = plan.cluster, piece.first_slot = block - piece.part;
        longest = std::max(longest, passes_of(piece));
        pieces.push_back(piece);
      }
      check_cover(batch.call, pieces, 8 * plan.blocks);
      CHECK(longest == ceil_div(length, 128 * (length > 2048 ? 16 : 4)));
    }
  }

  TEST_CASE("the queue covers any batch, with any number of slots or unsorted") {
    for (int round = 0; round < 150; ++round) deal_queue(random_batch(500).call, (round % 4 - 1) * kBlocks);
  }

  TEST_CASE("the queue keeps the blocks busy, with few long tiles and with many") {
    using Sequences = std::vector<std::pair<int, int>>;
    for (const Sequences& sequences : {Sequences{{8192, 8192}}, Sequences(4, {2048, 2048}), Sequences{{64, 32768}},
                                       Sequences{{20, 100000}}, Sequences{{900, 900}, {30, 60000}}}) {
      const Outcome outcome = deal_queue(Batch(sequences, 8).call, 2 * kBlocks);
      CHECK(outcome.longest <= (sequences[0].first > 1000 ? 1.04 : 1.25) * outcome.total / kBlocks);
    }
  }
}

}  // namespace
}  // namespace tw::gpu
