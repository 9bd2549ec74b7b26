// GGUF's types with blocks of 32 columns. A block has one scale, in some types an offset, and then its codes.
#include "weight/formats/gguf.h"

namespace tw {
namespace {

constexpr int kColumns = 32;

Grid from_byte(const Grid& blocks, int64_t offset) {
  return {blocks.data + offset, blocks.row_step, blocks.column_step};
}

// Both are FP16. Without offsets, codes count from `zero`.
Checkpoint with_scales(Checkpoint c, const tw_weight_source& source, const Grid& blocks, bool has_offsets, int zero) {
  c.own_group_size = kColumns;
  c.groups = source.k / kColumns;
  c.scales = {blocks, ValueType::kF16};
  c.common_zero = has_offsets ? 0 : zero;
  if (has_offsets) {
    c.extra = Extra::kOffset;
    c.extras = {from_byte(blocks, 2), ValueType::kF16};
  }
  return c;
}

Checkpoint read_nibbles(const tw_weight_source& source, const SourceTensors& tensors, WeightType type,
                        bool has_offsets) {
  const int64_t header = has_offsets ? 4 : 2;
  const Grid blocks = read_gguf_blocks(source, tensors, kColumns, header + 16);
  const auto read_codes = [codes = from_byte(blocks, header)](const CodeWindow& window) {
    read_split_nibbles(codes, window);
  };
  return with_scales({type, read_codes}, source, blocks, has_offsets, type == WeightType::kInt4 ? 8 : 0);
}

template <int kHeader>
Checkpoint read_fives(const tw_weight_source& source, const SourceTensors& tensors) {
  const Grid blocks = read_gguf_blocks(source, tensors, kColumns, kHeader + 20);
  const auto code = [](const uint8_t* block, unsigned i) {
    return field<kHeader + 4, 16, 4>(block, i) + 16 * field<kHeader, 1, 1>(block, i);
  };
  return with_scales(with_gguf_codes<kColumns>(WeightType::kInt5, blocks, code), source, blocks, kHeader == 4, 16);
}

}  // namespace

Checkpoint read_gguf_q4_0(const tw_weight_source& source, const SourceTensors& tensors) {
  return read_nibbles(source, tensors, WeightType::kInt4, false);
}

Checkpoint read_gguf_q4_1(const tw_weight_source& source, const SourceTensors& tensors) {
  return read_nibbles(source, tensors, WeightType::kInt4, true);
}

Checkpoint read_gguf_iq4_nl(const tw_weight_source& source, const SourceTensors& tensors) {
  return read_nibbles(source, tensors, WeightType::kIq4Nl, false);
}

Checkpoint read_gguf_q5_0(const tw_weight_source& source, const SourceTensors& tensors) {
  return read_fives<2>(source, tensors);
}

Checkpoint read_gguf_q5_1(const tw_weight_source& source, const SourceTensors& tensors) {
  return read_fives<4>(source, tensors);
}

Checkpoint read_gguf_q8_0(const tw_weight_source& source, const SourceTensors& tensors) {
  const Grid blocks = read_gguf_blocks(source, tensors, kColumns, 34);
  const auto code = [](const uint8_t* block, unsigned i) { return block[2 + i] ^ 128; };
  return with_scales(with_gguf_codes<kColumns>(WeightType::kInt8, blocks, code), source, blocks, false, 128);
}

Checkpoint read_gguf_mxfp4(const tw_weight_source& source, const SourceTensors& tensors) {
  const Grid blocks = read_gguf_blocks(source, tensors, kColumns, 17);
  Checkpoint c = with_gguf_codes<kColumns>(WeightType::kMxfp4, blocks, [](const uint8_t* block, unsigned i) {
    const int code = field<1, 16, 4>(block, i);
    return code == 8 ? 0 : code;  // GGUF has no negative zero.
  });
  take_blocks<Mxfp4>(c, source, [blocks](int64_t row, int64_t span) { return blocks.at<uint8_t>(row, span); });
  return c;
}

}  // namespace tw
