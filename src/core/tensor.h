// A caller's tensor once it is known to be well formed, and the checks that operations make on it.
#pragma once

#include <tilewright/tilewright.h>

#include <array>
#include <initializer_list>
#include <optional>
#include <string>

#include "common/util/indices.h"
#include "common/util/matrix.h"

namespace tw {

struct Tensor {
  const char* name = "";
  uint8_t* data = nullptr;  // The first element.
  tw_device device{};
  tw_dtype dtype{};
  int ndim = 0;
  std::array<int64_t, kMaxDims> shape{};
  std::array<int64_t, kMaxDims> strides{};  // In elements; 0 where the extent is below 2.
  int64_t elements = 0;
  int64_t low = 0;  // All elements lie in the bytes from data + low up to data + high.
  int64_t high = 0;

  [[nodiscard]] int element_size() const { return dtype.bits / 8; }
  [[nodiscard]] bool is(int code, int bits) const { return dtype.code == code && dtype.bits == bits; }
  [[nodiscard]] bool is_float() const {
    return is(TW_TYPE_FLOAT, 16) || is(TW_TYPE_BFLOAT, 16) || is(TW_TYPE_FLOAT, 32);
  }
  [[nodiscard]] bool is_integer() const { return dtype.code == TW_TYPE_INT || dtype.code == TW_TYPE_UINT; }
  [[nodiscard]] bool on_host() const { return device.type == TW_DEVICE_CPU; }
  // For a scalar: whether it is read during the call, and not when the work runs.
  [[nodiscard]] bool is_read_by_host() const;
  [[nodiscard]] bool has_shape(std::initializer_list<int64_t> extents) const;
  [[nodiscard]] std::string shape_text() const;
  // Of the last two dimensions.
  [[nodiscard]] int64_t rows() const { return shape[ndim - 2]; }
  [[nodiscard]] int64_t columns() const { return shape[ndim - 1]; }

  [[noreturn]] void refuse_type(const char* expected) const;
  [[nodiscard]] ValueType float_type() const;
  // A float type, INT8 or E4M3.
  [[nodiscard]] ValueType value_type() const;
  // `whose` tells where the type comes from, such as "the plan is for".
  void expect_type(tw_dtype expected, const char* whose) const;
  void expect_indices() const;
  void expect_one_float() const;
  // `meaning` spells the extents out, such as "[M, K]".
  void expect_shape(std::initializer_list<int64_t> extents, const char* meaning) const;
  // The same, after a first dimension of `batches` if there is one.
  void expect_shape(std::optional<int64_t> batches, std::initializer_list<int64_t> extents, const char* meaning) const;
  void expect_shape_of(const Tensor& other) const;
  void expect_device(tw_device expected) const;
  void expect_host_or_device(tw_device expected) const;
  void expect_data() const;
  void expect_distinct_elements() const;
  void expect_apart(const Tensor& other) const;
  // Whether elements with the same indices are the same elements.
  [[nodiscard]] bool starts_like(const Tensor& other) const;
  // Or that both are one view, which may be read and written in place.
  void expect_apart_or_same(const Tensor& other) const;

  // A tensor of two dimensions, or a batch of such.
  [[nodiscard]] Matrix matrix() const;
  // The same for one of one dimension, as a row or a column that is repeated.
  [[nodiscard]] Matrix as_row() const;
  [[nodiscard]] Matrix as_column() const;
  // [tokens, heads, ...] as a matrix for each head.
  [[nodiscard]] Matrix by_heads() const;
  // Signed, of 32 or 64 bits. They count along the first dimension.
  [[nodiscard]] Indices indices() const;
  [[nodiscard]] Counter counter() const;

  // An element of a vector, which is read now if it is in host memory.
  template <typename T>
  [[nodiscard]] Scalar<T> scalar(int64_t index = 0) const {
    const T* address = reinterpret_cast<const T*>(data) + index * strides[0];
    return is_read_by_host() ? Scalar<T>{*address} : Scalar<T>{T{}, address};
  }
};

Tensor read_tensor(const tw_tensor* given, const char* name);
std::optional<Tensor> read_optional_tensor(const tw_tensor* given, const char* name);
// Plain memory, for `expect_apart`.
Tensor byte_range(void* data, uint64_t size, const char* name);

std::string device_text(tw_device device);
inline bool same_device(tw_device a, tw_device b) { return a.type == b.type && a.id == b.id; }

}  // namespace tw
