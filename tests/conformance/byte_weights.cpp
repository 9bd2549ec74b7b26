// What each mode does to INT8 and FP8 weights, and what it refuses.
#include <algorithm>

#include "support/encoded.h"

namespace test {
namespace {

// No mode rounds such a weight, and it takes a byte a code and four a row.
void check_by_rows(std::initializer_list<const char*> kinds, std::initializer_list<int32_t> own_modes) {
  std::vector<int32_t> modes{TW_COMPUTE_DEFAULT, TW_COMPUTE_A16_F16, TW_COMPUTE_A16_BF16, TW_COMPUTE_F32};
  modes.insert(modes.end(), own_modes);
  for (const char* kind : kinds) {
    const Encoded first(kind, 37, 1024);
    const Encoded second(*kinds.begin(), 91, 1024);
    const Layer layer = concatenated({&first, &second}, TW_WEIGHT_GATED);
    CHECK(tilewright::info(layer.weight.get()).memory_size == 128 * (1024 + 4));
    for (const int32_t compute : modes) CHECK((dequantize(layer.weight.get(), compute) == layer.values));
  }
}

void check_shared_plan(std::initializer_list<const char*> kinds, int32_t compute) {
  for (const char* planned : kinds) {
    const Layer first = Encoded(planned, 136, 512).layer();
    const Linear owner(first, {.attrs = {.max_m = 300, .compute = compute}});
    for (const char* kind : kinds) {
      const Layer layer = Encoded(kind, 136, 512).layer();
      for (const int64_t m : {3, 300}) {
        Linear linear(layer, {.m = m, .attrs = {.compute = compute}});
        tilewright::call(tw_linear_run, owner.plan.get(), &linear.tensors, &owner.launch);
        linear.check();
      }
    }
  }
}

TEST_SUITE("int8") {
  TEST_CASE("int8 by rows: its weights are exact in every mode, and its scales take no room") {
    check_by_rows({"wide_w8a8", "w8a8", "w8a8_tensor"}, {TW_COMPUTE_A8});
    CHECK(tilewright::info(Encoded("w8a8", 70, 300).layer(TW_WEIGHT_MEASURE_A8).weight.get()).a8_error == 0);
  }

  TEST_CASE("int8 in mode a8: dequantize and the import report the grid") {
    for (const std::string kind : {"q8_0", "w8a16", "w8a16_rows", "gptq8"}) {
      INFO(kind);
      const Layer layer = Encoded(kind, 100, 544).layer(TW_WEIGHT_MEASURE_A8);
      check_close(dequantize(layer.weight.get(), TW_COMPUTE_A8), layer.a8_values, 1e-6);
      const double error = relative_error(layer.a8_values, layer.values);
      CHECK(error < 0.01);
      CHECK(tilewright::info(layer.weight.get()).a8_error == doctest::Approx(error).epsilon(1e-4).scale(0));
    }
  }

  TEST_CASE("int8 in mode a8: the longest K at the largest products") {
    constexpr int64_t kLongest = (1 << 17) - 1;
    check_refused(TW_ERROR_UNSUPPORTED, "K in mode a8 is 131072", [] {
      check_linear(Encoded("w8a8", 1, kLongest + 1).layer(), {.attrs = {.compute = TW_COMPUTE_A8}});
    });
    if (!has_byte_kernels(TW_COMPUTE_A8)) return;
    Encoded encoded("wide_w8a8", 8, kLongest);
    std::ranges::fill(encoded.arrays[0], 0x80);
    for (size_t i = 0; i < encoded.weights.values.size(); ++i)
      encoded.weights.values[i] = -128 * encoded.byte_scales.values[i];
    const Layer layer = encoded.layer();
    Linear linear(
        layer,
        {.m = 2, .y_type = Type::kF32, .attrs = {.flags = TW_LINEAR_BATCH_INVARIANT}, .quantized_x = TW_COMPUTE_A8});
    Dense x = linear.x_values;
    std::ranges::fill(x.values, -128);
    linear.set_x(x);
    linear.run();
  }

  TEST_CASE("int8 in mode a8: one plan serves weights with scales by rows and in groups") {
    if (!has_byte_kernels(TW_COMPUTE_A8)) return;
    for (const int32_t compute : {TW_COMPUTE_DEFAULT, TW_COMPUTE_A8})
      check_shared_plan({"w8a8", "q8_0", "w8a16"}, compute);
  }
}

TEST_SUITE("fp8") {
  TEST_CASE("fp8 by rows: its weights are exact in every mode, and its scales take no room") {
    check_by_rows({"fp8_wide_rows", "fp8_rows", "fp8_tensor"}, {TW_COMPUTE_FP8, TW_COMPUTE_FP8_BLOCKS});
  }

  TEST_CASE("fp8 x: weights in blocks are not rounded") {
    const Layer layer = Encoded("fp8_blocks", 200, 300).layer();
    for (const int32_t compute : {TW_COMPUTE_FP8, TW_COMPUTE_FP8_BLOCKS})
      CHECK((dequantize(layer.weight.get(), compute) == layer.values));
  }

  TEST_CASE("fp8 x: one plan serves weights with scales by rows and in blocks") {
    if (!has_byte_kernels(TW_COMPUTE_FP8)) return;
    for (const int32_t compute : {TW_COMPUTE_DEFAULT, TW_COMPUTE_FP8, TW_COMPUTE_FP8_BLOCKS})
      check_shared_plan({"fp8_rows", "fp8_blocks"}, compute);
  }

  TEST_CASE("fp8 x: operands that do not fit the mode") {
    constexpr tw_linear_attrs kTokens{.compute = TW_COMPUTE_FP8};
    constexpr tw_linear_attrs kBlocks{.compute = TW_COMPUTE_FP8_BLOCKS};
    Encoded encoded("fp8_blocks", 64, 512);
    const Layer layer = encoded.layer();
    const auto refused = [&](const char* words, const Problem& problem) {
      check_refused(TW_ERROR_INVALID, words, [&] { check_linear(layer, problem); });
    };
    refused("x_scales is NULL", {.quantized_x = TW_COMPUTE_FP8, .x_scales = Scales::kAbsent});
    refused("smoothing is set", {.quantized_x = TW_COMPUTE_FP8, .smoothing = Type::kF16});
    refused("x has type float8_e4m3fn", {.attrs = {.compute = TW_COMPUTE_A16_F16}, .quantized_x = TW_COMPUTE_FP8});
    refused("x has type int8", {.attrs = kTokens, .quantized_x = TW_COMPUTE_A8});
    refused("expected [M, K/128] = [3, 4]", {.m = 3, .attrs = kBlocks, .quantized_x = TW_COMPUTE_FP8});
    refused("expected [M, 1] = [3, 1]", {.m = 3, .attrs = kTokens, .quantized_x = TW_COMPUTE_FP8_BLOCKS});
    refused("get their own scales", {.attrs = kBlocks, .x_scales = Scales::kMatrix});

    const auto lacks = [](const char* words, const Layer& other, const tw_linear_attrs& attrs) {
      check_refused(TW_ERROR_UNSUPPORTED, words, [&] { check_linear(other, {.attrs = attrs}); });
    };
    lacks("type dense takes no FP8", dense_layer({.n = 64, .k = 512}), kTokens);
    Layer corrected({.n = 64, .k = 512});
    corrected.correct(Sparse(64, 512, 0.02, 0.01));
    lacks("type int4 takes no FP8", corrected, kBlocks);
    Layer borrower = encoded.layer();
    borrower.ortho = std::move(corrected.ortho);
    lacks("fp8 takes no Ortho", borrower, kTokens);
    for (const int64_t begin : {64, 77}) {
      encoded.source.k_begin = begin;
      encoded.source.k_count = 400;
      lacks("k_begin is no multiple of 128", encoded.layer(), kBlocks);
    }
  }
}

}  // namespace
}  // namespace test
