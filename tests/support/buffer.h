// Memory on the device under test, with the host's idea of every byte of it. It starts as random bytes.
#pragma once

#include <functional>

#include "support/backend.h"
#include "support/numbers.h"

namespace test {

using Extents = std::vector<int64_t>;

// Calls `visit` with every index of the shape.
void for_each_index(const Extents& shape, const std::function<void(const Extents&)>& visit);

// How a tensor lies in a buffer, in elements.
struct Strides {
  Extents steps;
  int64_t first = 0;
  int64_t size = 0;  // That the buffer needs.

  // `order` lists the dimensions from the slowest on; by default, as they come.
  static Strides packed(const Extents& shape, std::vector<size_t> order = {}, int64_t padding = 0, int64_t offset = 0);
  // In any order, with gaps, reversals and any alignment.
  static Strides random(const Extents& shape);

  [[nodiscard]] int64_t at(const Extents& index) const;
};

class Buffer {
 public:
  Buffer(tw_dtype dtype, int64_t size);

  [[nodiscard]] tilewright::Tensor view(const Extents& shape, const Strides& strides) const;
  // These two are the host's.
  [[nodiscard]] uint64_t get(int64_t element) const;
  void set(int64_t element, uint64_t bits);
  void upload() const { copy(memory_.get(), bytes_.data(), bytes_.size()); }
  // That the device has the host's bytes, guard bands included.
  void check() const;

  const tw_dtype dtype;

 private:
  [[nodiscard]] int64_t byte(int64_t element) const;

  std::vector<uint8_t> bytes_;
  tilewright::Memory memory_;
};

// A tensor with a buffer of its own.
struct Strided {
  Strided(tw_dtype dtype, Extents extents, Strides layout)
      : shape(std::move(extents)),
        strides(std::move(layout)),
        buffer(dtype, strides.size),
        tensor(buffer.view(shape, strides)) {}
  Strided(tw_dtype dtype, const Extents& extents) : Strided(dtype, extents, Strides::packed(extents)) {}

  [[nodiscard]] uint64_t get(const Extents& index) const { return buffer.get(strides.at(index)); }
  void set(const Extents& index, uint64_t bits) { buffer.set(strides.at(index), bits); }
  // In row-major order, on both sides.
  void fill(const std::function<uint64_t()>& next);

  Extents shape;
  Strides strides;
  Buffer buffer;
  tilewright::Tensor tensor;
};

}  // namespace test
