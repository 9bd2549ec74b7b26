// The samples that take a weight: each type in each of its compute modes, at sizes that reach different tiles.
#include "check/samples.h"
#include "check/weights.h"
#include "text.h"

namespace tw::cli {
namespace {

using tilewright::kBfloat16;
using tilewright::kFloat16;
using tilewright::kFloat32;
using tilewright::kInt32;
using tilewright::sized;

constexpr int64_t kN = 200;  // The last tile is ragged.
constexpr int64_t kK = 768;
constexpr int64_t kExperts = 4;
constexpr int64_t kExpertWidth = 256;

struct Mode {
  const char* name;
  int32_t compute;
  tw_dtype type;  // Of x and y.
};

constexpr Mode kF16{"a16_f16", TW_COMPUTE_A16_F16, kFloat16};
constexpr Mode kBf16{"a16_bf16", TW_COMPUTE_A16_BF16, kBfloat16};
constexpr Mode kF32{"f32", TW_COMPUTE_F32, kFloat32};
constexpr Mode kA8{"a8", TW_COMPUTE_A8, kFloat16};
constexpr Mode kFp8{"fp8", TW_COMPUTE_FP8, kFloat16};
constexpr Mode kFp8Blocks{"fp8_blocks", TW_COMPUTE_FP8_BLOCKS, kFloat16};

std::vector<Mode> modes_of(std::string_view kind) {
  if (kind.starts_with("int4") || kind.starts_with("int8")) return {kF16, kBf16, kF32, kA8};
  if (kind.starts_with("fp8")) return {kF16, kBf16, kF32, kFp8, kFp8Blocks};
  return {kF16, kBf16, kF32};
}

void add_linear(Samples& samples, std::string_view kind, const Mode& mode, int64_t m) {
  Sample& sample =
      samples.add(TW_OPERATION(linear), text(kind, " ", mode.name, " M=", m), {.compute = mode.compute}, [=](Trial& t) {
        return tw_linear_tensors{.x = t.normal(mode.type, {m, kK}),
                                 .weight = random_weight(t, {kind}, kN, kK),
                                 .y = t.output(mode.type, {m, kN})};
      });
  sample.is_optional = mode.compute == TW_COMPUTE_FP8 || mode.compute == TW_COMPUTE_FP8_BLOCKS;
}

void add_linear_variants(Samples& samples, int64_t m) {
  static const auto fused = sized<tw_epilogue_attrs>({.activation = TW_ACTIVATION_GELU, .dropout = 0.25F});
  static const auto gated = sized<tw_epilogue_attrs>({.flags = TW_EPILOGUE_GATED, .activation = TW_ACTIVATION_SILU});
  samples.add(TW_OPERATION(linear), text("int4 fused M=", m), {.epilogue = &fused}, [=](Trial& t) {
    return tw_linear_tensors{.x = t.normal(kFloat16, {m, kK}),
                             .weight = random_weight(t, {"int4"}, kN, kK),
                             .y = t.output(kFloat16, {m, kN}),
                             .bias = t.normal(kFloat16, {kN}),
                             .residual = t.normal(kFloat16, {m, kN}),
                             .rng = t.list(tilewright::kInt64, {5, 6}),
                             .mask = t.output(tilewright::kUint8, {m, kN})};
  });
  for (const std::string_view up : {"q4_k", "q6_k"}) {
    samples.add(TW_OPERATION(linear), text("q4_k+", up, " gated M=", m), {.epilogue = &gated}, [=](Trial& t) {
      t.scale_limit(2);
      return tw_linear_tensors{.x = t.normal(kFloat16, {m, kK}),
                               .weight = random_weight(t, {"q4_k", up}, kN, kK, TW_WEIGHT_GATED),
                               .y = t.output(kFloat16, {m, kN})};
    });
  }
  for (const Mode& mode : {kF16, kA8}) {
    samples.add(TW_OPERATION(linear), text("int4 ortho ", mode.name, " M=", m), {.compute = mode.compute},
                [=](Trial& t) {
                  const tw_tensor* x = t.normal(kFloat16, {m, kK});
                  const tw_weight* base = random_weight(t, {"int4"}, kN, kK);
                  return tw_linear_tensors{
                      .x = x, .weight = base, .y = t.output(kFloat16, {m, kN}), .ortho = random_ortho(t, base)};
                });
  }
  samples.add(TW_OPERATION(linear), text("dense_weight K=333 M=", m), {}, [=](Trial& t) {
    return tw_linear_tensors{.x = t.normal(kFloat16, {m, 333}),
                             .dense_weight = t.transposed(t.normal(kFloat16, {333, kN})),
                             .y = t.output(kFloat16, {m, kN})};
  });
  samples.add(TW_OPERATION(linear), text("int4 K=8192 M=", m), {}, [=](Trial& t) {  // Takes split-K.
    return tw_linear_tensors{.x = t.normal(kFloat16, {m, 8192}),
                             .weight = random_weight(t, {"int4"}, kN, 8192),
                             .y = t.output(kFloat16, {m, kN})};
  });
}

void add_normalized(Samples& samples, const Mode& mode, int64_t m) {
  samples.add(TW_OPERATION(linear), text("int4 norm ", mode.name, " M=", m), {.compute = mode.compute}, [=](Trial& t) {
    return tw_linear_tensors{.x = t.normal(kFloat32, {m, kK}, 5),
                             .weight = random_weight(t, {"int4"}, kN, kK),
                             .y = t.output(mode.type, {m, kN}),
                             .norm_weight = t.normal(kFloat16, {kK})};
  });
}

void add_backward(Samples& samples, std::string_view kind, tw_dtype type, const char* name, bool has_ortho = false) {
  samples.add(TW_OPERATION(linear_backward), text(kind, " ", name), {}, [=](Trial& t) {
    const tw_tensor* y_gradient = t.normal(type, {19, kN});
    const tw_weight* weight = random_weight(t, {kind}, kN, kK);
    return tw_linear_backward_tensors{.y_gradient = y_gradient,
                                      .weight = weight,
                                      .x_gradient = t.output(type, {19, kK}),
                                      .ortho = has_ortho ? random_ortho(t, weight) : nullptr};
  });
}

void add_grouped(Samples& samples, std::string_view kind, const Mode& mode, int64_t m) {
  samples.add(TW_OPERATION(grouped_linear), text(kind, " ", mode.name, " M=", m), {.compute = mode.compute},
              [=](Trial& t) {
                return tw_grouped_linear_tensors{.x = t.normal(mode.type, {m, kExpertWidth}),
                                                 .offsets = t.list(kInt32, {0, 1, 1, 4, static_cast<double>(m)}),
                                                 .stack = random_stack(t, kind, kExperts, 72, kExpertWidth),
                                                 .y = t.output(mode.type, {m, 72})};
              });
}

void add_moe(Samples& samples, std::string_view kind, const Mode& mode, int64_t m) {
  samples.add(TW_OPERATION(moe), text(kind, " ", mode.name, " M=", m),
              {.compute = mode.compute, .activation = TW_ACTIVATION_SILU}, [=](Trial& t) {
                // A last bit of an inner activation can change its row's scale, and with it many INT8 codes.
                t.scale_limit(mode.compute == TW_COMPUTE_A8 ? 12 : 2);
                return tw_moe_tensors{
                    .x = t.normal(mode.type, {m, kExpertWidth}),
                    .ids = t.uniform(kInt32, {m, 2}, 0, kExperts),
                    .weights = t.uniform(kFloat32, {m, 2}, 0.25, 1),
                    .up = random_stack(t, kind, kExperts, 2 * kExpertWidth, kExpertWidth, TW_STACK_GATED),
                    .down = random_stack(t, kind, kExperts, kExpertWidth, kExpertWidth),
                    .y = t.output(mode.type, {m, kExpertWidth}),
                    .up_bias = t.normal(mode.type, {kExperts, 2 * kExpertWidth}),
                    .down_bias = t.normal(mode.type, {kExperts, kExpertWidth}, 0.25)};
              });
}

void add_gather(Samples& samples, std::string_view kind) {
  samples.add(TW_OPERATION(gather), text(kind), {}, [=](Trial& t) {
    return tw_gather_tensors{.indices = t.uniform(kInt32, {19}, 0, kN),
                             .y = t.output(kFloat32, {19, kK}),
                             .weight = random_weight(t, {kind}, kN, kK)};
  });
}

}  // namespace

void add_products(Samples& samples) {
  for (const std::string_view kind : weight_kinds()) {
    for (const Mode& mode : modes_of(kind)) {
      for (const int64_t m : {1, 19, 150}) add_linear(samples, kind, mode, m);
    }
    for (const Mode& mode : {kF16, kBf16, kF32}) {
      for (const int64_t m : {7, 150}) add_grouped(samples, kind, mode, m);
    }
    add_backward(samples, kind, kFloat16, "f16");
    add_gather(samples, kind);
  }
  for (const int64_t m : {1, 150}) {
    add_linear_variants(samples, m);
    for (const Mode& mode : {kF16, kA8}) add_normalized(samples, mode, m);
    for (const Mode& mode : {kF16, kBf16, kF32, kA8}) add_moe(samples, "int4", mode, m);
    add_moe(samples, "mxfp4", kBf16, m);
  }
  add_grouped(samples, "int4", kA8, 150);
  add_backward(samples, "int4", kBfloat16, "bf16 ortho", true);
  add_backward(samples, "int4", kFloat32, "f32");
}

}  // namespace tw::cli
