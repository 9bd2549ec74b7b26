// Balances a batch of decodes, in the manner of stream-K. The tiles lie end to end on a line, each as long as the
// passes that it has, and every team of blocks takes an equal share of that line. A tile that crosses shares is split.
//
// A team's blocks take neighbouring heads of the same tokens, which memory delivers faster together. Each block works
// its own share out from the lengths, so nothing runs ahead of it and nothing passes between blocks.
#pragma once

#include <optional>

#include "cuda/ops/attention/piece.h"
#include "cuda/ops/attention/sequence_walk.h"

namespace tw::gpu {

struct SharePlan {
  Divisor team;  // Its blocks, a divisor of the heads.
  Divisor teams;
  int32_t head_groups = 0;  // The heads, over a team's blocks.
  int32_t overhead = 0;     // What a tile costs besides its passes, in passes.
  int32_t most_tiles = 0;   // Only `query_starts` that fall can give more.

  // Empty if the line could be too long for 32-bit positions.
  static std::optional<SharePlan> make(const AttentionCall& call, const Tiling& tiling, int blocks, int overhead) {
    constexpr int kLargestTeam = 8;
    int team = min_of(kLargestTeam, blocks);
    while (call.heads % team != 0) --team;
    const int64_t tiles =
        (call.sequences + (int64_t{call.tokens} * call.group >> tiling.row_shift)) * call.heads / team;
    const int64_t cost = (call.capacity >> tiling.key_shift) + 2 + overhead;
    if (tiles >= 1 << 24 || (tiles + blocks) * cost >= 1 << 30) return std::nullopt;
    return SharePlan{team, blocks / team, call.heads / team, overhead, static_cast<int32_t>(tiles)};
  }

  [[nodiscard]] TW_HOST_DEVICE int blocks() const { return teams * team; }
};

// A block's way through its share. All lanes call it on one object, which has no constructor so that it can lie in
// shared memory.
class Share {
 public:
  // If there is a further piece, one lane calls `take(piece)`.
  template <typename Take>
  TW_HOST_DEVICE void next(const AttentionCall& call, const Tiling& tiling, const SharePlan& plan, int block,
                           bool is_first, const Take& take) {
    const auto measure = [&](int sequence) {
      const RowTile all = tiling.rows_of(call, sequence);
      const KeySpan keys = tiling.span(call, all);
      return Extent{all, keys, keys.passes > 0 ? tiling.tiles(all) * plan.head_groups : 0};
    };
    const int team = plan.team.quotient(block);
    Place place = is_first ? Place{} : place_;
    const Extent first = measure(place.cursor.sequence + Lanes::own());
    if (is_first) place = first_place(call, plan, team, first, measure);
    if (Lanes::agree(place.at >= place.end)) return;

    const auto found = [&](const Extent& own, SequenceCursor cursor) {
      const int start = static_cast<int>(cursor.start);
      const int index = own.tiles == 1 ? 0 : quotient(place.at - start, place.cost_of(own));
      const int first_pass = start + index * place.cost_of(own) + place.overhead;
      const int last_pass = first_pass + own.keys.passes - 1;
      if (place.end <= first_pass || place.at > last_pass) return;
      const int row_tiles = tiling.tiles(own.all);
      const int head_group = row_tiles == 1 ? index : quotient(index, row_tiles);
      const int member = block - team * plan.team;
      Piece piece = tiling.piece(tiling.tile(own.all, index - head_group * row_tiles), head_group * plan.team + member,
                                 own.keys, place.at > first_pass ? place.at - first_pass : 0, place.end - first_pass);
      const int first_team = place.at <= first_pass ? team : place.team_of(first_pass);
      piece.part = team - first_team;
      piece.parts = (last_pass < place.end ? team : place.team_of(last_pass)) - first_team + 1;
      // The next split tile starts in this one's last team or later, so their slots never meet.
      piece.first_slot = 2 * (member * plan.teams + first_team);
      place_ = place;
      place_.cursor = cursor;
      place_.at = first_pass + place.cost_of(own);
      take(piece);
    };
    find_sequence(
        call.sequences, place.cursor, place.at, first, measure,
        [&](const Extent& own) { return own.tiles * place.cost_of(own); }, found);
  }

  // After a piece.
  [[nodiscard]] TW_HOST_DEVICE bool may_have_more() const { return place_.at < place_.end; }

 private:
  // A sequence's tiles, for one member of a team. One without keys has none: the merge kernel writes its zeros. The few
  // sequences that have several tiles of rows give each all their keys.
  struct Extent {
    RowTile all;
    KeySpan keys;
    int tiles;
  };

  // On the line a tile has its overhead and then its passes. Shares are shifted by one overhead, so that in an even
  // batch each starts with a tile's first pass.
  struct Place {
    SequenceCursor cursor;
    int size;  // Of a share.
    int overhead;
    int padded_cost;  // Of every tile, or 0.
    int at;
    int end;

    [[nodiscard]] TW_HOST_DEVICE int cost_of(const Extent& own) const {
      return padded_cost > 0 ? padded_cost : overhead + own.keys.passes;
    }
    [[nodiscard]] TW_HOST_DEVICE int team_of(int position) const { return quotient(position - overhead, size); }
  };

  template <typename Measure>
  TW_HOST_DEVICE static Place first_place(const AttentionCall& call, const SharePlan& plan, int team, Extent own,
                                          const Measure& measure) {
    uint32_t passes = 0;
    int tiles = 0;
    int longest = 0;
    TW_NO_UNROLL
    for (int next = Lanes::kCount;; next += Lanes::kCount) {
      passes += static_cast<uint32_t>(own.tiles) * own.keys.passes;
      tiles = min_of(tiles + own.tiles, plan.most_tiles + 1);
      longest = own.tiles > 0 && own.keys.passes > longest ? own.keys.passes : longest;
      if (next >= call.sequences) break;
      own = measure(next + Lanes::own());
    }
    passes = Lanes::sum(passes);
    tiles = Lanes::sum(tiles);
    longest = Lanes::maximum(longest);
    int total = tiles <= plan.most_tiles ? static_cast<int>(passes) + tiles * plan.overhead : 0;
    Place place{.size = plan.teams.quotient(total + plan.teams - 1), .overhead = plan.overhead};
    // Tiles that are nearly even get whole teams each, which saves a second piece and perhaps the merge.
    if (total > 0 && tiles <= plan.teams) {
      const int each = 2 * tiles > plan.teams ? 1 : quotient(plan.teams, tiles);
      const int size = each == 1 ? longest : quotient(longest + each - 1, each);
      if (size <= place.size + place.size / 16) {
        place = {.size = size, .padded_cost = each * size};
        total = tiles * place.padded_cost;
      }
    }
    place.at = team * place.size + place.overhead;
    place.end = min_of(place.at + place.size, total);
    return place;
  }

  Place place_;
};

}  // namespace tw::gpu
