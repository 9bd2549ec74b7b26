// INT8 and FP8 weights in each mode that multiplies their codes as they are: mode a8, the two with FP8 activations,
// and mode a16 with scales by rows.
#include <algorithm>
#include <cmath>

#include "support/encoded.h"

namespace test {
namespace {

constexpr tw_epilogue_attrs kGated{.flags = TW_EPILOGUE_GATED, .activation = TW_ACTIVATION_SILU};

struct Mode {
  int32_t compute;
  std::vector<const char*> kinds;  // Of Encoded. The first has scales by rows, and in a quantized mode the last not.

  [[nodiscard]] bool quantizes() const { return compute != TW_COMPUTE_DEFAULT; }
  [[nodiscard]] const char* any_kind() const { return kinds[random_between(0, std::ssize(kinds) - 1)]; }

  // The problem in this mode, with an x that comes quantized or not.
  [[nodiscard]] Problem operator()(Problem problem, bool comes_quantized = false) const {
    problem.attrs.compute = compute;
    if (!comes_quantized || !quantizes()) return problem;
    if (random_between(0, 1) == 0) problem.attrs.compute = TW_COMPUTE_DEFAULT;
    problem.quantized_x = compute;
    if (compute == TW_COMPUTE_FP8_BLOCKS) problem.x_scales = Scales::kMatrix;
    if (problem.x_scales == Scales::kAbsent) problem.x_scales = Scales::kByRow;
    return problem;
  }

  [[nodiscard]] bool has_kernels() const {
    if (quantizes()) return has_byte_kernels(compute);
    if (backend().family != TW_FAMILY_WMMA) return true;
    check_refused(TW_ERROR_UNSUPPORTED, "no kernel", [&] { check_linear(Encoded(kinds[0], 8, 256).layer(), {}); });
    return false;
  }
};

bool coin() { return random_between(0, 1) == 0; }

void check_edges(const Mode& mode) {
  for (const std::string kind : {mode.kinds.front(), mode.kinds.back()}) {
    INFO(kind);
    const Layer layer = Encoded(kind, 200, 672).layer();
    for (const int64_t m : {0, 1, 2, 8, 9, 16, 17, 33, 64, 65, 129, 256, 257, 600}) {
      check_linear(layer, mode({.m = m, .x_type = kHalfTypes[m % 2]}, true));
      check_linear(layer, mode({.m = m, .x_type = kTypes[m % 3]}));
    }
  }
}

// Of every kind, from shards of one or two sources.
void check_random(const Mode& mode) {
  for (int round = 0; round < 60; ++round) {
    const std::string kinds[] = {mode.kinds[round % mode.kinds.size()], mode.any_kind()};
    const int64_t k =
        32 * random_between(4, 48) + (kinds[0] == "q8_0" || kinds[1] == "q8_0" ? 0 : random_between(0, 31));
    const int64_t unit = mode.compute == TW_COMPUTE_FP8_BLOCKS ? 128 : round % 2 * 15 + 1;
    const int64_t begin = coin() ? 0 : random_between(0, k - 80) / unit * unit;
    const int64_t count = coin() ? k - begin : random_between(80, k - begin);
    INFO(kinds[0], " and ", kinds[1], " from column ", begin);
    Encoded parts[2] = {{kinds[0], random_between(40, 300), k}, {kinds[1], random_between(40, 200), k}};
    for (Encoded& part : parts) {
      tw_weight_source& source = part.source;
      source.n_begin = coin() ? 0 : random_between(0, source.n - 30);
      source.n_count = random_between(30, source.n - source.n_begin);
      source.k_begin = begin;
      source.k_count = count;
    }
    const Layer layer = coin() ? parts[0].layer() : concatenated({&parts[0], &parts[1]});
    const bool comes_quantized = round % 3 == 0;
    Problem problem{.m = random_between(1, 1 << random_between(1, 8)),
                    .x_type = kTypes[random_between(0, 2)],
                    .y_type = kTypes[random_between(0, 2)],
                    .scalars_on_host = coin()};
    if (mode.quantizes() && mode.compute != TW_COMPUTE_FP8_BLOCKS) problem.x_scales = Scales(random_between(0, 4));
    if (round % 3 == 1) problem.smoothing = kTypes[random_between(0, 2)];
    if (!comes_quantized && coin()) problem.norm = kTypes[random_between(0, 2)];
    check_linear(layer, mode(problem, comes_quantized));
  }
}

void check_placements(const Mode& mode) {
  for (const Placement& at : kOddPlacements) {
    const Layer layer = Encoded(mode.any_kind(), 136, 416).layer();
    check_linear(layer, mode({.m = 45, .x_at = at, .others_at = at}, true));
    check_linear(layer, mode({.m = 150, .others_at = at}, true));
    check_linear(layer, mode({.m = 3, .x_at = at, .y_at = at, .others_at = at, .smoothing = Type::kF16}));
  }
  check_linear(Encoded(mode.kinds[0], 72, 250).layer(), mode({.m = 70, .x_at = {.padding = 6}}, true));
}

void check_batches(const Mode& mode) {
  const bool has_static_scales = mode.quantizes() && mode.compute != TW_COMPUTE_FP8_BLOCKS;
  for (const Scales scales : {Scales::kAbsent, Scales::kOne, Scales::kByRow, Scales::kByBatchAndRow, Scales::kMatrix}) {
    const Layer layer = Encoded(mode.any_kind(), 72, 384).layer();
    for (const Placement& at :
         {Placement{}, Placement{.batch_padding = 16}, Placement{.offset = 1, .batch_padding = 3}}) {
      const Problem problem{.batches = 3,
                            .m = coin() ? 19 : 1,
                            .x_at = at,
                            .others_at = {.transposed = coin()},
                            .x_scales = has_static_scales ? scales : Scales::kAbsent};
      for (const bool comes_quantized : {false, true}) check_linear(layer, mode(problem, comes_quantized));
    }
  }
}

void check_epilogue(const Mode& mode) {
  for (const std::string kind : {mode.kinds.front(), mode.kinds.back()}) {
    INFO(kind);
    const Encoded gate(kind, 136, 640);
    const Encoded up(kind, 136, 640);
    const Layer gated = concatenated({&gate, &up}, TW_WEIGHT_GATED);
    for (const int64_t m : {3, 300}) {
      check_kernels(gated, mode({.m = m, .epilogue = kGated, .residual = Type::kF16}, true), 3);
      check_kernels(gate.layer(),
                    mode({.m = m,
                          .y_type = Type::kF32,
                          .epilogue = {.activation = TW_ACTIVATION_GELU, .dropout = 0.2F},
                          .bias = Type::kBf16,
                          .residual = Type::kF32,
                          .alpha = 0.5F,
                          .beta = -2,
                          .mask = true}),
                    3);
    }
  }
}

// With edges that cut every tile, and K long enough to wrap every ring.
void check_every_kernel(const Mode& mode) {
  for (const std::string kind : {mode.kinds.front(), mode.kinds.back()}) {
    INFO(kind);
    const Layer layer = Encoded(kind, 203, 4384).layer();
    check_kernels(layer, mode({.m = 67, .bias = Type::kF16}, true));
    check_kernels(layer, mode({.m = 5, .x_type = Type::kBf16}), 3);
    const tw_linear_attrs whole_k{.flags = TW_LINEAR_BATCH_INVARIANT};
    check_kernels(layer,
                  mode({.m = 270, .x_type = Type::kBf16, .attrs = whole_k, .others_at = {.transposed = true}}, true));
    // More tiles than SMs.
    check_kernels(Encoded(kind, 4424, 256).layer(), mode({.m = 1100, .attrs = whole_k}, true), 4);
  }
}

void check_invariance(const Mode& mode) {
  for (const char* kind : {mode.kinds.front(), mode.kinds.back()}) {
    const Layer layer = Encoded(kind, 264, 2304).layer();
    Problem problem = mode({.m = 400, .attrs = {.flags = TW_LINEAR_BATCH_INVARIANT}});
    Linear whole(layer, problem);
    const Dense all = whole.run();
    for (const int64_t m : {1, 20, 100}) {
      problem.m = m;
      Linear part(layer, problem);
      part.set_x(whole.x_values.slice(m, m, 0, 2304));
      CHECK((part.run() == all.slice(m, m, 0, 264)));
    }
  }
}

// Each layer of a chain reads its predecessor's output, and overwrites its predecessor's input.
void check_overlap(const Mode& mode) {
  for (const int64_t m : {1, 16, 130}) {
    const Layer layer = Encoded(mode.any_kind(), 1024, 1024).layer();
    Linear linear(layer, mode({.m = m}));
    const Array buffers[2] = {{Type::kF16, linear.x_values}, {Type::kF16, linear.x_values}};
    for (int i = 0; i < 6; ++i) linear.set_x(linear.run());
    linear.launch.flags = TW_LAUNCH_OVERLAP;
    recorded([&] {
      for (int i = 0; i < 6; ++i) {
        linear.tensors.x = buffers[i % 2].tensor();
        linear.tensors.y = buffers[1 - i % 2].tensor();
        linear.enqueue();
      }
    })();
    CHECK((buffers[0].read() == linear.x_values));
  }
}

void check_extremes(const Mode& mode) {
  check_rows_stay_apart(Encoded(mode.any_kind(), 72, 288).layer(), mode({.m = 5}));
  for (const double size : {1e-15, 1e15}) {
    check_linear(Encoded(mode.kinds[0], 70, 256, [&](int64_t) { return size; }).layer(),
                 mode({.m = 9, .x_type = Type::kBf16, .x_deviation = size}));
  }
}

#define TEST_PART(suite, name, part, check, ...)                       \
  TEST_CASE(name ": " part* doctest::test_suite(suite)) {              \
    if (const Mode mode{__VA_ARGS__}; mode.has_kernels()) check(mode); \
  }

#define TEST_MODE(suite, name, ...)                                                   \
  TEST_PART(suite, name, "every M around the tiles' edges", check_edges, __VA_ARGS__) \
  TEST_PART(suite, name, "random shards and scales", check_random, __VA_ARGS__)       \
  TEST_PART(suite, name, "any address and stride", check_placements, __VA_ARGS__)     \
  TEST_PART(suite, name, "batches", check_batches, __VA_ARGS__)                       \
  TEST_PART(suite, name, "the epilogue", check_epilogue, __VA_ARGS__)                 \
  TEST_PART(suite, name, "every kernel", check_every_kernel, __VA_ARGS__)             \
  TEST_PART(suite, name, "batch invariance", check_invariance, __VA_ARGS__)           \
  TEST_PART(suite, name, "overlapped launches", check_overlap, __VA_ARGS__)           \
  TEST_PART(suite, name, "extreme values", check_extremes, __VA_ARGS__)

TEST_MODE("int8", "int8 by rows", TW_COMPUTE_DEFAULT, {"wide_w8a8", "w8a8_tensor", "w8a8"})
TEST_MODE("int8", "int8 in mode a8", TW_COMPUTE_A8,
          {"wide_w8a8", "w8a8_tensor", "w8a8", "w8a16_rows", "w8a16", "gptq8", "q8_0"})
TEST_MODE("fp8", "fp8 by rows", TW_COMPUTE_DEFAULT, {"fp8_wide_rows", "fp8_tensor", "fp8_rows"})
TEST_MODE("fp8", "fp8 x by tokens", TW_COMPUTE_FP8,
          {"fp8_wide_rows", "fp8_tensor", "fp8_rows", "fp8_bf16_blocks", "fp8_blocks"})
TEST_MODE("fp8", "fp8 x by blocks", TW_COMPUTE_FP8_BLOCKS,
          {"fp8_wide_rows", "fp8_tensor", "fp8_rows", "fp8_bf16_blocks", "fp8_blocks"})

}  // namespace
}  // namespace test
