// Gives an attention block one piece of work after another. One warp finds each, and leaves it in shared memory.
#pragma once

#include "cuda/ops/attention/params.h"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {

// Between pieces its state waits in shared memory too, since the main loops have no registers to spare. A whole warp
// calls it. Only a kernel for few rows has `kAnyDealing`.
template <bool kAnyDealing>
class Dealer {
 public:
  // `dealt` counts the block's pieces so far.
  __device__ __forceinline__ void deal(const AttentionParams& p, int dealt, Piece& to) {
    const auto block = static_cast<int>(blockIdx.x);
    if (kAnyDealing && dealt > 0 && !in_any_lane(may_have_more(p))) {
      if (lane_index() == 0) to.tile.rows = 0;
      return;
    }
    if (kAnyDealing && p.dealing == Dealing::kLone) {
      deal_lone(p, to);
      return;
    }
    if (lane_index() == 0) to = {};
    if (kAnyDealing && p.dealing == Dealing::kShares) {
      Piece* records = p.partials.records + 2 * block;
      if (dealt == 0 && lane_index() < 2) records[lane_index()].parts = 1;
      share_.next(p.call, p.tiling, p.shares, block, dealt == 0, [&](const Piece& piece) {
        to = piece;
        // Only a share's first piece can continue a tile, and only its last can begin one that is split.
        if (piece.parts > 1) records[piece.part == 0 ? 1 : 0] = piece;
      });
    } else {
      from_queue(p, dealt, to);
    }
    __syncwarp();
  }

 private:
  [[nodiscard]] __device__ __forceinline__ bool may_have_more(const AttentionParams& p) const {
    return p.dealing == Dealing::kQueue || (p.dealing == Dealing::kShares && share_.may_have_more());
  }

  __device__ __forceinline__ static void deal_lone(const AttentionParams& p, Piece& to) {
    const auto block = static_cast<int>(blockIdx.x);
    const int head = p.call.heads.remainder(block);
    const int own = p.call.heads.quotient(block) * p.lone.cluster + static_cast<int>(blockIdx.y);
    const Piece piece = p.lone.piece(p.call, p.tiling, head, own);
    if (lane_index() == 0) to = piece;
  }

  __device__ __forceinline__ void from_queue(const AttentionParams& p, int dealt, Piece& to) {
    // Without a counter the blocks take turns back and forth, so that long pieces pair with short ones.
    uint32_t number = dealt * gridDim.x + (dealt % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
    QueueOrder order = QueueOrder::unsorted();
    if (QueueOrder* given = p.queue.order) {
      if (dealt > 0 && lane_index() == 0) number = gridDim.x + atomicAdd(&given->taken, 1);
      order = {given->most_passes, given->long_passes, {given->ends[0], given->ends[1], given->ends[2]}};
    }
    queue_.read(p.call, p.tiling, p.queue, order, static_cast<int>(warp_uniform(number)), dealt == 0,
                [&](const Piece& piece) {
                  to = piece;
                  if (piece.parts > 1) p.partials.records[piece.first_slot + piece.part] = piece;
                });
  }

  Share share_;
  QueueReader queue_;
};

// For a block that has one piece at a time.
template <bool kAnyDealing>
struct Desk {
  Dealer<kAnyDealing> dealer;
  Piece piece;

  __device__ __forceinline__ void deal(const AttentionParams& p, int dealt) { dealer.deal(p, dealt, piece); }
};

// A piece in shared memory, and what follows from it.
struct AttentionWork {
  const AttentionParams& p;
  const Piece& piece;

  [[nodiscard]] __device__ __forceinline__ int rows() const { return piece.tile.rows; }
  [[nodiscard]] __device__ __forceinline__ KeyRange keys_of(int row) const {
    return Variant::keys(p.call, piece.tile, row);
  }
  [[nodiscard]] __device__ __forceinline__ bool has_key(int key) const {
    return key >= piece.lowest_key && key < piece.key_limit;
  }
};

}  // namespace tw::gpu
