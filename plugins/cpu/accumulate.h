// Chooses the decoder and the loops for a tile. A source file of its own compiles this for each instruction set.
#pragma once

#include "cpu/dense_tile.h"
#include "cpu/float_decoder.h"
#include "cpu/grid_token.h"

namespace tw::cpu {

template <typename Isa>
void accumulate_whole(const LinearCall& call, const Tile& tile, const Grids& grids, Sums& sums) {
  const ScaleFormat& format = call.weight.scales;
  if constexpr (kHasTokenLoops<Isa>) {
    if (call.weight.type == WeightType::kInt4 && tile.tokens == 1 && format.span > kStepColumns) {
      for_each_run(call, tile, [&](const SlabRun& run) {
        Isa::run([&] { GridToken<Isa>(format, grids, run, tile.whole(0)).multiply(sums[0]); });
      });
      return;
    }
  }
  visit_packed(call.weight.type, [&]<typename Type>(Type /*traits*/) {
    if constexpr (Type::kHasModeA8) multiply_packed<Isa>(GridDecoder<Type, Isa>(format, grids), call, tile, sums);
  });
}

template <typename Isa>
void accumulate_floats(const LinearCall& call, const Tile& tile, Sums& sums) {
  const WeightType type = call.weight.type;
  const ScaleFormat& format = call.weight.scales;
  if (type == WeightType::kDenseF16) Isa::run([&] { multiply_dense<Isa, ValueType::kF16>(call, tile, sums); });
  if (type == WeightType::kDenseBf16) Isa::run([&] { multiply_dense<Isa, ValueType::kBf16>(call, tile, sums); });
  if (type == WeightType::kDenseF32) Isa::run([&] { multiply_dense<Isa, ValueType::kF32>(call, tile, sums); });
  visit_packed(type, [&]<typename Type>(Type /*traits*/) {
    // Baseline has no fused multiply-add, without which code x scale might overflow.
    if constexpr (!HasFixedScales<Type> && Type::kMiddleLevel != 0 && !std::is_same_v<Isa, Baseline>) {
      if (is_quick(format)) {
        multiply_packed<Isa>(FloatDecoder<Type, Isa, true>(format), call, tile, sums);
        return;
      }
    }
    multiply_packed<Isa>(FloatDecoder<Type, Isa, HasFixedScales<Type>>(format), call, tile, sums);
  });
}

// Adds the products of x and the weight's codes to `sums`. Only mode a8 reads `grids`.
template <typename Isa>
void accumulate(const LinearCall& call, const Tile& tile, const Grids& grids, Sums& sums) {
  if (tile.int8) {
    accumulate_whole<Isa>(call, tile, grids, sums);
  } else {
    accumulate_floats<Isa>(call, tile, sums);
  }
}

extern template void accumulate<Baseline>(const LinearCall&, const Tile&, const Grids&, Sums&);
#ifdef __x86_64__
extern template void accumulate<Avx2>(const LinearCall&, const Tile&, const Grids&, Sums&);
extern template void accumulate<Avx512>(const LinearCall&, const Tile&, const Grids&, Sums&);
#endif

}  // namespace tw::cpu
