// The portable kernels' manifests and their selector, on the limits of each plugin's own GPUs.
#include <doctest/doctest.h>

#include <set>

#include "cuda/gemm/portable/selector.h"
#include "sm_100/tiles.h"
#include "sm_120/tiles.h"
#include "sm_75/tiles.h"
#include "sm_80/tiles.h"
#include "sm_86/tiles.h"
#include "sm_89/tiles.h"
#include "sm_90/tiles.h"

namespace tw::gpu {
namespace {

struct Card {
  const char* name;
  std::vector<Tile> tiles;
  PortableLimits limits;
};

std::vector<Card> cards() {
  const auto with_99_kb = [](int processors) { return PortableLimits{processors, 100 << 10, 99 << 10}; };
  return {{"T4", sm_75::portable_tiles(), {40, 64 << 10, 64 << 10}},
          {"A100", sm_80::portable_tiles(), {108, 164 << 10, 163 << 10}},
          {"A10", sm_86::portable_tiles(), with_99_kb(72)},
          {"RTX 3060", sm_86::portable_tiles(), with_99_kb(28)},
          {"RTX 3090", sm_86::portable_tiles(), with_99_kb(82)},
          {"L4", sm_89::portable_tiles(), with_99_kb(58)},
          {"RTX 4090", sm_89::portable_tiles(), with_99_kb(128)},
          {"RTX 5070", sm_120::portable_tiles(), with_99_kb(48)},
          {"RTX 5090", sm_120::portable_tiles(), with_99_kb(170)},
          {"B200", sm_100::portable_tiles(), {148, 228 << 10, 227 << 10}},
          {"H100", sm_90::portable_tiles(), {132, 228 << 10, 227 << 10}}};
}

constexpr WeightLayout kUsual{.n = 5120, .k = 5120, .packed_k = 5120, .scales = {.span = 128, .type = ValueType::kF16}};
constexpr WeightLayout kLargest{
    .n = 5120, .k = 5120, .packed_k = 5120, .scales = {.span = 16, .extra = Extra::kOffset, .has_zeros = true}};

void check_family(const Card& card, int family, const WeightLayout& weight, bool batch_invariant,
                  ComputeType compute = ComputeType::kF16) {
  const PortableSelector selector(
      {.weight = weight, .max_m = 4096, .compute = compute, .batch_invariant = batch_invariant}, family, card.tiles,
      card.limits);
  CHECK(selector.partial_bytes() <= (batch_invariant ? 0 : 16 << 20));
  for (const int m : {1, 16, 100, 4096}) {
    const std::vector<PortableSelection> ranked = selector.ranked(m);
    REQUIRE(!ranked.empty());
    CHECK(selector.best(weight, m, 1).name() == ranked.front().name());
    std::set<std::string> names;
    for (const PortableSelection& choice : ranked) {
      CHECK(choice.tile.family == family);
      CHECK((choice.tile.weight == weight.type && choice.tile.compute == multiplied_in(family, compute)));
      CHECK(choice.tile.shared_bytes(weight.slab_bytes()) <= card.limits.shared_per_block);
      CHECK((!batch_invariant || choice.tile.k_warps * choice.parts == 1));
      if (choice.parts > 1) {
        CHECK((choice.parts - 1) * choice.part_slabs(weight) < weight.slabs());
        CHECK(choice.parts * choice.part_slabs(weight) >= weight.slabs());
        CHECK(int64_t{choice.parts} * weight.n * round_up(m, 8) * 4 <= selector.partial_bytes());
      }
      CHECK(names.insert(choice.name()).second);
    }
  }
}

struct Shape {
  const char* name;
  int hidden;
  int query_heads;  // Of 128 elements, as are the next.
  int kv_heads;
  int mlp;

  // QKV, the output, gate with up, and down.
  [[nodiscard]] std::vector<std::pair<int, int>> layers() const {
    return {
        {(query_heads + 2 * kv_heads) * 128, hidden}, {hidden, query_heads * 128}, {2 * mlp, hidden}, {hidden, mlp}};
  }
};

constexpr Shape kModels[] = {{"Llama-3 8B", 4096, 32, 8, 14336}, {"Llama-3 70B", 8192, 64, 8, 28672},
                             {"Qwen2.5 7B", 3584, 28, 4, 18944}, {"Qwen3 4B", 2560, 32, 8, 9728},
                             {"Qwen3 8B", 4096, 32, 8, 12288},   {"Qwen3 32B", 5120, 64, 8, 25600}};

void check_decode(const Card& card, int n, int k, ComputeType compute) {
  const WeightLayout weight{.n = n, .k = k, .packed_k = k, .scales = kUsual.scales};
  const PortableSelector selector({.weight = weight, .max_m = 16, .compute = compute}, TW_FAMILY_TUNED, card.tiles,
                                  card.limits);
  for (const int m : {1, 16}) {
    const PortableSelection choice = selector.best(weight, m, 1);
    INFO(m, " x ", n, " x ", k, ": ", choice.name());
    const int blocks = ceil_div(n, choice.tile.rows()) * ceil_div(m, choice.tile.tokens) * choice.parts;
    CHECK(choice.tile.shared_bytes(weight.slab_bytes()) <= card.limits.shared_per_block);
    CHECK(4 * blocks >= 3 * card.limits.processors);
  }
}

TEST_SUITE("tile_tables") {
  TEST_CASE("the decodes of Llama's and Qwen's layers fit, and fill three quarters of each card's SMs") {
    for (const Card& card : cards()) {
      if (card.tiles.front().family != TW_FAMILY_TUNED) continue;
      for (const Shape& model : kModels) {
        INFO(std::string(card.name), ", ", std::string(model.name));
        for (const auto& [n, k] : model.layers()) check_decode(card, n, k, ComputeType::kF16);
      }
    }
  }

  TEST_CASE("every family serves every weight on every card, also with batch_invariant") {
    for (const Card& card : cards()) {
      INFO(std::string(card.name));
      for (const Tile& tile : card.tiles) {
        for (const bool batch_invariant : {false, true}) {
          check_family(card, tile.family, kUsual, batch_invariant);
          check_family(card, tile.family, kLargest, batch_invariant);
          check_family(card, tile.family, kLargest, batch_invariant, ComputeType::kInt8);
          const ValueType widest = tile.family == TW_FAMILY_STANDARD ? ValueType::kF32 : ValueType::kF16;
          check_family(card, tile.family, WeightLayout::of_dense(5120, 5120, widest), batch_invariant);
        }
      }
    }
  }

  TEST_CASE("every block type has a kernel on every card, with the most parameters that it can have") {
    const auto check_type = [](WeightType type, const auto traits) {
      WeightLayout weight{.n = 5120, .k = 5120, .packed_k = 5120, .type = type};
      weight.scales = {.span = traits.kFinestSpan, .extra = Extra::kOffset, .has_zeros = true};
      for (const Card& card : cards()) {
        INFO(std::string(card.name), " ", std::string(traits.kName));
        for (const bool batch_invariant : {false, true}) {
          check_family(card, TW_FAMILY_STANDARD, weight, batch_invariant);
          if (card.tiles.front().family == TW_FAMILY_TUNED)
            check_family(card, TW_FAMILY_TUNED, weight, batch_invariant);
        }
      }
    };
#define TW_CHECK_TYPE(Type) check_type(WeightType::k##Type, std::type_identity_t<Type>());
    TW_BLOCK_TYPES(TW_CHECK_TYPE)
#undef TW_CHECK_TYPE
  }

  TEST_CASE("a layer of few tiles divides K between blocks, with or without an Ortho stream") {
    constexpr WeightLayout kNarrow{.n = 256, .k = 16384, .packed_k = 16384, .scales = kUsual.scales};
    for (const Card& card : cards()) {
      if (card.tiles.front().family != TW_FAMILY_TUNED) continue;
      INFO(std::string(card.name));
      LinearSpec spec{.weight = kNarrow, .max_m = 1 << 20, .compute = ComputeType::kF16};
      const PortableSelector selector(spec, TW_FAMILY_TUNED, card.tiles, card.limits);
      const PortableSelection few = selector.best(kNarrow, 16, 1);
      CHECK(few.parts > 1);
      CHECK(selector.best(kNarrow, 16, 1, true).part_slabs(kNarrow) == few.part_slabs(kNarrow));
      CHECK(selector.best(kNarrow, 16, 2).parts == 1);
      const std::string name = few.name();
      spec.kernel = name.c_str();
      const PortableSelector named(spec, TW_FAMILY_TUNED, card.tiles, card.limits);
      CHECK(named.best(kNarrow, 16, 1).name() == name);
      CHECK(named.best(kNarrow, spec.max_m, 1).parts == 1);
    }
  }

  TEST_CASE("few tokens take a narrow tile, and many a wide one") {
    for (const Card& card : cards()) {
      if (card.tiles.front().family != TW_FAMILY_TUNED) continue;
      INFO(std::string(card.name));
      const PortableSelector selector({.weight = kUsual, .compute = ComputeType::kF16}, TW_FAMILY_TUNED, card.tiles,
                                      card.limits);
      CHECK(selector.best(kUsual, 1, 1).tile.tokens <= 16);
      CHECK(selector.best(kUsual, 4096, 1).tile.tokens >= 32);
    }
  }
}

}  // namespace
}  // namespace tw::gpu
