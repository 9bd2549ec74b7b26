// Balances a batch of prefills. Its pieces are numbered, and each block of a persistent grid takes the next number from
// a counter whenever it is free. Which block takes a piece changes no result.
//
// Long pieces come first, so that the blocks end together. Neighbouring numbers share their keys, which then come from
// L2. If the tiles are too few to fill the GPU, a small kernel ahead of this one decides how finely to split them.
#pragma once

#include "cuda/ops/attention/piece.h"
#include "cuda/ops/attention/sequence_walk.h"

namespace tw::gpu {

// The queue runs through the batch three times: for sequences that are split, for long ones, and for the others.
inline constexpr int kQueueRounds = 3;

// What that kernel leaves in the workspace.
struct QueueOrder {
  int32_t most_passes;  // Of a piece.
  int32_t long_passes;  // A sequence with more counts as long.
  int32_t ends[kQueueRounds];
  uint32_t taken;  // The counter. Each block's first piece has its own number, and is not counted.

  TW_HOST_DEVICE static QueueOrder unsorted() { return {INT32_MAX, INT32_MAX, {0, 0, INT32_MAX}}; }

  [[nodiscard]] TW_HOST_DEVICE int parts(int passes) const {
    return passes > most_passes ? (passes - 1) / most_passes + 1 : 1;
  }
  [[nodiscard]] TW_HOST_DEVICE int round(int passes) const {
    if (passes > most_passes) return 0;
    return passes > long_passes ? 1 : 2;
  }
};

struct QueuePlan {
  QueueOrder* order = nullptr;  // Null for a batch so small that blocks take every `blocks`th tile, unsplit.
  int32_t blocks = 0;
  int32_t slots = 0;          // For the pieces of split tiles. With none, nothing is split.
  int32_t cached_passes = 0;  // Of all heads together, whose keys and values stay in L2.
};

// One way to split a batch, and its estimated time in passes.
struct QueueCandidate {
  static constexpr int kCount = 16;

  QueueOrder order;
  float time;

  // Number 0 splits nothing. The others limit a piece to between twice and a third of a block's even share.
  TW_HOST_DEVICE static QueueCandidate make(const AttentionCall& call, const Tiling& tiling, const QueuePlan& plan,
                                            int number) {
    constexpr float kPieceCost = 2;
    constexpr float kSplitCost = 3;  // More for writing a part's sums, and for their merge.
    const auto mean_passes = [&](const RowTile& all) {
      return static_cast<float>(tiling.span(call, tiling.tile(all, 0)).passes + tiling.most_passes(call, all)) / 2;
    };
    float total = 0;
    TW_NO_UNROLL
    for (int sequence = Lanes::own(); sequence < call.sequences; sequence += Lanes::kCount) {
      const RowTile all = tiling.rows_of(call, sequence);
      if (all.rows > 0) total += static_cast<float>(tiling.tiles(all) * call.heads) * mean_passes(all);
    }
    total = Lanes::sum(total);
    const float share =
        fminf(total / static_cast<float>(plan.slots > 0 ? min_of(plan.blocks, plan.slots) : plan.blocks), 0x1p28F);
    QueueCandidate own{};
    own.order.most_passes =
        number == 0 ? INT32_MAX : static_cast<int>(share * 2.04F * exp2f(static_cast<float>(-number) / 6)) + 1;
    own.order.long_passes = static_cast<int>(share / 4);

    int64_t counts[kQueueRounds] = {};
    float longest = 0;
    TW_NO_UNROLL
    for (int sequence = Lanes::own(); sequence < call.sequences; sequence += Lanes::kCount) {
      const RowTile all = tiling.rows_of(call, sequence);
      const int passes = tiling.most_passes(call, all);
      const int parts = own.order.parts(passes);
      TW_UNROLL
      for (int round = 0; round < kQueueRounds; ++round)
        counts[round] += own.order.round(passes) == round ? int64_t{tiling.tiles(all)} * call.heads * parts : 0;
      longest = fmaxf(longest, static_cast<float>(ceil_div(passes, parts)) + kPieceCost + (parts > 1 ? kSplitCost : 0));
    }
    int64_t end = 0;
    TW_UNROLL
    for (int round = 0; round < kQueueRounds; ++round) {
      // Only `query_starts` that fall can give more, and the counter must not wrap.
      end = min_of<int64_t>(end + Lanes::sum(counts[round]), int64_t{3} << 29);
      own.order.ends[round] = static_cast<int32_t>(end);
    }
    longest = fmaxf(Lanes::maximum(longest), 1);
    const float work =
        total + kPieceCost * static_cast<float>(end) + kSplitCost * static_cast<float>(own.order.ends[0]);
    const float waves = ceilf(work / static_cast<float>(plan.blocks) / longest);
    own.time = own.order.ends[0] <= plan.slots ? waves * longest : INFINITY;
    return own;
  }
};

// A block's way through the queue. All lanes call it on one object, which has no constructor so that it can lie in
// shared memory.
class QueueReader {
 public:
  // If the queue has such a number, one lane calls `take(piece)`. Each number is higher than the last.
  template <typename Take>
  TW_HOST_DEVICE void read(const AttentionCall& call, const Tiling& tiling, const QueuePlan& plan,
                           const QueueOrder& order, int number, bool is_first, const Take& take) {
    if (Lanes::agree(number >= order.ends[2])) return;
    const int round = (number >= order.ends[0] ? 1 : 0) + (number >= order.ends[1] ? 1 : 0);
    const SequenceCursor from =
        is_first || round != round_
            ? SequenceCursor{0, static_cast<uint32_t>(round == 2 ? order.ends[1] : round * order.ends[0])}
            : cursor_;
    const auto measure = [&](int sequence) {
      const RowTile all = tiling.rows_of(call, sequence);
      return Extent{all, tiling.most_passes(call, all)};
    };
    const auto size_of = [&](const Extent& own) {
      const uint32_t tiles = static_cast<uint32_t>(tiling.tiles(own.all)) * call.heads;
      return order.round(own.passes) == round ? tiles * order.parts(own.passes) : 0;
    };
    const auto found = [&](const Extent& own, SequenceCursor cursor) {
      cursor_ = cursor;
      round_ = round;
      Piece piece = piece_of(call, tiling, plan, own, order.parts(own.passes), number - cursor.start);
      piece.first_slot = number - piece.part;
      take(piece);
    };
    find_sequence(call.sequences, from, number, measure(from.sequence + Lanes::own()), measure, size_of, found);
  }

 private:
  struct Extent {
    RowTile all;
    int passes;  // Of its longest tile.
  };

  // A sequence's pieces count, from the fastest: the part, the head in its section, the tile from the last on, and the
  // section, which is the heads that are worked on together.
  TW_HOST_DEVICE static Piece piece_of(const AttentionCall& call, const Tiling& tiling, const QueuePlan& plan,
                                       const Extent& own, int parts, uint32_t rest) {
    int section = call.heads;
    while (section % 2 == 0 && int64_t{section} * own.passes > plan.cached_passes) section /= 2;
    const auto digit = [&](uint32_t count) {
      const uint32_t value = rest % count;
      rest /= count;
      return static_cast<int>(value);
    };
    const int part = digit(parts);
    const int head = digit(section);
    const RowTile rows = tiling.tile(own.all, tiling.tiles(own.all) - 1 - digit(tiling.tiles(own.all)));
    const KeySpan keys = tiling.span(call, rows);
    const int each = quotient(keys.passes + parts - 1, parts);
    Piece piece = tiling.piece(rows, static_cast<int>(rest) * section + head, keys, part * each, (part + 1) * each);
    piece.part = part;
    piece.parts = parts;
    return piece;
  }

  SequenceCursor cursor_;
  int round_;
};

}  // namespace tw::gpu
