// The portable GEMM's software pipeline, as one warp sees it: it copies later stages while it multiplies the current
// one. The warps that share a part of K, a slice, synchronise only with each other.
#pragma once

#include "cuda/gemm/portable/dense_feed.cuh"
#include "cuda/gemm/portable/packed_feed.cuh"

namespace tw::gpu {

template <Tile kTile>
class Stages {
 public:
  __device__ __forceinline__ Stages(const PortableParams& p, WarpPlace<kTile> place, uint8_t* ring)
      : p_(p),
        place_(place),
        ring_(warp_uniform(shared_address(ring) + lane_index())),
        x_(Window{static_cast<const Element*>(p.x.of_batch(batch_index())), p.x.stride, place.x_end(p), p.x.columns}
               .from(own_x() + Coord{place.token, place.slabs(p).first * kTile.columns()})),
        x_offset_(XTile<kTile>::byte_offset(own_x())),
        weights_(p, place),
        unstarted_(place.passes(p)) {}

  // Starts all stages but one.
  __device__ __forceinline__ void fill() {
#pragma unroll 1
    for (int i = 0; i < kTile.stages - 1; ++i) {
      start<true>();
      land();
      free_ += p_.stage_bytes;
    }
  }

  // Calls `multiply(operands, meanwhile)` for each pass. `meanwhile(step)` refills the stage of the pass before.
  template <bool kManyParams, typename Multiply>
  __device__ __forceinline__ void for_each_pass(const Multiply& multiply) {
    int offset = 0;
#pragma unroll 1
    for (int left = place_.passes(p_); left > 0; --left) {
      Transfer<XCopy>::template wait<kTile.stages - 2>();
      meet_slice();
      if constexpr (!kTile.interleaves()) start<kManyParams>();
      multiply(weights_.operands(stage(offset), x_tile(stage(offset))), [&](int step) TW_INLINE_LAMBDA {
        if constexpr (kTile.spreads_copies()) {
          start_part<kManyParams>(step);
        } else if (kTile.interleaves() && step == 0) {
          start<kManyParams>();
        }
      });
      land();
      free_ = offset;
      offset = offset == (kTile.stages - 1) * p_.stage_bytes ? 0 : offset + p_.stage_bytes;
    }
    Transfer<XCopy>::template wait<0>();
    // racecheck overlooks the block's next barriers unless every warp has passed as many before.
    if (kTile.k_warps > 1 && place_.passes(p_) * kTile.k_warps < place_.slabs(p_).count) meet_slice();
  }

 private:
  using Element = XElement<kTile>;
  using Window = GlobalTile<const Element, int32_t>;
  static constexpr int kSliceThreads = kTile.row_warps * kWarpThreads;
  using XCopy = RowsCopy<Element, kTile.tokens, kTile.columns(), kSliceThreads>;

  __device__ __forceinline__ void meet_slice() const {
    NamedBarrier{kTile.k_warps > 1 ? 1 + place_.k_warp : 0, kSliceThreads}.sync();
  }
  [[nodiscard]] __device__ __forceinline__ uint8_t* stage(int offset) const {
    return static_cast<uint8_t*>(__cvta_shared_to_generic(ring_ + offset));
  }
  [[nodiscard]] __device__ __forceinline__ XTile<kTile> x_tile(uint8_t* stage) const {
    return {reinterpret_cast<Element*>(stage) + place_.k_warp * kTile.columns()};
  }
  [[nodiscard]] __device__ __forceinline__ Coord own_x() const {
    return XCopy::coord(place_.thread_in_slice(), 0, {0, place_.k_warp * kTile.columns()});
  }
  [[nodiscard]] __device__ __forceinline__ XTile<kTile> free_x() const {
    return {reinterpret_cast<Element*>(stage(free_ + x_offset_))};
  }
  [[nodiscard]] __device__ __forceinline__ bool copies_x() const {
    return XCopy::kThreads == kSliceThreads || place_.row_warp * kWarpThreads < XCopy::kThreads;
  }

  // Copies that go between the MMAs must not branch, so after the last pass they go on with zeros.
  template <bool kManyParams>
  __device__ __forceinline__ void start() {
    if (kTile.interleaves() || unstarted_ > 0) {
      weights_.template start<kManyParams>(stage(free_), !kTile.interleaves() || unstarted_ > 0);
      if (copies_x()) x_transfer_.start(x_, free_x(), 0);
      advance_x();
    }
    Transfer<XCopy>::commit();
  }

  // The same, step by step. A burst from all warps at once would hold up their loads of shared memory.
  template <bool kManyParams>
  __device__ __forceinline__ void start_part(int step) {
    constexpr int kLast = kTile.columns() / kStepColumns - 1;
    if (step < kLast) {
      if (copies_x()) x_transfer_.start(x_, free_x(), 0, step, kLast);
      return;
    }
    weights_.template start<kManyParams>(stage(free_), unstarted_ > 0);
    advance_x();
    Transfer<XCopy>::commit();
  }

  __device__ __forceinline__ void advance_x() {
    x_.data += kTile.k_warps * kTile.columns();
    x_.columns -= kTile.k_warps * kTile.columns();
  }

  __device__ __forceinline__ void land() {
    if (unstarted_-- <= 0) return;
    weights_.land(stage(free_));
    if (copies_x()) x_transfer_.land(free_x(), 0);
  }

  const PortableParams& p_;
  WarpPlace<kTile> place_;
  uint32_t ring_;  // Lane 0's copy, which ptxas cannot work out again in each pass.
  // Both start at this thread's own place, so that no pass works that out again.
  Window x_;  // What is left to copy.
  int x_offset_;
  std::conditional_t<kTile.is_dense(), DenseFeed<kTile>, PackedFeed<kTile>> weights_;
  int unstarted_;  // Passes.
  int free_ = 0;   // The offset of the stage to fill next.
  Transfer<XCopy> x_transfer_;
};

}  // namespace tw::gpu
