// One token, which has loops of its own on the CPU.
#include "support/encoded.h"

namespace test {
namespace {

// Every kernel meets FP64, and with batch invariance gives the token the bits that it has among others.
void check_alone(const Layer& layer, int32_t compute) {
  Problem problem{.m = 1, .y_type = Type::kF32, .attrs = {.compute = compute}};
  check_kernels(layer, problem, 23);
  problem.attrs.flags = TW_LINEAR_BATCH_INVARIANT;
  Linear alone(layer, problem);
  problem.m = 7;
  Linear many(layer, problem);
  alone.set_x(many.x_values.slice(3, 1, 0, layer.values.columns));
  CHECK((alone.run() == many.run().slice(3, 1, 0, layer.n)));
}

TEST_SUITE("single_token") {
  TEST_CASE("every weight type") {
    for (const std::string kind : kAllKinds) {
      INFO(kind);
      if (kind != "f16" && kind != "bf16" && kind != "f32")
        check_alone(Encoded(kind, 75, 1280).layer(), TW_COMPUTE_A16_F16);
    }
    check_alone(Encoded("q8_0", 75, 1280).layer(), TW_COMPUTE_A8);
  }

  TEST_CASE("INT4 with every span and kind of zero, in both modes") {
    for (const int64_t group_size : {16, 32, 64, 128}) {
      for (const Zeros zeros : kAllZeros) {
        const Layer layer(
            {.n = 75, .k = 1280, .group_size = group_size, .scale_type = kTypes[random_between(0, 2)], .zeros = zeros});
        for (const int32_t compute : {TW_COMPUTE_A16_F16, TW_COMPUTE_A8}) check_alone(layer, compute);
      }
    }
  }
}

}  // namespace
}  // namespace test
