// GGUF's Q4_0 and Q4_1, which are INT4 in groups of 32. A block has an FP16 scale, in Q4_1 an FP16 offset, and 16 bytes
// of codes.
#include "weight/formats/gguf.h"

namespace tw {
namespace {

Checkpoint read_q4(const tw_weight_source& source, const SourceTensors& tensors, bool has_offsets) {
  const int64_t header = has_offsets ? 4 : 2;
  const Grid blocks = read_gguf_blocks(source, tensors, 32, header + 16);
  const auto field = [&](int64_t offset) { return Grid{blocks.data + offset, blocks.row_step, blocks.column_step}; };
  Checkpoint c;
  c.own_group_size = 32;
  c.groups = source.k / 32;
  c.read_codes = [codes = field(header)](const CodeWindow& window) { read_split_nibbles(codes, window); };
  c.scales = {field(0), ValueType::kF16};
  if (has_offsets) {
    c.extra = Extra::kOffset;
    c.extras = {field(2), ValueType::kF16};
    c.common_zero = 0;
  }
  return c;
}

}  // namespace

Checkpoint read_gguf_q4_0(const tw_weight_source& source, const SourceTensors& tensors) {
  return read_q4(source, tensors, false);
}

Checkpoint read_gguf_q4_1(const tw_weight_source& source, const SourceTensors& tensors) {
  return read_q4(source, tensors, true);
}

}  // namespace tw
