// Chooses an attention kernel, and the splits of each context. It sees only shapes: the lengths are on the device.
#include <algorithm>

#include "cuda/ops/attention/params.h"
#include "cuda/runtime/planners.h"

namespace tw::gpu {
namespace {

constexpr int64_t kWorkspaceBytes = int64_t{8} << 20;
constexpr int kMostSplits = 128;
// Times, in the keys that a lone block takes meanwhile. They are fitted to an H100, where 95 are a microsecond.
constexpr int kBlockCost = 310;
constexpr int kClusterCostPerSplit = 16;
constexpr int kMergeCost = 230;
constexpr int kMergeCostPerSplit = 6;
// Of blocks that do little but read.
constexpr double kSaturatingThreads = 128;  // So many for each SM, on average, fill the memory bus.
constexpr double kPairSlowdown = 1.55;      // For two on one SM.
constexpr double kIdleCost = 0.04;          // Of the bus's time, for the share of SMs that have fewer blocks.
constexpr int kSystemSharedBytes = 1024;
constexpr int kFewRows = 32;  // For each sequence, on average.

struct Choice {
  FlashEntry entry;
  Kernel kernel;
  int stages = 0;
  int resident = 0;
  int most_cluster_splits = 1;  // On the whole device, which may be a MIG slice.

  [[nodiscard]] int largest_cluster(void* stream) const {
    return kernel.largest_cluster(
        {.threads = entry.threads, .shared_bytes = entry.shared_bytes(stages), .stream = stream});
  }
  [[nodiscard]] bool merges_in_cluster(int splits) const { return splits > 1 && splits <= most_cluster_splits; }
  [[nodiscard]] bool merges_in_cluster(int splits, void* stream) const {
    return merges_in_cluster(splits) && (!is_of_green_context(stream) || splits <= largest_cluster(stream));
  }
};

CachePath path_of(const AttentionCall& call, const KvCache& cache) {
  const int64_t strides = cache.block_stride | cache.position_stride | cache.head_stride;
  const bool is_aligned =
      strides % kOctet == 0 && reinterpret_cast<uintptr_t>(cache.data) % (kOctet * size_of(call.spec.cache_type)) == 0;
  if (cache.element_stride != 1 || cache.chunk_stride != 0 || !is_aligned) return CachePath::kSingly;
  return is_float8(call.spec.cache_type) ? CachePath::kWidened : CachePath::kDirect;
}

class AttentionPlan final : public PlanOf<AttentionCall> {
 public:
  AttentionPlan(const GpuDevice& device, const AttentionSpec& spec)
      : device_(device),
        processors_(device.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)),
        can_overlap_(device.architecture().has(Feature::kDependentLaunch)),
        merge_(device, merge_splits_kernel(), 0) {
    const int shared_per_block = device.shared_per_block();
    const bool suits =
        spec.head_size % kOctet == 0 && (spec.cache_type == cache_of(spec.query_type) || is_float8(spec.cache_type));
    for (const auto& entries : {decode_entries(), prefill_entries()}) {
      const auto found = std::ranges::find_if(entries, [&](const FlashEntry& entry) {
        return entry.type == compute_of(spec.query_type) && entry.head_size >= spec.head_size &&
               entry.shared_bytes(entry.fewest_stages) <= shared_per_block;
      });
      if (suits && found != entries.end()) add(*found, shared_per_block);
    }
    if (!choices_.empty()) return;
    const FlashEntry standard{
        .name = "standard_attention", .kernel = standard_attention_kernel(), .rows = 1, .keys = 32, .threads = 32};
    choices_.push_back({standard, Kernel(device, standard.kernel, 0), 0, 16});
  }

  [[nodiscard]] uint64_t workspace_size() const noexcept override { return kWorkspaceBytes; }

  // `m` counts a sequence's queries, times the query heads that share a head of the caches.
  tw_status describe(int32_t m, int64_t rank, tw_kernel_info* info, tw_error* /*error*/) const noexcept override {
    const Choice& choice = choose(m);
    info->family = choice.stages > 0 ? TW_FAMILY_TUNED : TW_FAMILY_STANDARD;
    info->candidates = 1;
    if (rank == 0) copy_text(info->name, choice.entry.name);
    return TW_OK;
  }

  tw_status run(const AttentionCall& call, tw_error* error) const noexcept override {
    return device_.enter(error, [&] {
      const Choice& choice = choose(call.tokens * call.group / call.sequences);
      const int count = splits(call, choice);
      const AttentionParams params{call,
                                   call.tiles(choice.entry.rows),
                                   count,
                                   choice.stages,
                                   {path_of(call, call.caches[0]), path_of(call, call.caches[1])},
                                   choice.merges_in_cluster(count, call.stream)};
      choice.kernel.launch({.grid_x = params.tiles * call.heads,
                            .grid_y = params.splits,
                            .threads = choice.entry.threads,
                            .shared_bytes = choice.entry.shared_bytes(choice.stages),
                            .overlap = call.overlap && can_overlap_,
                            .stream = call.stream,
                            .cluster_y = params.merges_in_cluster ? count : 1},
                           &params);
      if (!params.leaves_partials()) return;
      merge_.launch({.grid_x = call.tokens * params.query_heads(),
                     .threads = kMergeThreads,
                     .overlap = can_overlap_,
                     .stream = call.stream},
                    &params);
    });
  }

 private:
  // With as many stages as leave room for a second block, or else as fit.
  void add(const FlashEntry& entry, int shared_per_block) {
    const int half =
        device_.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) / 2 - kSystemSharedBytes;
    const bool pairs =
        entry.most_resident > 1 && entry.shared_bytes(std::min(entry.fewest_stages + 1, entry.most_stages)) <= half;
    const int budget = pairs ? std::min(half, shared_per_block) : shared_per_block;
    const int stages = std::min((budget - entry.fixed_bytes) / entry.stage_bytes, entry.most_stages);
    Choice choice{entry, Kernel(device_, entry.kernel, entry.shared_bytes(stages)), stages, pairs ? 2 : 1};
    if (entry.merges_in_cluster)
      choice.most_cluster_splits = std::min(choice.largest_cluster(nullptr), kMostClusterSplits);
    choices_.push_back(choice);
  }

  [[nodiscard]] const Choice& choose(int rows) const { return rows <= kFewRows ? choices_.front() : choices_.back(); }

  // If every sequence fills its table.
  [[nodiscard]] double cost(const AttentionCall& call, const Choice& choice, int splits) const {
    const int tiles =
        std::max(ceil_div(call.tokens * call.group, choice.entry.rows), std::min(call.sequences, call.tokens));
    const int64_t blocks = int64_t{tiles} * call.heads * splits;
    const int keys = round_up(ceil_div(std::min(call.capacity, call.window), splits), choice.entry.keys);
    const bool has_pairs = choice.resident > 1 && blocks > processors_;
    // A cluster's blocks never spread evenly over the SMs, whatever their number.
    const double idle_cost = splits > kMostClusterSplits ? kIdleCost : 0;
    const auto wave = [&](int64_t count) {
      const double demand = static_cast<double>(count * choice.entry.threads) / (kSaturatingThreads * processors_);
      const double idle = static_cast<double>(round_up<int64_t>(count, processors_) - count) / processors_;
      const double slowdown = std::max(has_pairs ? kPairSlowdown : 1, demand * (1 + idle_cost * idle));
      return count == 0 ? 0 : kBlockCost + keys * (choice.entry.rows <= kFewRows ? slowdown : 1);
    };
    const int slots = processors_ * choice.resident;
    const int64_t full_waves = blocks / slots;
    const int merge =
        choice.merges_in_cluster(splits) ? kClusterCostPerSplit * splits : kMergeCost + kMergeCostPerSplit * splits;
    return static_cast<double>(full_waves) * wave(slots) + wave(blocks % slots) + (splits > 1 ? merge : 0);
  }

  [[nodiscard]] int splits(const AttentionCall& call, const Choice& choice) const {
    const int64_t row_bytes = (call.spec.head_size + 1) * int64_t{sizeof(float)};
    const int64_t room = kWorkspaceBytes / (int64_t{call.tokens} * call.group * call.heads * row_bytes);
    const auto most = std::min<int64_t>({room, kMostSplits, std::min(call.capacity, call.window) / choice.entry.keys});
    int best = 1;
    double least = cost(call, choice, 1);
    for (int count = 2; count <= most; ++count) {
      if (const double own = cost(call, choice, count); own < least) {
        best = count;
        least = own;
      }
    }
    return best;
  }

  const GpuDevice& device_;
  int processors_;
  bool can_overlap_;
  Kernel merge_;
  std::vector<Choice> choices_;  // For few rows, then for many.
};

}  // namespace

std::unique_ptr<PlanOf<AttentionCall>> make_plan(const AttentionSpec& spec, const GpuDevice& device) {
  return std::make_unique<AttentionPlan>(device, spec);
}

}  // namespace tw::gpu
