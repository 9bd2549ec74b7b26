#include "common/util/divisor.h"

#include <doctest/doctest.h>

#include "support/numbers.h"

namespace test {
namespace {

TEST_SUITE("divisor") {
  TEST_CASE("quotients are exact, around multiples and up to the largest dividend") {
    int wrong = 0;
    for (int round = 0; round < 200000; ++round) {
      const int64_t power = int64_t{1} << (round % 31);
      const auto value =
          static_cast<int>(round % 2 == 0 ? random_between(1, power) : std::max<int64_t>(power - round % 3, 1));
      const int multiple = static_cast<int>(random_between(1, INT32_MAX / value)) * value;
      const tw::Divisor divisor(value);
      for (const int dividend : {0, multiple - 1, multiple, INT32_MAX / value * value - 1, INT32_MAX})
        wrong +=
            divisor.quotient(dividend) == dividend / value && divisor.remainder(dividend) == dividend % value ? 0 : 1;
    }
    CHECK(wrong == 0);
  }
}

}  // namespace
}  // namespace test
