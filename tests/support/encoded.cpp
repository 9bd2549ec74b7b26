#include "support/encoded.h"

#include <algorithm>

#include "support/encoding.h"
#include "support/nf4_levels.h"

namespace test {
namespace {

double e4m3(int byte) {
  const int exponent = byte >> 3 & 15;
  return (byte >= 128 ? -1 : 1) * std::ldexp(byte % 8 + (exponent > 0 ? 8 : 0), std::max(exponent, 1) - 10);
}

std::vector<int32_t> groups_of_columns(int64_t k, int64_t group_size, bool is_shuffled) {
  std::vector<int32_t> groups(k);
  for (int64_t column = 0; column < k; ++column) {
    groups[column] = static_cast<int32_t>(column / group_size);
    if (is_shuffled) std::swap(groups[column], groups[draw(0, column)]);
  }
  return groups;
}

// GPTQ stores its matrices transposed.
struct Order {
  bool is_transposed;

  [[nodiscard]] std::vector<int64_t> shape(int64_t rows, int64_t columns) const {
    return is_transposed ? std::vector{columns, rows} : std::vector{rows, columns};
  }
  [[nodiscard]] int64_t index(int64_t row, int64_t rows, int64_t column, int64_t columns) const {
    return is_transposed ? column * rows + row : row * columns + column;
  }
};

}  // namespace

Encoded::Encoded(std::string_view kind, int64_t n, int64_t k, Gain gain)
    : weights(n, k), source(sized<tw_weight_source>({.n = n, .k = k})), gain_(std::move(gain)) {
  const std::pair<std::string_view, std::function<void()>> writers[] = {
      {"f16", [&] { write_dense(Type::kF16); }},
      {"bf16", [&] { write_dense(Type::kBf16); }},
      {"f32", [&] { write_dense(Type::kF32); }},
      {"int4", [&] { write_int4({n, k, 128, Type::kF16, Zeros::kInteger}); }},
      {"int4_offsets", [&] { write_int4({n, k, 32, Type::kF32, Zeros::kOffset}); }},
      {"int4_float_zeros", [&] { write_int4({n, k, 16, Type::kBf16, Zeros::kFloat, true}); }},
      {"mxfp4", [&] { write_fp4(TW_FORMAT_MXFP4); }},
      {"modelopt", [&] { write_fp4(TW_FORMAT_NVFP4); }},
      {"nvfp4", [&] { write_fp4(TW_FORMAT_NVFP4_COMPRESSED_TENSORS); }},
      {"nf4", [&] { write_nf4(false); }},
      {"nested_nf4", [&] { write_nf4(true); }},
      {"fp8_tensor", [&] { write_fp8(n, k, Type::kF32); }},
      {"fp8_rows", [&] { write_fp8(1, k, Type::kBf16); }},
      {"fp8_wide_rows", [&] { write_fp8(1, k, Type::kF32); }},
      {"fp8_bf16_blocks", [&] { write_fp8(128, 128, Type::kBf16); }},
      {"fp8_blocks", [&] { write_fp8(128, 128, Type::kF32); }},
      {"gptq8", [&] { write_int8(TW_FORMAT_GPTQ_V1, 64, true, Type::kF16); }},
      {"w8a16", [&] { write_int8(TW_FORMAT_COMPRESSED_TENSORS, 128, true, Type::kBf16); }},
      {"w8a8", [&] { write_int8(TW_FORMAT_COMPRESSED_TENSORS, k, false, Type::kBf16); }},
      {"wide_w8a8", [&] { write_int8(TW_FORMAT_COMPRESSED_TENSORS, k, false, Type::kF32); }},
      {"w8a8_tensor", [&] { write_int8(TW_FORMAT_COMPRESSED_TENSORS, -1, false, Type::kF32); }},
      {"w8a16_rows", [&] { write_int8(TW_FORMAT_COMPRESSED_TENSORS, k, true, Type::kF16); }}};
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

void Encoded::write_dense(Type type) {
  source.format = TW_FORMAT_DENSE;
  source.codes = add(dtype_of(type), {source.n, source.k});
  weights = random_dense(source.n, source.k, type, gain_(0) / std::sqrt(source.k));
  for (int64_t i = 0; i < source.n * source.k; ++i)
    store(&arrays[0][i * dtype_of(type).bits / 8], weights.values[i], type);
}

void Encoded::write_int4(const QuantizedSpec& spec) {
  const Quantized q(spec);
  int4_ = std::make_unique<Checkpoint>(q, TW_FORMAT_CODES);
  source = int4_->source;
  weights = q.weights();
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
    for (int64_t i = group * span; i < (group + 1) * span; ++i) {
      const int code = draw(0, 15);
      arrays[0][i / 2] |= i % 2 == 0 ? code : code * 16;
      weights.values[i] = to_f32(scale * kE2m1[code]);
    }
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

// GPTQ comes with act-order, and what is packed with zeros. A `group_size` of -1 asks for one scale in all.
void Encoded::write_int8(int32_t format, int64_t group_size, bool is_packed, Type type) {
  const bool is_uniform = group_size == -1;
  if (is_uniform) group_size = source.k;
  const bool is_gptq = format == TW_FORMAT_GPTQ_V1;
  const int64_t n = source.n;
  const int64_t k = source.k;
  const int64_t groups = (k + group_size - 1) / group_size;
  const int64_t words = (k + 3) / 4;
  const int stored_less = is_packed ? 0 : 128;
  byte_group = is_gptq ? 0 : group_size;
  byte_scales = byte_zeros = weights;
  const Order order{is_gptq};
  source.format = format;
  source.bits = 8;
  source.group_size = group_size;
  source.codes = is_packed ? add(tilewright::kInt32, order.shape(n, words)) : add(tilewright::kInt8, {n, k});
  source.scales = add(dtype_of(type), order.shape(is_uniform ? 1 : n, groups));
  if (is_packed) source.zeros = add(tilewright::kInt32, order.shape((n + 3) / 4, groups));
  const std::vector<int32_t> group_of = groups_of_columns(k, group_size, is_gptq);
  if (is_gptq) {
    source.group_index = add(tilewright::kInt32, {k});
    std::memcpy(arrays[3].data(), group_of.data(), arrays[3].size());
  }
  for (int64_t row = 0; row < n; ++row) {
    std::vector<std::pair<double, int>> params;
    for (int64_t group = 0; group < groups; ++group) {
      const int zero = is_packed ? draw(90, 170) : 128;
      const int64_t byte = dtype_of(type).bits / 8 * order.index(row, n, group, groups);
      params.emplace_back(is_uniform && row > 0 ? byte_scales(0, 0) : store(&arrays[1][byte], unit(row, 77), type),
                          zero);
      if (is_packed)
        arrays[2][4 * order.index(row / 4, (n + 3) / 4, group, groups) + row % 4] = zero - static_cast<int>(is_gptq);
    }
    for (int64_t column = 0; column < k; ++column) {
      const int code = draw(0, 255);
      const int64_t byte = is_packed ? 4 * order.index(row, n, column / 4, words) + column % 4 : row * k + column;
      arrays[0][byte] = code - stored_less;
      const auto [scale, zero] = params[group_of[column]];
      weights(row, column) = to_f32(scale * (code - zero));
      byte_scales(row, column) = scale;
      byte_zeros(row, column) = zero;
    }
  }
}

}  // namespace test
