// Attention on mma.sync, for TW_PLUGIN, the architecture that is being built. Every warp both loads and multiplies.
#pragma once

#include "cuda/attention/band_softmax.cuh"
#include "cuda/attention/loaders.cuh"
#include "cuda/attention/merge.cuh"
#include "cuda/copy/matrix_copy.cuh"
#include "cuda/copy/ring.h"
#include "cuda/plugin/table.h"
#include "cuda/ptx/mma.cuh"

namespace tw::gpu {

// With `kDividesKeys`, which is for few rows, the warps share 16 and each takes the keys that it loaded. Else each has
// rows of its own.
template <int kHeadSize, bool kDividesKeys, ValueType kType>
class MmaAttention {
  // Two bands halve the reads of shared memory, where there are the registers and the room for their queries.
  static constexpr int kBands = !kDividesKeys && kHeadSize <= 128 && TW_PLUGIN::kArchitecture.capability >= 80 ? 2 : 1;
  static constexpr int kOwnKeys = kDividesKeys ? kWarpKeys : kPassKeys;
  // At a time. Beside many sums, the scores of a whole pass would spill.
  static constexpr int kKeys = !kDividesKeys && kBands * kHeadSize > 128 ? kOwnKeys / 2 : kOwnKeys;
  static constexpr int kPitch = kHeadSize + 8;  // The padding spreads a column over the banks.
  using Tile = SharedTile<uint16_t, kPassKeys, kPitch>;
  using Band = BandSoftmax<kHeadSize, kKeys, kType>;

 public:
  static constexpr int kRows = kDividesKeys ? 16 : kLoadingWarps * kBands * 16;
  static constexpr int kQueryBytes = kRows * Tile::kRowBytes;
  static constexpr int kStageBytes = 2 * Tile::kBytes;
  static constexpr int kMostStages = TW_PLUGIN::kArchitecture.capability >= 80 ? 3 : 1;

  __device__ __forceinline__ MmaAttention(const AttentionWork& work, uint16_t* memory)
      : MmaAttention(work, memory, warp_index(), std::make_integer_sequence<int, kBands>()) {}

  __device__ __forceinline__ void run() {
    KeyLoader<kHeadSize, kType> loader(work_, warp_);
    load_queries<kRows / kLoadingWarps, kHeadSize>(work_, warp_ * (kRows / kLoadingWarps), Tile{memory_});
    // The first passes only fill the ring. With one stage, a pass waits for its own copies.
    const int stages = work_.p.stages;
    const int ahead = (stages - 1) * kPassKeys;
    RingPosition filled;
    RingPosition emptied;
#pragma unroll 1
    for (int key = work_.first_key - ahead; key < work_.end_key; key += kPassKeys) {
      if (stages == 1) meet(key);
      if (stages > 1 && key >= work_.first_key) receive(loader, emptied.stage, key);
      if (key + ahead < work_.end_key) {
        const KeyPlaces places = loader.next_pass();
#pragma unroll
        for (int side = 0; side < 2; ++side) loader.start(side, places, tile(filled.stage, side));
      }
      OctetTransfer<uint16_t>::commit();
      filled.advance(stages);
      if (key < work_.first_key) continue;
      if (stages == 1) receive(loader, 0, key);
#pragma unroll 1
      for (int done = 0; done < kOwnKeys; done += kKeys)
        attend(emptied.stage, key, kDividesKeys ? warp_ * kKeys : done);
      emptied.advance(stages);
    }
    if constexpr (kDividesKeys) {
      WarpMerge<kHeadSize, kLoadingWarps>(work_, reinterpret_cast<float*>(tile(0, 0).data)).finish(bands_[0], warp_);
    } else {
#pragma unroll
      for (const Band& band : bands_) band.write();
    }
  }

 private:
  template <int... kBand>
  __device__ __forceinline__ MmaAttention(const AttentionWork& work, uint16_t* memory, int warp,
                                          std::integer_sequence<int, kBand...> /*bands*/)
      : work_(work),
        memory_(memory),
        warp_(warp),
        first_row_(kDividesKeys ? 0 : warp * kBands * 16),
        bounds_(work, first_row_, kBands * 16),
        bands_{Band(work, first_row_ + 16 * kBand)...} {}

  [[nodiscard]] __device__ __forceinline__ Tile tile(int stage, int side) const {
    return {memory_ + (kRows + (2 * stage + side) * kPassKeys) * kPitch};
  }

  // Warps that divide the keys share only the queries.
  __device__ __forceinline__ void meet(int key) const {
    if (kDividesKeys && key != work_.first_key) {
      __syncwarp();
    } else {
      __syncthreads();
    }
  }

  // The oldest stage that is on its way.
  __device__ __forceinline__ void receive(const KeyLoader<kHeadSize, kType>& loader, int stage, int key) const {
    if constexpr (kArchitecture >= 80) {
      if (work_.p.stages == 3) {
        OctetTransfer<uint16_t>::template wait<1>();
      } else {
        OctetTransfer<uint16_t>::template wait<0>();
      }
    }
#pragma unroll 1
    for (int side = 0; side < 2; ++side) {
      if (loader.widens(side)) loader.widen(tile(stage, side));
    }
    meet(key);
  }

  // To `kKeys` keys, from the stage's `own` on.
  __device__ __forceinline__ void attend(int stage, int stage_key, int own) {
    const int first_key = stage_key + own;
    if (first_key >= bounds_.end) return;
    typename Band::Scores scores[kBands] = {};
    multiply_keys({tile(stage, 0).address({own, 0})}, scores);
    if (bounds_.needs_mask(first_key, kKeys)) {
#pragma unroll
      for (int band = 0; band < kBands; ++band) bands_[band].mask(first_key, scores[band]);
    }
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      bands_[band].weigh(scores[band]);
      bands_[band].decay();
    }
    multiply_values(scores, {tile(stage, 1).address({own, 0})});
  }

  // Into 16 columns of sums.
  __device__ __forceinline__ static void multiply(float* sums, const uint32_t (&a)[4], const uint32_t (&b)[4]) {
#pragma unroll
    for (int i = 0; i < 2; ++i) mma<kType>(*reinterpret_cast<float (*)[4]>(sums + 4 * i), a, b[2 * i], b[2 * i + 1]);
  }

  __device__ __forceinline__ void multiply_keys(Tile keys, typename Band::Scores (&scores)[kBands]) const {
    const Tile queries{memory_ + first_row_ * kPitch};
#pragma unroll
    for (int column = 0; column < kHeadSize; column += 16) {
      uint32_t a[kBands][4];
#pragma unroll
      for (int band = 0; band < kBands; ++band) MatrixCopy<FragmentA>::load(queries, {16 * band, column}, a[band]);
#pragma unroll
      for (int key = 0; key < kKeys; key += 16) {
        uint32_t b[4];
        MatrixCopy<FragmentWideB>::load(keys, {key, column}, b);
#pragma unroll
        for (int band = 0; band < kBands; ++band) multiply(scores[band] + key / 2, a[band], b);
      }
    }
  }

  __device__ __forceinline__ void multiply_values(const typename Band::Scores (&weights)[kBands], Tile values) {
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
      uint32_t a[kBands][4];
#pragma unroll
      for (int band = 0; band < kBands; ++band) Band::round(weights[band], key / 16, a[band]);
#pragma unroll
      for (int column = 0; column < kHeadSize; column += 16) {
        uint32_t b[4];
        MatrixCopy<FragmentA>::load_transposed(values, {key, column}, b);
#pragma unroll
        for (int band = 0; band < kBands; ++band) multiply(bands_[band].sums + column / 2, a[band], b);
      }
    }
  }

  const AttentionWork& work_;
  uint16_t* memory_;  // The queries, then stages of keys and values.
  int warp_;
  int first_row_;
  KeyBounds bounds_;
  Band bands_[kBands];
};

template <int kHeadSize, bool kDividesKeys, ValueType kType>
__global__ void __launch_bounds__(kLoadingThreads, 2) mma_attention(const __grid_constant__ AttentionParams p) {
  using Block = MmaAttention<kHeadSize, kDividesKeys, kType>;
  extern __shared__ __align__(128) uint16_t attention_memory[];
  wait_for_predecessor();
  admit_successor();
  const AttentionWork work(p, Block::kRows, kPassKeys);
  if (work.tile.rows > 0) Block(work, attention_memory).run();
}

template <bool kDividesKeys, int... kHeadSizes>
std::vector<FlashEntry> mma_attention_entries(const char* name) {
  std::vector<FlashEntry> entries;
  const auto add = [&]<int kHeadSize, ValueType kType>() {
    using Block = MmaAttention<kHeadSize, kDividesKeys, kType>;
    if constexpr (Block::kQueryBytes + Block::kStageBytes <= TW_PLUGIN::kArchitecture.shared_per_block) {
      entries.push_back({name, reinterpret_cast<const void*>(mma_attention<kHeadSize, kDividesKeys, kType>), kType,
                         kHeadSize, Block::kRows, kPassKeys, kLoadingThreads, Block::kQueryBytes, Block::kStageBytes,
                         Block::kMostStages, 2, kDividesKeys && TW_PLUGIN::kArchitecture.capability >= 90});
    }
  };
  (add.template operator()<kHeadSizes, ValueType::kF16>(), ...);
  if constexpr (TW_PLUGIN::kArchitecture.has_bf16()) (add.template operator()<kHeadSizes, ValueType::kBf16>(), ...);
  return entries;
}

}  // namespace tw::gpu
