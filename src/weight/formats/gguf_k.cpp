// GGUF's types with blocks of 256 columns: the K-quants and IQ4_XS. k_scales.h explains their scales.
#include "weight/formats/gguf.h"

namespace tw {
namespace {

constexpr int kColumns = 256;

uint16_t unit_at(const uint8_t* block, int offset) { return Grid{block + offset}.at<uint16_t>(0, 0); }

// `code` and `params` take a block, and a column or a span in it.
template <typename Type, typename Code, typename Params>
Checkpoint read_blocks(const tw_weight_source& source, const SourceTensors& tensors, WeightType type, int bytes,
                       const Code& code, Params params) {
  constexpr int kSpans = kColumns / Type::kFormat.span;
  const Grid blocks = read_gguf_blocks(source, tensors, kColumns, bytes);
  Checkpoint c = with_gguf_codes<kColumns>(type, blocks, code);
  take_blocks<Type>(c, source, [=](int64_t row, int64_t span) -> KParams {
    return params(blocks.address(row, span / kSpans), span % kSpans);
  });
  return c;
}

// Q4_K's and Q5_K's. The first four spans have a byte for each multiple. The others use those bytes' top two bits, and
// a nibble.
KParams six_bit_params(const uint8_t* block, unsigned span) {
  const uint8_t* bytes = block + 4 + span % 4;
  return {unit_at(block, 0), span < 4 ? bytes[0] & 63 : (bytes[8] & 15) | (bytes[0] >> 6 << 4), unit_at(block, 2),
          span < 4 ? bytes[4] & 63 : (bytes[8] >> 4) | (bytes[4] >> 6 << 4)};
}

}  // namespace

Checkpoint read_gguf_q2_k(const tw_weight_source& source, const SourceTensors& tensors) {
  return read_blocks<Q2K>(
      source, tensors, WeightType::kQ2K, 84,
      [](const uint8_t* block, unsigned i) { return field<16, 32, 2>(block, i); },
      [](const uint8_t* block, unsigned j) {
        return KParams{unit_at(block, 80), block[j] & 15, unit_at(block, 82), block[j] >> 4};
      });
}

Checkpoint read_gguf_q3_k(const tw_weight_source& source, const SourceTensors& tensors) {
  return read_blocks<Q3K>(
      source, tensors, WeightType::kQ3K, 110,
      [](const uint8_t* block, unsigned i) { return field<32, 32, 2>(block, i) + 4 * field<0, 32, 1>(block, i); },
      [](const uint8_t* block, unsigned j) {
        return KParams{unit_at(block, 108), field<96, 8, 4>(block, j) + 16 * field<104, 4, 2>(block, j) - 32};
      });
}

Checkpoint read_gguf_q4_k(const tw_weight_source& source, const SourceTensors& tensors) {
  return read_blocks<Q4K>(
      source, tensors, WeightType::kQ4K, 144,
      [](const uint8_t* block, unsigned i) { return field<16, 32, 4>(block, i); }, six_bit_params);
}

Checkpoint read_gguf_q5_k(const tw_weight_source& source, const SourceTensors& tensors) {
  return read_blocks<Q5K>(
      source, tensors, WeightType::kQ5K, 176,
      [](const uint8_t* block, unsigned i) { return field<48, 32, 4>(block, i) + 16 * field<16, 32, 1>(block, i); },
      six_bit_params);
}

Checkpoint read_gguf_q6_k(const tw_weight_source& source, const SourceTensors& tensors) {
  return read_blocks<Q6K>(
      source, tensors, WeightType::kQ6K, 210,
      [](const uint8_t* block, unsigned i) { return field<0, 64, 4>(block, i) + 16 * field<128, 32, 2>(block, i); },
      [](const uint8_t* block, unsigned j) { return KParams{unit_at(block, 208), (block[192 + j] ^ 128) - 128}; });
}

Checkpoint read_gguf_iq4_xs(const tw_weight_source& source, const SourceTensors& tensors) {
  return read_blocks<Iq4Xs>(
      source, tensors, WeightType::kIq4Xs, 136,
      [](const uint8_t* block, unsigned i) { return field<8, 16, 4>(block, i); },
      [](const uint8_t* block, unsigned j) {
        return KParams{unit_at(block, 0), field<4, 1, 4>(block, j) + 16 * field<2, 1, 2>(block, j) - 32};
      });
}

}  // namespace tw
