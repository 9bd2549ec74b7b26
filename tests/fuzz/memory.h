// The memory behind a call's tensors: exactly what their descriptors span, so that a sanitizer sees one byte too many.
#pragma once

#include <tilewright/tilewright.h>

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

namespace fuzz {

// Gives the bits of each element, by its index in row-major order.
using Contents = std::function<uint64_t(int64_t)>;

struct Footprint {
  int64_t elements = 0;
  int64_t first = 0;  // The bytes before the first element.
  int64_t size = 0;
};

// Nothing, if the descriptor is malformed or too large to be given memory and time.
std::optional<Footprint> footprint(const tw_tensor& tensor);
// The bits of a tensor that has memory, in row-major order.
std::vector<uint64_t> read_elements(const tw_tensor& tensor);

class Memory {
 public:
  // For what is not watched, such as structs and workspaces. It holds garbage.
  uint8_t* allocate(size_t size);

  // Gives the tensor memory of its own, `skew` bytes past an aligned address.
  void back(tw_tensor& tensor, const Footprint& print, int64_t skew, bool written, const Contents& contents);
  // Or puts it into an earlier tensor's, if it fits there.
  bool alias(tw_tensor& tensor, const Footprint& print, size_t other, int64_t offset, bool written);

  [[nodiscard]] size_t tensors() const { return views_.size(); }
  // Later tensors are not put into those from the `first` on, whose bytes must then stay as they are.
  void retire(size_t first) { views_.resize(first); }

  // What a call has changed since the last look, and should not have; null if there is nothing.
  const char* find_stray_write(bool refused);

 private:
  struct Block {
    std::shared_ptr<uint8_t> bytes;
    std::vector<uint8_t> known;  // Empty if the block is too large to watch.
  };
  struct View {
    tw_tensor tensor;
    Block* block;
    bool written;
  };

  [[nodiscard]] bool is_in_place(const View& input) const;

  std::deque<Block> blocks_;
  std::vector<View> views_;
};

}  // namespace fuzz
