#include "cuda/tiled/selector.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "common/error.h"
#include "cuda/gemm/refusals.h"

namespace tw::gpu {
namespace {

// A rough model in clocks of one SM. Its ratios differ little between architectures.
constexpr double kDecodeClocks = 150;  // For a band of a slab, as are the next two, but for each token.
constexpr double kMmaClocks = 7;
constexpr double kFmaClocks = 80;
constexpr double kPassClocks = 60;    // Of each warp, for its copies and the barrier.
constexpr double kHiddenLatency = 2;  // Warps' worth.
constexpr double kMemoryBytesPerClock = 13;
constexpr double kCacheBytesPerClock = 32;
constexpr double kFetchLatency = 1800;
constexpr double kBlockClocks = 2500;  // To start and to finish.
constexpr int kSystemSharedBytes = 1024;

double estimate_clocks(const Tile& tile, const WeightLayout& weight, int m, const TiledLimits& limits) {
  const int resident = std::min(
      tile.resident, limits.shared_per_processor / (tile.shared_bytes(weight.slab_bytes()) + kSystemSharedBytes));
  const double blocks = static_cast<double>(ceil_div(weight.n, tile.rows())) * ceil_div(m, tile.tokens);
  const double own_blocks = std::ceil(blocks / limits.processors);
  const double together = std::min<double>(own_blocks, std::max(resident, 1));
  const double waves = std::ceil(own_blocks / together);
  const double passes = ceil_div(weight.slabs(), tile.k_warps);

  const double band = tile.family == TW_FAMILY_STANDARD ? 3 * kDecodeClocks + kFmaClocks * tile.tokens
                                                        : kDecodeClocks + kMmaClocks * tile.tokens;
  const double issue = own_blocks * passes * tile.warps() / 4 * (kPassClocks + tile.bands * band + tile.tokens) *
                       (1 + kHiddenLatency / (together * tile.warps()));
  const double memory = static_cast<double>(weight.bytes()) / limits.processors / kMemoryBytesPerClock;
  const double x_bytes = tile.x_bytes() * std::min(1.0, static_cast<double>(m) / tile.tokens);
  const double cache = own_blocks * passes * (x_bytes + tile.code_bytes()) / kCacheBytesPerClock;
  const double latency = waves * passes * kFetchLatency / (tile.stages - 1);
  return waves * kBlockClocks + std::max({issue, memory, cache, latency}) + 0.1 * (issue + cache + latency);
}

auto rank_key(const TiledSelection& s) { return std::tuple(s.clocks, s.index); }

}  // namespace

const char* kernel_prefix(int family) {
  if (family == TW_FAMILY_STANDARD) return "standard";
  return family == TW_FAMILY_WMMA ? "wmma" : "mma";
}

std::string TiledSelection::name() const {
  return text(kernel_prefix(tile.family), "_m", tile.tokens, "_n", tile.rows(), "_w", tile.warps(), "_s", tile.stages);
}

TiledSelector::TiledSelector(const LinearSpec& spec, int family, std::span<const Tile> tiles, const TiledLimits& limits)
    : weight_(spec.weight), limits_(limits) {
  for (int index = 0; index < std::ssize(tiles); ++index) {
    const Tile& tile = tiles[index];
    if (tile.family != family || (spec.batch_invariant && tile.k_warps > 1)) continue;
    const TiledSelection choice{index, tile};
    if (spec.kernel == nullptr || (choice.name() == spec.kernel && evaluate(choice, weight_, 1)))
      choices_.push_back(choice);
  }
  if (choices_.empty()) refuse_named_kernel(spec.kernel);
}

std::optional<TiledSelection> TiledSelector::evaluate(TiledSelection choice, const WeightLayout& weight, int m) const {
  if (choice.tile.shared_bytes(weight.slab_bytes()) > limits_.shared_per_block) return std::nullopt;
  choice.clocks = estimate_clocks(choice.tile, weight, m, limits_);
  return choice;
}

TiledSelection TiledSelector::best(const WeightLayout& weight, int m) const {
  std::optional<TiledSelection> found;
  for (const TiledSelection& choice : choices_) {
    const std::optional<TiledSelection> candidate = evaluate(choice, weight, m);
    if (candidate && (!found || rank_key(*candidate) < rank_key(*found))) found = candidate;
  }
  if (!found) refuse_unplanned_weight();
  return *found;
}

std::vector<TiledSelection> TiledSelector::ranked(int m) const {
  std::vector<TiledSelection> all;
  for (const TiledSelection& choice : choices_) {
    if (const std::optional<TiledSelection> candidate = evaluate(choice, weight_, m)) all.push_back(*candidate);
  }
  std::ranges::sort(all, {}, rank_key);
  return all;
}

}  // namespace tw::gpu
