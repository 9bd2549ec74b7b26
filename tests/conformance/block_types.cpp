// Each weight type but INT4: its import, and every kernel that multiplies it.
#include <algorithm>

#include "support/encoded.h"

namespace test {
namespace {

struct BlockType {
  const char* name;
  std::vector<const char*> kinds;  // Of Encoded.
  double most_bits = 0;            // A weight, if that is not 3% more than the file's.
  double most_growth = 1.03;

  [[nodiscard]] const char* any_kind() const { return kinds[random_between(0, std::ssize(kinds) - 1)]; }

  // The wmma family has no kernel for it, so all that it must do is say so.
  [[nodiscard]] bool has_kernels() const {
    if (backend().family != TW_FAMILY_WMMA) return true;
    check_refused(TW_ERROR_UNSUPPORTED, name, [&] { check_linear(Encoded(kinds[0], 8, 256).layer(), {.m = 1}); });
    return false;
  }
};

void check_import(const BlockType& type) {
  constexpr int64_t kRows = 128;
  constexpr int64_t kColumns = 4096;
  for (const std::string kind : type.kinds) {
    INFO(kind);
    const Encoded encoded(kind, kRows, kColumns);
    const Layer layer = encoded.layer();
    CHECK((dequantize(layer.weight.get()) == encoded.weights));
    const double most =
        std::max(type.most_bits / 8 * kRows * kColumns, type.most_growth * static_cast<double>(encoded.file_bytes()));
    CHECK(tilewright::info(layer.weight.get()).memory_size - 4 * kRows <= most);
  }
}

void check_shards(const BlockType& type) {
  for (int round = 0; round < 16; ++round) {
    const int64_t begin = random_between(0, 700) / (round % 2 == 0 ? 32 : 1) * (round % 2 == 0 ? 32 : 1);
    const int64_t count = random_between(1, 768 - begin);
    Encoded parts[2] = {{type.any_kind(), random_between(1, 150), 768}, {type.any_kind(), random_between(1, 150), 768}};
    for (Encoded& part : parts) {
      tw_weight_source& source = part.source;
      source.n_begin = random_between(0, source.n - 1);
      source.n_count = random_between(1, source.n - source.n_begin);
      source.k_begin = begin;
      source.k_count = count;
    }
    const Layer layer = concatenated({&parts[0], &parts[1]});
    CHECK((dequantize(layer.weight.get()) == layer.values));
    if (count >= 32 && layer.n >= 8 && type.has_kernels()) check_linear(layer, {.m = random_between(4, 40)});
  }
}

// With edges that cut every tile, and K long enough to wrap every ring.
void check_every_kernel(const BlockType& type) {
  if (!type.has_kernels()) return;
  const Layer layer = Encoded(type.any_kind(), 203, 4352).layer();
  check_kernels(layer, {.m = 67, .bias = Type::kF16});
  check_kernels(layer, {.m = 5, .x_type = Type::kBf16}, 3);
  check_kernels(layer, {.m = 270, .x_type = Type::kBf16, .attrs = {.flags = TW_LINEAR_BATCH_INVARIANT}});
  check_kernels(layer, {.m = 19, .x_type = Type::kF32});
}

// The gate and the up projection have scales of their own.
void check_epilogue(const BlockType& type) {
  if (!type.has_kernels()) return;
  const Encoded gate(type.kinds.back(), 136, 1024);
  const Encoded up(type.kinds.back(), 136, 1024);
  Layer gated = concatenated({&gate, &up}, TW_WEIGHT_GATED);
  CHECK((dequantize(gated.weight.get()) == gated.values));
  // A large gate magnifies the rounding of its up projection's weights, now and then past an element's bound. The other
  // checks cover that rounding.
  gated.values = dequantize(gated.weight.get(), TW_COMPUTE_A16_F16);
  for (const int64_t m : {3, 300}) {
    for (const float dropout : {0.0F, 0.1F}) {
      check_kernels(gated,
                    {.m = m,
                     .epilogue = {.flags = TW_EPILOGUE_GATED, .activation = TW_ACTIVATION_SILU, .dropout = dropout},
                     .bias = Type::kF16,
                     .residual = Type::kBf16},
                    7);
    }
  }
}

// Rows of very different sizes keep their precision in FP16.
void check_range(const BlockType& type) {
  if (!type.has_kernels()) return;
  const Encoded small(type.kinds[0], 40, 1024, [](int64_t) { return 0.03; });
  const Encoded large(type.kinds[0], 88, 1024, [](int64_t) { return 1e6; });
  const Layer layer = concatenated({&small, &large});
  Linear linear(layer, {.m = 64, .y_type = Type::kF32});
  const Dense got = transposed(linear.run());
  const Dense expected = transposed(multiply(linear.x_values, layer.values));
  for (int64_t row = 0; row < 128; ++row)
    CHECK(relative_error(got.slice(row, 1, 0, 64), expected.slice(row, 1, 0, 64)) < linear.tolerance());
}

// Dequantizing gives the weights that a mode multiplies by.
void check_rounding(const BlockType& type) {
  if (!type.has_kernels()) return;
  Dense identity(256, 256);
  for (int64_t i = 0; i < 256; ++i) identity(i, i) = 1;
  for (const std::string kind : type.kinds) {
    INFO(kind);
    const Layer layer = Encoded(kind, 70, 256).layer();
    for (const Type x_type : kHalfTypes) {
      Linear linear(layer, {.m = 256, .x_type = x_type, .y_type = Type::kF32});
      linear.set_x(identity);
      linear.enqueue();
      const Dense weights =
          dequantize(layer.weight.get(), x_type == Type::kF16 ? TW_COMPUTE_A16_F16 : TW_COMPUTE_A16_BF16);
      CHECK(relative_error(transposed(linear.y.read()), weights) < 3e-5);
    }
  }
}

// What it lacks is refused by name.
void check_lacks(const BlockType& type) {
  const std::string name = type.name;
  const Encoded encoded(type.any_kind(), 64, 256);
  Layer layer = encoded.layer();
  const Layer int4({.n = 64, .k = 256});
  check_refused(TW_ERROR_UNSUPPORTED, name + " takes no Ortho", [&] { layer.correct(Sparse(64, 256, 0.02, 0.01)); });
  if (name != "int8")
    check_refused(TW_ERROR_UNSUPPORTED, name, [&] { encoded.layer(TW_WEIGHT_MEASURE_A8).weight.reset(); });
  if (backend().family == TW_FAMILY_WMMA) return;
  Linear linear(layer, {.m = 4});
  linear.tensors.weight = int4.weight.get();
  check_refused(TW_ERROR_INVALID, name, [&] { linear.enqueue(); });
  linear.tensors.weight = layer.weight.get();
  for (const int32_t compute : {TW_COMPUTE_A8, TW_COMPUTE_FP8, TW_COMPUTE_FP8_BLOCKS}) {
    if (name == (compute == TW_COMPUTE_A8 ? "int8" : "fp8")) continue;
    check_refused(TW_ERROR_UNSUPPORTED, name, [&] { dequantize(layer.weight.get(), compute); });
    check_refused(TW_ERROR_UNSUPPORTED, name, [&] {
      tilewright::plan(tw_linear_plan, context(), sized<tw_linear_attrs>({.compute = compute}), linear.tensors);
    });
  }
}

// A suite of the type's name.
#define TEST_BLOCK_TYPE(type_name, ...)                                                                              \
  TEST_CASE("the weight type " type_name* doctest::test_suite(type_name)) {                                          \
    const BlockType type{type_name, __VA_ARGS__};                                                                    \
    for (const auto check :                                                                                          \
         {check_import, check_shards, check_every_kernel, check_epilogue, check_range, check_rounding, check_lacks}) \
      check(type);                                                                                                   \
  }

TEST_BLOCK_TYPE("q2_k", {"q2_k"}, 4.75)
TEST_BLOCK_TYPE("q3_k", {"q3_k"}, 4.625)
TEST_BLOCK_TYPE("q4_k", {"q4_k"})
TEST_BLOCK_TYPE("q5_k", {"q5_k"})
TEST_BLOCK_TYPE("q6_k", {"q6_k"})
TEST_BLOCK_TYPE("int5", {"q5_0", "q5_1"})
TEST_BLOCK_TYPE("int8", {"w8a16", "q8_0", "w8a8", "wide_w8a8", "w8a8_tensor", "w8a16_rows", "gptq8"})
TEST_BLOCK_TYPE("iq4_nl", {"iq4_nl"})
TEST_BLOCK_TYPE("iq4_xs", {"iq4_xs"})
TEST_BLOCK_TYPE("nf4", {"nf4", "nested_nf4"}, 0, 1.2)
TEST_BLOCK_TYPE("mxfp4", {"mxfp4", "gguf_mxfp4"})
TEST_BLOCK_TYPE("nvfp4", {"nvfp4", "modelopt"})
TEST_BLOCK_TYPE("fp8", {"fp8_rows", "fp8_wide_rows", "fp8_tensor", "fp8_bf16_blocks", "fp8_blocks"})

TEST_CASE("NF4's blocks may cross rows" * doctest::test_suite("nf4")) {
  for (const int64_t k : {96, 208}) {
    const Encoded encoded("nested_nf4", 333, k);
    const Layer layer = encoded.layer();
    CHECK((dequantize(layer.weight.get()) == encoded.weights));
    if (backend().family == TW_FAMILY_WMMA) continue;
    for (const Type type : kHalfTypes) check_kernels(layer, {.m = 21, .x_type = type});
  }
}

TEST_SUITE("formats") {
  TEST_CASE("bad blocks, scales and tables are refused, with their position") {
    const auto refused = [](const char* kind, const char* words, const auto& spoil,
                            tw_status status = TW_ERROR_INVALID) {
      Encoded encoded(kind, 8, 512);
      spoil(encoded);
      check_refused(status, words, [&] { concatenate({&encoded.source}); });
    };
    refused("q4_k", "a multiple of 256", [](Encoded& e) { e.source.k = 384; });
    refused("q4_k", "[N, K/256 x 144]", [](Encoded& e) { e.source.k = 256; });
    refused("q4_k", "row 2, group 8", [](Encoded& e) { e.arrays[0][5 * 144 + 3] = 0x7C; });
    refused("q6_k", "row 1, group 16", [](Encoded& e) { e.arrays[0][3 * 210 + 209] = 0x7E; });
    refused("q8_0", "row 1, group 2", [](Encoded& e) { e.arrays[0][18 * 34 + 1] = 0x7E; });
    refused("q8_0", "bits is set", [](Encoded& e) { e.source.bits = 8; });
    refused("mxfp4", "row 3, group 1", [](Encoded& e) { e.arrays[1][49] = 255; });
    refused("mxfp4", "global_scale is set", [](Encoded& e) { e.source.global_scale = e.source.scales; });
    refused("nvfp4", "row 1, group 1", [](Encoded& e) { e.arrays[1][33] = 0x7F; });
    refused("nvfp4", "global_scale is NULL", [](Encoded& e) { e.source.global_scale = nullptr; });
    refused("nvfp4", "global_scale is 0", [](Encoded& e) { std::ranges::fill(e.arrays[2], 0); });
    refused("fp8_rows", "codes[2, 7] is NaN", [](Encoded& e) { e.arrays[0][2 * 512 + 7] = 0xFF; });
    refused("fp8_rows", "zeros is set", [](Encoded& e) { e.source.zeros = e.source.scales; });
    refused("nested_nf4", "needs nested_levels", [](Encoded& e) { e.source.nested_levels = nullptr; });
    refused("nf4", "expected [NK/g] = [32]", [](Encoded& e) { e.source.group_size = 128; });
    refused("nf4", "levels[2]", [](Encoded& e) { e.arrays[2][8] ^= 1; }, TW_ERROR_UNSUPPORTED);
    refused("f16", "codes[1, 3] is inf", [](Encoded& e) { e.arrays[0][1030] = 0, e.arrays[0][1031] = 0x7C; });
    refused("bf16", "codes[0, 1] is", [](Encoded& e) { e.arrays[0][2] = 0xC0, e.arrays[0][3] = 0x7F; });
    refused("f32", "codes[7, 511] is", [](Encoded& e) { std::fill_n(e.arrays[0].rbegin(), 2, 0xFF); });
    refused("f32", "scales is set", [](Encoded& e) { e.source.scales = e.source.codes; });
    refused("f32", "has no groups", [](Encoded& e) { e.source.group_size = 128; });
    refused("f16", "expected [N, K] = [8, 256]", [](Encoded& e) { e.source.k = 256; });
    refused("fp8_rows", "codes has type float8",
            [](Encoded& e) { e.source.format = TW_FORMAT_DENSE, e.source.scales = nullptr; });
    refused("gptq8", "bits is 3", [](Encoded& e) { e.source.bits = 3; }, TW_ERROR_UNSUPPORTED);
    refused("gptq8", "4-bit [K/8, N]", [](Encoded& e) { e.source.bits = 0; });
    refused("gptq8", "0x80808080", [](Encoded& e) { std::ranges::fill(e.arrays[2], 0x80); });
  }
}

}  // namespace
}  // namespace test
