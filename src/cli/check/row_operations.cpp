// The samples that work on each row or element by itself.
#include "check/samples.h"
#include "text.h"

namespace tw::cli {
namespace {

using tilewright::kBfloat16;
using tilewright::kFloat16;
using tilewright::kFloat32;
using tilewright::kInt32;
using tilewright::kInt64;

constexpr int64_t kM = 37;
constexpr int64_t kN = 1000;
constexpr int64_t kVocabulary = 50257;

void add_elementwise(Samples& samples) {
  const tw_epilogue_attrs fused{.flags = TW_EPILOGUE_BIT_MASK, .activation = TW_ACTIVATION_GELU_TANH, .dropout = 0.25F};
  samples.add(TW_OPERATION(epilogue), "gelu dropout", fused, [](Trial& t) {
    return tw_epilogue_tensors{.x = t.normal(kFloat16, {kM, kN}),
                               .y = t.output(kFloat16, {kM, kN}),
                               .bias = t.normal(kFloat16, {kN}),
                               .residual = t.normal(kFloat16, {kM, kN}),
                               .rng = t.list(kInt64, {5, 6}),
                               .mask = t.output(tilewright::kUint8, {kM, kN / 8})};
  });
  samples.add(TW_OPERATION(epilogue_backward), "gelu dropout", fused, [](Trial& t) {
    return tw_epilogue_backward_tensors{.y_gradient = t.normal(kFloat16, {kM, kN}),
                                        .x = t.normal(kFloat16, {kM, kN}),
                                        .bias = t.normal(kFloat16, {kN}),
                                        .rng = t.list(kInt64, {5, 6}),
                                        .x_gradient = t.output(kFloat16, {kM, kN}),
                                        .bias_gradient = t.output(kFloat32, {kN})};
  });
  samples.add(TW_OPERATION(gate), "sigmoid", {.activation = TW_ACTIVATION_SIGMOID}, [](Trial& t) {
    return tw_gate_tensors{
        .x = t.normal(kFloat16, {kM, kN}), .gate = t.normal(kFloat16, {kM, kN}), .y = t.output(kFloat16, {kM, kN})};
  });
  samples.add(TW_OPERATION(copy), "transposed f32 to bf16", {}, [](Trial& t) {
    t.scale_limit(0);
    return tw_copy_tensors{.x = t.transposed(t.normal(kFloat32, {kN, kM})), .y = t.output(kBfloat16, {kM, kN})};
  });
  samples.add(TW_OPERATION(gather), "tensor", {}, [](Trial& t) {
    t.scale_limit(0);
    return tw_gather_tensors{
        .x = t.normal(kFloat16, {kM, kN}), .indices = t.uniform(kInt64, {9}, 0, kM), .y = t.output(kFloat16, {9, kN})};
  });
}

void add_rows(Samples& samples) {
  const auto add_quantize_rows = [&](const char* name, tw_dtype type, const Shape& scales) {
    samples.add(TW_OPERATION(quantize_rows), name, {}, [=](Trial& t) {
      return tw_quantize_rows_tensors{
          .x = t.normal(kFloat16, {kM, kN}), .y = t.output(type, {kM, kN}), .y_scales = t.output(kFloat32, scales)};
    });
  };
  add_quantize_rows("int8", tilewright::kInt8, {kM});
  add_quantize_rows("fp8 blocks", tilewright::kFloat8E4m3, {kM, (kN + 127) / 128});
  samples.add(TW_OPERATION(rms_norm), "residual", {}, [](Trial& t) {
    return tw_rms_norm_tensors{.x = t.normal(kFloat16, {kM, kN}),
                               .y = t.output(kFloat16, {kM, kN}),
                               .weight = t.normal(kFloat16, {kN}),
                               .residual = t.normal(kFloat16, {kM, kN}),
                               .sum = t.output(kFloat16, {kM, kN})};
  });
  samples.add(TW_OPERATION(rms_norm), "mean bias gate", {.flags = TW_NORM_SUBTRACT_MEAN}, [](Trial& t) {
    return tw_rms_norm_tensors{.x = t.uniform(kFloat32, {kM, kN}, 0, 1),
                               .y = t.output(kFloat32, {kM, kN}),
                               .bias = t.normal(kFloat32, {kN}),
                               .gate = t.normal(kFloat32, {kM, kN})};
  });
  samples.add(TW_OPERATION(rotary), "f16", {}, [](Trial& t) {
    return tw_rotary_tensors{.query = t.updated(t.normal(kFloat16, {kM, 8, 128})),
                             .key = t.updated(t.normal(kFloat16, {kM, 2, 128})),
                             .positions = t.uniform(kInt32, {kM}, 0, 100),
                             .cosines = t.uniform(kFloat32, {100, 64}, -1, 1),
                             .sines = t.uniform(kFloat32, {100, 64}, -1, 1)};
  });
}

void add_choices(Samples& samples) {
  samples.add(TW_OPERATION(argmax), "f16", {}, [](Trial& t) {
    return tw_argmax_tensors{.x = t.normal(kFloat16, {5, kVocabulary}), .indices = t.output(kInt32, {5})};
  });
  samples.add(TW_OPERATION(sample), "each filter", {}, [](Trial& t) {
    return tw_sample_tensors{.logits = t.normal(kFloat32, {5, kVocabulary}, 3),
                             .tokens = t.output(kInt32, {5}),
                             .temperature = t.list(kFloat32, {0, 1, 0.7, 1, 1.5}),
                             .top_k = t.list(kInt32, {0, 0, 40, 0, 0}),
                             .top_p = t.list(kFloat32, {1, 1, 1, 0.9, 1}),
                             .min_p = t.list(kFloat32, {0, 0, 0, 0, 0.05}),
                             .seed = t.uniform(kInt64, {5}, 0, 1000),
                             .log_probabilities = t.output(kFloat32, {5})};
  });
  const auto add_route = [&](const char* name, const tw_route_attrs& attrs) {
    samples.add(TW_OPERATION(route), name, attrs, [=](Trial& t) {
      return tw_route_tensors{.logits = t.normal(kFloat32, {kM, 128}),
                              .ids = t.output(kInt32, {kM, 8}),
                              .weights = t.output(kFloat32, {kM, 8}),
                              .choice_bias = attrs.groups != 0 ? t.normal(kFloat32, {128}, 0.1) : nullptr};
    });
  };
  add_route("softmax", {});
  add_route("sigmoid groups", {.scoring = TW_SCORING_SIGMOID, .groups = 8, .kept_groups = 4});
  for (const int64_t m : {int64_t{2}, kM}) {
    samples.add(TW_OPERATION(route), text("router M=", m), {}, [=](Trial& t) {
      return tw_route_tensors{.logits = t.output(kFloat32, {m, 64}),
                              .ids = t.output(kInt32, {m, 4}),
                              .weights = t.output(kFloat32, {m, 4}),
                              .x = t.normal(kFloat16, {m, kN}),
                              .router = t.normal(kFloat16, {64, kN}, 0.03),
                              .router_bias = t.normal(kFloat32, {64})};
    });
  }
}

}  // namespace

void add_row_operations(Samples& samples) {
  add_elementwise(samples);
  add_rows(samples);
  add_choices(samples);
}

}  // namespace tw::cli
