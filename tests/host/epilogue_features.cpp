// Each stage of the epilogue shows in a run's features, so that a path without it cannot take the run.
#include <doctest/doctest.h>

#include <functional>
#include <vector>

#include "cuda/gemm/shared/output_paths.h"

namespace tw::gpu {
namespace {

struct Stage {
  uint32_t features;
  std::function<void(Epilogue&)> add;
};

TEST_SUITE("epilogue_features") {
  TEST_CASE("a stage or a layout adds its own features and no others") {
    uint8_t memory = 0;
    const float on_device = 1;
    const Matrix aligned{&memory, 64, 1, ValueType::kF16, true};
    const Epilogue bare{.y = aligned, .rows = 4, .columns = 64};
    const std::vector<Stage> stages = {
        {0, [](Epilogue& /*e*/) {}},
        {kColumnBias, [&](Epilogue& e) { e.bias = {&memory, 0, 1}; }},
        {kColumnBias | kHeadBias, [&](Epilogue& e) { e.bias = {&memory, 0, 1}, e.head_size = 8; }},
        {kColumnBias | kRowBias, [&](Epilogue& e) { e.bias = {&memory, 1, 0}; }},
        {kActivation, [](Epilogue& e) { e.activation = TW_ACTIVATION_SILU; }},
        {kActivation | kRareActivation, [](Epilogue& e) { e.activation = TW_ACTIVATION_SIGMOID; }},
        {kGate, [](Epilogue& e) { e.gated = true; }},
        {kDropout | kAlpha, [](Epilogue& e) { e.drop_threshold = 1, e.keep_scale = 2; }},
        {kMaskOutput, [&](Epilogue& e) { e.mask.data = &memory; }},
        {kAlpha, [&](Epilogue& e) { e.alpha.address = &on_device; }},
        {kBeta, [](Epilogue& e) { e.beta.value = 1; }},
        {kResidual, [&](Epilogue& e) { e.residual = aligned; }},
        {kResidual | kIrregularResidual | kStridedResidual, [&](Epilogue& e) { e.residual = {&memory, 1, 4}; }},
        {kOtherOutputType, [](Epilogue& e) { e.y.type = ValueType::kBf16; }},
        {kUnalignedOutput, [](Epilogue& e) { e.y.vectorizable = false; }},
        {kPartialOctet, [](Epilogue& e) { e.columns = 62; }},
        {kPartialOctet | kPartialPair, [](Epilogue& e) { e.columns = 63; }}};
    for (const Stage& stage : stages) {
      Epilogue e = bare;
      stage.add(e);
      CHECK(features_of(e, ComputeType::kF16) == stage.features);
    }
  }

  TEST_CASE("no specialised path takes a feature that it does not declare") {
    constexpr uint32_t kNewStage = 1U << 31;
    for (const uint32_t path : {kPlainPath, kStagedPath, kLightPath, kRegularPath}) {
      CHECK(has_all(path, kColumnBias));
      CHECK(!has_all(path, kColumnBias | kNewStage));
      CHECK(!has_all(path, kRareActivation));
    }
  }
}

}  // namespace
}  // namespace tw::gpu
