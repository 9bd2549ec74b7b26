// Paged attention, and how it falls into tiles. For one of the caches' heads, a sequence has a row for each of its
// queries and each query head that shares it, so those heads read their keys and values once.
#pragma once

#include <cmath>

#include "common/ops/kv_cache.h"
#include "common/util/divisor.h"
#include "common/util/indices.h"
#include "common/util/matrix.h"

namespace tw {

inline constexpr int kMaxHeadSize = 512;

// What a plan is for.
struct AttentionSpec {
  ValueType query_type{};
  CacheType cache_type{};
  int32_t head_size = 0;
};

// Some rows of one sequence.
struct RowTile {
  int sequence = 0;
  int first_token = 0;     // The sequence's, among the queries.
  int first_position = 0;  // That query's among the sequence's tokens; negative if there are more queries than tokens.
  int first_row = 0;
  int rows = 0;  // May be 0 or less.
};

// Of at least one query and one sequence. A matrix has a row for each token, and a batch for each head.
struct AttentionCall {
  AttentionSpec spec;
  Matrix query;
  Matrix y;
  Matrix log_sum_exp;
  KvCache caches[2];  // Keys, then values.
  Indices block_table;
  int64_t table_stride = 0;  // From one sequence to the next.
  Indices seq_lens;
  Indices query_starts;
  int64_t blocks = 0;
  Divisor block_size;
  int32_t capacity = 0;  // The tokens that a row of the table has blocks for.
  int32_t tokens = 0;
  int32_t sequences = 0;
  Divisor heads;  // Of the caches.
  Divisor group;  // Query heads for each.
  int32_t window = 0;
  float scale = 0;
  void* workspace = nullptr;
  void* stream = nullptr;
  bool overlap = false;

  [[nodiscard]] TW_HOST_DEVICE int query_start(int sequence) const {
    return clamped(query_starts.at(sequence), tokens);
  }

  // Each sequence starts a tile of its own. Leaving a gap for that spares a sum over their lengths, which only the
  // device knows.
  [[nodiscard]] int tiles(int tile_rows) const { return tokens * group / tile_rows + sequences; }
  [[nodiscard]] TW_HOST_DEVICE int first_tile(int sequence, int tile_rows) const {
    return quotient(query_start(sequence) * group, tile_rows) + sequence;
  }

  // `sequence` is the last whose first tile is not past this one.
  [[nodiscard]] TW_HOST_DEVICE RowTile locate(int tile, int tile_rows, int sequence) const {
    return tile_of(sequence, tile - first_tile(sequence, tile_rows), tile_rows);
  }

  // `index` counts within the sequence.
  [[nodiscard]] TW_HOST_DEVICE RowTile tile_of(int sequence, int index, int tile_rows) const {
    const int first = query_start(sequence);
    const int queries = query_start(sequence + 1) - first;
    const int length = clamped(seq_lens.at(sequence), capacity);
    const int64_t first_row = int64_t{index} * tile_rows;
    if (first_row < 0 || first_row >= queries * group) return {};
    return {sequence, first, length - queries, static_cast<int>(first_row),
            min_of(tile_rows, static_cast<int>(queries * group - first_row))};
  }

  // These three are for a row within the tile.
  [[nodiscard]] TW_HOST_DEVICE int token(const RowTile& tile, int row) const {
    return tile.first_token + group.quotient(tile.first_row + row);
  }
  [[nodiscard]] TW_HOST_DEVICE int query_head(const RowTile& tile, int row, int head) const {
    return head * group + group.remainder(tile.first_row + row);
  }
  // Among its sequence's tokens. A row past the tile's last stands for that one.
  [[nodiscard]] TW_HOST_DEVICE int position(const RowTile& tile, int row) const {
    return tile.first_position + group.quotient(tile.first_row + min_of(row, tile.rows - 1));
  }

  // As the table has it, for `key / block_size`.
  [[nodiscard]] TW_HOST_DEVICE int block_of(int sequence, int page) const { return *table_entry(sequence, page); }
  [[nodiscard]] TW_HOST_DEVICE const int32_t* table_entry(int sequence, int page) const {
    return static_cast<const int32_t*>(block_table.data) + sequence * table_stride + page * block_table.stride;
  }
  [[nodiscard]] TW_HOST_DEVICE bool has_block(int block) const { return block >= 0 && block < blocks; }

  // Without its scale.
  [[nodiscard]] TW_HOST_DEVICE float element(int side, int block, int position, int head, int index) const {
    const KvCache& cache = caches[side];
    const int64_t offset = cache.offset(block, position, head, index);
    if (!is_float8(spec.cache_type)) return load_float(cache.data, offset, element_of(spec.cache_type));
    return from_float8(static_cast<const uint8_t*>(cache.data)[offset], float8_of(spec.cache_type));
  }

  [[nodiscard]] TW_HOST_DEVICE float query_element(int token, int head, int index) const {
    return load_float(query.of_batch(head).data, token * query.row_stride + index * query.column_stride, query.type);
  }
  TW_HOST_DEVICE void store(int token, int head, int index, float value) const {
    store_float(y.of_batch(head).data, token * y.row_stride + index * y.column_stride, y.type, value);
  }
  // Null if nobody wants it.
  [[nodiscard]] TW_HOST_DEVICE float* log_sum_of(int token, int head) const {
    if (log_sum_exp.data == nullptr) return nullptr;
    return static_cast<float*>(log_sum_exp.of_batch(head).data) + token * log_sum_exp.row_stride;
  }
  TW_HOST_DEVICE void store_log_sum(int token, int head, float value) const {
    if (float* to = log_sum_of(token, head)) *to = value;
  }

 private:
  TW_HOST_DEVICE static int clamped(int64_t value, int most) {
    return static_cast<int>(value < 0 ? 0 : min_of<int64_t>(value, most));
  }
};

}  // namespace tw
