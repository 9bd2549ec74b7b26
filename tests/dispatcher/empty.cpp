// Tensors without elements, which may have any strides and no data.
#include <algorithm>

#include "dispatcher/samples.h"

namespace test {
namespace {

using tilewright::kCpu;
using tilewright::kFloat32;
using tilewright::Tensor;

TEST_SUITE("empty") {
  TEST_CASE("batches without rows give a zero gradient, at once" * doctest::timeout(2)) {
    const Tensor y_gradient(nullptr, kCpu, kFloat32, {int64_t{1} << 30, 0, 256}, {256, 256, 1});
    std::vector<float> sums(256, 1);
    const Tensor bias_gradient(sums.data(), kCpu, kFloat32, {256});
    run_once(tw_epilogue_backward_plan, tw_epilogue_backward_run, tw_epilogue_attrs{},
             tw_epilogue_backward_tensors{.y_gradient = y_gradient.get(), .bias_gradient = bias_gradient.get()});
    CHECK(std::ranges::count(sums, 0.0F) == 256);
  }

  TEST_CASE("attention without queries may have more heads than 32 bits count") {
    Samples samples(true);
    CHECK_NOTHROW(run_once(tw_attention_plan, tw_attention_run, tw_attention_attrs{},
                           samples.attention({.tokens = 0, .query_heads = int64_t{1} << 32})));
  }

  TEST_CASE("experts without tokens need no data") {
    Samples samples(true);
    const tilewright::Stack stack = tilewright::create_stack(context(), samples.stack(2, 16, 16));
    const Tensor rows(nullptr, kCpu, kFloat32, {0, 16}, {-5, 7});
    const Tensor ids(nullptr, kCpu, tilewright::kInt32, {0, 16});
    CHECK_NOTHROW(run_once(tw_route_plan, tw_route_run, tw_route_attrs{},
                           tw_route_tensors{.logits = rows.get(), .ids = ids.get(), .weights = rows.get()}));
    CHECK_NOTHROW(run_once(tw_moe_plan, tw_moe_run, tw_expert_attrs{},
                           tw_moe_tensors{.x = rows.get(),
                                          .ids = ids.get(),
                                          .weights = rows.get(),
                                          .up = stack.get(),
                                          .down = stack.get(),
                                          .y = rows.get()}));
    CHECK_NOTHROW(run_once(tw_grouped_linear_plan, tw_grouped_linear_run, tw_expert_attrs{},
                           tw_grouped_linear_tensors{
                               .x = rows.get(), .offsets = samples.ints({3}), .stack = stack.get(), .y = rows.get()}));
  }

  TEST_CASE("a table without rows gathers zeros") {
    const Tensor x(nullptr, kCpu, kFloat32, {0, 2, 2}, {8, 4, 1});
    const int32_t row = 0;
    const Tensor indices(&row, kCpu, tilewright::kInt32, {1});
    std::vector<float> values(4, 1);
    const Tensor y(values.data(), kCpu, kFloat32, {1, 2, 2});
    run_once(tw_gather_plan, tw_gather_run, tw_gather_attrs{},
             tw_gather_tensors{.x = x.get(), .indices = indices.get(), .y = y.get()});
    CHECK(std::ranges::count(values, 0.0F) == 4);
  }
}

}  // namespace
}  // namespace test
