// The tile lists of grouped products, and the choice of their kernels.
#include <doctest/doctest.h>

#include <algorithm>
#include <random>
#include <set>

#include "cuda/gemm/hopper/grouped_schedule.h"
#include "cuda/gemm/portable/selector.h"
#include "sm_75/tiles.h"
#include "sm_80/tiles.h"
#include "sm_86/tiles.h"
#include "sm_90/tiles.h"
#include "support/h100.h"

namespace tw::gpu {
namespace {

constexpr int kRowUnits = 5;

// Each of the expert's tokens meets each tile of weight rows once.
void check_cover(TileCut cut, int count) {
  constexpr int kFirst = 7;
  std::vector<int> visits(static_cast<size_t>(count) * kRowUnits);
  int widest = 0;
  for (int unit = 0; unit < cut.tiles(count) * kRowUnits; ++unit) {
    const TileIndex tile = cut.tile({3, {kFirst, count}, unit / kRowUnits}, unit % kRowUnits, kRowUnits);
    REQUIRE((tile.expert == 3 && tile.own.count > 0 && tile.own.count <= cut.tokens));
    widest = std::max(widest, cut.steps(tile.own.count));
    for (int i = 0; i < tile.own.count; ++i) ++visits.at(tile.rows * count + tile.own.first - kFirst + i);
  }
  CHECK(std::ranges::count(visits, 1) == std::ssize(visits));
  CHECK((widest == cut.widest_steps(count) && widest <= kMostSteps));
}

// With the most parameters that the type can have.
WeightLayout largest_of(WeightType type, int n, int k) {
  WeightLayout weight{.n = n, .k = k, .packed_k = k, .type = type};
  weight.scales = {.span = std::max(info_of(type).finest_span, 16), .extra = Extra::kOffset, .has_zeros = true};
  return weight;
}

std::vector<WeightType> packed_types() {
#define TW_NAME(Type) WeightType::k##Type,
  return {TW_PACKED_TYPES(TW_NAME)};
#undef TW_NAME
}

void check_schedule(const GroupedSchedule& choice, bool batch_invariant) {
  const WgmmaSchedule& s = choice.schedule;
  CHECK((s.stages >= 2 && s.shared_bytes <= kH100.shared_per_block(1) && s.weights_offset % 1024 == 0));
  CHECK((!batch_invariant || s.k_shift == 0));
  CHECK(choice.cut.tokens * choice.tile.x_columns() * 2 * s.k_groups() == s.x_stage_bytes);
  for (const int count : {1, choice.cut.tokens, choice.cut.tokens + 1, 3000}) check_cover(choice.cut, count);
}

TEST_SUITE("grouped_tiles") {
  TEST_CASE("tiles cover an expert's tokens once") {
    for (const TileCut cut : {TileCut{8, 3}, TileCut{16, 3}, TileCut{64, 4}, TileCut{128, 6}, TileCut{256, 5}}) {
      for (int count = 1; count < 5000; count += 1 + count / 9) check_cover(cut, count);
    }
  }

  TEST_CASE("a list has room for any routes, and needs it all for some") {
    std::mt19937 random(std::random_device{}());
    for (int round = 0; round < 2000; ++round) {
      const TileCut cut{8 << random() % 6};
      const auto experts = static_cast<int>(1 + random() % 40);
      int rows = 0;
      int tiles = 0;
      for (int expert = 0; expert < experts; ++expert) {
        // One token more than whole tiles is the worst.
        const auto count =
            static_cast<int>(round % 2 == 0 ? random() % 4 * cut.tokens + 1 : random() % 3 * (random() % 99));
        rows += count;
        tiles += cut.tiles(count);
      }
      CHECK(tiles <= cut.most_tiles(rows, experts));
      if (round % 2 == 0) CHECK(tiles == cut.most_tiles(rows, experts));
    }
  }

  TEST_CASE("Hopper has a kernel for every type, with distinct names") {
    const std::vector<WgmmaTile> tiles = sm_90::grouped_hopper_tiles();
    for (const WeightType type : packed_types()) {
      INFO(std::string(info_of(type).name));
      const WeightLayout weight = largest_of(type, 1536, 2048);
      for (const bool invariant : {false, true}) {
        const GroupedSelector selector({.weight = weight, .compute = ComputeType::kBf16, .batch_invariant = invariant},
                                       tiles, kH100);
        const std::vector<GroupedSchedule> ranked = selector.ranked(weight, {8, 20});
        REQUIRE(!ranked.empty());
        CHECK(selector.best(weight, {8, 20}).name() == ranked.front().name());
        std::set<std::string> names;
        for (const GroupedSchedule& choice : ranked) {
          CHECK(names.insert(choice.name()).second);
          check_schedule(choice, invariant);
        }
      }
    }
  }

  TEST_CASE("Hopper divides K for one token of small experts, and takes wide tiles for many") {
    const WeightLayout weight{.n = 1536, .k = 2048, .packed_k = 2048, .scales = {.span = 128, .type = ValueType::kF16}};
    const GroupedSelector selector({.weight = weight, .compute = ComputeType::kF16}, sm_90::grouped_hopper_tiles(),
                                   kH100);
    CHECK(selector.best(weight, {8, 1}).schedule.k_shift > 0);
    CHECK(selector.best(weight, {128, 16}).cut.tokens == 64);
    CHECK(selector.best(weight, {128, 256}).cut.tokens >= 128);
  }

  TEST_CASE("every older card has kernels for every type") {
    const std::pair<std::vector<Tile>, PortableLimits> cards[] = {
        {sm_75::grouped_portable_tiles(), {40, 64 << 10, 64 << 10}},
        {sm_80::grouped_portable_tiles(), {170, 100 << 10, 99 << 10}},
        {sm_86::grouped_portable_tiles(), {82, 100 << 10, 99 << 10}}};
    for (const auto& [tiles, limits] : cards) {
      for (const WeightType type : packed_types()) {
        INFO(std::string(info_of(type).name), " on ", limits.processors, " SMs");
        const WeightLayout weight = largest_of(type, 1536, 2048);
        for (const int family : {TW_FAMILY_TUNED, TW_FAMILY_STANDARD}) {
          const LinearSpec spec{.weight = weight, .compute = ComputeType::kF16, .batch_invariant = true};
          CHECK(PortableSelector(spec, family, tiles, limits).best(weight, 1, 8).tile.k_warps == 1);
        }
      }
    }
  }
}

}  // namespace
}  // namespace tw::gpu
