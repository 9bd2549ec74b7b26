#pragma once

#include <cstdint>

namespace test {

// All that this process has asked the heap for, whether it got it or has freed it since.
uint64_t bytes_requested();

}  // namespace test
