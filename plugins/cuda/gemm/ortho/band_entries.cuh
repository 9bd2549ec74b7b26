// Loads the Ortho entries of one band of a slab, one for each lane, and finds where each belongs among the band's A
// fragments. If the warp's scratch is smaller than the band, it is filled in several rounds.
#pragma once

#include <cuda/std/array>

#include "cuda/gemm/ortho/band_units.cuh"
#include "cuda/mma/band_layout.h"

namespace tw::gpu {

// `cell` is a copy in shared memory. Two kinds of load, since one pointer for both would cost the usual path its
// set-up.
__device__ __forceinline__ OrthoEntry load_entry(const OrthoStream& stream, const uint32_t* cell, int index) {
  return {index < stream.cell_words ? cell[index] : __ldg(stream.spilled(cell, index))};
}

template <ComputeType kType, typename Units, int kRoundBytes>
class BandEntries {
 public:
  using Element = std::conditional_t<kType == ComputeType::kInt8, uint8_t, uint16_t>;

  struct Placed {
    int round;  // Times kRoundElements.
    int index;
    uint32_t value;

    [[nodiscard]] __device__ __forceinline__ bool is_in(int wanted) const { return round == wanted * kRoundElements; }
  };

  // `band` counts within the slab.
  __device__ __forceinline__ BandEntries(const Correction& correction, const Units& units, int band)
      : correction_(correction), factor_(units.own_factor()), band_(band) {}

  // Spare lanes repeat the last entry, which saves a test.
  __device__ __forceinline__ void open(const uint32_t* cell) {
    cell_ = cell;
    // Else the last crowd's registers would stay taken all round the loop.
    next_ = 0;
    held_ = {};
    const auto band = *reinterpret_cast<const uint32_t*>(&OrthoStream::header(cell).bands[band_]);
    is_crowded_ = (band & CellHeader::Band::kCrowded) != 0;
    const uint32_t offset = min((band & 0xFFFF) + lane_bytes_, band >> 16);
    own_ = place({*reinterpret_cast<const uint32_t*>(reinterpret_cast<const uint8_t*>(cell) + offset)});
  }

  [[nodiscard]] __device__ __forceinline__ int lane_bytes() const { return lane_bytes_; }
  // If so, `own` adds nothing and the entries come from `for_each_of_crowd`.
  [[nodiscard]] __device__ __forceinline__ bool is_crowded() const {
    return __builtin_expect(static_cast<long>(is_crowded_), 0) != 0;
  }
  [[nodiscard]] __device__ __forceinline__ const Placed& own() const { return own_; }

  // For each round in turn. The first entries are placed once, so that the rounds need not wait for any load. The rest
  // lie in the order of the rounds, so each goes on where the last one stopped.
  template <typename Visit>
  __device__ __forceinline__ void for_each_of_crowd(int round, const Visit& visit) {
    if (round == 0) hold_first();
#pragma unroll
    for (const uint32_t held : held_) {
      const auto position = static_cast<int>(held >> 16);
      const Placed placed{position & -kRoundElements, position - round * kRoundElements, held};
      if (placed.is_in(round)) visit(placed);
    }
    if (kHeld != 0 && next_ == kNoMore) return;
    const Range entries = OrthoStream::entries(cell_, band_);
#pragma unroll 1
    for (int found = kWarpThreads; found == kWarpThreads && next_ < entries.count; next_ += found) {
      const Placed placed = place(load(entries, next_));
      const bool is_due = next_ + lane() < entries.count && placed.is_in(round);
      if (is_due) visit(placed);
      found = __popc(lanes_where(is_due));
    }
  }

 private:
  static constexpr int kRoundElements = kRoundBytes / sizeof(Element);
  // Registers for a crowd. INT8 kernels have none to spare, and those with a large scratch few.
  static constexpr int kHeld = kType == ComputeType::kInt8 ? 0 : 2 + (kRoundBytes == BandTile::kBytes ? 1 : 0);
  static constexpr int kNoMore = -1;

  [[nodiscard]] __device__ __forceinline__ OrthoEntry load(Range entries, int first) const {
    return load_entry(correction_.stream, cell_, entries.first + min_of(first + lane(), entries.count - 1));
  }

  // Only from the cell, so that no load needs a branch. A word holds an entry's position, above its 16-bit value. A
  // spare lane's position is in no round.
  __device__ __forceinline__ void hold_first() {
    if constexpr (kHeld != 0) {
      const Range entries = OrthoStream::entries(cell_, band_);
      const int in_cell = max(min_of(entries.count, correction_.stream.cell_words - entries.first), 0);
#pragma unroll
      for (int i = 0; i < kHeld; ++i) {
        const int own = i * kWarpThreads + lane();
        const OrthoEntry entry{cell_[own < in_cell ? entries.first + own : 0]};
        held_[i] = (own < in_cell ? entry.position() : 0xFFFF) << 16 | place(entry).value;
      }
      const int count = min_of(in_cell, kHeld * kWarpThreads);
      next_ = count < entries.count ? count : kNoMore;
    }
  }

  // By the whole warp.
  [[nodiscard]] __device__ __forceinline__ Placed place(OrthoEntry entry) const {
    float value = entry.head() * Units::factor_of(entry, factor_);
    value = fabsf(value) <= correction_.limit ? value : 0;
    const int round = entry.position() & -kRoundElements;
    if constexpr (kType == ComputeType::kInt8) {
      // The sum's last bit is worth 1.
      return {round, entry.byte_position() & (kRoundElements - 1), bits_as<uint32_t>(value + 0x1.8p23F)};
    } else {
      return {round, entry.position() & (kRoundElements - 1), pack_pair<element_of(kType)>(value, 0)};
    }
  }

  [[nodiscard]] __device__ __forceinline__ int lane() const { return quotient(lane_bytes_, 4); }

  const Correction& correction_;
  float factor_;
  int band_;
  int lane_bytes_ = kept(lane_index() * 4);
  const uint32_t* cell_ = nullptr;
  bool is_crowded_ = false;
  int next_ = 0;
  cuda::std::array<uint32_t, kHeld> held_;
  Placed own_{};
};

}  // namespace tw::gpu
