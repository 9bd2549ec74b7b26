// tw_quantize_rows, bit for bit.
#include <algorithm>
#include <cmath>

#include "support/encoded.h"
#include "support/scaled_rows.h"

namespace test {
namespace {

struct Rows {
  Rows(int32_t mode, std::optional<int64_t> batches, int64_t m, int64_t k, Type type, const Placement& at = {})
      : compute(mode),
        values(random_dense(batches.value_or(1) * m, k, type)),
        x(dtype_of(type), batched(batches, {m, k}), at),
        y(quantized_type(compute), batched(batches, {m, k}), at),
        y_scales(tilewright::kFloat32,
                 batched(batches,
                         compute == TW_COMPUTE_FP8_BLOCKS ? std::vector{m, scales_a_row(compute, k)} : std::vector{m}),
                 at) {}

  void enqueue() const { tilewright::call(tw_quantize_rows_run, plan.get(), &tensors, &launch); }

  void check(const Dense& given = {}, const Dense& smoothing = {}) {
    x.write(values);
    enqueue();
    const ScaledRows expected = quantize_rows(compute, smoothed(values, smoothing), given);
    CHECK((y.read() == expected.values));
    CHECK(std::ranges::equal(y_scales.read().values, expected.scales.values,
                             [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }));
    CHECK(x.untouched());
  }

  int32_t compute;
  Dense values;
  Array x;
  Array y;
  Array y_scales;
  tw_quantize_rows_tensors tensors =
      sized<tw_quantize_rows_tensors>({.x = x.tensor(), .y = y.tensor(), .y_scales = y_scales.tensor()});
  tw_launch launch = sized<tw_launch>({.stream = stream()});
  tilewright::Plan plan = tilewright::plan(tw_quantize_rows_plan, context(), sized<tw_quantize_rows_attrs>(), tensors);
};

void check_layouts(int32_t compute) {
  for (const Type type : kTypes) {
    for (const int64_t k : {1, 7, 16, 128, 129, 1000, 4096, 40000}) Rows(compute, std::nullopt, 3, k, type).check();
    for (const int64_t m : {0, 150}) Rows(compute, std::nullopt, m, 2064, type).check();
    for (const Placement& at : kOddPlacements) Rows(compute, 2, 5, 264, type, at).check();
  }
  Rows(compute, 70000, 1, 16, Type::kF16).check();
}

// Zeros, tiny and huge rows, NaN and infinity.
void check_extremes(int32_t compute) {
  Rows rows(compute, std::nullopt, 6, 304, Type::kBf16);
  for (int64_t column = 0; column < 304; ++column) {
    rows.values(0, column) = 0;
    rows.values(1, column) = rounded(rows.values(1, column) * 1e-38, Type::kBf16);
    rows.values(2, column) = rounded(rows.values(2, column) * 1e37, Type::kBf16);
  }
  rows.values(3, 303) = NAN;
  rows.values(4, 0) = HUGE_VAL;
  rows.check();
}

// Static scales clamp, and smoothing comes first.
void check_given(int32_t compute) {
  Rows rows(compute, 3, 4, 200, Type::kF16);
  Dense smoothing(1, 200);
  for (double& factor : smoothing.values) factor = rounded(random_real(0.1, 3), Type::kF32);
  Array divisors(tilewright::kFloat32, {200});
  divisors.write(smoothing);
  rows.tensors.smoothing = divisors.tensor();
  rows.check({}, smoothing);

  Dense given(1, 4);
  given.values = {0.5, 0x1p-6, 0x1p-9, 0x1p-10};
  Array scales(tilewright::kFloat32, {4});
  scales.write(given);
  rows.tensors.x_scales = scales.tensor();
  if (compute == TW_COMPUTE_FP8_BLOCKS) {
    check_refused(TW_ERROR_INVALID, "get their own scales", [&] { rows.enqueue(); });
    return;
  }
  rows.check(given, smoothing);

  const float one = 0.5F;
  const tilewright::Tensor on_host(&one, tilewright::kCpu, tilewright::kFloat32, {});
  rows.tensors.x_scales = on_host.get();
  rows.check(given.slice(0, 1, 0, 1), smoothing);
}

// The output gives a layer the bits that the layer's own quantization gives.
void check_feeds(int32_t compute, const Layer& layer) {
  Linear own(layer, {.m = 30, .attrs = {.compute = compute}});
  Rows rows(compute, std::nullopt, 30, 512, Type::kF16);
  rows.x.write(own.x_values);
  Linear shared(layer, {.m = 30, .quantized_x = compute});
  shared.tensors.x = rows.y.tensor();
  shared.tensors.x_scales = rows.y_scales.tensor();
  rows.launch.flags = shared.launch.flags = TW_LAUNCH_OVERLAP;
  recorded([&] { rows.enqueue(), shared.enqueue(); })();
  CHECK((shared.y.read() == own.run()));
  check_refused(TW_ERROR_INVALID, "plan comes from tw_quantize_rows_plan",
                [&] { tilewright::call(tw_linear_run, rows.plan.get(), &own.tensors, &own.launch); });
}

TEST_SUITE("fp8") {
  TEST_CASE("quantize_rows gives E4M3 on every plugin, by rows and by blocks") {
    for (const int32_t compute : {TW_COMPUTE_FP8, TW_COMPUTE_FP8_BLOCKS}) {
      INFO("compute ", compute);
      for (const auto check : {check_layouts, check_extremes, check_given}) check(compute);
    }
  }

  TEST_CASE("quantize_rows feeds a layer with FP8 activations") {
    const Layer layer = Encoded("fp8_blocks", 136, 512).layer();
    for (const int32_t compute : {TW_COMPUTE_FP8, TW_COMPUTE_FP8_BLOCKS}) {
      if (has_byte_kernels(compute)) check_feeds(compute, layer);
    }
  }
}

TEST_SUITE("activations") {
  TEST_CASE("every type, length and placement") { check_layouts(TW_COMPUTE_A8); }
  TEST_CASE("zeros, tiny and huge rows, NaN and infinity") { check_extremes(TW_COMPUTE_A8); }
  TEST_CASE("static scales clamp, and smoothing comes first") { check_given(TW_COMPUTE_A8); }
  TEST_CASE("its output gives a layer the bits that the layer's own quantization gives") {
    check_feeds(TW_COMPUTE_A8, Layer({.n = 136, .k = 512}));
  }

  TEST_CASE("bad input is refused, and nothing is written") {
    const Rows other(TW_COMPUTE_A8, std::nullopt, 5, 32, Type::kF32);
    const auto refused = [](const char* words, const auto& spoil) {
      Rows rows(TW_COMPUTE_A8, std::nullopt, 4, 32, Type::kF16);
      spoil(rows.tensors);
      check_refused(TW_ERROR_INVALID, words, [&] { rows.enqueue(); });
      CHECK(rows.y.untouched());
      CHECK(rows.y_scales.untouched());
    };
    refused("y has shape [5, 32]", [&](auto& t) { t.y = other.y.tensor(); });
    refused("y has type float16", [](auto& t) { t.y = t.x; });
    refused("x has type int8", [](auto& t) { t.x = t.y; });
    refused("y_scales is NULL", [](auto& t) { t.y_scales = nullptr; });
    refused("x_scales has shape [5]", [&](auto& t) { t.x_scales = other.y_scales.tensor(); });
    refused("smoothing has shape [5]", [&](auto& t) { t.smoothing = other.y_scales.tensor(); });
    refused("y_scales overlaps x_scales", [](auto& t) { t.x_scales = t.y_scales; });
    const Rows blocks(TW_COMPUTE_FP8_BLOCKS, std::nullopt, 4, 200, Type::kF16);
    refused("y_scales has shape [4, 2]; expected [M]", [&](auto& t) { t.y_scales = blocks.y_scales.tensor(); });
    const Rows narrow(TW_COMPUTE_FP8, std::nullopt, 4, 32, Type::kF16);
    refused("expected [M, K/128] = [4, 1]",
            [&](auto& t) { t.y = narrow.y.tensor(), t.y_scales = blocks.y_scales.tensor(); });
    refused("max_m is 4", [&](auto& t) { t = other.tensors; });
  }
}

}  // namespace
}  // namespace test
