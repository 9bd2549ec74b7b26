// How many random problems a test draws. The sanitizers have time for only a few.
#pragma once

#include <cstdlib>
#include <string>

namespace test {

inline int random_cases(int by_default) {
  const char* wanted = std::getenv("TW_TEST_CASES");
  return wanted != nullptr ? std::stoi(wanted) : by_default;
}

}  // namespace test
