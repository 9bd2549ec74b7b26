// The constants of the cost model. They only rank kernels, so a rate here need not be what that unit can do alone.
// `make fit-cost-model` fits them to tests/timing/h100_kernels.csv, and rewrites the numbers in this file.
#pragma once

namespace tw::gpu {

struct CostModel {
  // Rates, in bytes a microsecond. The last five are of one SM.
  double memory_rate = 3.43e+06;
  double cache_rate = 1.24e+07;    // Out of L2.
  double gpc_rate = 9.76e+05;      // Into one GPC.
  double made_up_rate = 2.32e+04;  // Of the zeros with which TMA fills x past its end.
  double fetch_rate = 1.46e+05;    // From L2.
  double output_rate = 2.18e+04;
  double cluster_rate = 3.08e+04;   // Of partial sums, to other blocks of a cluster.
  double partials_rate = 5.88e+04;  // Of partial sums, through shared memory.

  // Times, in microseconds.
  double block_time = 0.0151;   // A GPC starts its blocks one after another.
  double fetch_latency = 1.14;  // Of a pipeline stage.
  double tile_time = 0.942;     // To start and finish a tile that has all of K.
  double reduce_time = 1.5;     // The same with split-K.
  double chunk_time = 0.0856;   // For a warp to add up and finish one chunk of such a tile.
  double part_time = 0.0361;    // More for each part of K.
  double restart_time = 1.84;   // Of each further wave of split-K blocks, which are not persistent.
  double warp_time = 1.31;      // To start and end the many warps of an mma.sync block.

  // Clocks of one SM for one slab. Those for decoding are multiplied by the weight type's decoding cost.
  double decode_clocks = 212;
  double token_clocks = 1.25;        // More for each token and panel of x.
  double group_clocks = 557;         // What one warpgroup takes to decode, however many others fill its waits.
  double ahead_token_clocks = 1.03;  // It also waits this long for each token and panel, if it looks ahead.
  double warp_decode_clocks = 226;   // These two replace the first two under mma.sync.
  double warp_token_clocks = 1.43;
  double dense_clocks = 132;  // For dense weights to enter and leave shared memory.

  // Ratios.
  double patch_cost = 0.291;       // What an Ortho stream adds to the decoding cost.
  double turn_share = 0.159;       // Of the stages' latencies, which shows even where something else takes longer.
  double made_up_row_cost = 4.32;  // Of a row that TMA makes up past the end of a dense weight, against a real one.
  double lone_x_cost = 1.15;       // Of x into a GPC, if blocks without clusters take several tiles of tokens.
  double two_stage_cost = 1.6;     // Of the latency, if a ring is so short that loading and multiplying take turns.
  double reread_share = 0.422;     // More traffic from memory, if clusters on far-apart SMs read the same weights.
};

}  // namespace tw::gpu
