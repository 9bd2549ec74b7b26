#include "support/encoded.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace test {
namespace {

constexpr double kE2m1[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6};
constexpr double kIq4[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
constexpr float kNf4[] = {-1.0F,
                          -0.6961928009986877F,
                          -0.5250730514526367F,
                          -0.39491748809814453F,
                          -0.28444138169288635F,
                          -0.18477343022823334F,
                          -0.09105003625154495F,
                          0.0F,
                          0.07958029955625534F,
                          0.16093020141124725F,
                          0.24611230194568634F,
                          0.33791524171829224F,
                          0.44070982933044434F,
                          0.5626170039176941F,
                          0.7229568362236023F,
                          1.0F};

int draw(int64_t low, int64_t high) { return static_cast<int>(random_between(low, high)); }
double to_f32(double value) { return static_cast<float>(value); }

double e4m3(int byte) {
  const int exponent = byte >> 3 & 15;
  return (byte >= 128 ? -1 : 1) * std::ldexp(byte % 8 + (exponent > 0 ? 8 : 0), std::max(exponent, 1) - 10);
}

// Returns what was stored.
double store(uint8_t* to, double value, Type type) {
  const uint32_t bits = encode(value, type);
  std::memcpy(to, &bits, type == Type::kF32 ? 4 : 2);
  return rounded(value, type);
}

double store_power_of_2(uint8_t& to, double size) {
  to = static_cast<uint8_t>(std::ilogb(size) + 127 + draw(0, 1));
  return std::ldexp(1.0, to - 127);
}

std::vector<int32_t> groups_of_columns(int64_t k, int64_t group_size, bool is_shuffled) {
  std::vector<int32_t> groups(k);
  for (int64_t column = 0; column < k; ++column) {
    groups[column] = static_cast<int32_t>(column / group_size);
    if (is_shuffled) std::swap(groups[column], groups[draw(0, column)]);
  }
  return groups;
}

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

Encoded::Encoded(std::string_view kind, int64_t n, int64_t k, Gain gain)
    : weights(n, k), source(sized<tw_weight_source>({.n = n, .k = k})), gain_(std::move(gain)) {
  const std::pair<std::string_view, std::function<void()>> writers[] = {
      {"mxfp4", [&] { write_fp4(TW_FORMAT_MXFP4); }},
      {"modelopt", [&] { write_fp4(TW_FORMAT_NVFP4); }},
      {"nvfp4", [&] { write_fp4(TW_FORMAT_NVFP4_COMPRESSED_TENSORS); }},
      {"nf4", [&] { write_nf4(false); }},
      {"nested_nf4", [&] { write_nf4(true); }},
      {"fp8_tensor", [&] { write_fp8(n, k, Type::kF32); }},
      {"fp8_rows", [&] { write_fp8(1, k, Type::kBf16); }},
      {"fp8_blocks", [&] { write_fp8(128, 128, Type::kF32); }},
      {"gptq8", [&] { write_int8(TW_FORMAT_GPTQ_V1, 64, true); }},
      {"w8a16", [&] { write_int8(TW_FORMAT_COMPRESSED_TENSORS, 128, true); }},
      {"w8a8", [&] { write_int8(TW_FORMAT_COMPRESSED_TENSORS, k, false); }}};
  for (const auto& [name, write] : writers) {
    if (name == kind) write();
  }
  REQUIRE((source.format != 0 || write_gguf(kind)));
}

int64_t Encoded::file_bytes() const {
  int64_t sum = 0;
  for (const std::vector<uint8_t>& array : arrays) sum += std::ssize(array);
  return sum;
}

const tw_tensor* Encoded::add(tw_dtype type, std::vector<int64_t> shape) {
  int64_t bytes = type.bits / 8;
  for (const int64_t extent : shape) bytes *= extent;
  return tensors_.emplace_back(arrays.emplace_back(bytes).data(), tilewright::kCpu, type, std::move(shape)).get();
}

double Encoded::unit(int64_t row, double rms) const {
  return gain_(row) / std::sqrt(source.k) / rms * random_real(0.5, 1.5) * (draw(0, 7) == 0 ? -1 : 1);
}

bool Encoded::write_gguf(std::string_view kind) {
  const auto* type = std::ranges::find(kGgufTypes, kind, &GgufType::name);
  if (type == std::end(kGgufTypes)) return false;
  const int64_t blocks = source.k / type->columns;
  source.format = type->format;
  source.codes = add(tilewright::kUint8, {source.n, blocks * type->bytes});
  for (int64_t i = 0; i < source.n * blocks; ++i)
    type->write({&arrays[0][i * type->bytes], &weights.values[i * type->columns], unit(i / blocks, type->rms)});
  return true;
}

void Encoded::write_fp4(int32_t format) {
  const bool is_mx = format == TW_FORMAT_MXFP4;
  const int64_t span = is_mx ? 32 : 16;
  source.format = format;
  source.codes = add(tilewright::kUint8,
                     is_mx ? std::vector<int64_t>{source.n, source.k / 32, 16} : std::vector{source.n, source.k / 2});
  source.scales = add(is_mx ? tilewright::kUint8 : tilewright::kFloat8E4m3, {source.n, source.k / span});
  const double size = std::abs(unit(0, 400));
  double global = 1;
  if (!is_mx) {
    source.global_scale = add(tilewright::kFloat32, {});
    global = store(arrays[2].data(), format == TW_FORMAT_NVFP4 ? size : 1 / size, Type::kF32);
  }
  for (int64_t group = 0; group < source.n * source.k / span; ++group) {
    uint8_t& byte = arrays[1][group];
    byte = draw(0, 15) == 0 ? draw(0, 126) : draw(100, 126);
    double scale = to_f32(format == TW_FORMAT_NVFP4 ? e4m3(byte) * global : e4m3(byte) / global);
    if (is_mx) scale = store_power_of_2(byte, unit(group * span / source.k, 3));
    const Block block{&arrays[0][group * span / 2], &weights.values[group * span], 0};
    for (int i = 0; i < span; ++i) block.weights[i] = to_f32(scale * kE2m1[block.field(0, 1, 4, i)]);
  }
}

void Encoded::write_nf4(bool is_nested) {
  const int64_t count = source.n * source.k;
  const int64_t blocks = (count + 63) / 64;
  source.format = TW_FORMAT_NF4;
  source.codes = add(tilewright::kUint8, {count / 2, 1});
  source.scales = add(is_nested ? tilewright::kUint8 : tilewright::kFloat32, {blocks});
  source.levels = add(tilewright::kFloat32, {16});
  std::memcpy(arrays[2].data(), kNf4, sizeof kNf4);
  std::vector<double> levels;
  if (is_nested) {
    source.nested_levels = add(tilewright::kFloat32, {256});
    source.nested_scales = add(tilewright::kFloat32, {(blocks + 255) / 256});
    source.nested_offset = to_f32(std::abs(unit(0, 0.5)));
    for (int i = 0; i < 256; ++i) levels.push_back(store(&arrays[3][4 * i], random_real(-1, 1), Type::kF32));
  }
  double nested = 0;
  double scale = 0;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t block = i / 64;
    if (is_nested && i % (64 * 256) == 0)
      nested = store(&arrays[4][block / 256 * 4], source.nested_offset * random_real(0.2, 0.6), Type::kF32);
    if (is_nested && i % 64 == 0) {
      arrays[1][block] = draw(0, 255);
      scale = to_f32(to_f32(levels[arrays[1][block]] * nested) + source.nested_offset);
    } else if (i % 64 == 0) {
      scale = store(&arrays[1][block * 4], std::abs(unit(i / source.k, 0.5)), Type::kF32);
    }
    const int code = draw(0, 15);
    arrays[0][i / 2] |= i % 2 == 0 ? code * 16 : code;
    weights.values[i] = to_f32(kNf4[code] * scale);
  }
}

void Encoded::write_fp8(int64_t block_rows, int64_t block_columns, Type type) {
  Dense scales((source.n + block_rows - 1) / block_rows, (source.k + block_columns - 1) / block_columns);
  source.format = TW_FORMAT_FP8;
  source.codes = add(tilewright::kFloat8E4m3, {source.n, source.k});
  source.scales = add(dtype_of(type), {scales.rows, scales.columns});
  for (int64_t i = 0; i < std::ssize(scales.values); ++i)
    scales.values[i] = store(&arrays[1][i * dtype_of(type).bits / 8], unit(i / scales.columns * block_rows, 100), type);
  for (int64_t i = 0; i < source.n * source.k; ++i) {
    arrays[0][i] = draw(0, 126) + 128 * draw(0, 1);
    weights.values[i] = to_f32(e4m3(arrays[0][i]) * scales(i / source.k / block_rows, i % source.k / block_columns));
  }
}

// GPTQ comes with act-order, and what is packed with zeros.
void Encoded::write_int8(int32_t format, int64_t group_size, bool is_packed) {
  const bool is_gptq = format == TW_FORMAT_GPTQ_V1;
  const int64_t n = source.n;
  const int64_t k = source.k;
  const int64_t groups = (k + group_size - 1) / group_size;
  const Type type = is_gptq ? Type::kF16 : Type::kBf16;
  const auto shape = [&](int64_t rows, int64_t columns) {
    return is_gptq ? std::vector{columns, rows} : std::vector{rows, columns};
  };
  const auto index = [&](int64_t row, int64_t rows, int64_t column, int64_t columns) {
    return is_gptq ? column * rows + row : row * columns + column;
  };
  source.format = format;
  source.bits = 8;
  source.group_size = group_size;
  source.codes = is_packed ? add(tilewright::kInt32, shape(n, k / 4)) : add(tilewright::kInt8, {n, k});
  source.scales = add(dtype_of(type), shape(n, groups));
  if (is_packed) source.zeros = add(tilewright::kInt32, shape((n + 3) / 4, groups));
  const std::vector<int32_t> group_of = groups_of_columns(k, group_size, is_gptq);
  if (is_gptq) {
    source.group_index = add(tilewright::kInt32, {k});
    std::memcpy(arrays[3].data(), group_of.data(), arrays[3].size());
  }
  for (int64_t row = 0; row < n; ++row) {
    std::vector<std::pair<double, int>> params;
    for (int64_t group = 0; group < groups; ++group) {
      const int zero = is_packed ? draw(90, 170) : 128;
      params.emplace_back(store(&arrays[1][2 * index(row, n, group, groups)], unit(row, 77), type), zero);
      if (is_packed)
        arrays[2][4 * index(row / 4, (n + 3) / 4, group, groups) + row % 4] = zero - static_cast<int>(is_gptq);
    }
    for (int64_t column = 0; column < k; ++column) {
      const int code = draw(0, 255);
      arrays[0][4 * index(row, n, column / 4, k / 4) + column % 4] = is_packed ? code : code - 128;
      const auto [scale, zero] = params[group_of[column]];
      weights(row, column) = to_f32(scale * (code - zero));
    }
  }
}

}  // namespace test
