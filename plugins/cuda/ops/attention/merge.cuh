// Merges the partial softmaxes of warps that took the same 16 rows and different keys: first within a block, and then
// among the blocks of a cluster, through distributed shared memory. It needs no lock, workspace or second launch.
#pragma once

#include "cuda/copy/async_atoms.cuh"
#include "cuda/ops/attention/partial_softmax.cuh"
#include "cuda/ops/attention/row_output.cuh"

namespace tw::gpu {

// A warp takes a row, and a lane four of its columns. In a cluster the blocks own the rows by turns, and each sends its
// part of a row to the owner.
template <int kHeadSize, int kWarps, bool kClusters>
class WarpMerge {
  static constexpr int kRows = 16;
  using Part = PartialSoftmax<4>;
  // The swizzle spreads the rows that a warp stores together over the banks.
  using WarpSums = SharedTile<float, kRows, kHeadSize, Swizzle<2, 5, std::bit_width(4U * kHeadSize) - 1>>;

  struct Letter {
    float4 sums[kHeadSize / 4];
    float4 scalars;  // The largest score, then the total.
  };

  struct alignas(128) Own {
    Letter inbox[kClusters ? kRows + kMostClusterSplits - 3 : 1];  // The most is 3 rows x 7 blocks.
    RowTarget targets[kRows];
    float2 scalars[kRows][kWarps];
    Mbarrier arrived;
  };

 public:
  static constexpr int kOwnBytes = sizeof(Own);
  static constexpr int kWarpBytes = WarpSums::kBytes;

  // As the block starts. Each warp's memory is `warp_step` bytes after the last's, and is needed only in `finish`.
  __device__ __forceinline__ WarpMerge(const AttentionParams& p, uint8_t* own, uint8_t* warps, int warp_step)
      : p_(p), own_(*reinterpret_cast<Own*>(own)), warps_(warps), warp_step_(warp_step) {}

  // Once, while the block waits for its first keys.
  __device__ __forceinline__ void prepare(const AttentionWork& work, int warp) const {
    if (warp == kWarps - 1 && lane_index() < work.tile.rows) own_.targets[lane_index()] = RowTarget(work, lane_index());
    if constexpr (kClusters) {
      if (!p_.merges_in_cluster) return;
      if (warp == kWarps - 2 && elect_one()) {
        own_.arrived.init(1);
        Mbarrier::publish();
      }
      __syncwarp();
      cluster_arrive();
    }
  }

  template <typename Band>
  __device__ __forceinline__ void finish(const Band& band, int rows, int warp) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float total = band.total(half);
      if (band.row(half) >= rows) continue;
#pragma unroll
      for (int i = 0; i < kHeadSize / 2; i += 4) {
        *reinterpret_cast<float2*>(
            sums_of(warp).address_apart({band.row(half), 2 * (lane_index() % 4)}, {0, 2 * i})) = {
            band.sums[i + 2 * half], band.sums[i + 2 * half + 1]};
      }
      if (lane_index() % 4 == 0) own_.scalars[band.row(half)][warp] = {band.largest[half], total};
    }
    __syncthreads();
    const bool in_cluster = kClusters && p_.merges_in_cluster;
    if constexpr (kClusters) {
      if (in_cluster) {
        if (warp == kWarps - 1) expect_letters(rows);
        cluster_wait();
        for_each_piece(warp, kWarps, rows, [&](Coord at) TW_INLINE_LAMBDA { send(at, of_block(at)); });
        // Other blocks write here until then.
        if (rank() < rows) own_.arrived.wait_for_cluster(0);
      }
    }
    const int blocks = in_cluster ? int{p_.splits} : 1;
    for_each_piece(in_cluster ? warp * blocks + rank() : warp, kWarps * blocks, rows, [&](Coord at) TW_INLINE_LAMBDA {
      const Part part = in_cluster ? of_cluster(at) : of_block(at);
      RowOutput(own_.targets[at.row], part.largest, part.total, at.column == 0).store_four(at.column, part.sums);
    });
  }

 private:
  __device__ __forceinline__ static int rank() { return static_cast<int>(blockIdx.y); }

  [[nodiscard]] __device__ __forceinline__ WarpSums sums_of(int warp) const {
    return {reinterpret_cast<float*>(warps_ + warp * warp_step_)};
  }

  template <typename Visit>
  __device__ __forceinline__ void for_each_piece(int first_row, int step, int rows, const Visit& visit) const {
#pragma unroll 1
    for (int row = first_row; row < rows; row += step) {
#pragma unroll 1
      for (int column = 4 * lane_index(); column < p_.call.spec.head_size; column += 4 * kWarpThreads) {
        visit(Coord{row, column});
        if (kHeadSize <= 4 * kWarpThreads) break;
      }
    }
  }

  [[nodiscard]] __device__ __forceinline__ Part of_block(Coord at) const {
    Part parts[kWarps];
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      const float2 scalars = own_.scalars[at.row][warp];
      const float4 sums = *reinterpret_cast<const float4*>(sums_of(warp).address(at));
      parts[warp] = {scalars.x, scalars.y, {sums.x, sums.y, sums.z, sums.w}};
    }
    return Part::merged(parts);
  }

  // Apart from `init`, which ptxas has the whole warp run: racecheck wants a barrier between the two.
  __device__ __forceinline__ void expect_letters(int rows) const {
    const int owned = p_.splits.quotient(rows + p_.splits - 1 - rank());
    if (elect_one()) own_.arrived.arrive_expecting(owned * p_.splits * (p_.call.spec.head_size * 4 + sizeof(float4)));
    __syncwarp();
  }

  __device__ __forceinline__ void send(Coord at, const Part& part) const {
    const int owner = p_.splits.remainder(at.row);
    Letter& letter = own_.inbox[at.row - owner + rank()];
    ClusterStoreAtom::store(owner, &letter.sums[at.column / 4].x, part.sums, own_.arrived);
    if (at.column == 0) ClusterStoreAtom::store(owner, &letter.scalars.x, {part.largest, part.total}, own_.arrived);
  }

  [[nodiscard]] __device__ __forceinline__ Part of_cluster(Coord at) const {
    Part parts[kMostClusterSplits];
#pragma unroll
    for (int block = 0; block < kMostClusterSplits; ++block) {
      if (block >= p_.splits) continue;
      const Letter& letter = own_.inbox[at.row - rank() + block];
      const float4 sums = letter.sums[at.column / 4];
      parts[block] = {letter.scalars.x, letter.scalars.y, {sums.x, sums.y, sums.z, sums.w}};
    }
    return Part::merged(parts);
  }

  const AttentionParams& p_;
  Own& own_;
  uint8_t* warps_;
  int warp_step_;
};

}  // namespace tw::gpu
