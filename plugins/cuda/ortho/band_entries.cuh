// A band's Ortho entries in one slab, a lane each, placed among its A fragments in a warp's scratch. A scratch that is
// smaller than the band takes it in several rounds.
#pragma once

#include <cuda/std/array>

#include "cuda/ortho/band_units.cuh"

namespace tw::gpu {

// `cell` is a copy in shared memory. Two kinds of load, since one pointer for both would cost the usual path its
// set-up.
__device__ __forceinline__ OrthoEntry load_entry(const OrthoStream& stream, const uint32_t* cell, int index) {
  return {index < stream.cell_words ? cell[index] : __ldg(stream.spilled(cell, index))};
}

template <ValueType kType, int kRoundBytes>
class BandEntries {
 public:
  using Element = std::conditional_t<kType == ValueType::kInt8, uint8_t, uint16_t>;

  struct Placed {
    int round;  // Times kRoundElements.
    int index;
    uint32_t value;

    [[nodiscard]] __device__ __forceinline__ bool is_in(int wanted) const { return round == wanted * kRoundElements; }
  };

  // `band` counts within the slab.
  __device__ __forceinline__ BandEntries(const Correction& correction, const BandUnits<kType>& units, int band)
      : correction_(correction), factor_(units.own_factor()), band_(band) {}

  // Spare lanes repeat the last entry, which saves a test.
  __device__ __forceinline__ void open(const uint32_t* cell) {
    cell_ = cell;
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

  // For each round in turn. The first entries are loaded once, so that the rounds need not wait for them. The rest lie
  // in the order of the rounds, so each goes on where the last one stopped.
  template <typename Visit>
  __device__ __forceinline__ void for_each_of_crowd(int round, const Visit& visit) {
    const Range entries = OrthoStream::entries(cell_, band_);
    const auto load = [&](int first) {
      return load_entry(correction_.stream, cell_, entries.first + min_of(first + lane(), entries.count - 1));
    };
    const auto visit_if_due = [&](OrthoEntry entry, int first) {
      const Placed placed = place(entry);
      const bool is_due = first + lane() < entries.count && placed.is_in(round);
      if (is_due) visit(placed);
      return is_due;
    };
    if (round == 0) next_ = kHeld * kWarpThreads;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (round == 0) held_[i] = load(i * kWarpThreads);
      visit_if_due(held_[i], i * kWarpThreads);
    }
#pragma unroll 1
    for (int found = kWarpThreads; found == kWarpThreads && next_ < entries.count; next_ += found)
      found = __popc(lanes_where(visit_if_due(load(next_), next_)));
  }

 private:
  static constexpr int kRoundElements = kRoundBytes / sizeof(Element);
  static constexpr int kHeld = kType == ValueType::kInt8 ? 0 : 2;  // INT8 kernels have no registers to spare.

  // By the whole warp.
  [[nodiscard]] __device__ __forceinline__ Placed place(OrthoEntry entry) const {
    float value = entry.head() * BandUnits<kType>::factor_of(entry, factor_);
    value = fabsf(value) <= correction_.limit ? value : 0;
    const int round = entry.position() & -kRoundElements;
    if constexpr (kType == ValueType::kInt8) {
      // The sum's last bit is worth 1.
      return {round, entry.byte_position() & (kRoundElements - 1), bits_as<uint32_t>(value + 0x1.8p23F)};
    } else {
      return {round, entry.position() & (kRoundElements - 1), pack_pair<kType>(value, 0)};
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
  cuda::std::array<OrthoEntry, kHeld> held_;
  Placed own_{};
};

}  // namespace tw::gpu
