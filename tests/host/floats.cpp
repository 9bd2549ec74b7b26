// The library's conversions against the references' arithmetic ones.
#include <doctest/doctest.h>

#include <cmath>

#include "common/util/float8.h"
#include "support/numbers.h"

namespace test {
namespace {

// Every value, and the floats at and around the midpoint to the next.
int count_mismatches(Type type, tw::ValueType own) {
  const auto same = [](double a, double b) {
    return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
  };
  int mismatches = 0;
  for (uint32_t bits = 0; bits < 0x10000; ++bits) {
    const double value = decode(bits, type);
    mismatches += same(tw::from_16_bits(bits, own), value) ? 0 : 1;
    const double step = (bits & 0x7FFF) == 0 ? decode(bits + 1, type) : value - decode(bits - 1, type);
    const auto middle = static_cast<float>(value + step / 2);
    for (const float probe :
         {static_cast<float>(value), middle, std::nextafter(middle, 0.0F), std::nextafter(middle, 2 * middle)}) {
      mismatches += same(tw::round_to(probe, own), rounded(probe, type)) ? 0 : 1;
    }
  }
  return mismatches;
}

TEST_SUITE("floats") {
  TEST_CASE("the references know the formats") {
    CHECK(encode(1, Type::kF16) == 0x3C00);
    CHECK(encode(-65504, Type::kF16) == 0xFBFF);
    CHECK(encode(65520, Type::kF16) == 0x7C00);
    CHECK(decode(1, Type::kF16) == 0x1p-24);
    CHECK(encode(1 + 0x1p-8, Type::kBf16) == 0x3F80);
    CHECK(encode(0.1, Type::kF32) == 0x3DCCCCCD);
  }

  TEST_CASE("FP16") { CHECK(count_mismatches(Type::kF16, tw::ValueType::kF16) == 0); }
  TEST_CASE("BF16") { CHECK(count_mismatches(Type::kBf16, tw::ValueType::kBf16) == 0); }

  TEST_CASE("FP8, at and beside every FP16 value") {
    using tilewright::kFloat8E4m3;
    using tilewright::kFloat8E5m2;
    CHECK((encode_float8(1, kFloat8E4m3) == 0x38 && encode_float8(-1e9, kFloat8E4m3) == 0xFE));
    CHECK((encode_float8(1, kFloat8E5m2) == 0x3C && encode_float8(57344, kFloat8E5m2) == 0x7B));
    int mismatches = 0;
    for (uint32_t bits = 0; bits < 0x10000; ++bits) {
      const auto value = static_cast<float>(decode(bits, Type::kF16));
      for (const float probe : {value, std::nextafter(value, 0.0F), std::nextafter(value, 2 * value)}) {
        mismatches += tw::to_float8<tw::Float8::kE4m3>(probe) == encode_float8(probe, kFloat8E4m3) ? 0 : 1;
        mismatches += tw::to_float8<tw::Float8::kE5m2>(probe) == encode_float8(probe, kFloat8E5m2) ? 0 : 1;
      }
    }
    CHECK(mismatches == 0);
  }
}

}  // namespace
}  // namespace test
