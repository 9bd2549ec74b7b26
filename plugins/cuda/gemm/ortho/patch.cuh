// Adds the Ortho stream, a sparse correction, to the decoded weights before they are multiplied. Its cost is then the
// same for any number of tokens.
//
// A lane cannot write to another's registers, so the entries pass through the warp's scratch in shared memory. In mode
// a16 the lanes scatter them among zeros, and read the result back as the addend of decoding's last multiply-add. In
// mode a8 the decoded INT8 weights are stored instead, each lane adds its entry to one, and all are read back.
#pragma once

#include "cuda/gemm/ortho/band_entries.cuh"
#include "cuda/mma/band_layout.h"
#include "cuda/mma/matrix_copy.cuh"

namespace tw::gpu {

// A warp has `kOwnBytes` of scratch. With none it uses the place of the band's codes, which are in registers by then.
template <ComputeType kType, typename Units, int kOwnBytes>
class Patch {
  static constexpr int kRoundBytes = kOwnBytes != 0 ? kOwnBytes : BandTile::kBytes;
  static constexpr int kStepBytes = kWarpThreads * sizeof(Words4);
  using Entries = BandEntries<kType, Units, kRoundBytes>;

 public:
  static constexpr int kRoundSteps = kRoundBytes / kStepBytes;

  // `band` counts within the slab.
  __device__ __forceinline__ Patch(const Correction& correction, const Units& units, int band, uint8_t* scratch)
      : entries_(correction, units, band), scratch_(scratch) {
    if constexpr (kOwnBytes != 0 && kType != ComputeType::kInt8) clear();
  }

  __device__ __forceinline__ void open(uint8_t* codes, const uint32_t* cell) {
    if constexpr (kOwnBytes == 0) scratch_ = codes;
    entries_.open(cell);
  }

  // The 16-bit addends of whole rounds, from `first` on.
  template <int kSteps>
  __device__ __forceinline__ void make_addends(int first, uint32_t (&a)[kSteps][4]) {
    if (kOwnBytes == 0 && first == 0) clear();
    const auto read_rounds = [&](const auto& scatter, const auto& erase) TW_INLINE_LAMBDA {
#pragma unroll
      for (int i = 0; i < kSteps / kRoundSteps; ++i) {
        __syncwarp();
        scatter(first + i);
        __syncwarp();
#pragma unroll
        for (int step = 0; step < kRoundSteps; ++step) read(step, a[i * kRoundSteps + step]);
        if (kOwnBytes != 0 || (first + i + 1) * kRoundSteps < slab_steps(kType)) erase(first + i);
      }
    };
    if (entries_.is_crowded()) {
      read_rounds([&](int round) { entries_.for_each_of_crowd(round, [&](auto entry) { at(entry) = entry.value; }); },
                  [&](int /*round*/) { clear(); });
    } else {
      read_rounds([&](int round) { store_own(round, entries_.own().value); },
                  [&](int round) {
                    __syncwarp();
                    store_own(round, 0);
                  });
    }
  }

  // Leaves a round's INT8 weights, corrected, for `read`.
  __device__ __forceinline__ void correct(int round, const uint32_t (&a)[kRoundSteps][4]) {
    __syncwarp();
#pragma unroll
    for (int step = 0; step < kRoundSteps; ++step) store_matrices(own_row(step), a[step]);
    __syncwarp();
    const uint32_t sum = at(entries_.own()) + entries_.own().value;
    __syncwarp();  // Lanes that share an entry must all find its weight as it was.
    store_own(round, sum);
    if (entries_.is_crowded()) {
      __syncwarp();
      entries_.for_each_of_crowd(round, [&](auto entry) { at(entry) += entry.value; });
    }
    __syncwarp();
  }

  __device__ __forceinline__ void read(int step, uint32_t (&a)[4]) const { load_matrices(own_row(step), a); }

 private:
  [[nodiscard]] __device__ __forceinline__ uint8_t* own_row(int step) const {
    return scratch_ + 4 * entries_.lane_bytes() + step * kStepBytes;
  }

  [[nodiscard]] __device__ __forceinline__ auto& at(const Entries::Placed& entry) const {
    return reinterpret_cast<Entries::Element*>(scratch_)[entry.index];
  }

  __device__ __forceinline__ void store_own(int round, uint32_t value) const {
    if (entries_.own().is_in(round)) at(entries_.own()) = value;
  }

  __device__ __forceinline__ void clear() const {
    __syncwarp();
#pragma unroll
    for (int step = 0; step < kRoundSteps; ++step) store_words(own_row(step), {});
  }

  Entries entries_;
  uint8_t* scratch_;
};

// Stands in for it in a loop without a stream.
struct NoPatch {
  static constexpr int kRoundSteps = 1;

  template <typename... Unused>
  __device__ __forceinline__ explicit NoPatch(const Unused&... /*unused*/) {}
  __device__ __forceinline__ static void open(uint8_t* /*codes*/, const uint32_t* /*cell*/) {}
};

}  // namespace tw::gpu
