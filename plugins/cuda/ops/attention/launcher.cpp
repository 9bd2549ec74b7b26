#include "cuda/ops/attention/launcher.h"

#include <algorithm>
#include <bit>

#include "cuda/copy/tensor_map.h"
#include "cuda/runtime/driver.h"
#include "cuda/runtime/tiled_matrix.h"

namespace tw::gpu {
namespace {

constexpr int kSystemSharedBytes = 1024;
constexpr int kMostPrefetchedEntries = 2048;

// Whether every `elements` that a copy takes at once start at a multiple of their size.
bool is_aligned(const AttentionCall& call, const KvCache& cache, int64_t own_stride, int elements) {
  const auto bytes = static_cast<uintptr_t>(elements) * size_of(call.spec.cache_type);
  return (cache.block_stride | cache.head_stride | cache.chunk_stride | own_stride) % elements == 0 &&
         reinterpret_cast<uintptr_t>(cache.data) % bytes == 0;
}

CachePath path_of(const AttentionCall& call, int side) {
  const KvCache& cache = call.caches[side];
  if (cache.element_stride == 1 && is_aligned(call, cache, cache.position_stride, kOctet)) {
    const int at_once = 16 / size_of(call.spec.cache_type);
    const bool is_whole = cache.chunk_stride == 0 && cache.head_size >> cache.chunk_shift == 0;
    return is_whole && cache.head_size % at_once == 0 && is_aligned(call, cache, cache.position_stride, at_once)
               ? CachePath::kContiguous
               : CachePath::kChunked;
  }
  const bool is_sideways = side == 1 && cache.position_stride == 1 && call.block_size % kOctet == 0;
  return is_sideways && is_aligned(call, cache, cache.element_stride, kOctet) ? CachePath::kSideways
                                                                              : CachePath::kSingly;
}

// As [block][head][position][element]. Empty if TMA cannot fetch its groups of keys.
std::optional<CUtensorMap> map_of(const AttentionCall& call, int side) {
  const KvCache& cache = call.caches[side];
  const int64_t extents[kMapRank] = {cache.head_size, call.block_size, call.heads,
                                     std::min<int64_t>(call.blocks, INT32_MAX)};
  const int64_t steps[kMapRank] = {1, cache.position_stride, cache.head_stride, cache.block_stride};
  if (path_of(call, side) != CachePath::kContiguous || is_float8(call.spec.cache_type)) return std::nullopt;
  if (call.block_size % kWarpKeys != 0 || call.blocks == 0) return std::nullopt;
  constexpr int kBox[kMapRank] = {kTmaTileColumns, kWarpKeys, 1, 1};
  MapDimensions dimensions{};
  for (int i = 0; i < kMapRank; ++i) {
    const int64_t step = extents[i] > 1 ? steps[i] : kOctet;
    if (step <= 0 || step >= int64_t{1} << 38) return std::nullopt;
    dimensions[i] = {extents[i], kBox[i], 2 * step};
  }
  return encode_map(cache.data, dimensions);
}

int prefetched_entries(const AttentionCall& call) {
  const int pages = call.capacity / call.block_size;
  if (call.block_table.stride != 1) return 0;
  if (call.sequences == 1) return std::min(pages, kMostPrefetchedEntries / 2);
  const int64_t all = int64_t{call.sequences} * pages;
  return call.table_stride == pages && all <= kMostPrefetchedEntries ? static_cast<int>(all) : 0;
}

}  // namespace

bool is_contiguous(const AttentionCall& call) {
  return path_of(call, 0) == CachePath::kContiguous && path_of(call, 1) == CachePath::kContiguous;
}

// With as many stages as leave room for a second block, or else as fit.
AttentionLauncher::AttentionLauncher(const GpuDevice& device, const AttentionEntry& entry) : entry_(entry) {
  int resident = entry.most_resident;
  if (entry.stage_bytes > 0) {
    const int half =
        device.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) / 2 - kSystemSharedBytes;
    const bool has_registers = 2 * entry.threads * entry.registers <= 64 << 10;
    const bool leaves_half =
        has_registers && entry.shared_bytes(std::min(entry.fewest_stages + 1, entry.most_stages)) <= half;
    if (!leaves_half) resident = 1;
    const int budget = leaves_half ? std::min(half, device.shared_per_block()) : device.shared_per_block();
    stages_ = std::min((budget - entry.fixed_bytes) / entry.stage_bytes, entry.most_stages);
  }
  blocks_ = resident * device.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  kernel_ = Kernel(device, entry.kernel, entry.shared_bytes(stages_));
  const int largest =
      entry.merges_in_cluster ? std::min(kernel_.largest_cluster(shape(nullptr)), kMostClusterSplits) : 0;
  for (int size = 2; size <= largest; ++size) {
    Launch cluster = shape(nullptr);
    cluster.grid_y = cluster.cluster_y = size;
    resident_clusters_[size] = kernel_.resident_clusters(cluster);
  }
}

std::optional<AttentionLauncher> AttentionLauncher::find(const GpuDevice& device, const AttentionSpec& spec,
                                                         std::span<const AttentionEntry> entries, bool takes_float8) {
  const auto found = std::ranges::find_if(entries, [&](const AttentionEntry& entry) {
    return entry.type == compute_of(spec.query_type) && entry.takes_float8 == takes_float8 &&
           entry.head_size >= spec.head_size && entry.value_size >= spec.value_size &&
           entry.shared_bytes(entry.fewest_stages) <= device.shared_per_block();
  });
  if (found == entries.end()) return std::nullopt;
  return AttentionLauncher(device, *found);
}

int AttentionLauncher::largest_cluster(int clusters, int rows, int most, void* stream) const {
  int size = std::min(most, kMostClusterSplits);
  if (size > 1 && entry_.merges_in_cluster && is_of_green_context(stream))
    size = std::min(size, kernel_.largest_cluster(shape(stream)));
  while (size > 1 && (resident_clusters_[size] < clusters || round_up(rows, size) > entry_.rows)) --size;
  return size;
}

// Passes that start at fixed places give a row the same bits in any tile.
Tiling AttentionLauncher::tiling(const AttentionCall& call) const {
  return {.row_shift = std::countr_zero(static_cast<unsigned>(entry_.rows)),
          .key_shift = std::countr_zero(static_cast<unsigned>(entry_.keys)),
          .alignment = call.spec.batch_invariant ? entry_.keys : kWarpKeys};
}

AttentionParams AttentionLauncher::params(const AttentionCall& call) const {
  return {.call = call,
          .tiling = tiling(call),
          .paths = {path_of(call, 0), path_of(call, 1)},
          .stages = stages_,
          .prefetched_entries = prefetched_entries(call)};
}

void AttentionLauncher::launch(const AttentionParams& params, int grid_x, bool overlap) const {
  Launch launch = shape(params.call.stream);
  launch.grid_x = grid_x;
  launch.grid_y = launch.cluster_y = params.lone.cluster;
  launch.overlap = overlap;
  if (!entry_.uses_tma) {
    kernel_.launch(launch, &params);
    return;
  }
  const std::optional<CUtensorMap> keys = map_of(params.call, 0);
  const std::optional<CUtensorMap> values = map_of(params.call, 1);
  MappedAttentionParams mapped{params, {keys.value_or(CUtensorMap{}), values.value_or(CUtensorMap{})}};
  mapped.uses_tma = keys && values;
  kernel_.launch(launch, &mapped);
}

Launch AttentionLauncher::shape(void* stream) const {
  return {.threads = entry_.threads, .shared_bytes = entry_.shared_bytes(stages_), .stream = stream};
}

}  // namespace tw::gpu
