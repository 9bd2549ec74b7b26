// GGUF's Q4_K. A block of 256 columns has two FP16 units, 12 bytes of their six-bit multiples, and 128 bytes of codes.
#include <cstring>

#include "weight/formats/gguf.h"

namespace tw {
namespace {

constexpr int64_t kBlockColumns = 256;
constexpr int64_t kBlockBytes = 144;
constexpr int64_t kBlockSpans = kBlockColumns / Q4K::kSpan;
constexpr int kMultiplesOffset = 4;
constexpr int kCodesOffset = 16;

Q4K::Stored read_params(const Grid& blocks, int64_t row, int64_t group) {
  const uint8_t* block = blocks.address(row, group / kBlockSpans);
  Q4K::Stored stored{};
  std::memcpy(&stored.scale_unit, block, 2);
  std::memcpy(&stored.minimum_unit, block + 2, 2);
  // The first four spans have a byte for each multiple. The others use those bytes' top two bits, and a nibble.
  const uint8_t* bytes = block + kMultiplesOffset + group % 4;
  const bool is_early = group % kBlockSpans < 4;
  const uint32_t scale = is_early ? bytes[0] & 63 : (bytes[8] & 15) | (bytes[0] >> 6 << 4);
  const uint32_t minimum = is_early ? bytes[4] & 63 : (bytes[8] >> 4) | (bytes[4] >> 6 << 4);
  stored.multiples = scale | minimum << 6;
  return stored;
}

// Each 32 bytes hold one span in their low nibbles, and the next in their high ones.
void read_codes(const Grid& blocks, const CodeWindow& window) {
  static_assert(Q4K::kSpan <= kReadMargin);
  const auto end = ceil_div<int64_t>(window.first_column + window.columns, Q4K::kSpan);
  for (int64_t row = 0; row < window.rows; ++row) {
    for (int64_t span = window.first_column / Q4K::kSpan; span < end; ++span) {
      const uint8_t* block = blocks.address(window.first_row + row, span / kBlockSpans);
      uint64_t words[Q4K::kSpan / 8];
      std::memcpy(words, block + kCodesOffset + span % kBlockSpans / 2 * sizeof words, sizeof words);
      for (uint64_t& word : words) word = word >> (span % 2 * 4) & 0x0F0F0F0F0F0F0F0F;
      std::memcpy(window.out + row * window.pitch + (span * Q4K::kSpan - window.first_column), words, sizeof words);
    }
  }
}

}  // namespace

Checkpoint read_gguf_q4_k(const tw_weight_source& source, const SourceTensors& tensors) {
  const Grid blocks = read_gguf_blocks(source, tensors, kBlockColumns, kBlockBytes);
  Checkpoint c;
  c.own_group_size = Q4K::kSpan;
  c.groups = source.k / Q4K::kSpan;
  c.read_codes = [blocks](const CodeWindow& window) { read_codes(blocks, window); };
  c.blocks = {.type = WeightType::kQ4K,
              .format = Q4K::kFormat,
              .decode = [blocks](int64_t row, int64_t group) { return read_params(blocks, row, group).decoded(); },
              .pack =
                  [blocks](int64_t row, int64_t group, const ParamPlace& to) {
                    Q4K::pack_params(read_params(blocks, row, group), to.span, to.row, to.slab);
                  }};
  return c;
}

}  // namespace tw
