// Chooses the packed layout for a sparse matrix, and writes it.
#pragma once

#include <vector>

#include "common/util/thread_pool.h"
#include "common/weight_types/ortho_layout.h"
#include "weight/formats/csr.h"

namespace tw {

class CellPacker {
 public:
  // Checks every entry, so that packing cannot fail.
  CellPacker(const Csr& matrix, const WeightLayout& weight, const std::vector<int32_t>& column_map, ThreadPool& pool);

  [[nodiscard]] const OrthoLayout& layout() const { return layout_; }
  [[nodiscard]] std::vector<uint32_t> pack(ThreadPool& pool) const;

 private:
  struct Entry {
    uint32_t place;  // Its band, counted along the row block, then its position there.
    uint32_t index;
    float value;

    [[nodiscard]] int band() const { return static_cast<int>(place / (OrthoEntry::kPositionMask + 1)); }
  };

  // In the packed order, and without zeros.
  [[nodiscard]] std::vector<Entry> read_block(int block) const;
  void size_cells(const std::vector<uint16_t>& counts);
  void pack_block(int block, uint32_t* words) const;

  const Csr& matrix_;
  WeightLayout weight_;
  std::vector<int32_t> packed_columns_;  // Of each source column.
  OrthoLayout layout_;
  std::vector<int32_t> overflow_starts_;  // Of each row block.
};

}  // namespace tw
