// The sm_90 plugin's choices, on the limits of an H100 and of a part of one.
#include <doctest/doctest.h>

#include <array>
#include <set>

#include "common/util/error.h"
#include "cuda/copy/ring.h"
#include "cuda/gemm/hopper/placement.h"
#include "cuda/gemm/hopper/selector.h"
#include "sm_90/tiles.h"
#include "support/h100.h"
#include "support/numbers.h"

namespace tw::gpu {
namespace {

using test::random_between;

// A made-up partition that cannot run clusters of more than four.
constexpr GpuLimits kSlice{16, 228 << 10, {{16, 8, 4, 4}, {32, 16, 10, 8}}};

WeightLayout layout_of(int n, int k, int span = 128, ValueType type = ValueType::kF16) {
  return {.n = n, .k = k, .packed_k = round_up(k, kSlabColumns), .scales = {.span = span, .type = type}};
}

WeightLayout random_layout() {
  const auto extent = [](int bits) {
    return static_cast<int>(random_between(1, int64_t{1} << random_between(3, bits)));
  };
  if (random_between(0, 2) == 0) return WeightLayout::of_dense(extent(14), extent(15), ValueType::kBf16);
  WeightLayout layout =
      layout_of(extent(14), extent(15), 16 << random_between(0, 3), static_cast<ValueType>(random_between(0, 2)));
  layout.scales.extra = static_cast<Extra>(random_between(0, 2));
  layout.scales.has_zeros = random_between(0, 1) == 1;
  return layout;
}

WgmmaSelection choose(int m, int n, int k, bool batch_invariant = false) {
  const WeightLayout weight = layout_of(n, k);
  const LinearSpec spec{.weight = weight, .max_m = m, .compute = ComputeType::kF16, .batch_invariant = batch_invariant};
  return WgmmaSelector(spec, sm_90::hopper_tiles(), kH100).best(weight, m, 1);
}

bool covers_the_output(const WgmmaSelection& chosen, const WeightLayout& weight, int m) {
  const WgmmaSchedule& s = chosen.schedule;
  std::set<std::pair<int, int>> tiles;
  for (int unit = 0; unit < s.units(); ++unit) {
    for (int rank = 0; rank < s.share; ++rank) {
      const TileIndex tile = s.tile(unit, rank);
      if (tile.tokens * chosen.choice.tile.tokens >= m || !tiles.emplace(tile.rows, tile.tokens).second) return false;
    }
  }
  const auto inside = [&](const auto& tile) { return tile.first * s.row_blocks < weight.row_blocks(); };
  return std::ranges::count_if(tiles, inside) ==
         ceil_div(weight.row_blocks(), s.row_blocks) * ceil_div(m, chosen.choice.tile.tokens);
}

bool divides_k(const WgmmaSchedule& s, const WeightLayout& weight) {
  int next = 0;
  for (int rank = 0; rank < s.split; ++rank) {
    if (s.slabs(rank).first != next || s.slabs(rank).count < s.k_groups()) return false;
    next += s.slabs(rank).count;
  }
  return next == weight.slabs();
}

bool deals_chunks(const WgmmaSelection& chosen) {
  const WgmmaSchedule& s = chosen.schedule;
  for (int number = 0; number < s.row_blocks * kGroupWarps * chosen.choice.tile.token_chunks(); ++number) {
    if (s.owner_of_chunk(number) != number / s.chunks_each || s.owner_of_chunk(number) >= s.split) return false;
  }
  return true;
}

void check_schedule(const WgmmaSelection& chosen, const WeightLayout& weight, int m, const GpuLimits& limits) {
  const WgmmaSchedule& s = chosen.schedule;
  INFO(m, "x", weight.n, "x", weight.k, " ", chosen.choice.name());
  CHECK(covers_the_output(chosen, weight, m));
  CHECK(divides_k(s, weight));
  CHECK(deals_chunks(chosen));
  CHECK((s.stages >= 2 && s.stages <= kMaxStages));
  const WgmmaTile& tile = chosen.choice.tile;
  CHECK(s.patches_offset == s.weights_offset + s.stages * tile.groups * (weight.slab_bytes() + s.cell_bytes));
  const int ring_end = s.patches_offset + (s.cell_bytes != 0 ? tile.consumer_warps() * tile.patch_bytes() : 0);
  CHECK(ring_end <= s.shared_bytes);
  if (s.reduces()) {
    CHECK(s.clusters == s.units());
    CHECK(s.warp_chunks * tile.consumer_warps() >= s.chunks_each);
    if (tile.finishes_in_pairs()) CHECK((s.warp_chunks == 1 && !s.partials_reuse_ring));
    CHECK((s.partials_reuse_ring || s.partials_offset >= ring_end));
    CHECK(s.partials_offset + s.chunks_each * s.partial_sums() * ChunkTile::kBytes <= s.shared_bytes);
  }
  CHECK((s.shared_bytes + 1024) * chosen.choice.resident <= limits.shared_per_processor);
  CHECK(limits.resident_clusters[chosen.choice.resident - 1][s.cluster() - 1] > 0);
}

// Deals clusters out one by one, to GPCs of the sizes that give kH100's limits for clusters of three or more.
int most_on_a_gpc(int clusters, int cluster_size) {
  constexpr std::array kProcessors{18, 18, 16, 16, 16, 16, 16, 8};
  for (int turn = 1;; ++turn) {
    for (const int processors : kProcessors) clusters -= turn * cluster_size <= processors ? 1 : 0;
    if (clusters <= 0) return turn;
  }
}

TEST_SUITE("heuristics") {
  TEST_CASE("every candidate covers its problem and fits its device") {
    for (int round = 0; round < 60; ++round) {
      const WeightLayout weight = random_layout();
      const GpuLimits& limits = round % 3 == 0 ? kSlice : kH100;
      const auto m = static_cast<int>(random_between(1, int64_t{1} << random_between(1, 11)));
      const ComputeType compute = weight.dense() || round % 2 == 0 ? ComputeType::kBf16 : ComputeType::kInt8;
      const WgmmaSelector selector({.weight = weight, .max_m = m, .compute = compute}, sm_90::hopper_tiles(), limits);
      const std::vector<WgmmaSelection> ranked = selector.ranked(m);
      REQUIRE(!ranked.empty());
      CHECK(selector.best(weight, m, 1).choice.name() == ranked.front().choice.name());
      std::set<std::string> names;
      for (const WgmmaSelection& candidate : ranked) {
        check_schedule(candidate, weight, m, limits);
        CHECK(names.insert(candidate.choice.name()).second);
        if (weight.dense()) continue;
        const RunNeeds needs{static_cast<int>(16 * random_between(2, kMaxCellWords / 4)), random_between(0, 1) == 1};
        check_schedule({candidate.choice, with_ring_for(needs, candidate.choice, candidate.schedule, weight, limits)},
                       weight, m, limits);
      }
    }
  }

  TEST_CASE("the largest problems have a kernel whose grid can be launched") {
    for (const WgmmaSelection& chosen : {choose(1 << 30, 256, 128), choose(1, 1 << 24, 1 << 14),
                                         choose(1 << 14, 1 << 24, 256), choose(1, 1, 1 << 20)}) {
      CHECK((chosen.schedule.clusters >= 1 && chosen.schedule.clusters <= 65535));
    }
  }

  TEST_CASE("few tokens keep most SMs busy, and many take a large tile") {
    for (const int n : {2048, 3000, 5120, 11008, 32000}) {
      const WgmmaSelection few = choose(1, n, 7168);
      CHECK(few.choice.tile.tokens <= 16);
      CHECK(few.schedule.clusters * few.schedule.cluster() >= 90);
      const WgmmaSelection many = choose(8192, n, 7168);
      CHECK(many.choice.tile.tokens * many.schedule.row_blocks * kSlabRows >= 128 * 192);
      CHECK(!many.schedule.reduces());
    }
  }

  TEST_CASE("few tokens with an Ortho stream get a small tile, and no fewer warps for each SM") {
    const auto warpgroups = [](const WgmmaSelection& s) { return s.choice.tile.groups * s.choice.resident; };
    int changed = 0;
    for (const int n : {3584, 4096, 7168, 8192}) {
      const WeightLayout weight = layout_of(n, 8192);
      const WgmmaSelector selector({.weight = weight, .max_m = 16, .compute = ComputeType::kInt8},
                                   sm_90::hopper_tiles(), kH100);
      const WgmmaSelection usual = selector.best(weight, 16, 1);
      const WgmmaSelection chosen = selector.best(weight, 16, 1, true);
      CHECK(chosen.choice.tile.tokens == 16);
      CHECK(warpgroups(chosen) >= warpgroups(usual));
      changed += warpgroups(chosen) > warpgroups(usual) ? 1 : 0;
    }
    CHECK(changed > 0);
  }

  TEST_CASE("a run with an Ortho stream gets a kernel whose loaders have a stage to fill") {
    const auto check = [](ComputeType compute, int k) {
      int changed = 0;
      for (const int n : {2048, 3072, 3584, 4096, 5120, 6144}) {
        const WeightLayout weight = layout_of(n, k);
        const WgmmaSelector selector({.weight = weight, .max_m = 256, .compute = compute}, sm_90::hopper_tiles(),
                                     kH100);
        for (int m = 8; m <= 640; m += 8) {
          const WgmmaSelection chosen = selector.best(weight, m, 1, true);
          const int stages = with_ring_for({256}, chosen.choice, chosen.schedule, weight, kH100).stages;
          CHECK(stages >= (chosen.choice.tile.looks_ahead || compute == ComputeType::kInt8 ? 3 : 2));
          changed += chosen.choice.name() != selector.best(weight, m, 1).choice.name() ? 1 : 0;
        }
      }
      CHECK(changed > 0);
    };
    check(ComputeType::kF16, 12288);
    check(ComputeType::kInt8, 14336);
  }

  TEST_CASE("many tokens with an Ortho stream get the widest tile, whether or not their choice is tabulated") {
    const WeightLayout weight = layout_of(9216, 4096);
    const auto selector = [&](int max_m) {
      return WgmmaSelector({.weight = weight, .max_m = max_m, .compute = ComputeType::kF16}, sm_90::hopper_tiles(),
                           kH100);
    };
    const WgmmaSelector tabulated = selector(1024);
    const WgmmaSelector searching = selector(1);
    for (int m = 16; m <= 1024; m += 8)
      CHECK(tabulated.best(weight, m, 1, true).choice.name() == searching.best(weight, m, 1, true).choice.name());
    for (const int m : {4096, 8192, 16384}) CHECK(searching.best(weight, m, 1, true).choice.tile.tokens == 256);
  }

  TEST_CASE("the busiest GPC has what dealing the clusters out in turn gives it") {
    for (int split = 3; split <= kMaxCluster; ++split) {
      for (int clusters = 1; clusters <= kH100.resident_clusters[0][split - 1]; ++clusters) {
        INFO(clusters, " clusters of ", split);
        const WgmmaSchedule s{.split = split, .row_units = clusters, .token_tiles = 1};
        const GpcLoad busiest(s, 1, SmLoad({}, s, 1, kH100), kH100);
        CHECK(busiest.clusters == most_on_a_gpc(clusters, split));
        CHECK(busiest.token_tiles == 1);
      }
    }
  }

  TEST_CASE("a narrow dense layer takes larger tiles rather than have a GPC read its weights twice") {
    for (const int k : {2560, 6144, 16384}) {
      const WeightLayout weight = WeightLayout::of_dense(32, k, ValueType::kF16);
      const WgmmaSelector selector({.weight = weight, .max_m = 256, .compute = ComputeType::kF16},
                                   sm_90::hopper_tiles(), kH100);
      for (const int m : {100, 200, 256}) CHECK(selector.best(weight, m, 1).schedule.clusters <= 8);
    }
  }

  TEST_CASE("a stream with a share of the SMs gets the best kernel whose clusters it can run") {
    const WeightLayout weight = layout_of(256, 16384);
    const WgmmaSelector selector({.weight = weight, .max_m = 130, .compute = ComputeType::kF16}, sm_90::hopper_tiles(),
                                 kH100);
    for (const int m : {1, 16, 130}) {
      REQUIRE(selector.best(weight, m, 1).schedule.cluster() > 2);
      for (const int largest : {1, 2, 4})
        CHECK(selector.search(weight, m, 1, false, largest).schedule.cluster() == largest);
    }
  }

  TEST_CASE("batch_invariant never divides K") {
    CHECK(choose(1, 1024, 8192).schedule.reduces());
    for (const int m : {1, 16, 100, 3000}) CHECK(!choose(m, 1024, 8192, true).schedule.reduces());
  }
}

}  // namespace
}  // namespace tw::gpu
