#include "weight/packer.h"

#include <algorithm>

#include "weight/column_order.h"

namespace tw {
namespace {

using AllShards = std::vector<const Shard*>;

// The smallest form that holds every parameter exactly.
ScaleFormat choose_float_scales(const AllShards& shards) {
  ScaleFormat scales;
  ParamSummary all;
  for (const Shard* shard : shards) {
    all.merge(shard->summary());
    if (shard->extra() != Extra::kNone) scales.extra = shard->extra();
  }
  scales.by_rows = std::ranges::all_of(shards, &Shard::has_row_scales);
  // The main loop for FP8 activations has no registers to spare for converting a scale.
  if (scales.by_rows || info_of(shards.front()->type()).has_mode_fp8) {
    scales.type = ValueType::kF32;
  } else if (all.fits_bf16 && (!all.fits_f16 || shards.front()->scale_type() == ValueType::kBf16)) {
    scales.type = ValueType::kBf16;
  } else {
    scales.type = all.fits_f16 ? ValueType::kF16 : ValueType::kF32;
  }
  scales.has_zeros = all.least_zero != all.largest_zero;
  scales.common_zero = scales.has_zeros ? 0 : static_cast<uint8_t>(all.least_zero);
  return scales;
}

// Completes a layout that has its shape and type. Returns a column map for each matrix, or one for all.
std::vector<ColumnMap> choose_layout(const std::vector<AllShards>& matrices, WeightLayout& layout) {
  AllShards shards;
  for (const AllShards& matrix : matrices) shards.insert(shards.end(), matrix.begin(), matrix.end());
  for (const Shard* shard : shards) layout.bound = std::max(layout.bound, shard->summary().bound);
  if (const std::optional<BlockScales>& blocks = shards.front()->blocks()) {
    layout.scales = blocks->format;
    return {keep_columns(shards.front()->place_in_slab(), layout)};
  }
  layout.scales = choose_float_scales(shards);
  // One order for all spares the gathering of x, but would pad different act-orders many times over.
  std::vector<Groupings> groupings;
  const bool has_act_order = std::ranges::any_of(shards, &Shard::has_act_order);
  for (const AllShards& matrix : has_act_order ? matrices : std::vector(1, shards)) {
    Groupings& own = groupings.emplace_back();
    for (const Shard* shard : matrix) {
      if (own.empty() || shard->column_groups() != *own.back()) own.push_back(&shard->column_groups());
    }
  }
  return order_columns(groupings, layout);
}

}  // namespace

Packer::Packer(Shards shards, bool gated) : shards_(std::move(shards)) {
  for (const auto& shard : shards_) {
    shard_starts_.push_back(layout_.n);
    layout_.n += static_cast<int32_t>(shard->rows());
  }
  layout_.k = static_cast<int32_t>(shards_.front()->columns());
  layout_.gated = gated;
  layout_.type = shards_.front()->type();
}

std::vector<Packer> Packer::alike(std::vector<Shards> matrices, bool gated) {
  std::vector<AllShards> shards;
  std::vector<Packer> packers;
  for (Shards& matrix : matrices) {
    AllShards& own = shards.emplace_back();
    for (const auto& shard : matrix) own.push_back(shard.get());
    packers.push_back(Packer(std::move(matrix), gated));
  }
  WeightLayout layout = packers.front().layout_;
  const std::vector<ColumnMap> maps = choose_layout(shards, layout);
  if (!layout.scales.by_rows && std::ranges::all_of(packers, &Packer::bands_share_scales)) layout.scales.pair_shift = 3;
  for (size_t i = 0; i < packers.size(); ++i) {
    packers[i].layout_ = layout;
    packers[i].column_map_ = maps[i % maps.size()];
    packers[i].index_columns();
  }
  return packers;
}

// Whether each band's even rows have the same float scales, and so have its odd ones.
bool Packer::bands_share_scales() const {
  if (layout_.type != WeightType::kFp8 && layout_.type != WeightType::kNvfp4) return false;
  const auto scales_of = [&](int row) {
    const Origin own = origin(layout_.source_row(row));
    return std::pair(own.shard, own.shard->scale_row(own.row));
  };
  for (int row = 0; row < layout_.n; ++row) {
    if (row % kBandRows >= 2 && scales_of(row) != scales_of(row - 2)) return false;
  }
  return true;
}

void Packer::index_columns() {
  span_columns_.assign(layout_.packed_k / layout_.scales.span, -1);
  for (int column = 0; column < layout_.packed_k; ++column) {
    if (column_map_[column] >= 0) span_columns_[column / layout_.scales.span] = column_map_[column];
    code_columns_.push_back(column_map_[column] < 0 ? layout_.k : column_map_[column]);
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

  visit_packed(layout.type, [&](auto traits) {
    for (int pair = 0; pair < kSlabRows / 2; ++pair) {
      const std::span even(codes + 2 * pitch * pair, layout.k + 1);
      uint8_t* odd = even.data() + pitch;
      even.back() = odd[layout.k] = 0;
      traits.pack_codes(even, odd, code_columns_, pair, out, layout.slab_bytes());
    }
  });
}

void Packer::pack_params(int block, uint8_t* out) const {
  const WeightLayout layout = layout_;
  const int rows = std::min(kSlabRows, layout.n - block * kSlabRows);
  Origin origins[kSlabRows];
  for (int row = 0; row < rows; ++row) origins[row] = origin(layout.source_row(block * kSlabRows + row));

  const int spans = kSlabColumns / layout.scales.span;
  const int slab_bytes = layout.slab_bytes();
  const int code_bytes = slab_code_bytes(layout.type);
  visit_packed(layout.type, [&]<typename Type>(Type /*traits*/) {
    for (int span = 0; span < std::ssize(span_columns_); ++span) {
      uint8_t* slab = out + int64_t{span / spans} * slab_bytes;
      if (span % spans == 0) std::memset(slab + code_bytes, 0, slab_bytes - code_bytes);
      const int32_t column = span_columns_[span];
      for (int row = 0; column >= 0 && row < rows; ++row)
        origins[row].shard->pack_params<Type>(origins[row].row, column, {layout.scales, span % spans, row, slab});
    }
  });
}

void Packer::find_bounds(const uint8_t* slabs, int rows, float* bounds) const {
  const ScaleFormat format = layout_.scales;
  const int spans = kSlabColumns / format.span;
  float own[kSlabRows] = {};  // Other threads write to the cache lines of `bounds`.
  visit_packed(layout_.type, [&](auto traits) {
    for (int span = 0; span < std::ssize(span_columns_); ++span) {
      const uint8_t* slab = slabs + int64_t{span / spans} * traits.slab_bytes(format);
      for (int row = 0; row < rows; ++row) {
        const SpanParams params = traits.params(format, slab, span % spans, row);
        for (const float level : {0.0F, traits.kLargestLevel})
          own[row] = std::max(own[row], std::abs(format.weight(level, params)));
      }
    }
  });
  std::ranges::copy(own, bounds);
}

void Packer::copy_row_scales(int block, float* scales) const {
  std::fill_n(scales, kSlabRows, 0);
  for (int row = 0; row < std::min(kSlabRows, layout_.n - block * kSlabRows); ++row) {
    const Origin from = origin(layout_.source_row(block * kSlabRows + row));
    scales[row] = from.shard->row_scale(from.row);
  }
}

void Packer::pack_block(int block, uint8_t* out, float* bounds) const {
  pack_codes(block, out);
  if (layout_.scales.by_rows) {
    copy_row_scales(block, bounds);
  } else {
    pack_params(block, out);
    find_bounds(out, std::min(kSlabRows, layout_.n - block * kSlabRows), bounds);
  }
}

}  // namespace tw
