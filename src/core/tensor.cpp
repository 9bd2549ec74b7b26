#include "core/tensor.h"

#include <algorithm>
#include <cstdlib>
#include <span>

#include "core/cpu_memory.h"
#include "core/structs.h"

namespace tw {
namespace {

constexpr int32_t kPinnedHost = 3;  // DLPack's kDLCUDAHost and kDLCUDAManaged.
constexpr int32_t kManaged = 13;
constexpr int64_t kLargestBytes = int64_t{1} << 60;

std::string list_text(std::span<const int64_t> values) {
  std::string out = "[";
  for (const int64_t value : values) out += text(out.size() > 1 ? ", " : "", value);
  return out + "]";
}

// Nothing for a code that this version lacks.
std::optional<std::string> type_name(tw_dtype dtype) {
  switch (dtype.code) {
    case TW_TYPE_INT: return text("int", dtype.bits);
    case TW_TYPE_UINT: return text("uint", dtype.bits);
    case TW_TYPE_FLOAT: return text("float", dtype.bits);
    case TW_TYPE_BFLOAT: return text("bfloat", dtype.bits);
    case TW_TYPE_BOOL: return text("bool", dtype.bits);
    case TW_TYPE_FLOAT8_E4M3: return text("float", dtype.bits, "_e4m3fn");
    case TW_TYPE_FLOAT8_E5M2: return text("float", dtype.bits, "_e5m2");
    default: return std::nullopt;
  }
}

std::string type_text(tw_dtype dtype) {
  return type_name(dtype).value_or(text("code ", dtype.code, " of ", dtype.bits, " bits"));
}

tw_status wrong_type_status(tw_dtype dtype) { return type_name(dtype) ? TW_ERROR_INVALID : TW_ERROR_UNSUPPORTED; }

bool multiply_within_limit(int64_t a, int64_t b, int64_t& product) {
  return !__builtin_mul_overflow(a, b, &product) && product <= kLargestBytes && product >= -kLargestBytes;
}

// An extent of 0 does not excuse the others, since operations multiply any of them.
void read_extents(const tw_tensor& given, Tensor& t) {
  int64_t product = 1;
  t.elements = 1;
  t.high = t.element_size();
  for (int dim = t.ndim - 1; dim >= 0; --dim) {
    const int64_t extent = given.shape[dim];
    if (extent < 0) invalid(t.name, ".shape[", dim, "] is ", extent, "; an extent cannot be negative");
    const int64_t stride = given.strides != nullptr ? given.strides[dim] : t.elements;
    t.shape[dim] = extent;
    t.strides[dim] = extent > 1 ? stride : 0;
    int64_t reach = 0;
    if (!multiply_within_limit(product, std::max<int64_t>(extent, 1), product) ||
        !multiply_within_limit(t.strides[dim], extent - 1, reach) ||
        !multiply_within_limit(reach, t.element_size(), reach) || t.high - t.low + std::abs(reach) > kLargestBytes) {
      invalid(t.name, " has extent ", extent, " and stride ", stride, " in dimension ", dim,
              ", which takes it past 2^60 bytes or elements");
    }
    t.elements *= extent;
    (reach < 0 ? t.low : t.high) += reach;
  }
  if (t.elements != 0) return;
  // Its data may be null, from which no offset can be taken.
  t.strides = {};
  t.low = t.high = 0;
}

uintptr_t lowest_address(const Tensor& t) { return reinterpret_cast<uintptr_t>(t.data) + t.low; }

// The bytes from a tensor's lowest address to its end.
int64_t width(const Tensor& t) {
  int64_t bytes = t.element_size();
  for (int dim = 0; dim < t.ndim; ++dim) bytes += std::abs(t.strides[dim]) * t.element_size() * (t.shape[dim] - 1);
  return bytes;
}

// What a tensor touches within each period.
Tensor folded(Tensor t, int64_t period) {
  for (int64_t& stride : t.strides) stride = stride * t.element_size() % period == 0 ? 0 : stride;
  return t;
}

// Whether two tensors lie one after the other, or take turns in one buffer as slices do. `second` starts `distance`
// bytes after `first`. Each step folds a dimension away.
bool apart(const Tensor& first, const Tensor& second, int64_t distance) {  // NOLINT(misc-no-recursion)
  if (distance >= width(first)) return true;
  for (const Tensor* t : {&first, &second}) {
    for (const int64_t stride : t->strides) {
      const int64_t period = std::abs(stride) * t->element_size();
      if (period == 0) continue;
      const Tensor a = folded(first, period);
      const Tensor b = folded(second, period);
      const int64_t phase = distance % period;
      if (width(a) <= period && phase + width(b) <= period && apart(a, b, phase)) return true;
    }
  }
  return false;
}

Tensor repeated(Tensor vector, bool down) {
  const int64_t stride = vector.ndim > 0 ? vector.strides[vector.ndim - 1] : 0;
  vector.strides = {vector.ndim > 1 ? vector.strides[0] : 0, down ? stride : 0, down ? 0 : stride};
  vector.ndim = 3;
  return vector;
}

}  // namespace

std::string device_text(tw_device device) {
  if (device.type == TW_DEVICE_CPU) return "cpu";
  if (device.type == TW_DEVICE_CUDA) return text("cuda:", device.id);
  return text("device type ", device.type);
}

Tensor read_tensor(const tw_tensor* given, const char* name) {
  const tw_tensor& from = required(given, name);
  if (from.ndim < 0 || from.ndim > kMaxDims) {
    invalid(name, ".ndim is ", from.ndim, "; expected 0 to ", kMaxDims);
  }
  if (from.ndim > 0 && from.shape == nullptr) invalid(name, ".shape is NULL, but ndim is ", from.ndim);
  if (from.dtype.lanes != 1) invalid(name, ".dtype.lanes is ", from.dtype.lanes, "; expected 1");

  Tensor t{.name = name, .device = from.device, .dtype = from.dtype, .ndim = from.ndim};
  const int bits = from.dtype.bits;
  if (bits != 8 && bits != 16 && bits != 32 && bits != 64) t.refuse_type("a type of 8, 16, 32 or 64 bits");
  if (from.byte_offset > kLargestBytes) invalid(name, ".byte_offset is ", from.byte_offset, ", which is past 2^60");
  if (from.data != nullptr) t.data = static_cast<uint8_t*>(from.data) + from.byte_offset;
  if (t.device.type == kPinnedHost || t.device.type == TW_DEVICE_CPU) t.device = {TW_DEVICE_CPU, 0};
  read_extents(from, t);
  return t;
}

std::optional<Tensor> read_optional_tensor(const tw_tensor* given, const char* name) {
  if (given == nullptr) return std::nullopt;
  return read_tensor(given, name);
}

Tensor byte_range(void* data, uint64_t size, const char* name) {
  const auto bytes = static_cast<int64_t>(size);
  return {.name = name,
          .data = static_cast<uint8_t*>(data),
          .dtype = {TW_TYPE_UINT, 8, 1},
          .ndim = 1,
          .shape = {bytes},
          .strides = {1},
          .elements = bytes,
          .high = bytes};
}

bool Tensor::is_read_by_host() const { return on_host() && !is_device_memory(data); }

bool Tensor::has_shape(std::initializer_list<int64_t> extents) const {
  return std::equal(extents.begin(), extents.end(), shape.begin(), shape.begin() + ndim);
}

std::string Tensor::shape_text() const { return list_text(std::span(shape).first(ndim)); }

void Tensor::refuse_type(const char* expected) const {
  fail(wrong_type_status(dtype), name, " has type ", type_text(dtype), "; expected ", expected);
}

ValueType Tensor::float_type() const {
  if (is(TW_TYPE_FLOAT, 16)) return ValueType::kF16;
  if (is(TW_TYPE_BFLOAT, 16)) return ValueType::kBf16;
  if (is(TW_TYPE_FLOAT, 32)) return ValueType::kF32;
  refuse_type("float16, bfloat16 or float32");
}

ValueType Tensor::value_type() const {
  if (is(TW_TYPE_INT, 8)) return ValueType::kInt8;
  if (is(TW_TYPE_FLOAT8_E4M3, 8)) return ValueType::kFp8;
  if (!is_float()) refuse_type("float16, bfloat16, float32, int8 or float8_e4m3fn");
  return float_type();
}

void Tensor::expect_type(tw_dtype expected, const char* whose) const {
  if (!is(expected.code, expected.bits))
    fail(wrong_type_status(dtype), name, " has type ", type_text(dtype), ", but ", whose, " ", type_text(expected));
}

void Tensor::expect_indices() const {
  if (!is_integer() || element_size() < 4) refuse_type("int32 or int64");
}

void Tensor::expect_one_float() const {
  if (!is(TW_TYPE_FLOAT, 32)) refuse_type("float32");
  if (elements != 1) invalid(name, " has shape ", shape_text(), "; expected one element");
}

void Tensor::expect_shape(std::initializer_list<int64_t> extents, const char* meaning) const {
  if (has_shape(extents)) return;
  invalid(name, " has shape ", shape_text(), "; expected ", meaning, " = ", list_text(extents));
}

void Tensor::expect_shape(std::optional<int64_t> batches, std::initializer_list<int64_t> extents,
                          const char* meaning) const {
  if (!batches) {
    expect_shape(extents, meaning);
    return;
  }
  std::array<int64_t, kMaxDims> storage{*batches};
  const std::span expected(storage.begin(), std::ranges::copy(extents, storage.begin() + 1).out);
  if (std::ranges::equal(expected, std::span(shape).first(ndim))) return;
  invalid(name, " has shape ", shape_text(), "; expected [B, ", std::string_view(meaning).substr(1), " = ",
          list_text(expected));
}

void Tensor::expect_shape_of(const Tensor& other) const {
  if (ndim == other.ndim && shape == other.shape) return;
  invalid(name, " has shape ", shape_text(), "; expected that of ", other.name, ", ", other.shape_text());
}

void Tensor::expect_device(tw_device expected) const {
  if (same_device(device, expected) || (device.type == kManaged && expected.type == TW_DEVICE_CUDA)) return;
  const bool known = device.type == TW_DEVICE_CPU || device.type == TW_DEVICE_CUDA || device.type == kManaged;
  fail(known ? TW_ERROR_INVALID : unknown_value_status(device.type), name, ".device is ", device_text(device),
       "; expected ", device_text(expected));
}

void Tensor::expect_host_or_device(tw_device expected) const {
  if (!on_host()) expect_device(expected);
}

void Tensor::expect_data() const {
  if (elements == 0) return;
  if (data == nullptr) invalid(name, ".data is NULL, but its shape is ", shape_text());
  const uintptr_t excess = reinterpret_cast<uintptr_t>(data) & (element_size() - 1);
  if (excess != 0) {
    invalid(name, ".data is not aligned to its ", element_size(), "-byte elements: it is off by ", excess);
  }
}

void Tensor::expect_distinct_elements() const {
  if (elements == 0) return;
  for (int dim = 0; dim < ndim; ++dim) {
    // Each step must clear all that the smaller strides reach.
    int64_t reach = 0;
    for (int other = 0; other < ndim; ++other) {
      const int64_t stride = std::abs(strides[other]);
      if (other != dim && stride <= std::abs(strides[dim])) reach += stride * (shape[other] - 1);
    }
    if (shape[dim] > 1 && std::abs(strides[dim]) <= reach) {
      invalid(name, " has shape ", shape_text(), " and strides ", list_text(std::span(strides).first(ndim)),
              ", so its elements may overlap; in an output each stride must clear all that the smaller ones span");
    }
  }
}

void Tensor::expect_apart(const Tensor& other) const {
  if (elements == 0 || other.elements == 0) return;
  const bool in_order = lowest_address(*this) <= lowest_address(other);
  const Tensor& first = in_order ? *this : other;
  const Tensor& second = in_order ? other : *this;
  const uintptr_t distance = lowest_address(second) - lowest_address(first);
  if (distance >= static_cast<uintptr_t>(first.high - first.low)) return;
  if (apart(first, second, static_cast<int64_t>(distance))) return;
  invalid(name, " overlaps ", other.name,
          " in memory, or interleaves with it unevenly; what is written needs memory of its own");
}

bool Tensor::starts_like(const Tensor& other) const {
  bool same = data == other.data && ndim == other.ndim && is(other.dtype.code, other.dtype.bits);
  for (int dim = 0; dim < ndim; ++dim)
    same = same && (strides[dim] == other.strides[dim] || std::min(shape[dim], other.shape[dim]) < 2);
  return same;
}

void Tensor::expect_apart_or_same(const Tensor& other) const {
  if (!starts_like(other)) expect_apart(other);
}

Matrix Tensor::matrix() const {
  const int64_t row_stride = strides[ndim - 2];
  const int64_t column_stride = strides[ndim - 1];
  const int64_t batch_bytes = ndim > 2 ? strides[0] * element_size() : 0;
  const bool aligned =
      reinterpret_cast<uintptr_t>(data) % 16 == 0 && row_stride * element_size() % 16 == 0 && batch_bytes % 16 == 0;
  return {data, row_stride, column_stride, value_type(), aligned && column_stride == 1, batch_bytes};
}

Matrix Tensor::as_row() const { return repeated(*this, false).matrix(); }
Matrix Tensor::as_column() const { return repeated(*this, true).matrix(); }

Matrix Tensor::by_heads() const {
  Tensor heads = *this;
  std::swap(heads.strides[0], heads.strides[1]);
  heads.ndim = 3;
  return heads.matrix();
}

Indices Tensor::indices() const {
  if (dtype.code != TW_TYPE_INT || element_size() < 4) refuse_type("int32 or int64");
  return {data, strides[0], element_size() == 8};
}

Counter Tensor::counter() const {
  expect_indices();
  if (elements != 1) invalid(name, " has shape ", shape_text(), "; expected one element");
  return {data, element_size() == 8};
}

}  // namespace tw
