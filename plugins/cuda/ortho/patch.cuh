// Turns a band's Ortho entries in one slab into dense A fragments, for the decoder to add. A lane scatters one entry
// into shared memory, and the warp reads that back as matrices. The memory is where the band's codes were, which are in
// registers by then: it holds two steps, so a slab takes several rounds.
#pragma once

#include "cuda/copy/matrix_copy.cuh"
#include "cuda/mma/int8_decode.cuh"
#include "cuda/ortho/band_units.cuh"

namespace tw::gpu {

template <ValueType kType>
class Patch {
 public:
  // `band` counts within the slab.
  __device__ __forceinline__ Patch(const Correction& correction, const BandUnits<kType>& units, int band)
      : correction_(correction), factor_(units.own_factor()), band_(band), lane_bytes_(kept(lane_index() * 4)) {}

  // Spare lanes repeat the last entry, which does no harm and saves a test.
  __device__ __forceinline__ void open(uint8_t* scratch, const uint32_t* cell) {
    scratch_ = scratch;
    cell_ = cell;
    const uint32_t round = *reinterpret_cast<const uint32_t*>(&OrthoStream::header(cell).rounds[band_]);
    const uint32_t last = round >> 16 & (CellHeader::Round::kHasMore - 1);
    has_more_ = (round >> 16 & CellHeader::Round::kHasMore) != 0;
    own_ = place({*reinterpret_cast<const uint32_t*>(reinterpret_cast<const uint8_t*>(cell) +
                                                     min((round & 0xFFFF) + lane_bytes_, last))});
  }

  // For each step of the slab in turn.
  __device__ __forceinline__ void read(int step, uint32_t (&a)[4]) {
    if (step % 2 == 0) scatter(step / 2);
    load_matrices(own_row() + step % 2 * kRoundBytes / 2, a);
  }

 private:
  static constexpr bool kInt8 = kType == ValueType::kInt8;
  static constexpr int kRoundBytes = BandTile::kBytes;
  static constexpr uint32_t kNothing = kInt8 ? kInt8Bias : 0;
  using Element = std::conditional_t<kInt8, uint8_t, uint16_t>;

  struct Placed {
    int round;  // Times kRoundBytes / sizeof(Element).
    Element* address;
    uint32_t value;

    [[nodiscard]] __device__ __forceinline__ bool is_in(int wanted) const {
      return round == wanted * (kRoundBytes / sizeof(Element));
    }
  };

  [[nodiscard]] __device__ __forceinline__ uint8_t* own_row() const { return scratch_ + 4 * lane_bytes_; }

  // By the whole warp.
  [[nodiscard]] __device__ __forceinline__ Placed place(OrthoEntry entry) const {
    constexpr int kWithinRound = kRoundBytes / sizeof(Element) - 1;
    float value = entry.head() * BandUnits<kType>::factor_of(entry, factor_);
    value = fabsf(value) <= correction_.limit ? value : 0;
    const int position = kInt8 ? entry.byte_position() : entry.position();
    Placed placed{entry.position() & ~kWithinRound, reinterpret_cast<Element*>(scratch_) + (position & kWithinRound),
                  0};
    if constexpr (kInt8) {
      placed.value = bits_as<uint32_t>(value + (0x1.8p23F + 0x80));  // The sum's last bit is worth 1.
    } else {
      placed.value = pack_pair<kType>(value, 0);
    }
    return placed;
  }

  __device__ __forceinline__ void clear() const {
#pragma unroll
    for (int half = 0; half < 2; ++half)
      store_words(own_row() + half * kRoundBytes / 2, {{kNothing, kNothing, kNothing, kNothing}});
  }

  // Entries lie in the order of their rounds, so each round goes on where the last one stopped.
  __device__ __forceinline__ void scatter_all(int round) {
    const Range entries = OrthoStream::entries(cell_, band_);
    if (round == 0) done_ = 0;
    __syncwarp();
    clear();
    __syncwarp();
    int found = kWarpThreads;
#pragma unroll 1
    while (found == kWarpThreads) {
      const int index = done_ + quotient(lane_bytes_, 4);
      const Placed entry = place({*correction_.stream.entry(cell_, entries.first + min_of(index, entries.count - 1))});
      const bool stores = index < entries.count && entry.is_in(round);
      if (stores) *entry.address = static_cast<Element>(entry.value);
      found = __popc(__ballot_sync(kWholeWarp, stores));
      done_ += found;
    }
  }

  __device__ __forceinline__ void scatter(int round) {
    __syncwarp();
    if (round == 0) clear();
    if (round > 0 && own_.is_in(round - 1)) *own_.address = static_cast<Element>(kNothing);
    __syncwarp();
    if (own_.is_in(round)) *own_.address = static_cast<Element>(own_.value);
    if (__builtin_expect(has_more_, 0)) scatter_all(round);
    __syncwarp();
  }

  const Correction& correction_;
  float factor_;
  int band_;
  int lane_bytes_;
  uint8_t* scratch_ = nullptr;
  const uint32_t* cell_ = nullptr;
  bool has_more_ = false;
  int done_ = 0;
  Placed own_{};
};

// Stands in for it in a loop without a stream.
struct NoPatch {
  template <typename... Unused>
  __device__ __forceinline__ explicit NoPatch(const Unused&... /*unused*/) {}
  __device__ __forceinline__ static void open(uint8_t* /*scratch*/, const uint32_t* /*cell*/) {}
  __device__ __forceinline__ static void read(int /*step*/, uint32_t (& /*a*/)[4]) {}
};

}  // namespace tw::gpu
