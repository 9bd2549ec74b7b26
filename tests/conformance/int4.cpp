// Every kernel of the weight type INT4, with each kind of parameter that has a decoder of its own. The `kernels` suite
// has FP16 scales and every schedule.
#include "support/linear.h"

namespace test {
namespace {

// Without split-K each tile is one candidate, so all tiles can be tried. Then comes a sample of the schedules.
void check_tiles(const Layer& layer, Problem problem) {
  problem.m = 70;
  check_kernels(layer, problem, 23);
  problem.attrs.flags = TW_LINEAR_BATCH_INVARIANT;
  check_kernels(layer, problem);
}

TEST_SUITE("int4") {
  TEST_CASE("BF16 scales") {
    for (const int64_t group_size : {128, 32}) {
      const Layer layer(
          {.n = 200, .k = 1152, .group_size = group_size, .scale_type = Type::kBf16, .zeros = Zeros::kInteger});
      for (const Type type : kHalfTypes) check_tiles(layer, {.x_type = type});
      check_tiles(layer, {.quantized_x = TW_COMPUTE_A8});
    }
  }

  TEST_CASE("the parameters of Q4_0 and Q4_1") {
    for (const auto& [format, zeros] :
         {std::pair(TW_FORMAT_GGUF_Q4_0, Zeros::kSymmetric), {TW_FORMAT_GGUF_Q4_1, Zeros::kOffset}}) {
      const Quantized q({.n = 200, .k = 1120, .group_size = 32, .zeros = zeros});
      Layer layer(Checkpoint(q, format).import(), q.weights());
      layer.base = std::make_unique<Quantized>(q);
      for (const Type type : kHalfTypes) check_tiles(layer, {.x_type = type});
      check_tiles(layer, {.quantized_x = TW_COMPUTE_A8});
    }
  }

  TEST_CASE("FP16 scales under BF16, and BF16 offsets") {
    check_tiles(Layer({.n = 200, .k = 1152}), {.x_type = Type::kBf16});
    check_tiles(Layer({.n = 200, .k = 1152, .group_size = 64, .scale_type = Type::kBf16, .zeros = Zeros::kOffset}),
                {.x_type = Type::kBf16});
  }
}

}  // namespace
}  // namespace test
