// Merges the partial softmaxes of warps that took the same 16 rows and different keys: first within a block, and then
// among the blocks of a cluster, through distributed shared memory. It needs no lock, workspace or second launch.
#pragma once

#include "cuda/copy/async_atoms.cuh"
#include "cuda/ops/attention/partial_softmax.cuh"
#include "cuda/ops/attention/row_output.cuh"

namespace tw::gpu {

// A warp takes a row, and a lane four of its columns. In a cluster the blocks own the rows by turns, and each sends its
// part of a row to the owner.
//
// Each warp has sums of `kHeadSize` columns, and `kSlices` neighbouring warps together have all of a row's.
template <int kHeadSize, int kWarps, int kSlices, bool kClusters>
class WarpMerge {
  static constexpr int kRows = 16;
  static constexpr int kParts = kWarps / kSlices;
  using Part = PartialSoftmax<4>;
  // The swizzle spreads the rows that a warp stores together over the banks.
  using WarpSums = SharedTile<float, kRows, kHeadSize, Swizzle<2, 5, std::bit_width(4U * kHeadSize) - 1>>;

  struct Letter {
    float4 sums[kClusters ? kHeadSize / 4 : 1];
    float4 scalars;  // The largest score, then the total.
  };

  struct alignas(128) Own {
    Letter inbox[kClusters ? kRows : 1];  // The plan sees to it that the rows, rounded up to whole turns, fit.
    RowTarget targets[kRows];
    float2 scalars[kRows][kParts];
    Mbarrier arrived;
  };

 public:
  static constexpr int kOwnBytes = sizeof(Own);
  static constexpr int kWarpBytes = WarpSums::kBytes;

  // As the block starts. Each warp's memory is `warp_step` bytes after the last's, and is needed only in `finish`.
  __device__ __forceinline__ WarpMerge(const AttentionParams& p, uint8_t* own, uint8_t* warps, int warp_step)
      : p_(p), own_(*reinterpret_cast<Own*>(own)), warps_(warps), warp_step_(warp_step) {}

  // Once for each piece, while the block waits for its first keys.
  __device__ __forceinline__ void prepare(const AttentionWork& work, int warp) const {
    if (const int row = fresh_lane(); warp == 1 && row < work.rows()) own_.targets[row] = RowTarget::of(work, row);
    if constexpr (kClusters) {
      if (!is_in_cluster(work)) return;
      if (warp == kWarps - 2 && elect_one()) {
        own_.arrived.init(1);
        Mbarrier::publish();
      }
      __syncwarp();
      cluster_arrive();
    }
  }

  // With `kAlternates`, each 16 columns of sums are the 8 even ones and then the 8 odd ones.
  template <bool kAlternates, typename Band>
  __device__ __forceinline__ void finish(const Band& band, const AttentionWork& work, int warp) const {
    const int rows = work.rows();
    const bool in_cluster = is_in_cluster(work);
    store<kAlternates>(band, rows, warp);
    __syncthreads();
    if constexpr (kClusters) {
      if (in_cluster) {
        if (warp == kWarps - 1) expect_letters(rows);
        cluster_wait();
        for_each_piece(warp, kWarps, rows, [&](Coord at) TW_INLINE_LAMBDA { send(at, of_block(at)); });
        // Other blocks write here until then.
        if (rank() < rows) own_.arrived.wait_for_cluster(0);
      }
    }
    const int blocks = in_cluster ? int{p_.lone.cluster} : 1;
    for_each_piece(in_cluster ? warp * blocks + rank() : warp, kWarps * blocks, rows, [&](Coord at) TW_INLINE_LAMBDA {
      const Part part = in_cluster ? of_cluster(at) : of_block(at);
      RowOutput(own_.targets[at.row], part.largest, part.total, at.column == 0)
          .store_four(at.column, part.sums, p_.call.spec.value_size);
    });
  }

 private:
  [[nodiscard]] __device__ __forceinline__ bool is_in_cluster(const AttentionWork& work) const {
    return kClusters && p_.lone.cluster > 1 && warp_uniform(work.piece.parts) == 1;
  }
  __device__ __forceinline__ static int rank() { return static_cast<int>(blockIdx.y); }

  [[nodiscard]] __device__ __forceinline__ WarpSums sums_of(int warp) const {
    return {reinterpret_cast<float*>(warps_ + warp * warp_step_)};
  }

  template <bool kAlternates, typename Band>
  __device__ __forceinline__ void store(const Band& band, int rows, int warp) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float total = band.total(half);
      const Coord own{band.row(half), (kAlternates ? 4 : 2) * (fresh_lane() & 3)};
      if (own.row >= rows) continue;
#pragma unroll
      for (int i = 0; i < kHeadSize / 2; i += kAlternates ? 8 : 4) {
        const float* sums = band.sums + i + 2 * half;
        float* to = sums_of(warp).address_apart(own, {0, 2 * i});
        if constexpr (kAlternates) {
          *reinterpret_cast<float4*>(to) = {sums[0], sums[4], sums[1], sums[5]};
        } else {
          *reinterpret_cast<float2*>(to) = {sums[0], sums[1]};
        }
      }
      if (lane_index() % 4 == 0 && warp % kSlices == 0)
        own_.scalars[own.row][warp / kSlices] = {band.largest[half], total};
    }
  }

  template <typename Visit>
  __device__ __forceinline__ void for_each_piece(int first_row, int step, int rows, const Visit& visit) const {
    const int lane = fresh_lane();
#pragma unroll 1
    for (int row = first_row; row < rows; row += step) {
#pragma unroll 1
      for (int column = 4 * lane; column < p_.call.spec.value_size; column += 4 * kWarpThreads) {
        visit(Coord{row, column});
        if (kHeadSize * kSlices <= 4 * kWarpThreads) break;
      }
    }
  }

  [[nodiscard]] __device__ __forceinline__ Part of_block(Coord at) const {
    const int slice = kSlices == 1 ? 0 : quotient(at.column, kHeadSize);
    Part parts[kParts];
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      const float2 scalars = own_.scalars[at.row][part];
      const float4 sums = *reinterpret_cast<const float4*>(
          sums_of(part * kSlices + slice).address({at.row, at.column - slice * kHeadSize}));
      parts[part] = {scalars.x, scalars.y, {sums.x, sums.y, sums.z, sums.w}};
    }
    return Part::merged(parts);
  }

  // Apart from `init`, which ptxas has the whole warp run: racecheck wants a barrier between the two.
  __device__ __forceinline__ void expect_letters(int rows) const {
    const int owned = p_.lone.cluster.quotient(rows + p_.lone.cluster - 1 - rank());
    if (elect_one())
      own_.arrived.arrive_expecting(owned * p_.lone.cluster * (p_.call.spec.value_size * 4 + sizeof(float4)));
    __syncwarp();
  }

  __device__ __forceinline__ void send(Coord at, const Part& part) const {
    const int owner = p_.lone.cluster.remainder(at.row);
    Letter& letter = own_.inbox[at.row - owner + rank()];
    ClusterStoreAtom::store(owner, &letter.sums[at.column / 4].x, part.sums, own_.arrived);
    if (at.column == 0) ClusterStoreAtom::store(owner, &letter.scalars.x, {part.largest, part.total}, own_.arrived);
  }

  [[nodiscard]] __device__ __forceinline__ Part of_cluster(Coord at) const {
    Part parts[kMostClusterSplits];
#pragma unroll
    for (int block = 0; block < kMostClusterSplits; ++block) {
      if (block >= p_.lone.cluster) continue;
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
