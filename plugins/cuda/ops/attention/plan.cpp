// Chooses the kernels of an attention run. The host sees only shapes, so it launches whatever they allow to be needed:
// one kernel for the sequences with few rows, one for those with many, and one that merges split tiles. Each finds its
// own work from the lengths on the device, and ends at once if it has none.
#include <algorithm>
#include <utility>

#include "cuda/ops/attention/launcher.h"
#include "cuda/ops/attention/workspace.h"
#include "cuda/runtime/planners.h"

namespace tw::gpu {
namespace {

constexpr int64_t kQueueBytes = 18 << 20;  // Of the workspace, for the queue's split tiles.
constexpr int kMostQueueSlots = 1024;
constexpr int64_t kCachedBytes = 12 << 20;    // Of keys and values, which many SMs can then share in L2.
constexpr int kTileOverheadBytes = 64 << 10;  // An SM reads so much in the time that it takes to start and end a tile.

int64_t pass_bytes(const AttentionCall& call, const AttentionEntry& entry) {
  const int elements = call.spec.head_size + (call.values_in_keys ? 0 : call.spec.value_size);
  return int64_t{entry.keys} * elements * size_of(call.spec.cache_type);
}

class AttentionPlan final : public PlanOf<AttentionCall> {
 public:
  AttentionPlan(const GpuDevice& device, const AttentionSpec& spec)
      : device_(device),
        can_overlap_(device.architecture().has(Feature::kDependentLaunch)),
        helpers_(device, {order_queue_kernel(), count_skipped_kernel(), merge_parts_kernel()}),
        many_(choose_kernels(spec)) {
    const int64_t slot_bytes = int64_t{many_.entry().rows} * spec.value_size * 4;
    if (!spec.batch_invariant)
      queue_slots_ =
          static_cast<int>(std::min<int64_t>({2 * many_.blocks(), kQueueBytes / slot_bytes, kMostQueueSlots}));
    Workspace measure;
    measure.take<QueueOrder>(1);
    measure.take_partials(queue_slots_, many_.entry().rows, spec.value_size);
    if (few_)
      measure.take_partials(2 * std::max(few_->blocks(), float8_ ? float8_->blocks() : 0), few_->entry().rows,
                            spec.value_size);
    workspace_size_ = measure.size();
  }

  [[nodiscard]] uint64_t workspace_size() const noexcept override { return workspace_size_; }

  // `m` counts a sequence's queries, times the query heads that share a head of the caches.
  tw_status describe(int32_t m, int64_t rank, tw_kernel_info* info, tw_error* /*error*/) const noexcept override {
    const AttentionEntry& entry = (few_ && m <= few_->entry().rows ? *few_ : many_).entry();
    info->family = entry.stage_bytes > 0 ? TW_FAMILY_TUNED : TW_FAMILY_STANDARD;
    info->candidates = 1;
    if (rank == 0) copy_text(info->name, entry.name);
    return TW_OK;
  }

  tw_status run(const AttentionCall& call, tw_error* error) const noexcept override {
    return device_.enter(error, [&] { Run(*this, call).enqueue(); });
  }

 private:
  class Run {
   public:
    Run(const AttentionPlan& plan, const AttentionCall& call)
        : plan_(plan),
          call_(call),
          workspace_(call.workspace),
          overlap_(call.overlap && plan.can_overlap_),
          merge_{call} {}

    void enqueue() {
      if (call_.skipped.data != nullptr)
        launch_helper(count_skipped_kernel(), std::min(ceil_div(call_.sequences, kCountThreads / 32), 1024),
                      kCountThreads, &call_);
      const int rows = call_.tokens * call_.group;
      const AttentionLauncher* few = few_rows_kernel();
      const std::optional<SharePlan> shares = few != nullptr ? plan_shares(*few) : std::nullopt;
      if (shares && (call_.tokens <= call_.sequences || rows <= few->entry().rows)) {
        // Most likely each sequence has one query. If not, this kernel serves it all the same.
        if (!run_lone(*few)) run_shares(*few, *shares, INT32_MAX);
      } else if (shares && call_.sequences > 1) {
        // Behind the prefills, two of its blocks would crowd each SM that is free early.
        run_shares(*few, *shares, few->entry().rows);
        run_queue(few->entry().rows + 1);
      } else {
        run_queue(1);
      }
      const int records = merge_.lists[0].slots + merge_.lists[1].slots;
      if (records > 0) launch_helper(merge_parts_kernel(), records, merge_threads(), &merge_);
    }

   private:
    // Its blocks wait beside attention's. For a decode's few sums they are small, and leave room for the next
    // product's.
    [[nodiscard]] int merge_threads() const {
      const bool has_few = merge_.lists[1].slots == 0 && call_.group * call_.spec.value_size <= 1024;
      return has_few ? 128 : kMostMergeThreads;
    }

    // Null if no sequence can have so few.
    [[nodiscard]] const AttentionLauncher* few_rows_kernel() const {
      if (!plan_.few_ || call_.group > plan_.few_->entry().rows) return nullptr;
      return plan_.float8_ && is_contiguous(call_) ? &*plan_.float8_ : &*plan_.few_;
    }

    // False if the batch is no lone tile, or its heads would leave a third of the GPU idle.
    bool run_lone(const AttentionLauncher& kernel) {
      constexpr int kShortPasses = 4;  // Of a block. Up to there, a cluster is done sooner than a merge kernel.
      if (call_.sequences > 1 || call_.tokens * call_.group > kernel.entry().rows) return false;
      const int keys = call_.reach == 0 ? std::min(call_.capacity, call_.window + kWarpKeys) : call_.capacity;
      const int passes = std::max(ceil_div(keys, kernel.entry().keys), 1);
      const auto cluster_of = [&](int most) {
        return kernel.largest_cluster(call_.heads, call_.tokens * call_.group, std::min(passes, most), call_.stream);
      };
      const int largest = cluster_of(kMostClusterSplits);
      const bool is_short = passes <= kShortPasses * largest;
      // A whole grid of larger clusters does not spread evenly over the SMs.
      const int cluster = is_short ? largest : cluster_of(2);
      const int clusters = is_short ? 1 : std::max(kernel.blocks() / cluster / call_.heads, 1);
      const int blocks = call_.heads * clusters * cluster;
      if (!is_short && 3 * int64_t{blocks} < 2 * kernel.blocks()) return false;
      AttentionParams params = kernel.params(call_);
      params.dealing = Dealing::kLone;
      params.lone = {cluster, clusters * cluster};
      if (clusters > 1) {
        params.lone.most_cluster_passes = kShortPasses * cluster;
        merge_.tiling = params.tiling;
        merge_.lone = params.lone;
        merge_.lists[0] = params.partials =
            workspace_.take_partials(blocks, kernel.entry().rows, call_.spec.value_size);
      }
      kernel.launch(params, call_.heads * clusters, next_overlap());
      return true;
    }

    [[nodiscard]] std::optional<SharePlan> plan_shares(const AttentionLauncher& kernel) const {
      const auto overhead = ceil_div<int64_t>(kTileOverheadBytes, pass_bytes(call_, kernel.entry()));
      return SharePlan::make(call_, kernel.tiling(call_), kernel.blocks(), static_cast<int>(overhead));
    }

    void run_shares(const AttentionLauncher& kernel, const SharePlan& shares, int most_rows) {
      AttentionParams params = kernel.params(call_);
      params.dealing = Dealing::kShares;
      params.tiling.most_rows = most_rows;
      params.shares = shares;
      merge_.tiling = params.tiling;
      merge_.fills_keyless = true;
      merge_.lists[0] = params.partials =
          workspace_.take_partials(2 * params.shares.blocks(), kernel.entry().rows, call_.spec.value_size);
      kernel.launch(params, params.shares.blocks(), next_overlap());
    }

    // Then ordering and merging would take longer than balancing could save.
    [[nodiscard]] bool is_small(const AttentionLauncher& kernel) const {
      constexpr int kMostKeys = 1024;
      const int64_t tiles = call_.sequences + int64_t{call_.tokens} * call_.group / kernel.entry().rows;
      return call_.capacity <= kMostKeys && tiles * call_.heads <= 2 * kernel.blocks();
    }

    void run_queue(int fewest_rows) {
      const AttentionLauncher& kernel = plan_.many_;
      AttentionParams params = kernel.params(call_);
      params.dealing = Dealing::kQueue;
      params.tiling.fewest_rows = fewest_rows;
      params.follows_decodes = fewest_rows > 1;
      params.queue = {.blocks = kernel.blocks(),
                      .cached_passes = static_cast<int32_t>(kCachedBytes / pass_bytes(call_, kernel.entry()))};
      if (!is_small(kernel)) {
        params.queue.order = workspace_.take<QueueOrder>(1);
        params.queue.slots = plan_.queue_slots_;
        merge_.lists[1] = params.partials =
            workspace_.take_partials(plan_.queue_slots_, kernel.entry().rows, call_.spec.value_size);
        launch_helper(order_queue_kernel(), 1, kOrderThreads, &params);
      }
      kernel.launch(params, kernel.blocks(), next_overlap());
    }

    void launch_helper(const void* kernel, int blocks, int threads, const void* parameter) {
      plan_.helpers_.launch(
          kernel, {.grid_x = blocks, .threads = threads, .overlap = next_overlap(), .stream = call_.stream}, parameter);
    }

    // The first launch overlaps only if the caller asks for it.
    bool next_overlap() { return std::exchange(overlap_, plan_.can_overlap_); }

    const AttentionPlan& plan_;
    const AttentionCall& call_;
    Workspace workspace_;
    bool overlap_;
    MergeParams merge_;
  };

  // Sets `few_` and `float8_`, and returns the kernel that serves any sequence.
  AttentionLauncher choose_kernels(const AttentionSpec& spec) {
    const bool has_types = spec.cache_type == cache_of(spec.query_type) || is_float8(spec.cache_type);
    // Narrowing scales neighbouring rows and keys together, so their bits could depend on each other.
    const bool narrows = spec.query_type == ValueType::kBf16 && !device_.architecture().has(Feature::kBf16Mma);
    if (!has_types || (spec.head_size | spec.value_size) % kOctet != 0 || (narrows && spec.batch_invariant))
      return {device_, standard_entry()};
    const std::optional<AttentionLauncher> few = AttentionLauncher::find(device_, spec, decode_entries());
    const std::optional<AttentionLauncher> many = AttentionLauncher::find(device_, spec, prefill_entries());
    // The kernels add in different orders, so a batch-invariant plan has only one.
    if (!spec.batch_invariant) few_ = few;
    if (few_ && is_float8(spec.cache_type)) float8_ = AttentionLauncher::find(device_, spec, decode_entries(), true);
    if (many) return *many;
    return few ? *few : AttentionLauncher(device_, standard_entry());
  }

  const GpuDevice& device_;
  bool can_overlap_;
  KernelSet helpers_;
  std::optional<AttentionLauncher> few_;
  std::optional<AttentionLauncher> float8_;  // In its place, for a contiguous FP8 cache.
  AttentionLauncher many_;
  int queue_slots_ = 0;
  uint64_t workspace_size_ = 0;
};

}  // namespace

std::unique_ptr<PlanOf<AttentionCall>> make_plan(const AttentionSpec& spec, const GpuDevice& device) {
  return std::make_unique<AttentionPlan>(device, spec);
}

}  // namespace tw::gpu
