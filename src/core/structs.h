// The ABI's growable structs and opaque handles, as they enter and leave the library.
#pragma once

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "common/util/error.h"

namespace tw {

template <typename T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) invalid(name, " is NULL, but it is required");
  return *pointer;
}

template <typename T>
uint32_t checked_size(const T* given, const char* name) {
  constexpr uint32_t kLargest = 4096;
  const uint32_t size = required(given, name).struct_size;
  // Any other size would end inside a field.
  if (size == 0 || size % 8 != 0 || size > kLargest) {
    invalid(name, ".struct_size is ", size, "; set it to the size of the struct, which is ", sizeof(T), " here");
  }
  return size;
}

// A copy of the caller's struct in this version's size.
template <typename T>
T read_struct(const T* given, const char* name) {
  const uint32_t size = checked_size(given, name);
  const auto* bytes = reinterpret_cast<const unsigned char*>(given);
  for (size_t i = sizeof(T); i < size; ++i) {
    if (bytes[i] != 0) {
      unsupported(name, ".struct_size is ", size, " and byte ", i, " is set, but this version knows only ", sizeof(T),
                  " bytes; leave newer fields zero or use a newer library");
    }
  }
  T copy{};
  std::memcpy(&copy, given, std::min<size_t>(size, sizeof(T)));
  return copy;
}

template <typename T>
T read_optional_struct(const T* given, const char* name) {
  return given == nullptr ? T{} : read_struct(given, name);
}

// Fills as much of the caller's struct as it has, with zeros in fields that this version lacks.
template <typename T>
void write_info(T* out, T value) {
  value.struct_size = checked_size(out, "info");
  std::memset(out, 0, value.struct_size);
  std::memcpy(out, &value, std::min<size_t>(value.struct_size, sizeof(T)));
}

inline void expect_flags(uint32_t flags, uint32_t known, const char* name) {
  if ((flags & ~known) != 0) {
    unsupported(name, " is ", flags, ", with the unknown bits ", flags & ~known, "; this version knows ", known);
  }
}

// A positive value may be one of a later version's, so that a caller can tell "do without" from a mistake.
inline tw_status unknown_value_status(int64_t value) { return value > 0 ? TW_ERROR_UNSUPPORTED : TW_ERROR_INVALID; }

[[noreturn]] inline void refuse_enumerator(int64_t value, const char* name, const char* family) {
  fail(unknown_value_status(value), name, " is ", value, "; expected a ", family, " value of this version");
}

inline void expect_enumerator(int64_t value, int32_t last, const char* name, const char* family) {
  if (value < 0 || value > last) refuse_enumerator(value, name, family);
}

inline void expect_range(int64_t value, int64_t low, int64_t high, const char* name) {
  if (value < low || value > high) invalid(name, " is ", value, "; expected ", low, " to ", high);
}

// For a size that makes sense but may be past a documented limit.
inline void expect_size(int64_t value, int64_t low, int64_t limit, const char* name) {
  if (value < low) invalid(name, " is ", value, "; expected at least ", low);
  if (value > limit) unsupported(name, " is ", value, "; the limit is ", limit);
}

// Every handle starts with its kind, since a foreign-function interface passes them all as untyped pointers.
enum class Kind : uint64_t { kContext = 0x7477'6374'7874'0001, kWeight, kPlan, kGraph, kOrtho, kStack, kEvent };

template <typename Handle>
const Handle& read_handle(const Handle* handle, const char* name) {
  if (required(handle, name).kind != Handle::kKind) invalid(name, " does not point to a ", Handle::kName);
  return *handle;
}

}  // namespace tw
