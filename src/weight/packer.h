// Chooses the packed layout for a list of like shards, and writes it.
#pragma once

#include <memory>
#include <vector>

#include "weight/shard.h"

namespace tw {

using Shards = std::vector<std::unique_ptr<Shard>>;

class Packer {
 public:
  // One for each of these matrices of one shape, all with the layout that serves every shard.
  static std::vector<Packer> alike(std::vector<Shards> matrices, bool gated);

  [[nodiscard]] const WeightLayout& layout() const { return layout_; }
  [[nodiscard]] const std::vector<int32_t>& column_map() const { return column_map_; }
  // Writes one block of 64 rows: `layout().block_bytes()` bytes, and their bounds or scales.
  void pack_block(int block, uint8_t* out, float* bounds) const;

 private:
  struct Origin {
    const Shard* shard;
    int64_t row;
  };

  Packer(Shards shards, bool gated);

  [[nodiscard]] bool bands_share_scales() const;
  void index_columns();
  [[nodiscard]] Origin origin(int64_t source_row) const;
  void read_rows(int64_t first, int64_t count, uint8_t* out, int64_t pitch) const;
  void pack_codes(int block, uint8_t* out) const;
  void pack_params(int block, uint8_t* out) const;
  void find_bounds(const uint8_t* slabs, int rows, float* bounds) const;
  void copy_row_scales(int block, float* scales) const;

  Shards shards_;
  std::vector<int64_t> shard_starts_;
  WeightLayout layout_;
  std::vector<int32_t> column_map_;
  std::vector<int32_t> code_columns_;  // The same with K for padding, where a row has a code of 0.
  std::vector<int32_t> span_columns_;  // For each span, one of its source columns; -1 if it is all padding.
};

}  // namespace tw
