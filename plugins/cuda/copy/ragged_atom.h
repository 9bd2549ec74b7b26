// An atom for memory that promises nothing: one access where the elements allow it, else one for each.
#pragma once

#include "common/util/value_types.h"
#include "cuda/copy/tiled_copy.h"

namespace tw::gpu {

// The elements that a thread converts at once: 16 bytes of the wider type.
TW_HOST_DEVICE constexpr int run_length(int from_size, int to_size) {
  return 16 / (from_size > to_size ? from_size : to_size);
}

template <typename T, int kCount>
struct RaggedAtom {
  static constexpr int kElements = kCount;
  using Elements = VectorAtom<T, kCount>::Value;
  // As words they need no unpacking, which would wait for the load.
  using Words = VectorAtom<uint32_t, sizeof(Elements) / 4>;
  using Value = Words::Value;

  // `count` may be anything; elements from there on are zeros, and are not written.
  TW_HOST_DEVICE static Value load(const T* first, int64_t stride, int64_t count) {
    if (is_whole(first, stride, count)) return Words::load(reinterpret_cast<const uint32_t*>(first));
    Elements elements;
    TW_UNROLL
    for (int i = 0; i < kCount; ++i, first += stride) elements.at[i] = i < count ? *first : 0;
    return bits_as<Value>(elements);
  }

  TW_HOST_DEVICE static void store(T* first, int64_t stride, int64_t count, const Value& value) {
    if (is_whole(first, stride, count)) {
      Words::store(reinterpret_cast<uint32_t*>(first), value);
      return;
    }
    const auto elements = bits_as<Elements>(value);
    TW_UNROLL
    for (int i = 0; i < kCount; ++i, first += stride) {
      if (i < count) *first = elements.at[i];
    }
  }

  // From another atom's value, element by element. `conversion` is a Conversion, and takes the `further` arguments.
  template <typename From, typename Conversion, typename... Further>
  TW_HOST_DEVICE static Value convert(const RaggedAtom<From, kCount>::Value& value, const Conversion& conversion,
                                      Further... further) {
    if constexpr (sizeof(From) == sizeof(T)) {
      if (conversion.template keeps_bits<From, T>()) return value;
    }
    const auto from = bits_as<typename RaggedAtom<From, kCount>::Elements>(value);
    Elements to;
    TW_UNROLL
    for (int i = 0; i < kCount; ++i) to.at[i] = conversion.template apply<T>(from.at[i], further...);
    return bits_as<Value>(to);
  }

 private:
  TW_HOST_DEVICE static bool is_whole(const T* first, int64_t stride, int64_t count) {
    return stride == 1 && count >= kCount && reinterpret_cast<uintptr_t>(first) % sizeof(Value) == 0;
  }
};

}  // namespace tw::gpu
