#pragma once

#include <sstream>
#include <string>

namespace tw::cli {

// Joins strings and numbers.
template <typename... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  out.precision(12);
  (out << ... << parts);
  return out.str();
}

}  // namespace tw::cli
