#include "cuda/gemm/hopper/heuristic.h"

#include <algorithm>

#include "common/util/error.h"
#include "common/weight_types/ortho_layout.h"
#include "cuda/copy/ring.h"

namespace tw::gpu {
namespace {

constexpr int kMaxGridY = 65535;
// Partial sums up to this size get memory of their own, which spares the cluster a wait for its slowest block.
constexpr int kOwnPartialsBytes = 20 << 10;
// A token has four times the bytes of a weight row, so the tiles of a wave read least if they are about this wide.
constexpr int kStripeTokens = 1024;
constexpr int kDenseStripeTokens = 2048;

bool divide_shared_memory(RunNeeds needs, const WgmmaChoice& choice, const WeightLayout& weight, int budget,
                          WgmmaSchedule& s) {
  const WgmmaTile& tile = choice.tile;
  s.cell_bytes = needs.cell_bytes;
  s.x_stage_bytes = tile.x_slab_bytes() << s.k_shift;
  s.weight_stage_bytes = tile.groups * (weight.slab_bytes() + s.cell_bytes) + (tile.x_scale_bytes() << s.k_shift);
  const int stage_bytes = s.x_stage_bytes + s.weight_stage_bytes;
  const int partials_bytes = s.reduces() ? s.chunks_each * s.partial_sums() * ChunkTile::kBytes : 0;
  s.partials_reuse_ring = partials_bytes > kOwnPartialsBytes && !tile.finishes_in_pairs();
  const int own_partials = s.partials_reuse_ring ? 0 : partials_bytes;
  const int patches = s.cell_bytes != 0 ? tile.consumer_warps() * tile.patch_bytes() : 0;

  const int blocks = needs.overlap ? tile.resident : choice.resident;
  const int wanted = wanted_stages(tile, weight, blocks, s.cell_bytes != 0);
  s.stages = std::min({(budget - kBarrierBytes - patches - own_partials) / stage_bytes, wanted, kMaxStages});
  if (s.stages < std::max(2, tile.stages_output() && !s.reduces() ? tile.staged_stages() : 0)) return false;
  s.weights_offset = kBarrierBytes + s.stages * s.x_stage_bytes;
  s.patches_offset = kBarrierBytes + s.stages * stage_bytes;
  s.partials_offset = s.partials_reuse_ring ? kBarrierBytes : s.patches_offset + patches;
  s.shared_bytes = std::max(s.patches_offset + patches, s.partials_offset + partials_bytes);
  return s.shared_bytes <= budget;
}

}  // namespace

int wanted_stages(const WgmmaTile& tile, const WeightLayout& weight, int blocks, bool corrected) {
  // Of one SM. This fills the memory bus; with more, some SMs get ahead and the last ones finish alone.
  constexpr int kWeightsInFlight = 66 << 10;
  constexpr int kFewestStages = 4;
  constexpr int kDenseStages = 6;  // They are half as large, as are those of many INT8 tokens.
  if (tile.is_dense() || (tile.is_a8() && tile.tokens >= 64)) return kDenseStages;
  const int stages = std::max(ceil_div(kWeightsInFlight / blocks, tile.groups * weight.slab_bytes()), kFewestStages);
  return tile.is_a8() && corrected ? stages + 1 : stages;  // That loop holds two stages at a time.
}

std::string WgmmaChoice::name() const {
  return text(tile.by_warps ? "mma" : "wgmma", tile.is_dense() ? "_dense" : "", tile.is_a8() ? "_a8" : "", "_m",
              tile.tokens, "_n", (tile.groups >> k_shift) * kSlabRows, "_w", tile.groups,
              split > 1 ? text("_split", split) : "", share > 1 ? "_multicast" : "",
              resident > 1 ? text("_x", resident) : "");
}

std::optional<WgmmaSchedule> make_schedule(const WgmmaChoice& choice, const WgmmaProblem& problem,
                                           const GpuLimits& limits) {
  const WeightLayout& weight = problem.weight;
  WgmmaSchedule s{
      .groups = choice.tile.groups, .split = choice.split, .share = choice.share, .k_shift = choice.k_shift};
  if (s.partial_sums() > weight.slabs()) return std::nullopt;
  s.row_blocks = choice.tile.groups >> choice.k_shift;
  s.row_units = ceil_div(weight.row_blocks(), s.row_blocks * s.share);
  s.token_tiles = ceil_div(problem.m, choice.tile.tokens);
  s.stripe = (weight.dense() ? kDenseStripeTokens : kStripeTokens) / choice.tile.tokens;
  s.slabs_each = weight.slabs() / s.split;
  s.slabs_left_over = weight.slabs() % s.split;
  s.chunks_each = ceil_div(s.row_blocks * kGroupWarps * choice.tile.token_chunks(), s.split);
  s.warp_chunks = ceil_div(s.chunks_each, choice.tile.consumer_warps());
  s.inverse_chunks_each = ceil_div(1 << kInverseBits, s.chunks_each);

  const int resident = limits.resident_clusters[choice.resident - 1][s.cluster() - 1];
  if (resident == 0 || (s.reduces() && s.units() > kMaxGridY)) return std::nullopt;
  // The blocks of several batches are left to the hardware to deal out.
  s.clusters = std::min(s.units(), s.reduces() || problem.batches > 1 ? kMaxGridY : resident);
  const int budget = limits.shared_per_block(choice.resident);
  // A run may bring any Ortho stream.
  WgmmaSchedule patched = s;
  const RunNeeds most{choice.tile.takes_ortho() ? kMaxCellWords * 4 : 0};
  if (!divide_shared_memory(most, choice, weight, budget, patched) ||
      !divide_shared_memory({}, choice, weight, budget, s))
    return std::nullopt;
  return s;
}

WgmmaSchedule with_ring_for(RunNeeds needs, const WgmmaChoice& choice, WgmmaSchedule s, const WeightLayout& weight,
                            const GpuLimits& limits) {
  divide_shared_memory(needs, choice, weight, limits.shared_per_block(choice.resident), s);
  return s;
}

}  // namespace tw::gpu
