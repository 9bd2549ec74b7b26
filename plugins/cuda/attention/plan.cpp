// Chooses an attention kernel, and the splits of each context. It sees only shapes: the lengths are on the device.
#include "cuda/attention/plan.h"

#include <algorithm>

#include "cuda/attention/params.h"
#include "cuda/runtime/kernel.h"

namespace tw::gpu {
namespace {

constexpr int64_t kWorkspaceBytes = int64_t{8} << 20;
constexpr int kMostSplits = 128;
constexpr int kBlockCost = 192;  // To start and end a block, and to merge what it leaves, in keys.
constexpr int kSystemSharedBytes = 1024;
constexpr int kFewRows = 32;  // For each sequence, on average.

struct Choice {
  FlashEntry entry;
  Kernel kernel;
  int stages = 0;
  int resident = 0;
};

CachePath path_of(const AttentionCall& call, const KvCache& cache) {
  const int64_t strides = cache.block_stride | cache.position_stride | cache.head_stride;
  const bool is_aligned =
      strides % kOctet == 0 && reinterpret_cast<uintptr_t>(cache.data) % (kOctet * size_of(call.spec.cache_type)) == 0;
  if (cache.element_stride != 1 || cache.chunk_stride != 0 || !is_aligned) return CachePath::kSingly;
  return call.spec.cache_type == ValueType::kInt8 ? CachePath::kWidened : CachePath::kDirect;
}

class AttentionPlan final : public PlanOf<AttentionCall> {
 public:
  AttentionPlan(const GpuDevice& device, const AttentionSpec& spec, bool can_overlap, int shared_per_block)
      : device_(device),
        processors_(device.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)),
        can_overlap_(can_overlap),
        merge_(device, merge_splits_kernel(), 0) {
    const bool suits =
        spec.head_size % kOctet == 0 && (spec.cache_type == spec.query_type || spec.cache_type == ValueType::kInt8);
    for (const auto& entries : {decode_entries(), prefill_entries()}) {
      const auto found = std::ranges::find_if(entries, [&](const FlashEntry& entry) {
        return entry.type == spec.query_type && entry.head_size >= spec.head_size &&
               entry.shared_bytes(1) <= shared_per_block;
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
      const AttentionParams params{call,
                                   call.tiles(choice.entry.rows),
                                   splits(call, choice),
                                   choice.stages,
                                   {path_of(call, call.caches[0]), path_of(call, call.caches[1])}};
      choice.kernel.launch({.grid_x = params.tiles * call.heads,
                            .grid_y = params.splits,
                            .threads = choice.entry.threads,
                            .shared_bytes = choice.entry.shared_bytes(choice.stages),
                            .overlap = call.overlap && can_overlap_,
                            .stream = call.stream},
                           &params);
      if (params.splits == 1) return;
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
    const bool pairs = entry.most_resident > 1 && entry.shared_bytes(std::min(2, entry.most_stages)) <= half;
    const int budget = pairs ? std::min(half, shared_per_block) : shared_per_block;
    const int stages = std::min((budget - entry.fixed_bytes) / entry.stage_bytes, entry.most_stages);
    choices_.push_back({entry, Kernel(device_, entry.kernel, entry.shared_bytes(stages)), stages, pairs ? 2 : 1});
  }

  [[nodiscard]] const Choice& choose(int rows) const { return rows <= kFewRows ? choices_.front() : choices_.back(); }

  // The fewest that end the last wave soonest, if every sequence fills its table.
  [[nodiscard]] int splits(const AttentionCall& call, const Choice& choice) const {
    const int64_t rows = int64_t{call.tokens} * call.group;
    const int64_t blocks =
        std::max<int64_t>(ceil_div<int64_t>(rows, choice.entry.rows), std::min(call.sequences, call.tokens)) *
        call.heads;
    const int64_t room = kWorkspaceBytes / (rows * call.heads * (call.spec.head_size + 1) * int64_t{sizeof(float)});
    const int keys = std::min(call.capacity, call.window);
    const auto cost = [&](int count) {
      return ceil_div<int64_t>(blocks * count, int64_t{processors_} * choice.resident) *
             (round_up(ceil_div(keys, count), choice.entry.keys) + kBlockCost);
    };
    int best = 1;
    int64_t least = cost(1);
    for (int count = 2; count <= std::min<int64_t>({room, kMostSplits, keys / choice.entry.keys}); ++count) {
      if (const int64_t own = cost(count); own < least) {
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

std::unique_ptr<PlanOf<AttentionCall>> make_attention_plan(const GpuDevice& device, const AttentionSpec& spec,
                                                           bool can_overlap, int shared_per_block) {
  return std::make_unique<AttentionPlan>(device, spec, can_overlap, shared_per_block);
}

}  // namespace tw::gpu
