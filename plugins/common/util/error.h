// Failures are exceptions inside a module, and a status with a message wherever control leaves one.
#pragma once

#include <tilewright/tilewright.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <new>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

namespace tw {

class Error : public std::runtime_error {
 public:
  Error(tw_status status, const std::string& message) : std::runtime_error(message), status_(status) {}
  [[nodiscard]] tw_status status() const { return status_; }

 private:
  tw_status status_;
};

template <typename T>
void append_text(std::string& out, const T& part) {
  if constexpr (std::is_arithmetic_v<T>) {
    char digits[32];
    out.append(digits, std::to_chars(digits, digits + sizeof digits, +part).ptr);
  } else {
    out.append(std::string_view(part));
  }
}

// Joins strings and numbers. There is no format string, so a caller's text is never interpreted.
template <typename... Parts>
std::string text(const Parts&... parts) {
  std::string out;
  (append_text(out, parts), ...);
  return out;
}

template <typename... Parts>
[[noreturn, gnu::noinline, gnu::cold]] void fail(tw_status status, const Parts&... parts) {
  throw Error(status, text(parts...));
}

template <typename... Parts>
[[noreturn]] void invalid(const Parts&... parts) {
  fail(TW_ERROR_INVALID, parts...);
}

template <typename... Parts>
[[noreturn]] void unsupported(const Parts&... parts) {
  fail(TW_ERROR_UNSUPPORTED, parts...);
}

template <size_t kSize>
void copy_text(char (&out)[kSize], std::string_view from) {
  out[from.copy(out, kSize - 1)] = '\0';
}

// Runs `body` and turns whatever it throws into a status.
template <typename Body>
tw_status guarded(tw_error* error, const Body& body) noexcept {
  const auto report = [error](tw_status status, const char* message) {
    if (error != nullptr) copy_text(error->message, message);
    return status;
  };
  try {
    body();
    return TW_OK;
  } catch (const Error& failure) {
    return report(failure.status(), failure.what());
  } catch (const std::bad_alloc&) {
    return report(TW_ERROR_OUT_OF_MEMORY, "out of host memory");
  } catch (const std::exception& failure) {
    return report(TW_ERROR_INTERNAL, failure.what());
  } catch (...) {
    return report(TW_ERROR_INTERNAL, "unknown exception");
  }
}

// The inverse: makes a call that takes a tw_error*, and throws what it reports.
template <typename Call>
void checked(const Call& call) {
  tw_error error;
  const tw_status status = call(&error);
  if (status != TW_OK) throw Error(status, error.message);
}

}  // namespace tw
