// A band's Ortho entries in one slab, a lane each, placed among its A fragments in a warp's scratch. A scratch that is
// smaller than the band takes it in several rounds.
#pragma once

#include "cuda/ortho/band_units.cuh"

namespace tw::gpu {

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

  // For each round in turn. Entries lie in that order, so a round goes on where the last one stopped.
  template <typename Visit>
  __device__ __forceinline__ void for_each_of_crowd(int round, const Visit& visit) {
    const OrthoStream& stream = correction_.stream;
    const Range entries = OrthoStream::entries(cell_, band_);
    if (round == 0) next_ = entries.first;
    const int end = entries.first + entries.count;
    int found = kWarpThreads;
#pragma unroll 1
    for (; found == kWarpThreads; next_ += found) {
      const int index = min_of(next_ + quotient(lane_bytes_, 4), end - 1);
      // Two kinds of load, since one pointer for both would cost the usual path its set-up.
      const Placed entry = place({index < stream.cell_words ? cell_[index] : __ldg(stream.spilled(cell_, index))});
      const bool visits = next_ + quotient(lane_bytes_, 4) < end && entry.is_in(round);
      if (visits) visit(entry);
      found = __popc(lanes_where(visits));
    }
  }

 private:
  static constexpr int kRoundElements = kRoundBytes / sizeof(Element);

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

  const Correction& correction_;
  float factor_;
  int band_;
  int lane_bytes_ = kept(lane_index() * 4);
  const uint32_t* cell_ = nullptr;
  bool is_crowded_ = false;
  int next_ = 0;
  Placed own_{};
};

}  // namespace tw::gpu
