#include "core/host_tensor.h"

namespace tw {

HostTensor::HostTensor(const Tensor& tensor, const Context& context, void* stream) : Tensor(tensor) {
  expect_host_or_device(context.device);
  if (elements == 0) return;
  if (data == nullptr) expect_data();  // A file mapped into memory may leave it unaligned, which does no harm.
  if (on_host()) return;
  copy_.reset(new uint8_t[high - low]);
  context.copy_now(copy_.get(), data + low, high - low, stream);
  data = copy_.get() - low;
}

Grid HostTensor::grid(int64_t rows, int64_t columns, const char* meaning) const {
  expect_shape({rows, columns}, meaning);
  return {data, strides[0] * element_size(), strides[1] * element_size()};
}

Grid HostTensor::grid_or_flat(int64_t rows, int64_t columns, const char* meaning) const {
  if (!has_shape({rows * columns})) return grid(rows, columns, meaning);
  const int64_t step = strides[0] * element_size();
  return {data, columns * step, step};
}

int64_t HostTensor::integer(const Grid& from, int64_t row, int64_t column) const {
  const bool is_signed = dtype.code == TW_TYPE_INT;
  switch (dtype.bits) {
    case 8: return is_signed ? int64_t{from.at<int8_t>(row, column)} : from.at<uint8_t>(row, column);
    case 16: return is_signed ? int64_t{from.at<int16_t>(row, column)} : from.at<uint16_t>(row, column);
    case 32: return is_signed ? int64_t{from.at<int32_t>(row, column)} : from.at<uint32_t>(row, column);
    default: return from.at<int64_t>(row, column);
  }
}

void HostTensor::expect_words() const {
  if (!is_integer() || dtype.bits != 32) refuse_type("int32 or uint32");
}

void HostTensor::expect_bytes() const {
  if (!is(TW_TYPE_UINT, 8)) refuse_type("uint8");
}

}  // namespace tw
