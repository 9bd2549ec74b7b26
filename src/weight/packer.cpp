#include "weight/packer.h"

#include <algorithm>
#include <bit>

#include "weight/column_order.h"

namespace tw {

Packer::Packer(Shards shards, bool gated) : shards_(std::move(shards)) {
  std::vector<const std::vector<int32_t>*> groupings;
  for (const auto& shard : shards_) {
    shard_starts_.push_back(layout_.n);
    layout_.n += static_cast<int32_t>(shard->rows());
    groupings.push_back(&shard->column_groups());
  }
  layout_.k = static_cast<int32_t>(groupings.front()->size());
  layout_.gated = gated;
  choose_params();
  column_map_ = order_columns(groupings, layout_);
  index_columns();
}

// The smallest form that holds every parameter exactly.
void Packer::choose_params() {
  ParamSummary all;
  for (const auto& shard : shards_) {
    all.merge(shard->summary());
    if (shard->extra() == Extra::kNone) continue;
    if (layout_.extra != Extra::kNone && layout_.extra != shard->extra()) {
      unsupported("attrs.sources mixes float zeros with offsets; give them all the same kind, or make two weights");
    }
    layout_.extra = shard->extra();
  }
  if (all.fits_bf16 && (!all.fits_f16 || shards_.front()->scale_type() == ValueType::kBf16)) {
    layout_.param_type = ValueType::kBf16;
  } else {
    layout_.param_type = all.fits_f16 ? ValueType::kF16 : ValueType::kF32;
  }
  layout_.has_zeros = !std::has_single_bit(all.zeros_seen);
  layout_.common_zero = layout_.has_zeros ? 0 : static_cast<uint8_t>(std::countr_zero(all.zeros_seen));
  layout_.bound = all.bound;
}

void Packer::index_columns() {
  span_columns_.assign(layout_.packed_k / layout_.span, -1);
  for (int column = 0; column < layout_.packed_k; ++column) {
    if (column_map_[column] >= 0) span_columns_[column / layout_.span] = column_map_[column];
    const int byte = column % kPanelColumns;
    const int32_t source = column_map_[column - byte + column_of_byte(byte)];
    byte_columns_.push_back(source < 0 ? layout_.k : source);
  }
}

Packer::Origin Packer::origin(int64_t source_row) const {
  const auto index = std::ranges::upper_bound(shard_starts_, source_row) - shard_starts_.begin() - 1;
  return {shards_[index].get(), source_row - shard_starts_[index]};
}

void Packer::read_rows(int64_t first, int64_t count, uint8_t* out, int64_t pitch) const {
  for (int64_t done = 0; done < count;) {
    const Origin from = origin(first + done);
    const int64_t rows = std::min(count - done, from.shard->rows() - from.row);
    from.shard->read_codes(from.row, rows, out + done * pitch, pitch);
    done += rows;
  }
}

void Packer::pack_codes(int block, uint8_t* out) const {
  const WeightLayout layout = layout_;
  const int first = block * kSlabRows;
  const int rows = std::min(kSlabRows, layout.n - first);
  const int64_t pitch = layout.k + 2 * kReadMargin;
  std::vector<uint8_t> buffer(kSlabRows * pitch);
  uint8_t* codes = buffer.data() + kReadMargin;
  const int streams = layout.gated ? 2 : 1;
  for (int i = 0; i < streams; ++i) {
    read_rows(layout.source_row(first + i), rows / streams, codes + i * pitch, streams * pitch);
  }

  const int64_t slab_bytes = layout.slab_bytes();
  for (int pair = 0; pair < kSlabRows / 2; ++pair) {
    uint8_t* __restrict both = codes + 2 * pitch * pair;
    const uint8_t* __restrict odd = both + pitch;
    for (int column = 0; column < layout.k; ++column) both[column] |= static_cast<uint8_t>(odd[column] << 4);
    both[layout.k] = 0;
    const int32_t* columns = byte_columns_.data();
    for (int panel = 0; panel < 2 * layout.slabs(); ++panel, columns += kPanelColumns) {
      uint8_t* to = out + panel / 2 * slab_bytes + pair_offset(pair, panel % 2);
#pragma GCC unroll 64
      for (int byte = 0; byte < kPanelColumns; ++byte) to[byte] = both[columns[byte]];
    }
  }
}

void Packer::pack_params(int block, uint8_t* out, float* bounds) const {
  const WeightLayout layout = layout_;
  const int rows = std::min(kSlabRows, layout.n - block * kSlabRows);
  Origin origins[kSlabRows];
  for (int row = 0; row < rows; ++row) origins[row] = origin(layout.source_row(block * kSlabRows + row));

  float own_bounds[kSlabRows] = {};  // Other threads write to the cache lines of `bounds`.
  const int spans = layout.spans();
  const int extras_offset = layout.extras_offset();
  const int zeros_offset = layout.zeros_offset();
  for (int span = 0; span < std::ssize(span_columns_); ++span) {
    uint8_t* slab = out + int64_t{span / spans} * layout.slab_bytes();
    const int first = span % spans * kSlabRows;
    if (first == 0) std::memset(slab + kSlabCodeBytes, 0, layout.slab_bytes() - kSlabCodeBytes);
    const int32_t column = span_columns_[span];
    for (int row = 0; column >= 0 && row < rows; ++row) {
      const Shard& shard = *origins[row].shard;
      const SpanParams params = shard.params(origins[row].row, shard.column_groups()[column]);
      const int index = first + row;
      for (const int code : {0, 15}) own_bounds[row] = std::max(own_bounds[row], std::abs(layout.weight(code, params)));
      store_float(slab + kSlabCodeBytes, index, layout.param_type, params.scale);
      if (layout.extra != Extra::kNone) store_float(slab + extras_offset, index, layout.param_type, params.extra);
      if (layout.has_zeros) slab[zeros_offset + index / 2] |= static_cast<uint8_t>(params.zero << (row % 2 * 4));
    }
  }
  std::ranges::copy(own_bounds, bounds);
}

void Packer::pack_block(int block, uint8_t* out, float* bounds) const {
  pack_codes(block, out);
  pack_params(block, out, bounds);
}

}  // namespace tw
