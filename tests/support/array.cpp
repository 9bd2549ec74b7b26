#include "support/array.h"

#include <algorithm>
#include <cstring>
#include <optional>

namespace test {
namespace {

constexpr uint8_t kPoison = 0xFF;
constexpr int64_t kGuardBytes = 4096;

std::optional<Type> float_type(tw_dtype dtype) {
  if (dtype.code == TW_TYPE_BFLOAT) return Type::kBf16;
  if (dtype.code != TW_TYPE_FLOAT) return std::nullopt;
  return dtype.bits == 16 ? Type::kF16 : Type::kF32;
}

uint64_t to_bits(double value, tw_dtype dtype) {
  if (const std::optional<Type> type = float_type(dtype)) return encode(value, *type);
  return dtype.code == TW_TYPE_FLOAT8_E4M3 ? encode_float8(value, dtype) : static_cast<int64_t>(value);
}

double from_bits(uint64_t bits, tw_dtype dtype) {
  if (const std::optional<Type> type = float_type(dtype)) return decode(static_cast<uint32_t>(bits), *type);
  if (dtype.code == TW_TYPE_FLOAT8_E4M3)
    return bits % 128 == 127 ? NAN : decode_float8(static_cast<uint8_t>(bits), dtype);
  const bool negative = dtype.code == TW_TYPE_INT && dtype.bits == 8 && bits >= 128;
  return static_cast<double>(bits) - (negative ? 256 : 0);
}

}  // namespace

Array::Geometry::Geometry(tw_dtype dtype, const std::vector<int64_t>& shape, const Placement& placement)
    : element_size(dtype.bits / 8), batch_rows(shape.size() > 1 ? shape[shape.size() - 2] : 1), columns(shape.back()) {
  const int64_t batches = shape.size() == 3 ? shape.front() : 1;
  rows = batches * batch_rows;
  const int64_t lines = placement.transposed ? columns : batch_rows;
  const int64_t line = (placement.transposed ? batch_rows : columns) * placement.step + placement.padding;
  const int64_t pitch = placement.batches_in_rows ? batches * line : line;
  batch_stride = placement.batches_in_rows ? line : lines * line + placement.batch_padding;
  row_stride = placement.transposed ? placement.step : pitch;
  column_stride = placement.transposed ? pitch : placement.step;
  first_byte = kGuardBytes + placement.offset * element_size;
  bytes = first_byte + batches * (lines * line + placement.batch_padding) * element_size + kGuardBytes;
  const auto reverse = [&](int64_t& stride, int64_t extent) {
    first_byte += (extent - 1) * stride * element_size;
    stride = -stride;
  };
  if (placement.rows_reversed) reverse(row_stride, batch_rows);
  if (placement.batches_reversed) reverse(batch_stride, batches);
}

Array::Array(tw_dtype dtype, const std::vector<int64_t>& shape, const Placement& placement)
    : geometry_(dtype, shape, placement),
      memory_(tilewright::allocate(context(), geometry_.bytes)),
      tensor_(static_cast<uint8_t*>(memory_.get()) + geometry_.first_byte, backend().device, dtype, shape,
              geometry_.strides(shape.size())) {
  poison();
}

Array::Array(Type type, const Dense& values, const Placement& placement)
    : Array(dtype_of(type), {values.rows, values.columns}, placement) {
  write(values);
}

void Array::poison() {
  bytes_.assign(geometry_.bytes, kPoison);
  copy(memory_.get(), bytes_.data(), bytes_.size());
}

void Array::write(const Dense& values) {
  for (int64_t row = 0; row < geometry_.rows; ++row) {
    for (int64_t column = 0; column < geometry_.columns; ++column) {
      const uint64_t bits = to_bits(values(row, column), tensor()->dtype);
      std::memcpy(&bytes_[geometry_.byte(row, column)], &bits, geometry_.element_size);
    }
  }
  copy(memory_.get(), bytes_.data(), bytes_.size());
}

std::vector<uint8_t> Array::download() const {
  std::vector<uint8_t> bytes(geometry_.bytes);
  copy(bytes.data(), memory_.get(), bytes.size());
  return bytes;
}

Dense Array::read() const {
  std::vector<uint8_t> bytes = download();
  Dense values(geometry_.rows, geometry_.columns);
  for (int64_t row = 0; row < values.rows; ++row) {
    for (int64_t column = 0; column < values.columns; ++column) {
      uint64_t bits = 0;
      std::memcpy(&bits, &bytes[geometry_.byte(row, column)], geometry_.element_size);
      values(row, column) = from_bits(bits, tensor()->dtype);
    }
  }
  check_guards(std::move(bytes));
  return values;
}

void Array::check_guards() const { check_guards(download()); }

void Array::check_guards(std::vector<uint8_t> bytes) const {
  const int64_t run = geometry_.column_stride == 1 ? geometry_.columns : 1;
  for (int64_t row = 0; row < geometry_.rows; ++row) {
    for (int64_t column = 0; column < geometry_.columns; column += run) {
      std::memset(&bytes[geometry_.byte(row, column)], kPoison, run * geometry_.element_size);
    }
  }
  const int64_t bytes_written_outside = std::ssize(bytes) - std::ranges::count(bytes, kPoison);
  CHECK(bytes_written_outside == 0);
}

}  // namespace test
