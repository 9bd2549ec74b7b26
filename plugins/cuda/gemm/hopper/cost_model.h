// The constants of the cost model, fitted to timings on an H100 SXM of the best candidates for layers from 32 x 2048 to
// 57344 x 8192. They are for ranking: a rate here need not be what its name's unit can do alone.
#pragma once

#include "cuda/gemm/hopper/tile.h"

namespace tw::gpu {

// What is fitted for each kind of weight.
struct CostModel {
  // Bytes a microsecond.
  double memory_rate;
  double cache_rate;
  double gpc_rate;    // Into one GPC.
  double fetch_rate;  // Of one SM, as are the next three.
  double output_rate;
  double cluster_rate;
  double partials_rate;
  // Microseconds.
  double launch_time;
  double block_time = 0;  // A GPC starts its blocks one after another.
  double fetch_latency;
  double tile_time;
  double reduce_time;
  double cluster_time;
  double part_time;
  double restart_time;   // Of a further wave that is not persistent.
  double edge_time = 0;  // If the last of several tiles of tokens is copied as an edge.
  // Shares of other times.
  double fill_share;       // Of a stage's, before the pipeline runs.
  double mma_power_share;  // Work lowers the clock, even where it is hidden.
  double cache_power_share;
  double hold_share = 0;            // Of a stage's, during which its memory cannot be filled again.
  double turn_share = 0;            // Of the ring's turns, even where something else takes longer.
  double made_up_share;             // Of a row of x's, for a row past its end.
  double made_up_weight_share = 0;  // Likewise for a dense weight. A packed one is padded.
  double crowd_share;               // Of the busiest GPC's, if clusters are small.
  double neighbour_share;           // Of the loop's, for a second block on the SM.
  double reread_share = 0;  // Of the memory's, if several clusters read the same weights, and so from far-apart SMs.
  // Clocks of one SM to issue a packed slab.
  double decode_clocks = 0;
  double token_clocks = 0;
  double group_clocks = 0;        // What one warpgroup takes, however many others fill its waits.
  double ahead_token_clocks = 0;  // It also waits this long for each token, if it looks ahead.
  double warp_decode_clocks = 0;  // The first two, with mma.sync.
  double warp_token_clocks = 0;
  double warp_time = 0;  // Microseconds, to start and end the many warps of such a block.
};

inline constexpr CostModel kPackedCosts{.memory_rate = 2.8e6,
                                        .cache_rate = 14.3e6,
                                        .gpc_rate = 1.1e6,
                                        .fetch_rate = 134e3,
                                        .output_rate = 26.2e3,
                                        .cluster_rate = 70.5e3,
                                        .partials_rate = 26.1e3,
                                        .launch_time = 2.06,
                                        .block_time = 0.0129,
                                        .fetch_latency = 0.741,
                                        .tile_time = 0.129,
                                        .reduce_time = 0.123,
                                        .cluster_time = 0.152,
                                        .part_time = 0.014,
                                        .restart_time = 2.81,
                                        .fill_share = 0.991,
                                        .mma_power_share = 0.193,
                                        .cache_power_share = 0.0209,
                                        .hold_share = 0.925,
                                        .made_up_share = 4.19,
                                        .crowd_share = 1.14,
                                        .neighbour_share = 0.0121,
                                        .decode_clocks = 245,
                                        .token_clocks = 1.94,
                                        .group_clocks = 668,
                                        .ahead_token_clocks = 2.22,
                                        .warp_decode_clocks = 176,
                                        .warp_token_clocks = 6.38,
                                        .warp_time = 1.02};

inline constexpr CostModel kInt8Costs{.memory_rate = 2.85e6,
                                      .cache_rate = 23.3e6,
                                      .gpc_rate = 1.4e6,
                                      .fetch_rate = 117e3,
                                      .output_rate = 24.6e3,
                                      .cluster_rate = 58e3,
                                      .partials_rate = 38.8e3,
                                      .launch_time = 1.97,
                                      .fetch_latency = 0.237,
                                      .tile_time = 0.0604,
                                      .reduce_time = 0.566,
                                      .cluster_time = 0.0555,
                                      .part_time = 0.043,
                                      .restart_time = 2.94,
                                      .edge_time = 0.467,
                                      .fill_share = 0.521,
                                      .mma_power_share = 0.456,
                                      .cache_power_share = 0.0304,
                                      .hold_share = 2.45,
                                      .made_up_share = 0.166,
                                      .crowd_share = 0.304,
                                      .neighbour_share = 0.00129,
                                      .decode_clocks = 233,
                                      .token_clocks = 0.6,
                                      .group_clocks = 554,
                                      .ahead_token_clocks = 0.844,
                                      .warp_decode_clocks = 213,
                                      .warp_token_clocks = 0.858,
                                      .warp_time = 0.656};

inline constexpr CostModel kDenseCosts{.memory_rate = 2.92e6,
                                       .cache_rate = 13.1e6,
                                       .gpc_rate = 993e3,
                                       .fetch_rate = 170e3,
                                       .output_rate = 20.4e3,
                                       .cluster_rate = 69.5e3,
                                       .partials_rate = 22.9e3,
                                       .launch_time = 0.229,
                                       .block_time = 0.0254,
                                       .fetch_latency = 0.949,
                                       .tile_time = 0.815,
                                       .reduce_time = 1.12,
                                       .cluster_time = 0.134,
                                       .part_time = 0.0394,
                                       .restart_time = 2.1,
                                       .fill_share = 0.807,
                                       .mma_power_share = 0.0869,
                                       .cache_power_share = 0.0455,
                                       .turn_share = 0.493,
                                       .made_up_share = 5.2,
                                       .made_up_weight_share = 3.44,
                                       .crowd_share = 0.957,
                                       .neighbour_share = 0.0534,
                                       .reread_share = 0.32};

inline const CostModel& cost_model_of(const WgmmaTile& tile) {
  if (tile.is_dense()) return kDenseCosts;
  return tile.is_a8() ? kInt8Costs : kPackedCosts;
}

}  // namespace tw::gpu
