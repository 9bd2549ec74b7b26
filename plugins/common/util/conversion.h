// What happens to an element that is copied. Elements travel as unsigned words, so that most types share their code.
#pragma once

#include "common/util/value_types.h"

namespace tw {

struct Conversion {
  uint8_t from_size = 0;
  uint8_t to_size = 0;
  ValueType from{};  // These two are equal if the bits are kept.
  ValueType to{};

  static Conversion verbatim(int size) { return {static_cast<uint8_t>(size), static_cast<uint8_t>(size)}; }
  static Conversion between(ValueType from, ValueType to) {
    return {static_cast<uint8_t>(size_of(from)), static_cast<uint8_t>(size_of(to)), from, to};
  }

  template <typename From, typename To>
  [[nodiscard]] TW_HOST_DEVICE bool keeps_bits() const {
    return sizeof(From) == sizeof(To) && (sizeof(From) != 2 || from == to);
  }

  template <typename From>
  [[nodiscard]] TW_HOST_DEVICE float value(From bits) const {
    const auto word = static_cast<uint32_t>(bits);
    return sizeof(From) == 2 ? from_16_bits(word, from) : bits_as<float>(word);
  }

  template <typename To, typename From>
  [[nodiscard]] TW_HOST_DEVICE To apply(From bits) const {
    if (keeps_bits<From, To>()) return static_cast<To>(bits);
    if (sizeof(To) == 4) return static_cast<To>(bits_as<uint32_t>(value(bits)));
    return static_cast<To>(to == ValueType::kF16 ? to_f16(value(bits)) : to_bf16(value(bits)));
  }

  // Returns `visit(From{}, To{})`.
  template <typename Visit>
  auto visit_words(const Visit& visit) const {  // NOLINT(modernize-use-nodiscard): that may be void.
    if (from_size == 2) return to_size == 2 ? visit(uint16_t{}, uint16_t{}) : visit(uint16_t{}, uint32_t{});
    if (from_size == 4) return to_size == 2 ? visit(uint32_t{}, uint16_t{}) : visit(uint32_t{}, uint32_t{});
    return from_size == 1 ? visit(uint8_t{}, uint8_t{}) : visit(uint64_t{}, uint64_t{});
  }
};

}  // namespace tw
