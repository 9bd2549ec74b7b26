// Layers of experts and grouped products in which every option is drawn at random.
#include "support/expert_cases.h"
#include "support/operand.h"
#include "support/random_cases.h"

namespace test {
namespace {

tw_expert_attrs any_attrs(int64_t m, bool gated) {
  tw_expert_attrs attrs{
      .flags = one_in(4) ? uint32_t{TW_EXPERT_BATCH_INVARIANT} : 0,
      .max_m = one_in(4) ? m + any_extent(9) : 0,
      .compute = coin() ? TW_COMPUTE_DEFAULT : static_cast<int32_t>(random_between(TW_COMPUTE_A16_F16, TW_COMPUTE_A8)),
      .activation = static_cast<int32_t>(random_between(TW_ACTIVATION_NONE, TW_ACTIVATION_RELU_SQUARED)),
      .limit = gated ? one_of({0.0, 0.0, random_real(1.5, 4)}) : 0};
  if (attrs.activation == TW_ACTIVATION_CLAMPED_SWIGLU && !gated) attrs.activation = TW_ACTIVATION_NONE;
  if (attrs.activation == TW_ACTIVATION_LEAKY_RELU) attrs.leaky_slope = one_of({0.0F, 0.2F});
  return attrs;
}

ExpertProblem any_problem(int64_t m, bool gated) {
  return {.m = m,
          .top_k = any_count(16),
          .attrs = any_attrs(m, gated),
          .x_type = any_type(),
          .y_type = maybe(any_type()),
          .bias = maybe(any_type()),
          .residual = maybe(any_type()),
          .index_type = one_of({tilewright::kInt32, tilewright::kInt64}),
          .at = any_placement(one_in(3))};
}

// Only INT4 has mode a8. The other kinds come as shards, so that K need not be a multiple of their blocks.
Experts any_experts(const char* kind, int64_t count, int64_t outputs, int64_t k, bool gated) {
  if (kind == nullptr) return {std::vector(count, any_int4_spec(gated ? 2 * outputs : outputs, k)), gated};
  const int64_t first = one_in(4) ? random_between(0, 255) : 0;
  return Experts({.kind = kind,
                  .experts = count,
                  .outputs = outputs,
                  .k = (first + k + 255) / 256 * 256,
                  .form = gated ? kForms[random_between(1, 3)] : Form::kUngated,
                  .columns = {first, k}});
}

// Null stands for INT4 with any groups.
const char* any_kind_for(const ExpertProblem& problem) {
  return problem.attrs.compute == TW_COMPUTE_A8 || one_in(5) ? nullptr : any_kind();
}

bool multiplies_in(const ExpertProblem& problem, Type type, int32_t compute) {
  return problem.attrs.compute == compute || (problem.attrs.compute == TW_COMPUTE_DEFAULT && problem.x_type == type);
}

void check_any_grouped() {
  const bool gated = coin();
  ExpertProblem problem = any_problem(any_extent(9), gated);
  const char* kind = any_kind_for(problem);
  // A gate or an activation magnifies a GPU's rounding of the weights, now and then past an element's bound. So FP16
  // gets a coarser y, and BF16 weights that it holds exactly.
  if (gated || problem.attrs.activation != TW_ACTIVATION_NONE) {
    if (multiplies_in(problem, Type::kF16, TW_COMPUTE_A16_F16)) problem.y_type = Type::kBf16;
    if (multiplies_in(problem, Type::kBf16, TW_COMPUTE_A16_BF16)) kind = one_of({"bf16", "mxfp4"});
  }
  const int64_t outputs = std::max<int64_t>(any_width(8, problem.m), 8);
  const Experts experts = any_experts(kind, any_count(8), outputs, std::max<int64_t>(any_extent(10), 32), gated);
  Grouped(experts, problem).run();
}

void check_any_moe() {
  const bool gated = !one_in(4);
  ExpertProblem problem = any_problem(any_extent(7), gated);
  // In mode a8, a row's largest inner activation may round the other way, which changes many of its codes. The
  // tolerance has room for that beside a residual.
  if (problem.attrs.compute == TW_COMPUTE_A8) problem.residual = any_type();
  const int64_t count = any_count(12);
  const int64_t hidden = std::max<int64_t>(any_width(8, problem.m), 32);
  // The errors of many inner activations average out.
  const int64_t width = std::max<int64_t>(any_extent(8), 64) + random_between(0, 1) * random_between(0, 63);
  const Experts up = any_experts(any_kind_for(problem), count, width, hidden, gated);
  const Experts down = any_experts(any_kind_for(problem), count, hidden, width, false);
  Moe moe(up, down, problem);
  if (coin()) moe.set_ids([&](int64_t, int64_t) { return random_between(-1, count); });
  moe.run();
}

TEST_CASE("a random grouped product matches FP64" * doctest::test_suite("grouped")) {
  for_random_cases(check_any_grouped, 2);
}

TEST_CASE("a random layer of experts matches FP64" * doctest::test_suite("moe")) { for_random_cases(check_any_moe, 4); }

}  // namespace
}  // namespace test
