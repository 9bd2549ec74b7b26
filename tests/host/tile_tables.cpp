// The tiled kernels' tables and their selector, on the limits of each plugin's own GPUs.
#include <doctest/doctest.h>

#include <set>

#include "cuda/gemm/portable/selector.h"
#include "sm_75/tiles.h"
#include "sm_80/tiles.h"
#include "sm_86/tiles.h"
#include "sm_89/tiles.h"
#include "sm_90/tiles.h"

namespace tw::gpu {
namespace {

struct Card {
  const char* name;
  std::span<const Tile> tiles;
  TiledLimits limits;
};

constexpr Card kCards[] = {
    {"T4", sm_75::kTiles, {40, 64 << 10, 64 << 10}},         {"A100", sm_80::kTiles, {108, 164 << 10, 163 << 10}},
    {"RTX 5090", sm_80::kTiles, {170, 100 << 10, 99 << 10}}, {"RTX 3090", sm_86::kTiles, {82, 100 << 10, 99 << 10}},
    {"L40", sm_89::kTiles, {142, 100 << 10, 99 << 10}},      {"H100", sm_90::kTiles, {132, 228 << 10, 227 << 10}}};

constexpr WeightLayout kUsual{.n = 5120, .k = 5120, .packed_k = 5120, .span = 128, .param_type = ValueType::kF16};
constexpr WeightLayout kLargest{
    .n = 5120, .k = 5120, .packed_k = 5120, .span = 16, .extra = Extra::kOffset, .has_zeros = true};

void check_family(const Card& card, int family, const WeightLayout& weight, bool batch_invariant,
                  ValueType compute = ValueType::kF16) {
  const TiledSelector selector({.weight = weight, .compute = compute, .batch_invariant = batch_invariant}, family,
                               card.tiles, card.limits);
  for (const int m : {1, 16, 100, 4096}) {
    const std::vector<TiledSelection> ranked = selector.ranked(m);
    REQUIRE(!ranked.empty());
    CHECK(selector.best(weight, m, 1).name() == ranked.front().name());
    std::set<std::string> names;
    for (const TiledSelection& choice : ranked) {
      CHECK(choice.tile.family == family);
      CHECK(choice.tile.serves(weight, compute));
      CHECK(choice.tile.shared_bytes(weight.slab_bytes()) <= card.limits.shared_per_block);
      CHECK((!batch_invariant || choice.tile.k_warps == 1));
      CHECK(names.insert(choice.name()).second);
    }
  }
}

TEST_SUITE("tile_tables") {
  TEST_CASE("the slab sizes that the tables are asserted with are the layout's") {
    CHECK(kLargest.slab_bytes() == kLargestSlabBytes);
    CHECK(WeightLayout{.span = 32, .param_type = ValueType::kF16, .has_zeros = true}.slab_bytes() == kUsualSlabBytes);
  }

  TEST_CASE("every family serves every weight on every card, also with batch_invariant") {
    for (const Card& card : kCards) {
      INFO(std::string(card.name));
      for (const Tile& tile : card.tiles) {
        for (const bool batch_invariant : {false, true}) {
          check_family(card, tile.family, kUsual, batch_invariant);
          check_family(card, tile.family, kLargest, batch_invariant);
          check_family(card, tile.family, kLargest, batch_invariant, ValueType::kInt8);
          const ValueType widest = tile.family == TW_FAMILY_STANDARD ? ValueType::kF32 : ValueType::kF16;
          check_family(card, tile.family, WeightLayout::of_dense(5120, 5120, widest), batch_invariant);
        }
      }
    }
  }

  TEST_CASE("few tokens take a narrow tile, and many a wide one") {
    for (const Card& card : std::span(kCards).first(5)) {
      INFO(std::string(card.name));
      const TiledSelector selector({.weight = kUsual}, TW_FAMILY_TUNED, card.tiles, card.limits);
      CHECK(selector.best(kUsual, 1, 1).tile.tokens <= 16);
      CHECK(selector.best(kUsual, 4096, 1).tile.tokens >= 32);
    }
  }
}

}  // namespace
}  // namespace tw::gpu
