// What one run needs of an epilogue. A specialised output path declares the features that it has, and takes only runs
// that need no more, so a feature that a path has never heard of sends the run to the general one.
#pragma once

#include "common/ops/activations.h"
#include "common/ops/epilogue.h"

namespace tw {

enum EpilogueFeature : uint32_t {  // NOLINT(performance-enum-size): it has room for more.
  // The stages.
  kColumnBias = 1 << 0,
  kHeadBias = 1 << 1,
  kRowBias = 1 << 2,
  kActivation = 1 << 3,
  kGate = 1 << 4,
  kDropout = 1 << 5,
  kMaskOutput = 1 << 6,
  kAlpha = 1 << 7,  // Or dropout's factor.
  kBeta = 1 << 8,
  kResidual = 1 << 9,
  kRareActivation = 1 << 16,
  // How the operands lie in memory.
  kOtherOutputType = 1 << 10,  // y is FP32, or not of the 16-bit type that is multiplied.
  kUnalignedOutput = 1 << 11,
  kPartialOctet = 1 << 12,       // Rows of y end inside an octet,
  kPartialPair = 1 << 13,        // or inside a pair of weight rows.
  kIrregularResidual = 1 << 14,  // It is FP32, or its rows are not aligned,
  kStridedResidual = 1 << 15     // or they are not contiguous.
};

inline uint32_t features_of(const Epilogue& e, ComputeType compute) {
  // This names every field, so that a new one does not compile until it is accounted for here.
  [[maybe_unused]] const auto& [y, rows, columns, gated, activation, bias, head_size, activation_parameter, residual,
                                alpha, beta, drop_threshold, keep_scale, seed, offset, first_element, batch_elements,
                                mask] = e;
  uint32_t features = 0;
  const auto need = [&](bool needed, EpilogueFeature feature) { features |= needed ? feature : uint32_t{0}; };
  need(bias.data != nullptr, kColumnBias);
  need(head_size != 1, kHeadBias);
  need(bias.row_stride != 0, kRowBias);
  need(activation != TW_ACTIVATION_NONE, kActivation);
  need(!is_common_activation(activation), kRareActivation);
  need(gated, kGate);
  need(drop_threshold != 0, kDropout);
  need(mask.data != nullptr, kMaskOutput);
  need(!alpha.is_constant(1) || keep_scale != 1, kAlpha);
  need(!beta.is_constant(0), kBeta);
  need(residual.data != nullptr, kResidual);
  need(y.type == ValueType::kF32 || (!is_quantized(compute) && y.type != element_of(compute)), kOtherOutputType);
  need(!y.vectorizable, kUnalignedOutput);
  need(columns % kOctet != 0, kPartialOctet);
  need(!gated && columns % 2 != 0, kPartialPair);
  need(residual.data != nullptr && !e.has_word_residual(), kIrregularResidual);
  need(residual.data != nullptr && residual.column_stride != 1, kStridedResidual);
  return features;
}

constexpr bool has_all(uint32_t offered, uint32_t needed) { return (needed & ~offered) == 0; }

}  // namespace tw
