// The unit of attention's work: a tile of one sequence's rows, one head of the caches, and a range of keys. The lengths
// are in device memory, so a kernel cuts the batch into pieces itself. All of it runs on the host too, for tests.
#pragma once

#include "common/ops/attention_variant.h"

namespace tw::gpu {

using Variant = AttentionVariant<true>;

inline constexpr int kWarpKeys = 16;  // A warp loads keys in groups of so many.

struct Piece {
  RowTile tile;  // Without rows, it says that the block has finished.
  int head = 0;
  int first_key = 0;  // A multiple of 16.
  int end_key = 0;
  // Keys outside these are not loaded, and count as zeros. They take in whole groups where the sequence has them.
  int lowest_key = 0;
  int key_limit = 0;
  // If a tile has several parts, each leaves its result in a slot of the workspace, and a further kernel merges them.
  int part = 0;
  int parts = 1;
  int first_slot = 0;
};

// The keys that some rows attend to, in passes: the keys that a kernel takes at once.
struct KeySpan {
  int lowest;
  int first;  // Where the first pass starts.
  int end;
  int passes;
};

// How one kernel sees a batch.
struct Tiling {
  int32_t row_shift = 0;  // A tile has 2^this rows, and a pass 2^key_shift keys.
  int32_t key_shift = 0;
  int32_t alignment = kWarpKeys;  // Of a tile's first pass.
  int32_t fewest_rows = 1;        // Sequences with fewer or more are another kernel's.
  int32_t most_rows = INT32_MAX;

  // A sequence past the last has no rows either.
  [[nodiscard]] TW_HOST_DEVICE RowTile rows_of(const AttentionCall& call, int sequence) const {
    RowTile all = call.rows_of(min_of(sequence, call.sequences - 1));
    if (all.rows < fewest_rows || all.rows > most_rows || sequence >= call.sequences) all.rows = 0;
    return all;
  }
  [[nodiscard]] TW_HOST_DEVICE int tiles(const RowTile& all) const {
    return (all.rows + (1 << row_shift) - 1) >> row_shift;
  }
  [[nodiscard]] TW_HOST_DEVICE RowTile tile(const RowTile& all, int index) const {
    return all.part(index, 1 << row_shift);
  }

  [[nodiscard]] TW_HOST_DEVICE KeySpan span(const AttentionCall& call, RowTile rows) const {
    const bool is_empty = rows.rows <= 0;
    rows.rows = is_empty ? 1 : rows.rows;
    const int lowest = Variant::keys(call, rows, 0).first;
    const int first = lowest & -alignment;
    const int end = Variant::keys(call, rows, rows.rows - 1).last + 1;
    return {lowest, first, end, end > first && !is_empty ? (end - first + (1 << key_shift) - 1) >> key_shift : 0};
  }
  // Of the last tile, than which no other is much longer.
  [[nodiscard]] TW_HOST_DEVICE int most_passes(const AttentionCall& call, const RowTile& all) const {
    return all.rows == 0 ? 0 : span(call, tile(all, tiles(all) - 1)).passes;
  }

  // Passes past the span's end are left out.
  [[nodiscard]] TW_HOST_DEVICE Piece piece(const RowTile& rows, int head, const KeySpan& keys, int first_pass,
                                           int end_pass) const {
    const int end = min_of(keys.first + (min_of(end_pass, keys.passes) << key_shift), keys.end);
    return {.tile = rows,
            .head = head,
            .first_key = keys.first + (min_of(first_pass, keys.passes) << key_shift),
            .end_key = end,
            .lowest_key = keys.lowest,
            .key_limit = min_of((end + kWarpKeys - 1) & -kWarpKeys, rows.length)};
  }
};

}  // namespace tw::gpu
