#include "cuda/gemm/portable/selector.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "common/util/error.h"
#include "cuda/gemm/shared/refusals.h"
#include "cuda/gemm/shared/soft_maximum.h"

namespace tw::gpu {
namespace {

// In clocks of one SM, fitted to the sm_80 plugin's tuned family on an H100. Other cards and families are estimates.
constexpr double kDecodeClocks = 133;  // For a band of a packed slab.
constexpr double kDenseClocks = 40;    // In its place.
constexpr double kMmaClocks = 6;       // The same for each token, as is the next.
constexpr double kFmaClocks = 80;
constexpr double kTokenClocks = 3.5;     // For a warp to load one token's slab.
constexpr double kPassClocks = 50;       // Of each warp, for its copies and the barrier.
constexpr double kHiddenLatency = 0.63;  // Warps' worth.
constexpr double kMemoryBytesPerClock = 12.1;
constexpr double kFetchBytesPerClock = 23.1;
constexpr double kFetchLatency = 930;
constexpr double kBlockClocks = 2300;   // To start and to finish.
constexpr double kFinishClocks = 5500;  // The launch that adds up the parts of K.
constexpr int kSystemSharedBytes = 1024;

// A decode waits for memory, and the constants cannot say how much of it one SM of another card keeps in flight. So a
// choice that leaves over a quarter of the SMs idle must seem faster by this much.
constexpr double kIdleHandicap = 1.25;
constexpr int kDecodeTokens = 16;

constexpr int kParts[] = {1, 2, 3, 4, 6, kMostParts};
constexpr int64_t kMostPartialBytes = 16 << 20;

int64_t bytes_of_parts(int parts, const WeightLayout& weight, int64_t m) {
  return int64_t{parts} * ceil_div(weight.n, kBandRows) * ceil_div<int64_t>(m, kChunkTokens) * ChunkTile::kBytes;
}

double count_tiles(const Tile& tile, const WeightLayout& weight, int m) {
  return static_cast<double>(ceil_div(weight.n, tile.rows())) * ceil_div(m, tile.tokens);
}

// Of one warp for one slab.
double pass_clocks(const Tile& tile) {
  const bool standard = tile.family == TW_FAMILY_STANDARD;
  const double weights =
      tile.is_dense() ? kDenseClocks : kDecodeClocks * info_of(tile.weight).decode_cost * (tile.in_f32() ? 3 : 1);
  const double token = tile.bands * (standard ? kFmaClocks : kMmaClocks) + kTokenClocks;
  return kPassClocks + tile.bands * weights + tile.tokens * token * tile.columns() / kSlabColumns;
}

double estimate_clocks(const PortableSelection& choice, const WeightLayout& weight, int m, int batches,
                       const PortableLimits& limits) {
  const Tile& tile = choice.tile;
  const int slabs = std::min(choice.part_slabs(weight), weight.slabs());
  const int resident = std::min(
      tile.resident, limits.shared_per_processor / (tile.shared_bytes(weight.slab_bytes()) + kSystemSharedBytes));
  const double blocks = count_tiles(tile, weight, m) * batches * choice.parts;
  const double own_blocks = std::ceil(blocks / limits.processors);
  const double together = std::min<double>(own_blocks, std::max(resident, 1));
  const double waves = std::ceil(own_blocks / together);
  const double own_slabs = own_blocks * std::max(slabs, tile.k_warps);

  const double issue =
      own_slabs * tile.row_warps / 4 * pass_clocks(tile) * (1 + kHiddenLatency / (together * tile.warps()));
  const double memory = static_cast<double>(weight.bytes()) * batches / limits.processors / kMemoryBytesPerClock;
  const int slab_bytes = std::min(m, tile.tokens) * tile.columns() * tile.x_element_bytes() +
                         tile.rows() * weight.slab_bytes() / kSlabRows;
  const double latency = waves * ceil_div(slabs, tile.k_warps) * kFetchLatency / (tile.stages - 1);
  const double partials = static_cast<double>(bytes_of_parts(choice.parts, weight, m)) / limits.processors;
  const double finish = choice.parts > 1 ? kFinishClocks + 2 * partials / kFetchBytesPerClock : 0;
  const double clocks = waves * kBlockClocks + finish +
                        soft_maximum({issue, memory, own_slabs * slab_bytes / kFetchBytesPerClock, latency});
  const bool leaves_idle = !tile.grouped && m <= kDecodeTokens && 4 * blocks < 3 * limits.processors;
  return leaves_idle ? kIdleHandicap * clocks : clocks;
}

auto rank_key(const PortableSelection& s) { return std::tuple(s.clocks, s.index, s.parts); }

}  // namespace

const char* kernel_prefix(int family) {
  if (family == TW_FAMILY_STANDARD) return "standard";
  return family == TW_FAMILY_WMMA ? "wmma" : "mma";
}

int choose_family(const LinearSpec& spec) {
  if (spec.compute == ComputeType::kF32) {
    if (spec.family == TW_FAMILY_DEFAULT || spec.family == TW_FAMILY_STANDARD) return TW_FAMILY_STANDARD;
    unsupported(
        "attrs.family asks for tensor cores, which do not multiply in float32; set attrs.compute to "
        "TW_COMPUTE_A16_F16 or TW_COMPUTE_A16_BF16, or use TW_FAMILY_STANDARD");
  }
  if (spec.family != TW_FAMILY_DEFAULT) return spec.family;
  for (const int family : {TW_FAMILY_STANDARD, TW_FAMILY_WMMA}) {
    if (spec.kernel != nullptr && std::string_view(spec.kernel).starts_with(kernel_prefix(family))) return family;
  }
  return TW_FAMILY_TUNED;
}

std::string PortableSelection::name() const {
  return text(kernel_prefix(tile.family), tile.grouped ? "_grouped" : "", tile.is_dense() ? "_dense" : "",
              tile.is_a8() ? "_a8" : "", "_m", tile.tokens, "_n", tile.rows(), "_k",
              tile.k_warps * slab_columns(tile.weight), "_w", tile.warps(), "_s", tile.stages,
              parts > 1 ? text("_split", parts) : "");
}

PortableSelector::PortableSelector(const LinearSpec& spec, int family, std::span<const Tile> tiles,
                                   const PortableLimits& limits)
    : weight_(spec.weight), batches_(spec.batches), limits_(limits), is_named_(spec.kernel != nullptr) {
  for (int index = 0; index < std::ssize(tiles); ++index) {
    const Tile& tile = tiles[index];
    const bool serves = tile.weight == weight_.type && tile.compute == multiplied_in(family, spec.compute);
    if (tile.family != family || !serves || (spec.batch_invariant && tile.k_warps > 1)) continue;
    const bool may_divide = !spec.batch_invariant && !tile.grouped && spec.batches == 1 &&
                            count_tiles(tile, weight_, 1) < limits.processors;
    for (const int parts : std::span(kParts).first(may_divide ? std::size(kParts) : 1)) {
      const PortableSelection choice{index, tile, parts};
      if (parts > weight_.slabs() || (is_named_ && (choice.name() != spec.kernel || !evaluate(choice, weight_, 1, 1))))
        continue;
      choices_.push_back(choice);
      if (parts > 1)
        partial_bytes_ = std::clamp(bytes_of_parts(parts, weight_, spec.max_m), partial_bytes_, kMostPartialBytes);
    }
  }
  if (choices_.empty()) refuse_plan(spec, family == TW_FAMILY_TUNED ? "tuned" : kernel_prefix(family));
}

// Only while some SMs would have no tile, and if no part would be empty.
bool PortableSelector::can_divide(const PortableSelection& choice, const WeightLayout& weight, int m,
                                  int batches) const {
  return batches == 1 && count_tiles(choice.tile, weight, m) < limits_.processors &&
         ceil_div(weight.slabs(), choice.part_slabs(weight)) == choice.parts &&
         bytes_of_parts(choice.parts, weight, m) <= partial_bytes_;
}

std::optional<PortableSelection> PortableSelector::evaluate(PortableSelection choice, const WeightLayout& weight, int m,
                                                            int batches) const {
  if (choice.tile.shared_bytes(weight.slab_bytes()) > limits_.shared_per_block) return std::nullopt;
  if (choice.parts > 1 && !can_divide(choice, weight, m, batches)) {
    if (!is_named_) return std::nullopt;
    choice.parts = 1;  // A named kernel must serve every run.
  }
  choice.clocks = estimate_clocks(choice, weight, m, batches, limits_);
  return choice;
}

PortableSelection PortableSelector::best(const WeightLayout& weight, int m, int batches, bool ortho) const {
  const auto search = [&](const auto& wanted) {
    std::optional<PortableSelection> found;
    for (const PortableSelection& choice : choices_) {
      const std::optional<PortableSelection> candidate =
          wanted(choice) ? evaluate(choice, weight, m, batches) : std::nullopt;
      if (candidate && (!found || rank_key(*candidate) < rank_key(*found))) found = candidate;
    }
    return found;
  };
  const std::optional<PortableSelection> plain = search([](const PortableSelection& /*own*/) { return true; });
  if (!plain) refuse_unplanned_weight();
  if (!ortho || plain->tile.patches()) return *plain;
  return search([&](const PortableSelection& own) {
           return own.tile.patches() && own.tile.k_warps == plain->tile.k_warps && own.parts == plain->parts;
         })
      .value_or(*plain);
}

std::vector<PortableSelection> PortableSelector::ranked(const WeightLayout& weight, int m, int batches) const {
  std::vector<PortableSelection> all;
  for (const PortableSelection& choice : choices_) {
    if (const std::optional<PortableSelection> candidate = evaluate(choice, weight, m, batches))
      all.push_back(*candidate);
  }
  std::ranges::sort(all, {}, rank_key);
  return all;
}

}  // namespace tw::gpu
