// What a GEMM kernel asks of a packed weight type. A warp decodes one band of a slab at a time, from shared memory into
// the registers of an MMA's A fragments, so the weights are never expanded in memory.
#pragma once

#include <concepts>

#include "common/weight_types/int8_grid.h"
#include "cuda/ptx/warp.cuh"
#include "cuda/weight_types/decode_plan.h"

namespace tw::gpu {

// What a thread's two rows are multiplied by before they are rounded: a power of two each, or in mode a8 their grids.
struct RowFactorPair {
  float2 factors;
};
struct RowGrids {
  Int8Grid grids[2];
};

// It is made from the DecodePlan, the band's number in its slab, and the rows' factors or grids.
template <typename T>
concept BandDecoder = requires(T decoder, const uint8_t* memory, int step, uint32_t (&a)[4]) {
  // Whether it applies a factor for each row. If not, it is never given a weight that needs one.
  { T::kScalesRows } -> std::convertible_to<bool>;
  // Whether it adds a 16-bit Ortho patch that `decode` finds in `a`, or leaves room for an INT8 one.
  { T::kPatched } -> std::convertible_to<bool>;
  // Whether a slab's parameters may take more than 512 bytes.
  { T::kManyParams } -> std::convertible_to<bool>;
  // For each slab: from the band's codes, and then from the start of the slab, of which only the parameters are read.
  decoder.load_codes(memory);
  decoder.load_params(memory);
  // Then for each of the `slab_steps` in turn.
  decoder.decode(step, a);
};

// Each type's header specialises this, with two members:
//
//   `visit<kCompute, kPatches>(plan, visit)` calls `visit(DecoderTag<D>{})` with the BandDecoder D for this weight.
//   Each D that it can choose costs every kernel a main loop of its own.
//
//   `in_f32(plan, factors, rounding, band, step, weights)` gives the standard family a thread's part of one step's A
//   fragment as four pairs of floats, each rounded as `rounding` says.
template <WeightType kType>
struct Decoders;

template <BandDecoder Decoder>
struct DecoderTag {
  using Type = Decoder;
};

// Where a band lies in shared memory.
struct BandPlace {
  const uint8_t* codes;
  const uint8_t* slab;  // Where the slab would start that the parameters belong to.
  int band;             // In that slab.
};

// A thread's pair of rows, in the slab.
__device__ __forceinline__ int own_pair(int band) { return band * (kBandRows / 2) + lane_index() / 4; }

}  // namespace tw::gpu
