#include "support/buffer.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace test {
namespace {

constexpr int64_t kGuardBytes = 1024;

}  // namespace

void for_each_index(const Extents& shape, const std::function<void(const Extents&)>& visit) {
  if (std::ranges::count(shape, 0) != 0) return;
  Extents index(shape.size());
  for (size_t dim = 1; dim != 0;) {
    visit(index);
    for (dim = shape.size(); dim != 0 && ++index[dim - 1] == shape[dim - 1]; --dim) index[dim - 1] = 0;
    if (shape.empty()) return;
  }
}

Strides Strides::packed(const Extents& shape, std::vector<size_t> order, int64_t padding, int64_t offset) {
  while (order.size() < shape.size()) order.push_back(order.size());
  Strides strides{Extents(shape.size()), offset, 1};
  for (size_t i = order.size(); i-- > 0;) {
    strides.steps[order[i]] = strides.size;
    strides.size = strides.size * shape[order[i]] + padding;
  }
  strides.size += offset;
  return strides;
}

Strides Strides::random(const Extents& shape) {
  const auto sometimes = [](int64_t most) { return random_between(0, 3) == 0 ? random_between(1, most) : 0; };
  std::vector<size_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, test::random());
  Strides strides = packed(shape, order, sometimes(8), sometimes(8));
  const int64_t step = 1 + sometimes(1);
  strides.size *= step;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    strides.steps[dim] *= step;
    if (shape[dim] == 0 || random_between(0, 5) != 0) continue;
    strides.first += strides.steps[dim] * (shape[dim] - 1);
    strides.steps[dim] *= -1;
  }
  return strides;
}

int64_t Strides::at(const Extents& index) const {
  return std::inner_product(index.begin(), index.end(), steps.begin(), first);
}

Buffer::Buffer(tw_dtype type, int64_t size)
    : dtype(type), bytes_(byte(size) + kGuardBytes), memory_(tilewright::allocate(context(), bytes_.size())) {
  for (size_t i = 0; i < bytes_.size(); i += sizeof(uint64_t)) {
    const uint64_t bits = random()();
    std::memcpy(&bytes_[i], &bits, std::min(sizeof bits, bytes_.size() - i));
  }
  upload();
}

int64_t Buffer::byte(int64_t element) const { return kGuardBytes + element * (dtype.bits / 8); }

tilewright::Tensor Buffer::view(const Extents& shape, const Strides& strides) const {
  return {static_cast<uint8_t*>(memory_.get()) + byte(strides.first), backend().device, dtype, shape, strides.steps};
}

uint64_t Buffer::get(int64_t element) const {
  uint64_t bits = 0;
  std::memcpy(&bits, &bytes_.at(byte(element)), dtype.bits / 8);
  return bits;
}

void Buffer::set(int64_t element, uint64_t bits) { std::memcpy(&bytes_.at(byte(element)), &bits, dtype.bits / 8); }

void Buffer::check() const {
  std::vector<uint8_t> found(bytes_.size());
  copy(found.data(), memory_.get(), found.size());
  const int64_t first_wrong_byte = std::ranges::mismatch(found, bytes_).in1 - found.begin() - kGuardBytes;
  CHECK(first_wrong_byte == std::ssize(found) - kGuardBytes);
}

void Strided::fill(const std::function<uint64_t()>& next) {
  for_each_index(shape, [&](const Extents& index) { set(index, next()); });
  buffer.upload();
}

}  // namespace test
