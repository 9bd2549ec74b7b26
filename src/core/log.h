// A context's private logger. spdlog's global registry is never touched, so the host program's own is safe.
#pragma once

#include <tilewright/tilewright.h>

#include <memory>
#include <string>

#include "common/util/error.h"

namespace spdlog {
class logger;
}

namespace tw {

class Log {
 public:
  explicit Log(const tw_context_attrs& attrs);

  [[nodiscard]] bool enabled(int32_t level) const { return level >= least_; }

  template <typename... Parts>
  void write(int32_t level, const Parts&... parts) const {
    if (enabled(level)) emit(level, text(parts...));
  }

 private:
  void emit(int32_t level, const std::string& message) const;

  int32_t least_;
  std::shared_ptr<spdlog::logger> logger_;
};

// The value of an environment variable, or null if it is unset or empty.
const char* environment(const char* name);

}  // namespace tw
