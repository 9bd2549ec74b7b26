// One token, which has loops of its own on the CPU.
#include "support/encoded.h"

namespace test {
namespace {

// Every kernel meets FP64, and with batch invariance gives the token the bits that it has among others. In mode a8, the
// CPU's kernels all give the same bits.
void check_alone(const Layer& layer, int32_t compute) {
  Problem problem{.m = 1, .y_type = Type::kF32, .attrs = {.compute = compute}};
  check_kernels(layer, problem, 23);
  problem.attrs.flags = TW_LINEAR_BATCH_INVARIANT;
  Linear alone(layer, problem);
  problem.m = 9;
  Linear many(layer, problem);
  alone.set_x(many.x_values.slice(3, 1, 0, layer.values.columns));
  const Dense best = many.run();
  CHECK((alone.run() == best.slice(3, 1, 0, layer.n)));
  if (on_gpu()) return;
  const tilewright::Plan listing = std::move(many.plan);
  for (int64_t rank = 1; rank < tilewright::kernel_info(listing.get(), 1).candidates; ++rank) {
    const std::string kernel = tilewright::kernel_info(listing.get(), 1, rank).name;
    INFO(kernel);
    alone.make_plan(kernel.c_str());
    many.make_plan(kernel.c_str());
    const Dense own = many.run();
    CHECK((alone.run() == own.slice(3, 1, 0, layer.n)));
    if (compute == TW_COMPUTE_A8) CHECK((own == best));
  }
}

TEST_SUITE("single_token") {
  TEST_CASE("every weight type") {
    for (const std::string kind : kAllKinds) {
      INFO(kind);
      if (kind != "f16" && kind != "bf16" && kind != "f32")
        check_alone(Encoded(kind, 75, 1280).layer(), TW_COMPUTE_A16_F16);
    }
    check_alone(Encoded("q8_0", 75, 1216).layer(), TW_COMPUTE_A8);
    if (!has_byte_kernels(TW_COMPUTE_A8)) return;
    for (const char* kind : {"w8a8", "gptq8"}) check_alone(Encoded(kind, 75, 1280).layer(), TW_COMPUTE_A8);
  }

  TEST_CASE("dense weights whose rows end inside a vector") {
    for (const Type type : kTypes) check_alone(dense_layer({.n = 75, .k = 1101, .type = type}), TW_COMPUTE_DEFAULT);
  }

  TEST_CASE("INT4 with every span and kind of zero, in both modes") {
    for (const int64_t group_size : {16, 32, 64, 128}) {
      for (const Zeros zeros : kAllZeros) {
        const Layer layer(
            {.n = 75, .k = 1216, .group_size = group_size, .scale_type = kTypes[random_between(0, 2)], .zeros = zeros});
        for (const int32_t compute : {TW_COMPUTE_A16_F16, TW_COMPUTE_A8}) check_alone(layer, compute);
      }
    }
  }
}

}  // namespace
}  // namespace test
