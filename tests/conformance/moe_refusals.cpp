// What the layer of experts refuses.
#include "support/expert_cases.h"

namespace test {
namespace {

TEST_SUITE("moe") {
  TEST_CASE("attrs and stacks that cannot be planned") {
    const Experts gated({.outputs = 32, .k = 64, .form = Form::kApart});
    const Experts ungated({.outputs = 32, .k = 64});
    const Experts down({.kind = "q8_0", .outputs = 64, .k = 32});
    const auto refused = [&](tw_status status, const char* words, const Experts& up, const ExpertProblem& problem) {
      check_refused(status, words, [&] { static_cast<void>(Moe(up, down, problem)); });
    };
    refused(TW_ERROR_UNSUPPORTED, "down has type int8, but only int4", gated, {.attrs = {.compute = TW_COMPUTE_A8}});
    refused(TW_ERROR_UNSUPPORTED, "FP8 activations", gated, {.attrs = {.compute = TW_COMPUTE_FP8}});
    refused(TW_ERROR_UNSUPPORTED, "attrs.activation is 99", gated, {.attrs = {.activation = 99}});
    refused(TW_ERROR_UNSUPPORTED, "experts have no cap", gated, {.attrs = {.activation = TW_ACTIVATION_TANH_CAP}});
    refused(TW_ERROR_UNSUPPORTED, "attrs.flags is 2", gated, {.attrs = {.flags = 2}});
    refused(TW_ERROR_UNSUPPORTED, "k of ids is 17", gated, {.top_k = 17});
    refused(TW_ERROR_INVALID, "k of ids is 0", gated, {.top_k = 0});
    refused(TW_ERROR_INVALID, "the plan's max_m is 3", gated, {.attrs = {.max_m = 3}});
    refused(TW_ERROR_INVALID, "attrs.limit is -1", gated, {.attrs = {.limit = -1}});
    refused(TW_ERROR_INVALID, "attrs.leaky_slope is 0.5", gated, {.attrs = {.leaky_slope = 0.5F}});
    refused(TW_ERROR_INVALID, "attrs.limit is set, but up was not made with", ungated, {.attrs = {.limit = 1}});
    refused(TW_ERROR_INVALID, "TW_STACK_GATED", ungated, {.attrs = {.activation = TW_ACTIVATION_CLAMPED_SWIGLU}});
    refused(TW_ERROR_INVALID, "expected E x [H, I] = 4 x [64, 48]", Experts({.outputs = 48, .k = 64}), {});
    refused(TW_ERROR_INVALID, "expected E x [H, I] = 5 x [64, 32]", Experts({.experts = 5, .outputs = 32, .k = 64}),
            {});
    check_refused(TW_ERROR_UNSUPPORTED, "which only experts have", [] {
      check_linear(Encoded("f16", 8, 8).layer(), {.epilogue = {.activation = TW_ACTIVATION_CLAMPED_SWIGLU}});
    });
  }

  TEST_CASE("a refused run writes nothing") {
    const Experts up({.outputs = 256, .k = 64, .form = Form::kApart});
    const Experts down({.outputs = 64, .k = 256});
    Moe moe(up, down, {.bias = Type::kF16, .residual = Type::kF16});
    moe.set_ids([](int64_t, int64_t choice) { return 4 * choice; });
    const auto refused = [&](const char* words, const auto& spoil) {
      tw_moe_tensors tensors = moe.tensors;
      tw_launch launch = moe.launch;
      spoil(tensors, launch);
      check_refused(TW_ERROR_INVALID, words, [&] { tilewright::call(tw_moe_run, moe.plan.get(), &tensors, &launch); });
      CHECK(moe.y.untouched());
      CHECK(moe.skipped.untouched());
    };
    const Experts other_type({.kind = "q8_0", .outputs = 64, .k = 256});
    const Experts padded(std::vector(4, QuantizedSpec{64, 256, 17}), false);
    const Moe longer(up, down, {.m = 10});
    const Moe wider(up, down, {.top_k = 3, .x_type = Type::kBf16});
    const tilewright::Tensor shifted(static_cast<uint16_t*>(moe.y.data()) + 1, backend().device, tilewright::kFloat16,
                                     {9, 64});
    refused("down has type int8, but the plan is for int4", [&](auto& t, auto&) { t.down = other_type.stack.get(); });
    refused("plan with this stack", [&](auto& t, auto&) { t.down = padded.stack.get(); });
    refused("up does not point to a tw_stack",
            [&](auto& t, auto&) { t.up = reinterpret_cast<const tw_stack*>(context()); });
    refused("the plan's max_m is 9", [&](auto& t, auto&) { t = longer.tensors; });
    refused("the plan is for k = 2",
            [&](auto& t, auto&) { t.ids = wider.tensors.ids, t.weights = wider.tensors.weights; });
    refused("x has type bfloat16, but the plan is for", [&](auto& t, auto&) { t.x = wider.tensors.x; });
    refused("y has type bfloat16, but the plan is for", [&](auto& t, auto&) { t.y = wider.tensors.y; });
    refused("ids has shape [10, 2]", [&](auto& t, auto&) { t.ids = longer.tensors.ids; });
    refused("ids has type float16", [&](auto& t, auto&) { t.ids = t.weights; });
    refused("weights has type int32", [&](auto& t, auto&) { t.weights = t.ids; });
    refused("residual has shape [10, 64]", [&](auto& t, auto&) { t.residual = longer.tensors.x; });
    refused("up_bias has shape [4, 64]; expected [E, N] = [4, 512]", [&](auto& t, auto&) { t.up_bias = t.down_bias; });
    refused("skipped has shape [9, 2]", [&](auto& t, auto&) { t.skipped = t.ids; });
    refused("y overlaps x", [&](auto& t, auto&) { t.x = t.y; });
    refused("y overlaps residual", [&](auto& t, auto&) { t.residual = shifted.get(); });
    refused("overlaps launch.workspace", [&](auto&, auto& launch) { launch.workspace = moe.y.data(); });
    refused("launch.workspace_size", [&](auto&, auto& launch) { --launch.workspace_size; });
    moe.run();
  }
}

}  // namespace
}  // namespace test
