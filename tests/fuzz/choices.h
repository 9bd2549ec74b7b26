// A fuzzer's input, read as a series of choices. They describe a valid call, but for up to three faults.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <span>
#include <type_traits>

namespace fuzz {

class Choices {
 public:
  explicit Choices(std::span<const uint8_t> input) : input_(input) {
    for (int64_t count = below(4); count > 0; --count) faults_ |= uint64_t{1} << below(kSites);
    state_ = bytes(2);
  }

  // An input that has run out chooses 0, which is always the plainest.
  int64_t below(int64_t count) { return static_cast<int64_t>(bytes(count > 256 ? 3 : 1) % count); }
  int64_t between(int64_t low, int64_t high) { return low + below(high - low + 1); }
  bool one_in(int64_t count) { return below(count) == count - 1; }
  template <typename T>
  T pick(std::initializer_list<T> values) {
    return values.begin()[below(std::ssize(values))];
  }

  // For tensors' contents, which would make inputs too long to search. This is SplitMix64.
  uint64_t noise() {
    uint64_t bits = state_ += 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
  }
  int64_t noise(int64_t count) { return static_cast<int64_t>(noise() % count); }

  // Whether the input puts a fault at this site.
  bool fault() {
    if (careful_ || (faults_ >> site_++ % kSites & 1) == 0) return false;
    spoil();
    return true;
  }
  // From here on, the library may refuse.
  void spoil() { spoilt_ = true; }
  [[nodiscard]] bool spoilt() const { return spoilt_; }

  // For what a call needs, but is not about.
  template <typename Make>
  auto without_faults(const Make& make) {
    const bool before = careful_;
    careful_ = true;
    auto made = make();
    careful_ = before;
    return made;
  }

  // `valid`, unless there is a fault here.
  template <typename T>
  T field(T valid) {
    if (!fault()) return valid;
    if constexpr (std::is_floating_point_v<T>) {
      using Limits = std::numeric_limits<T>;
      return pick<T>({-1, 1, 2, Limits::quiet_NaN(), Limits::infinity(), Limits::max(), Limits::denorm_min()});
    } else {
      return static_cast<T>(hostile(valid));
    }
  }

  // Mostly small, since that is fast. A fault here reaches every tensor that has the extent.
  int64_t extent(int64_t least, int64_t most) {
    return field(between(least, one_in(4) ? most : std::min(most, least + 8)));
  }

  // Every limit is a power of two, so those and their neighbours come often.
  int64_t hostile(int64_t valid) {
    const auto step = static_cast<uint64_t>(between(-2, 2));
    switch (below(6)) {
      case 0: return static_cast<int64_t>(step);
      case 1: return static_cast<int64_t>(valid + step);
      case 2: return static_cast<int64_t>(step - (uint64_t{1} << below(64)));
      case 3: return static_cast<int64_t>(bytes(8));
      default: return static_cast<int64_t>(step + (uint64_t{1} << below(64)));
    }
  }

 private:
  static constexpr int kSites = 64;

  uint64_t bytes(size_t count) {
    uint64_t value = 0;
    for (size_t i = 0; i < count && !input_.empty(); ++i, input_ = input_.subspan(1))
      value |= uint64_t{input_[0]} << 8 * i;
    return value;
  }

  std::span<const uint8_t> input_;
  uint64_t faults_ = 0;  // A bit for each site.
  uint64_t state_ = 0;
  int site_ = 0;
  bool careful_ = false;
  bool spoilt_ = false;
};

// Arithmetic on extents that may be hostile.
inline int64_t times(int64_t a, int64_t b) { return static_cast<int64_t>(static_cast<uint64_t>(a) * b); }
inline int64_t plus(int64_t a, int64_t b) { return static_cast<int64_t>(static_cast<uint64_t>(a) + b); }
inline int64_t pieces(int64_t count, int64_t size) { return size < 1 ? 1 : count / size + (count % size > 0 ? 1 : 0); }

}  // namespace fuzz
