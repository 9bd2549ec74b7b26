// Linear layers in which every option is drawn at random. TW_TEST_CASES sets how many.
#include "support/encoded.h"
#include "support/random_cases.h"

namespace test {
namespace {

Placement any_placement() {
  if (one_in(2)) return {};
  const auto sometimes = [](int64_t most) { return one_in(3) ? random_between(1, most) : 0; };
  return {.offset = sometimes(16),
          .padding = sometimes(16),
          .step = 1 + sometimes(1) * random_between(0, 1),
          .batch_padding = sometimes(16),
          .transposed = one_in(6),
          .rows_reversed = one_in(6),
          .batches_in_rows = one_in(4),
          .batches_reversed = one_in(6)};
}

tw_epilogue_attrs any_epilogue(int64_t n, bool gated) {
  if (!gated && one_in(3)) return {};
  tw_epilogue_attrs attrs = any_activation(gated);
  if (one_in(2)) attrs.flags |= TW_EPILOGUE_BIT_MASK;
  if (one_in(2)) attrs.bias_kind = one_of({TW_BIAS_PER_ROW, TW_BIAS_PER_HEAD});
  if (one_in(4)) attrs.dropout = static_cast<float>(random_real(0, 0.5));
  if (attrs.bias_kind != TW_BIAS_PER_HEAD) return attrs;
  for (attrs.head_size = random_between(1, n); n % attrs.head_size != 0;) --attrs.head_size;
  return attrs;
}

Problem any_problem(int64_t m, int64_t n, bool gated) {
  const bool takes_f32 = backend().family == TW_FAMILY_DEFAULT || backend().family == TW_FAMILY_STANDARD;
  Problem problem{.batches = one_in(5) ? std::optional(random_between(1, 3)) : std::nullopt,
                  .m = m,
                  .x_type = takes_f32 && one_in(8) ? Type::kF32 : kHalfTypes[random_between(0, 1)],
                  .y_type = maybe(any_type()),
                  .attrs = {.flags = one_in(6) ? uint32_t{TW_LINEAR_BATCH_INVARIANT} : 0,
                            .max_m = m + (one_in(4) ? any_extent(9) : 0)},
                  .epilogue = any_epilogue(n, gated),
                  .bias = maybe(any_type()),
                  .bias_per_batch = one_in(2),
                  .residual = maybe(any_type()),
                  .scalars_on_host = one_in(2),
                  .x_at = any_placement(),
                  .y_at = any_placement(),
                  .others_at = any_placement()};
  if (one_in(2)) return problem;
  problem.alpha = maybe(static_cast<float>(random_real(0.5, 2)));
  problem.beta = maybe(static_cast<float>(random_real(-1, 1)));
  problem.mask = one_in(3);
  return problem;
}

// Its values fit the type that is multiplied, so that a small error cannot hide among roundings.
Layer any_dense_layer(int64_t n, int64_t k, const Problem& problem) {
  const Type type = one_in(3) ? any_type() : problem.x_type;
  Layer layer = dense_layer({n, k, type, one_in(2) ? problem.batches : std::nullopt, any_placement()});
  for (double& value : layer.values.values) value = rounded(rounded(value, problem.x_type), type);
  layer.dense->write(layer.values);
  return layer;
}

Layer any_packed_layer(int64_t n, int64_t k, bool gated, Problem& problem) {
  Layer layer(Quantized(any_int4_spec(n, k)), gated ? TW_WEIGHT_GATED : 0);
  if (one_in(4)) {
    layer.correct(Sparse(n, k, random_real(0, 0.05), 0.2 / std::sqrt(k), any_type()));
    problem.ortho_alpha = maybe(static_cast<float>(random_real(-2, 2)));
  }
  if (one_in(3)) {
    problem.attrs.compute = TW_COMPUTE_A8;
    if (one_in(2)) problem.quantized_x = TW_COMPUTE_A8;
    problem.x_scales = static_cast<Scales>(random_between(problem.quantized_x != 0 ? 1 : 0, 2));
    if (problem.quantized_x == 0) problem.smoothing = maybe(any_type());
  } else if (problem.x_type != Type::kF32) {
    const Dense used =
        dequantize(layer.weight.get(), problem.x_type == Type::kF16 ? TW_COMPUTE_A16_F16 : TW_COMPUTE_A16_BF16);
    check_close(used, layer.values, tolerance_of(problem.x_type));
    layer.values = used;
  }
  return layer;
}

void check_any_layer() {
  const bool gated = one_in(5);
  const int64_t m = any_extent(9);
  const int64_t n = any_width(9, m) * (gated ? 2 : 1);
  const int64_t k = any_extent(11);
  Problem problem = any_problem(m, n, gated);
  const Layer layer = one_in(4) ? any_dense_layer(n, k, problem) : any_packed_layer(n, k, gated, problem);
  if (problem.attrs.compute == TW_COMPUTE_A8 && problem.quantized_x == 0) problem.norm = maybe(any_type());
  Linear linear(layer, problem);
  if (one_in(2)) {
    const int64_t rank =
        random_between(0, tilewright::kernel_info(linear.plan.get(), problem.attrs.max_m).candidates - 1);
    linear.make_plan(tilewright::kernel_info(linear.plan.get(), problem.attrs.max_m, rank).name);
  }
  const Dense first = linear.run();
  linear.launch.flags = TW_LAUNCH_OVERLAP;
  CHECK((linear.run() == first));
}

TEST_SUITE("properties") {
  TEST_CASE("any layer matches FP64 on any of its kernels, touches nothing else, and gives the same bits again") {
    for_random_cases(check_any_layer);
  }
}

}  // namespace
}  // namespace test
