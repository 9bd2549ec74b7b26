// The workspace of a GPU's linear plan is one of these areas for x and, with a dense weight, one for that.
#include <doctest/doctest.h>

#include "cuda/ops/linear/staging_area.h"

namespace tw::gpu {
namespace {

constexpr int64_t kDocumentedBytes = int64_t{32} << 20;
constexpr int64_t kDocumentedRows = 256;

int64_t area_bytes(ValueType type, int64_t rows, int k) {
  StagingArea area{.type = type, .scales_rows = true};
  area.reserve(rows, k);
  return area.end();
}

TEST_SUITE("workspace") {
  TEST_CASE("an operand takes no more than is documented, however many rows it has") {
    for (const ValueType type : {ValueType::kInt8, ValueType::kF16, ValueType::kF32}) {
      for (const int k : {128, 768, 4096, 11008, 28672, 1 << 20}) {
        const int64_t row_bytes = int64_t{k} * size_of(type);
        for (const int64_t m : {1, 200, 2560, 40960, 1 << 30}) {
          INFO(m, " rows of ", row_bytes, " bytes");
          const int64_t most_rows = std::min(m, std::max(kDocumentedBytes / row_bytes, kDocumentedRows));
          CHECK(area_bytes(type, m, k) < most_rows * (row_bytes + 4) + 128);
          CHECK(area_bytes(type, m, k) >= std::min(m, kDocumentedRows) * (row_bytes + 4));
        }
      }
    }
  }
}

}  // namespace
}  // namespace tw::gpu
