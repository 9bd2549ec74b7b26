#include "fuzz/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <new>

namespace fuzz {
namespace {

constexpr int64_t kMostElements = 1 << 16;
constexpr int64_t kMostWatchedBytes = 1 << 21;
// A few elements may lie so far apart that their offsets pass 32 bits. Only their pages take memory.
constexpr int64_t kMostScatteredElements = 64;
constexpr int64_t kMostScatteredBytes = int64_t{1} << 35;
constexpr int kMostDims = 8;

int size_of(const tw_tensor& tensor) { return tensor.dtype.bits / 8; }
uint8_t* start_of(const tw_tensor& tensor) { return static_cast<uint8_t*>(tensor.data) + tensor.byte_offset; }

// Calls `visit` with each element's address, in row-major order.
template <typename Visit>
void for_each_element(const tw_tensor& tensor, const Visit& visit) {
  int64_t steps[kMostDims] = {};
  int64_t index[kMostDims] = {};
  if (std::count(tensor.shape, tensor.shape + tensor.ndim, 0) > 0) return;
  int64_t count = 1;
  for (int dim = tensor.ndim - 1; dim >= 0; count *= tensor.shape[dim--]) {
    if (tensor.shape[dim] > 1) steps[dim] = (tensor.strides != nullptr ? tensor.strides[dim] : count) * size_of(tensor);
  }
  for (int64_t offset = 0; count > 0; --count) {
    visit(start_of(tensor) + offset);
    for (int dim = tensor.ndim - 1; dim >= 0; --dim) {
      offset += steps[dim];
      if (++index[dim] < tensor.shape[dim]) break;
      offset -= steps[dim] * index[dim];
      index[dim] = 0;
    }
  }
}

std::shared_ptr<uint8_t> reserve(size_t size) {
  void* bytes = nullptr;
  if (size <= kMostWatchedBytes) {
    if (posix_memalign(&bytes, 16, size) != 0) throw std::bad_alloc();
    std::memset(bytes, 0xFB, size);
    return {static_cast<uint8_t*>(bytes), std::free};
  }
  bytes = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (bytes == MAP_FAILED) throw std::bad_alloc();
  madvise(bytes, size, MADV_NOHUGEPAGE);
  return {static_cast<uint8_t*>(bytes), [size](uint8_t* mapped) { munmap(mapped, size); }};
}

}  // namespace

std::optional<Footprint> footprint(const tw_tensor& tensor) {
  const int size = size_of(tensor);
  if (tensor.ndim < 0 || tensor.ndim > kMostDims || (tensor.ndim > 0 && tensor.shape == nullptr) || size < 1 ||
      size > 8 || tensor.byte_offset > kMostWatchedBytes)
    return std::nullopt;
  if (std::count(tensor.shape, tensor.shape + tensor.ndim, 0) > 0) return Footprint{};
  Footprint print{.elements = 1, .size = size};
  for (int dim = tensor.ndim - 1; dim >= 0; --dim) {
    const int64_t extent = tensor.shape[dim];
    if (extent == 1) continue;
    const int64_t stride = tensor.strides != nullptr ? tensor.strides[dim] : print.elements;
    if (extent < 0 || extent > kMostElements / print.elements || stride < -kMostScatteredBytes ||
        stride > kMostScatteredBytes)
      return std::nullopt;
    print.elements *= extent;
    print.size += std::abs(stride) * (extent - 1) * size;
    if (stride < 0) print.first -= stride * (extent - 1) * size;
  }
  if (print.size > (print.elements <= kMostScatteredElements ? kMostScatteredBytes : kMostWatchedBytes))
    return std::nullopt;
  return print;
}

std::vector<uint64_t> read_elements(const tw_tensor& tensor) {
  std::vector<uint64_t> elements;
  for_each_element(tensor, [&](const uint8_t* at) { std::memcpy(&elements.emplace_back(), at, size_of(tensor)); });
  return elements;
}

uint8_t* Memory::allocate(size_t size) { return blocks_.emplace_back(Block{reserve(size), {}}).bytes.get(); }

void Memory::back(tw_tensor& tensor, const Footprint& print, int64_t skew, bool written, const Contents& contents) {
  const int64_t lead = skew + std::max<int64_t>(print.first, static_cast<int64_t>(tensor.byte_offset));
  const int64_t size = lead - print.first + print.size;
  uint8_t* bytes = allocate(size);
  tensor.data = bytes + lead - tensor.byte_offset;
  int64_t index = 0;
  for_each_element(tensor, [&](uint8_t* at) {
    const uint64_t bits = contents(index++);
    std::memcpy(at, &bits, size_of(tensor));
  });
  if (size <= kMostWatchedBytes) blocks_.back().known.assign(bytes, bytes + size);
  views_.push_back({tensor, &blocks_.back(), written});
}

bool Memory::alias(tw_tensor& tensor, const Footprint& print, size_t other, int64_t offset, bool written) {
  if (views_.empty()) return false;
  const View& host = views_[views_.size() - 1 - other % views_.size()];
  const int64_t start = start_of(host.tensor) - host.block->bytes.get() + offset;
  if (start < print.first || start - print.first + print.size > std::ssize(host.block->known)) return false;
  tensor.data = host.block->bytes.get() + start;
  tensor.byte_offset = 0;
  views_.push_back({tensor, host.block, written});
  return true;
}

bool Memory::is_in_place(const View& input) const {
  return std::ranges::any_of(
      views_, [&](const View& view) { return view.written && start_of(view.tensor) == start_of(input.tensor); });
}

const char* Memory::find_stray_write(bool refused) {
  const auto for_each_watched = [](const View& view, const auto& visit) {
    if (view.block->known.empty()) return;
    for_each_element(view.tensor, [&](const uint8_t* at) {
      visit(&view.block->known[at - view.block->bytes.get()], at, size_of(view.tensor));
    });
  };
  const auto changed = [](const Block& block) {
    return !block.known.empty() && std::memcmp(block.known.data(), block.bytes.get(), block.known.size()) != 0;
  };
  if (std::ranges::none_of(blocks_, changed)) return nullptr;
  if (refused) return "a refused call wrote to a tensor";

  bool intact = true;
  for (const View& view : views_) {
    if (view.written || !changed(*view.block) || is_in_place(view)) continue;
    for_each_watched(view, [&](const uint8_t* known, const uint8_t* now, int size) {
      intact = intact && std::memcmp(known, now, size) == 0;
    });
  }
  if (!intact) return "a call changed an input";
  for (const View& view : views_) {
    if (view.written)
      for_each_watched(view, [](uint8_t* known, const uint8_t* now, int size) { std::memcpy(known, now, size); });
  }
  return std::ranges::any_of(blocks_, changed) ? "a call wrote between an output's elements" : nullptr;
}

}  // namespace fuzz
