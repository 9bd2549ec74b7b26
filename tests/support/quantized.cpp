#include "support/quantized.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace test {
namespace {

using tilewright::kInt32;
using tilewright::kUint8;

// Packs each row into units whose nibble i holds the column order[i] of its piece of the row.
Dense pack_rows(const Dense& values, const std::vector<int>& order = {0, 1, 2, 3, 4, 5, 6, 7}) {
  const int64_t size = std::ssize(order);
  Dense units(values.rows, (values.columns + size - 1) / size);
  for (int64_t row = 0; row < units.rows; ++row) {
    for (int64_t unit = 0; unit < units.columns; ++unit) {
      for (int i = 0; i < size; ++i) {
        const int64_t column = unit * size + order[i];
        if (column < values.columns) units(row, unit) += values(row, column) * (1 << (4 * i));
      }
    }
  }
  return units;
}

}  // namespace

Dense transposed(const Dense& matrix) {
  Dense result(matrix.columns, matrix.rows);
  for (int64_t i = 0; i < matrix.rows; ++i) {
    for (int64_t j = 0; j < matrix.columns; ++j) result(j, i) = matrix(i, j);
  }
  return result;
}

Quantized::Quantized(const QuantizedSpec& spec) : QuantizedSpec(spec), codes(n, k) {
  for (int64_t column = 0; column < k; ++column) {
    group_of.push_back(static_cast<int32_t>(group_size < 0 ? 0 : column / group_size));
  }
  scales = zero_points = offsets = Dense(n, group_of.back() + 1);
  if (act_order) std::ranges::shuffle(group_of, random());
  for (double& code : codes.values) code = static_cast<double>(random()() % 16);
  for (size_t i = 0; i < scales.values.size(); ++i) {
    const double sign = random_between(0, 1) == 0 ? -1 : 1;
    scales.values[i] = rounded(sign * gain * random_real(0.1, 0.3) / std::sqrt(k), scale_type);
    switch (zeros) {
      case Zeros::kSymmetric: zero_points.values[i] = 8; break;
      case Zeros::kInteger: zero_points.values[i] = static_cast<double>(random_between(0, 15)); break;
      case Zeros::kFloat: zero_points.values[i] = rounded(random_real(4, 12), scale_type); break;
      case Zeros::kOffset: offsets.values[i] = rounded(-scales.values[i] * random_real(4, 12), scale_type); break;
    }
  }
}

Dense Quantized::weights() const {
  Dense result(n, k);
  for (int64_t row = 0; row < n; ++row) {
    for (int64_t column = 0; column < k; ++column) {
      const int64_t group = group_of[column];
      const auto steps = static_cast<float>(codes(row, column) - zero_points(row, group));
      result(row, column) = static_cast<float>(scales(row, group) * steps + offsets(row, group));
    }
  }
  return result;
}

const tw_tensor* Checkpoint::integers(const Dense& values, tw_dtype dtype, std::vector<int64_t> shape) {
  const size_t size = dtype.bits / 8;
  std::vector<uint8_t>& bytes = storage_.emplace_back(values.values.size() * size);
  for (size_t i = 0; i < values.values.size(); ++i) {
    const auto bits = static_cast<int64_t>(values.values[i]);
    std::memcpy(&bytes[i * size], &bits, size);
  }
  if (shape.empty()) shape = {values.rows, values.columns};
  return tensors_.emplace_back(bytes.data(), tilewright::kCpu, dtype, shape).get();
}

const tw_tensor* Checkpoint::floats(const Dense& values, Type type, std::vector<int64_t> shape) {
  Dense bits = values;
  for (double& value : bits.values) value = encode(value, type);
  return integers(bits, dtype_of(type), std::move(shape));
}

Checkpoint::Checkpoint(const Quantized& q, int32_t format)
    : source(sized<tw_weight_source>({.format = format, .n = q.n, .k = q.k, .group_size = q.group_size})) {
  switch (format) {
    case TW_FORMAT_CODES: write_codes(q); break;
    case TW_FORMAT_GPTQ_V1:
    case TW_FORMAT_GPTQ_V2: write_gptq(q); break;
    case TW_FORMAT_AWQ: write_awq(q); break;
    case TW_FORMAT_COMPRESSED_TENSORS: write_compressed_tensors(q); break;
    case TW_FORMAT_ONNX: write_onnx(q); break;
    default: write_gguf(q);
  }
  if (q.act_order) {
    Dense index(1, q.k);
    std::ranges::copy(q.group_of, index.values.begin());
    source.group_index = integers(index, kInt32, {q.k});
  }
}

void Checkpoint::write_codes(const Quantized& q) {
  source.codes = integers(q.codes, kUint8);
  source.scales = floats(q.scales, q.scale_type);
  if (q.zeros == Zeros::kInteger) source.zeros = integers(q.zero_points, kUint8);
  if (q.zeros == Zeros::kFloat) source.zeros = floats(q.zero_points, q.scale_type);
  if (q.zeros == Zeros::kOffset) source.offsets = floats(q.offsets, q.scale_type);
}

void Checkpoint::write_gptq(const Quantized& q) {
  source.codes = integers(transposed(pack_rows(q.codes)), kInt32);
  source.scales = floats(transposed(q.scales), q.scale_type);
  Dense words = pack_rows(transposed(q.zero_points));
  if (source.format == TW_FORMAT_GPTQ_V1) {
    source.gptq_writer = TW_GPTQ_WRITER_GPTQMODEL;
    for (double& word : words.values) word -= 0x11111111;
  }
  source.zeros = integers(words, kInt32);
}

void Checkpoint::write_awq(const Quantized& q) {
  const std::vector<int> order = {0, 2, 4, 6, 1, 3, 5, 7};
  source.codes = integers(pack_rows(transposed(q.codes), order), kInt32);
  source.scales = floats(transposed(q.scales), q.scale_type);
  source.zeros = integers(pack_rows(transposed(q.zero_points), order), kInt32);
}

void Checkpoint::write_compressed_tensors(const Quantized& q) {
  source.codes = integers(pack_rows(q.codes), kInt32);
  source.scales = floats(q.scales, q.scale_type);
  if (q.zeros == Zeros::kInteger) source.zeros = integers(transposed(pack_rows(transposed(q.zero_points))), kInt32);
}

void Checkpoint::write_onnx(const Quantized& q) {
  const int64_t groups = q.scales.columns;
  Dense padded(q.n, groups * q.group_size);
  for (int64_t row = 0; row < q.n; ++row) std::copy_n(&q.codes.values[row * q.k], q.k, &padded(row, 0));
  source.codes = integers(pack_rows(padded, {0, 1}), kUint8, {q.n, groups, q.group_size / 2});
  source.scales = floats(q.scales, q.scale_type, {q.n * groups});
  source.group_size = 0;
  if (q.zeros == Zeros::kInteger) source.zeros = integers(pack_rows(q.zero_points, {0, 1}), kUint8);
  if (q.zeros == Zeros::kFloat) source.zeros = floats(q.zero_points, q.scale_type);
}

void Checkpoint::write_gguf(const Quantized& q) {
  const bool has_offsets = source.format == TW_FORMAT_GGUF_Q4_1;
  Dense bytes;
  const auto append_half = [&](double value) {
    const uint32_t bits = encode(value, Type::kF16);
    bytes.values.push_back(bits & 0xFF);
    bytes.values.push_back(bits >> 8);
  };
  for (int64_t row = 0; row < q.n; ++row) {
    for (int64_t block = 0; block < q.k / 32; ++block) {
      append_half(q.scales(row, block));
      if (has_offsets) append_half(q.offsets(row, block));
      for (int64_t i = 32 * block; i < 32 * block + 16; ++i)
        bytes.values.push_back(q.codes(row, i) + 16 * q.codes(row, i + 16));
    }
  }
  source.codes = integers(bytes, kUint8, {q.n, std::ssize(bytes.values) / q.n});
  source.group_size = 0;
}

tilewright::Weight concatenate(const std::vector<const tw_weight_source*>& sources, uint32_t flags) {
  return tilewright::create_weight(
      context(),
      sized<tw_weight_attrs>({.flags = flags, .sources = sources.data(), .source_count = std::ssize(sources)}));
}

Dense dequantize(const tw_weight* weight, int32_t compute, const tw_ortho* ortho, float alpha) {
  const tw_weight_info info = tilewright::info(weight);
  std::vector<float> values(info.n * info.k, NAN);
  const tilewright::Tensor factor(&alpha, tilewright::kCpu, tilewright::kFloat32, {});
  const auto attrs = sized<tw_dequantize_attrs>(
      {.compute = compute, .ortho = ortho, .ortho_alpha = ortho != nullptr ? factor.get() : nullptr});
  tilewright::call(tw_weight_dequantize, weight, &attrs,
                   tilewright::Tensor(values.data(), tilewright::kCpu, tilewright::kFloat32, {info.n, info.k}).get());
  Dense result(info.n, info.k);
  std::ranges::copy(values, result.values.begin());
  return result;
}

}  // namespace test
