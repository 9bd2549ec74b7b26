// Paged attention, and how it falls into tiles. For one of the caches' heads, a sequence has a row for each of its
// queries and each query head that shares it, so those heads read their keys and values once.
#pragma once

#include <cmath>

#include "common/ops/kv_cache.h"
#include "common/util/divisor.h"
#include "common/util/indices.h"
#include "common/util/matrix.h"

namespace tw {

inline constexpr int kMaxHeadSize = 576;

// What a plan is for.
struct AttentionSpec {
  ValueType query_type{};
  CacheType cache_type{};
  int32_t head_size = 0;  // Of queries and keys.
  int32_t value_size = 0;
  bool batch_invariant = false;
};

// Some rows of one sequence.
struct RowTile {
  int sequence = 0;
  int first_token = 0;     // The sequence's, among the queries.
  int first_position = 0;  // That query's among the sequence's tokens; negative if there are more queries than tokens.
  int first_row = 0;
  int rows = 0;
  int length = 0;  // The sequence's tokens.

  // One of the tiles of `tile_rows` into which these rows fall.
  [[nodiscard]] TW_HOST_DEVICE RowTile part(int index, int tile_rows) const {
    RowTile own = *this;
    own.first_row += index * tile_rows;
    own.rows = min_of(tile_rows, rows - index * tile_rows);
    return own;
  }
};

// The caller's mask: a row of bytes for each query, with a column for each of its sequence's first queries.
struct QueryMask {
  const uint8_t* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  int32_t columns = 0;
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
  int32_t reach = 0;  // How many tokens after its own a query attends to.
  float scale = 0;
  float softcap = 0;  // 0 for none.
  float inverse_softcap = 0;
  bool values_in_keys = false;  // They are each key's first elements.
  Matrix sinks;                 // One row.
  QueryMask mask;
  Counter skipped;
  void* workspace = nullptr;
  void* stream = nullptr;
  bool overlap = false;

  [[nodiscard]] TW_HOST_DEVICE int query_start(int sequence) const {
    return clamped(index_of(query_starts, sequence), tokens);
  }

  [[nodiscard]] TW_HOST_DEVICE int size_of_head(int side) const { return side == 0 ? spec.head_size : spec.value_size; }

  // All of a sequence's rows, which may be none.
  [[nodiscard]] TW_HOST_DEVICE RowTile rows_of(int sequence) const {
    const int first = query_start(sequence);
    const int queries = clamped(query_start(sequence + 1) - first, tokens);
    const int length = clamped(index_of(seq_lens, sequence), capacity);
    return {sequence, first, length - queries, 0, queries * group, length};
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
  TW_HOST_DEVICE static int index_of(const Indices& indices, int sequence) {
    return static_cast<const int32_t*>(indices.data)[sequence * indices.stride];
  }
  TW_HOST_DEVICE static int clamped(int value, int most) { return value < 0 ? 0 : min_of(value, most); }
};

}  // namespace tw
