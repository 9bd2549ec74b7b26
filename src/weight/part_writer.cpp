#include "weight/part_writer.h"

#include "common/util/range.h"
#include "weight/transfer.h"
#include "weight/unpacker.h"

namespace tw {

std::vector<PartWriter> PartWriter::alike(std::vector<Shards> matrices, bool gated) {
  std::vector<PartWriter> writers;
  if (is_dense(matrices.front().front()->type())) {
    for (Shards& shards : matrices) writers.push_back(PartWriter(std::move(shards), gated));
  } else {
    for (Packer& packer : Packer::alike(std::move(matrices), gated)) writers.push_back(PartWriter(std::move(packer)));
  }
  return writers;
}

PartWriter::PartWriter(Packer packer) : part{packer.layout()}, packer_(std::move(packer)) {}

PartWriter::PartWriter(Shards dense, bool gated) : dense_(std::move(dense)) {
  const Shard& first = *dense_.front();
  part.layout = WeightLayout::of_dense(0, static_cast<int32_t>(first.columns()), element_of(first.type()));
  part.layout.gated = gated;
  for (const auto& shard : dense_) part.layout.n += static_cast<int32_t>(shard->rows());
}

uint64_t PartWriter::order() const {
  if (!packer_) return 0;
  const std::vector<int32_t>& map = packer_->column_map();
  const std::string_view bytes(reinterpret_cast<const char*>(map.data()), map.size() * sizeof(int32_t));
  return std::hash<std::string_view>{}(bytes) ^
         (static_cast<uint64_t>(part.layout.n) << 1 | (part.layout.gated ? 1 : 0));
}

void PartWriter::write(const Destination& to, std::vector<SquaredError>* a8_errors) const {
  if (packer_) {
    write_packed(*packer_, to, a8_errors);
  } else {
    write_dense(to);
  }
}

void PartWriter::write_packed(const Packer& packer, const Destination& to, std::vector<SquaredError>* a8_errors) const {
  const WeightLayout& layout = part.layout;
  uint8_t* packed = to.memory + part.offset;
  const auto upload = [&](int64_t offset, const void* from, int64_t bytes) {
    to.context.copy_now(packed + offset, from, bytes, to.stream);
  };
  const int64_t block_bytes = layout.block_bytes();
  const bool direct = to.context.device.type == TW_DEVICE_CPU;
  const int piece = direct ? layout.row_blocks() : blocks_per_piece(layout);
  const std::unique_ptr<uint8_t[]> staging(direct ? nullptr : new uint8_t[piece * block_bytes]);
  std::vector<float> bounds(int64_t{layout.row_blocks()} * kSlabRows);
  std::vector<SquaredError> errors(layout.row_blocks());
  for_each_range(layout.row_blocks(), piece, [&](Range blocks) {
    uint8_t* out = direct ? packed : staging.get();
    to.pool.for_each(blocks.count, [&](int64_t i) {
      const int block = blocks.first + static_cast<int>(i);
      packer.pack_block(block, out + i * block_bytes, &bounds[int64_t{block} * kSlabRows]);
      if (a8_errors == nullptr) return;
      visit_packed(layout.type, [&]<typename Type>(Type /*traits*/) {
        errors[block] =
            Unpacker<Type>{layout, packer.column_map(), bounds.data()}.measure_a8(block, out + i * block_bytes);
      });
    });
    if (!direct) upload(blocks.first * block_bytes, out, blocks.count * block_bytes);
  });
  upload(layout.bounds_offset(), bounds.data(), layout.column_map_offset() - layout.bounds_offset());
  if (layout.gathered)
    upload(layout.column_map_offset(), packer.column_map().data(), layout.bytes() - layout.column_map_offset());
  if (a8_errors != nullptr) a8_errors->insert(a8_errors->end(), errors.begin(), errors.end());
}

void PartWriter::write_dense(const Destination& to) const {
  const int64_t row_bytes = part.dense_row_bytes();
  const int piece = units_per_piece(row_bytes, part.layout.n);
  std::vector<uint8_t> staging(piece * row_bytes);
  uint8_t* next = to.memory + part.offset;
  for (const auto& shard : dense_) {
    for_each_range(static_cast<int>(shard->rows()), piece, [&](Range rows) {
      shard->read_codes(rows.first, rows.count, staging.data(), row_bytes);
      to.context.copy_now(next, staging.data(), rows.count * row_bytes, to.stream);
      next += rows.count * row_bytes;
    });
  }
}

}  // namespace tw
