// Connects a main loop to the pipeline. For each stage it waits for the data, points the decoder at the warp's weights,
// tells the loop where x lies, and releases the stage to the producers afterwards.
#pragma once

#include "cuda/gemm/hopper/sums.cuh"
#include "cuda/gemm/ortho/entry_sums.cuh"
#include "cuda/gemm/shared/band_reader.cuh"
#include "cuda/ptx/wgmma.cuh"

namespace tw::gpu {

// With `kSumsEntries` an Ortho stream goes through EntrySums, beside a decoder that is not patched.
template <WgmmaTile kTile, typename Decoder, bool kSumsEntries>
class SlabFeed {
 public:
  using Reader = BandReader<kTile.compute, Decoder, kTile.patch_bytes(), kTile.patches_at_once()>;

  // The stage whose MMAs are about to be issued.
  struct Taken {
    int stage;
    uint64_t x;
  };

  __device__ __forceinline__ SlabFeed(const WgmmaParams& p, WgmmaShared<kTile> shared, WarpRole role,
                                      const typename Reader::Units& units, RingPosition& position)
      : reader_(p.decode, p.correction, units, role.band_in_slab(), if_corrected(shared.patch_scratch(role.warp))),
        entry_sums_(p.correction, units.gather_factor(), role.band_in_slab(),
                    if_corrected(shared.patch_scratch(role.warp))),
        schedule_(p.schedule),
        position_(position),
        releaser_(shared.releaser()),
        pipeline_(*uniform_shared(&shared.barriers().pipeline)),
        slab_(uniform_shared(shared.weights(0) + role.group() * p.slab_bytes)),
        codes_(uniform_shared(slab_ + role.band_in_slab() * band_code_bytes(kTile.weight))),
        cell_(if_corrected(shared.weights(0) + shared.groups() * p.slab_bytes + role.group() * p.schedule.cell_bytes)),
        x_(if_corrected(reinterpret_cast<uint8_t*>(shared.x(0, kTile.panels() * role.k_group).data))),
        block_scales_(own_block_scales(shared.block_scales(0, p.slab_bytes) + role.k_group * kTile.tokens)),
        first_x_(warp_uniform(shared_address(shared.x(0, kTile.panels() * role.k_group).data) / 16)),
        x_step_(warp_uniform(p.schedule.x_stage_bytes / 16)),
        left_(role.slabs(p.schedule)) {}

  __device__ __forceinline__ Reader& reader() { return reader_; }
  [[nodiscard]] __device__ __forceinline__ bool has_more() const { return left_ > 0; }

  // If no stage is to come, the reader gets the `held` one again, which nobody else may write yet.
  __device__ __forceinline__ void open(bool exists = true, int held = 0) {
    if (exists) pipeline_.wait_until_full(position_);
    const int offset = (exists ? position_.stage : held) * schedule_.weight_stage_bytes;
    reader_.open(codes_ + offset, slab_ + offset, reinterpret_cast<const uint32_t*>(cell_ + offset));
  }

  __device__ __forceinline__ Taken take() {
    const int stage = position_.stage;
    position_.advance(schedule_.stages);
    --left_;
    return {stage, wgmma_descriptor(first_x_ + stage * x_step_)};
  }

  // This thread's first.
  [[nodiscard]] __device__ __forceinline__ const float* block_scales(Taken taken) const {
    return static_cast<const float*>(
        __cvta_shared_to_generic(block_scales_ + taken.stage * schedule_.weight_stage_bytes));
  }

  // For each stage, before its release.
  __device__ __forceinline__ void sum_entries(Taken taken) const {
    if constexpr (kSumsEntries) {
      entry_sums_.add(reinterpret_cast<const uint32_t*>(cell_ + taken.stage * schedule_.weight_stage_bytes),
                      x_ + taken.stage * schedule_.x_stage_bytes);
    }
  }

  // After the last.
  __device__ __forceinline__ void finish(Sum<kTile.compute> (&sums)[kTile.tokens / 2]) const {
    if constexpr (kSumsEntries) entry_sums_.finish(sums);
  }

  __device__ __forceinline__ void release(Taken taken) const { releaser_.release(taken.stage); }

 private:
  __device__ __forceinline__ static uint8_t* if_corrected(uint8_t* address) {
    return Decoder::kPatched || kSumsEntries ? uniform_shared(address) : address;
  }
  __device__ __forceinline__ static uint32_t own_block_scales(const float* all) {
    return kTile.is_fp8() ? kept(shared_address(all + (lane_index() & 3) * 4)) : 0;
  }

  Reader reader_;
  std::conditional_t<kSumsEntries, EntrySums<kTile.compute, typename WgmmaShared<kTile>::XPanel>, NoEntrySums>
      entry_sums_;
  const WgmmaSchedule& schedule_;
  RingPosition& position_;
  Pipeline::Releaser releaser_;
  Pipeline& pipeline_;
  uint8_t* slab_;
  uint8_t* codes_;
  uint8_t* cell_;
  const uint8_t* x_;
  uint32_t block_scales_;
  uint32_t first_x_;
  int x_step_;
  int left_;
};

}  // namespace tw::gpu
