// The writers of GGUF's blocks.
#include <algorithm>

#include "support/encoded.h"
#include "support/encoding.h"

namespace test {
namespace {

constexpr double kIq4[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

// One GGUF block, which starts as zeros. A writer fills it, and gives its weights.
struct Block {
  uint8_t* bytes;
  double* weights;
  double unit;

  [[nodiscard]] double half(int offset, double value) const { return store(bytes + offset, value, Type::kF16); }

  // Draws element `i` of fields of `bits`. They fill the low bits of `run` bytes first, and then their next ones.
  [[nodiscard]] int field(int offset, int run, int bits, int i) const {
    const int value = draw(0, (1 << bits) - 1);
    const int layer = i / run * bits;
    bytes[offset + layer / 8 * run + i % run] |= value << layer % 8;
    return value;
  }
  [[nodiscard]] int signed_byte(int offset) const {
    const int value = field(offset, 1, 8, 0);
    return value < 128 ? value : value - 256;
  }

  // `span(j)` gives a scale and an addend, and `level(i)` what they apply to.
  void fill(int columns, int span_columns, const auto& span, const auto& level) const {
    for (int j = 0; j < columns / span_columns; ++j) {
      const auto [scale, addend] = span(j);
      for (int i = j * span_columns; i < (j + 1) * span_columns; ++i) weights[i] = to_f32(scale * level(i) + addend);
    }
  }
  void fill_small(double scale, double addend, const auto& level) const {
    fill(32, 32, [&](int) { return std::pair(scale, addend); }, level);
  }
  void fill_with_six_bits(double middle, const auto& level) const {
    const double scale = half(0, unit);
    const double minimum = half(2, unit * middle * random_real(0.7, 1.3));
    fill(
        256, 32,
        [&](int j) {
          const int both[2] = {draw(0, 63), draw(0, 63)};
          for (int which = 0; which < 2; ++which) {
            bytes[4 + 4 * which + j % 4] |= j < 4 ? both[which] : both[which] / 16 * 64;
            if (j >= 4) bytes[8 + j] |= both[which] % 16 << 4 * which;
          }
          return std::pair(scale * both[0], -minimum * both[1]);
        },
        level);
  }
  void fill_with_multiples(double scale, int span_columns, const auto& multiple, const auto& level) const {
    fill(256, span_columns, [&](int j) { return std::pair(scale * multiple(j), 0.0); }, level);
  }
};

struct GgufType {
  std::string_view name;
  int32_t format;
  int columns;
  int bytes;
  double rms;  // Of its weights, in units.
  void (*write)(const Block& b);
};

constexpr GgufType kGgufTypes[] = {
    {"q5_0", TW_FORMAT_GGUF_Q5_0, 32, 22, 9,
     [](const Block& b) {
       b.fill_small(b.half(0, b.unit), 0, [&](int i) { return b.field(6, 16, 4, i) + 16 * b.field(2, 1, 1, i) - 16; });
     }},
    {"q5_1", TW_FORMAT_GGUF_Q5_1, 32, 24, 9,
     [](const Block& b) {
       b.fill_small(b.half(0, b.unit), b.half(2, b.unit * random_real(-20, -10)),
                    [&](int i) { return b.field(8, 16, 4, i) + 16 * b.field(4, 1, 1, i); });
     }},
    {"q8_0", TW_FORMAT_GGUF_Q8_0, 32, 34, 74,
     [](const Block& b) { b.fill_small(b.half(0, b.unit), 0, [&](int i) { return b.signed_byte(2 + i); }); }},
    {"iq4_nl", TW_FORMAT_GGUF_IQ4_NL, 32, 18, 68,
     [](const Block& b) { b.fill_small(b.half(0, b.unit), 0, [&](int i) { return kIq4[b.field(2, 16, 4, i)]; }); }},
    {"gguf_mxfp4", TW_FORMAT_GGUF_MXFP4, 32, 17, 3,
     [](const Block& b) {
       b.fill_small(store_power_of_2(b.bytes[0], b.unit), 0, [&](int i) { return kE2m1[b.field(1, 16, 4, i)]; });
     }},
    {"q2_k", TW_FORMAT_GGUF_Q2_K, 256, 84, 14,
     [](const Block& b) {
       const double units[2] = {b.half(80, b.unit), b.half(82, b.unit * random_real(1, 2))};
       b.fill(
           256, 16, [&](int j) { return std::pair(units[0] * b.field(j, 1, 4, 0), -units[1] * b.field(j, 1, 4, 1)); },
           [&](int i) { return b.field(16, 32, 2, i); });
     }},
    {"q3_k", TW_FORMAT_GGUF_Q3_K, 256, 110, 43,
     [](const Block& b) {
       b.fill_with_multiples(
           b.half(108, b.unit), 16, [&](int j) { return b.field(96, 8, 4, j) + 16 * b.field(104, 4, 2, j) - 32; },
           [&](int i) { return b.field(32, 32, 2, i) + 4 * b.field(0, 32, 1, i) - 4; });
     }},
    {"q4_k", TW_FORMAT_GGUF_Q4_K, 256, 144, 260,
     [](const Block& b) { b.fill_with_six_bits(7.5, [&](int i) { return b.field(16, 32, 4, i); }); }},
    {"q5_k", TW_FORMAT_GGUF_Q5_K, 256, 176, 530,
     [](const Block& b) {
       b.fill_with_six_bits(15.5, [&](int i) { return b.field(48, 32, 4, i) + 16 * b.field(16, 32, 1, i); });
     }},
    {"q6_k", TW_FORMAT_GGUF_Q6_K, 256, 210, 1370,
     [](const Block& b) {
       b.fill_with_multiples(
           b.half(208, b.unit), 16, [&](int j) { return b.signed_byte(192 + j); },
           [&](int i) { return b.field(0, 64, 4, i) + 16 * b.field(128, 32, 2, i) - 32; });
     }},
    {"iq4_xs", TW_FORMAT_GGUF_IQ4_XS, 256, 136, 1260, [](const Block& b) {
       b.fill_with_multiples(
           b.half(0, b.unit), 32, [&](int j) { return b.field(4, 1, 4, j) + 16 * b.field(2, 1, 2, j) - 32; },
           [&](int i) { return kIq4[b.field(8, 16, 4, i)]; });
     }}};

}  // namespace

bool Encoded::write_gguf(std::string_view kind) {
  const auto* type = std::ranges::find(kGgufTypes, kind, &GgufType::name);
  if (type == std::end(kGgufTypes)) return false;
  const int64_t blocks = source.k / type->columns;
  source.format = type->format;
  source.codes = add(tilewright::kUint8, {source.n, blocks * type->bytes});
  for (int64_t i = 0; i < source.n * blocks; ++i)
    type->write({&arrays[0][i * type->bytes], &weights.values[i * type->columns], unit(i / blocks, type->rms)});
  if (kind != "q8_0") return true;
  byte_group = 32;
  byte_scales = byte_zeros = weights;
  std::ranges::fill(byte_zeros.values, 128);
  for (int64_t i = 0; i < source.n * source.k; ++i)
    byte_scales.values[i] = decode(arrays[0][i / 32 * 34] + 256 * arrays[0][i / 32 * 34 + 1], Type::kF16);
  return true;
}

}  // namespace test
