// Copies queries, and keys and values from their pages, into shared memory. Rows and keys that do not exist become
// zeros, so that nothing in an unused part of the cache can reach a result.
#pragma once

#include "cuda/copy/cache_policy.cuh"
#include "cuda/copy/ragged_atom.h"
#include "cuda/copy/transfer.cuh"
#include "cuda/ops/attention/pages.cuh"
#include "cuda/ops/attention/tiles.cuh"

namespace tw::gpu {

inline constexpr int kLoadingWarps = 4;
inline constexpr int kLoadingThreads = kLoadingWarps * kWarpThreads;
inline constexpr int kPassKeys = kLoadingWarps * kWarpKeys;
inline constexpr int kKeysAtOnce = 4;  // Or queries. Eight lanes take a cache line of each.

template <typename T>
using OctetTransfer = Transfer<TiledCopy<VectorAtom<T, kOctet>, Layout<1, 1>>>;

template <typename T>
__device__ __forceinline__ void start_octet(const T* from, bool exists, void* to) {
  const SharedTile<T, 1, kOctet> piece{static_cast<T*>(to)};
  OctetTransfer<T> transfer;
  transfer.start(GlobalTile<const T>{from, 0, 1, exists ? kOctet : 0}, piece, 0);
  transfer.land(piece, 0);
}

__device__ __forceinline__ void commit_copies() { OctetTransfer<uint16_t>::commit(); }

// Returns once at most `pending` of this thread's groups of copies are in flight, or `kFewest` if that is more.
template <int kFewest, int kMost = kFewest>
__device__ __forceinline__ void wait_for_copies(int pending = kMost) {
  if constexpr (kHas<Feature::kAsyncCopy>) {
    if (kFewest == kMost || pending >= kMost) {
      OctetTransfer<uint16_t>::template wait<kMost>();
    } else if constexpr (kFewest < kMost) {
      wait_for_copies<kFewest, kMost - 1>(pending);
    }
  }
}

// For a cache. Another thread, or another head's block, wants the next line too, and memory is quicker with both.
//
// Keys that are read once must not push everything else out of L2: the next kernels' instructions would then have to
// come from memory.
template <bool kReadOnce, typename T>
__device__ __forceinline__ void start_cached_octet(const T* from, bool exists, void* to) {
  if constexpr (!kHas<Feature::kAsyncCopy> || sizeof(T) != 2) {
    start_octet(from, exists, to);
  } else if constexpr (kReadOnce) {
    asm volatile(
        "{ .reg .pred p; setp.eq.u32 p, %2, 0; cp.async.cg.shared.global.L2::cache_hint.L2::256B [%0], [%1], 16, p, "
        "%3; }"
        :
        : "r"(shared_address(to)), "l"(from), "r"(static_cast<uint32_t>(exists)), "l"(CachePolicy(true).bits)
        : "memory");
  } else {
    asm volatile("{ .reg .pred p; setp.eq.u32 p, %2, 0; cp.async.cg.shared.global.L2::256B [%0], [%1], 16, p; }"
                 :
                 : "r"(shared_address(to)), "l"(from), "r"(static_cast<uint32_t>(exists))
                 : "memory");
  }
}

// Which of a head's columns a tile holds. One that is too wide for a warp is cut into `kSlices`. Each has 128 columns
// in a row, and then its share of any that are left.
template <int kSlices = 1>
struct ColumnSlice {
  int index = 0;

  // The head's column for the start of a line of 64 in the tile, which has `kColumns`.
  template <int kColumns>
  [[nodiscard]] __device__ __forceinline__ int source(int line) const {
    if constexpr (kSlices == 1) return line;
    return line < 128 ? 128 * index + line : 128 * kSlices + (kColumns - 128) * index;
  }
};

// By one warp. The rows arrive with its next group of copies.
template <int kColumns, typename Tile, typename Slice = ColumnSlice<>>
__device__ __forceinline__ void load_queries(const AttentionWork& work, int first_row, int rows, Tile to,
                                             Slice slice = {}) {
  const AttentionCall& call = work.p.call;
  const RowTile tile = work.piece.tile;
  const int lane = fresh_lane();
  const int own = (lane & 7) * kOctet;
#pragma unroll 1
  for (int done = 0; done < rows; done += kKeysAtOnce) {
    const int row = first_row + done + quotient(lane, 8);
    const Matrix head = call.query.of_batch(call.query_head(tile, row, work.piece.head));
    const uint16_t* start = static_cast<const uint16_t*>(head.data) + call.token(tile, row) * head.row_stride;
    const auto column_of = [&](int line) { return slice.template source<kColumns>(line) + own; };
    const int columns = row < tile.rows ? call.spec.head_size : 0;
    if (head.vectorizable) {
      const Tile mine{to.address({row, own})};
#pragma unroll
      for (int line = 0; line < kColumns; line += 64) {
        if (line + 64 <= kColumns || line + own < kColumns)
          start_octet(start + column_of(line), column_of(line) < columns, mine.address({0, line}));
      }
      continue;
    }
#pragma unroll 1
    for (int line = 0; line + own < kColumns; line += 64) {
      store_words(to.address({row, line + own}), bits_as<Words4>(RaggedAtom<uint16_t, kOctet>::load(
                                                     start + column_of(line) * head.column_stride, head.column_stride,
                                                     column_of(line) < columns ? kOctet : 0)));
    }
  }
}

// Loads a warp's group of 16 keys. A `side` is 0 for keys and 1 for values, and a `Tile` starts at the group's first
// row. FP8 arrives as it is, in the first half of the tile's rows.
template <int kKeyColumns, int kValueColumns, ComputeType kType, int kSlices = 1, bool kReadOnce = false>
class KeyLoader {
 public:
  __device__ __forceinline__ KeyLoader(const AttentionWork& work, KeyGroup group = {}, ColumnSlice<kSlices> slice = {})
      : work_(work), slice_(slice), group_(group) {}

  template <typename Tile>
  __device__ __forceinline__ void start(int side, Tile to) const {
    const CachePath path = work_.p.paths[side];
    const bool is_narrow = is_float8(work_.p.call.spec.cache_type);
    if (path == CachePath::kContiguous) {
      is_narrow ? start_contiguous<uint8_t>(side, to) : start_contiguous<uint16_t>(side, to);
    } else if (path == CachePath::kSingly) {
      convert(side, to);
    } else if (path == CachePath::kSideways) {
      is_narrow ? start_sideways<uint8_t>(to) : start_sideways<uint16_t>(to);
    } else {
      is_narrow ? start_chunked<uint8_t>(side, to) : start_chunked<uint16_t>(side, to);
    }
  }

  // For a cache of `T` on that path. A lane copies 16 bytes at a time, and a swizzle repeats after eight rows.
  template <typename T, typename Tile>
  __device__ __forceinline__ void start_contiguous(int side, Tile to) const {
    constexpr int kLine = 64 * kPacking<T>;
    const KvCache& cache = work_.p.call.caches[side];
    const Places places = locate(side, sizeof(T));
    const int lane = kColumns <= 128 ? lane_index() : fresh_lane();
    const Coord own{quotient(lane, 8), (lane & 7) * kOctet};
    const uint32_t existing = places.existing >> own.row;
    constexpr int kUnrolled = kColumns > 256 ? 1 : 4;
#pragma unroll kUnrolled
    for (int first = 0; first < kWarpKeys; first += kKeysAtOnce) {
      const T* head = places.template head_of<T>(first + own.row);
      const Tile mine{to.address(own + Coord{first % 8, 0})};
      const bool has_key = (existing & 1U << first) != 0;
#pragma unroll
      for (int line = 0; line < kColumns; line += kLine) {
        if (line + kLine > kColumns && line + own.column * kPacking<T> >= kColumns) continue;
        const int column = slice_.template source<kColumns>(line) + own.column * kPacking<T>;
        start_cached_octet<kReadOnce>(reinterpret_cast<const uint16_t*>(head + column),
                                      has_key && column < cache.head_size && (side == 0 || line < kValueColumns),
                                      mine.address({first / 8 * 8, line / kPacking<T>}));
      }
    }
  }

  // Neighbouring keys' chunks are neighbours in memory, so a lane keeps to one key.
  template <typename T, typename Tile>
  __device__ __forceinline__ void start_chunked(int side, Tile to) const {
    const KvCache& cache = work_.p.call.caches[side];
    const Places places = locate(side, sizeof(T));
    const int lane = fresh_lane();
    const Coord own{lane & (kWarpKeys - 1), quotient(lane, kWarpKeys) * kOctet};
    const T* head = places.template head_of<T>(own.row);
    const int columns = (places.existing >> own.row & 1) != 0 ? cache.head_size : 0;
#pragma unroll 4
    for (int step = 0; step < kColumns; step += 2 * kOctet) {
      const int column = slice_.template source<kColumns>(step & -64) + (step & 63) + own.column;
      start_cached_octet<kReadOnce>(head + cache.chunked_offset(column),
                                    column < columns && (side == 0 || step < kValueColumns),
                                    to.address({own.row, (own.column + step) / kPacking<T>}));
    }
  }

  // An octet is one column of eight keys. It becomes a row of their 8 x 8 square, until that is transposed.
  template <typename T, typename Tile>
  __device__ __forceinline__ void start_sideways(Tile to) const {
    const KvCache& cache = work_.p.call.caches[1];
    const Places places = locate(1, sizeof(T));
    const int lane = fresh_lane();
    const int first = (lane & 1) * kOctet;
    const int own = quotient(lane, 2);
    const int column = slice_.template source<kColumns>(0) + own;
    // Any of the eight that exists leads to all of them.
    const uint32_t existing = places.existing >> first & 0xFF;
    const int known = (__ffs(static_cast<int>(existing)) - 1) & 7;
    const T* from = places.template head_of<T>(first + known) - known + column * cache.element_stride;
    const int columns = existing != 0 ? cache.head_size - column : 0;
#pragma unroll
    for (int step = 0; step < kValueColumns; step += 16, from += 16 * cache.element_stride) {
      const Coord at{first + (own & 7), (own & 8) / kPacking<T>};
      start_cached_octet<kReadOnce>(from, step < columns,
                                    sizeof(T) == 2 ? to.address(at, {0, step}) : to.address(at + Coord{0, step / 2}));
    }
  }

  // Once this thread's copies have arrived, this brings the group from `first_key` on into the type that is
  // multiplied. It returns what 1 stands for there.
  template <typename Tile>
  __device__ __forceinline__ float settle(int side, int first_key, Tile tile) const {
    const CacheType type = work_.p.call.spec.cache_type;
    const CachePath path = work_.p.paths[side];
    if (is_float8(type) && path != CachePath::kSingly) {
      __syncwarp();
      widen_rows<kColumns, kMmaType<kType>>(tile, float8_of(type));
    }
    if (path == CachePath::kSideways) {
      __syncwarp();
      transpose_squares<kValueColumns>(tile, [&](int row) { return work_.has_key(first_key + row); });
    }
    if constexpr (kNarrows<kType>) {
      __syncwarp();
      if (!is_float8(type) && side == 1) return narrow_rows<kValueColumns>(tile);
      if (!is_float8(type)) return narrow_rows<kKeyColumns>(tile);
    }
    return 1;
  }

 private:
  static constexpr int kColumns = kKeyColumns;  // Values are no wider.
  template <typename T>
  static constexpr int kPacking = sizeof(T) == 1 ? 2 : 1;  // Elements in a column of the tile.

  // Where this lane's key or value lies, and a bit for each of the group's that exists.
  struct Places {
    uintptr_t address;
    uint32_t existing;
    int first_lane;

    template <typename T>
    [[nodiscard]] __device__ __forceinline__ const T* head_of(int key) const {
      return reinterpret_cast<const T*>(__shfl_sync(kWholeWarp, address, first_lane + key));  // NOLINT(*int-to-ptr)
    }
  };

  [[nodiscard]] __device__ __forceinline__ Places locate(int side, int element_bytes) const {
    const AttentionCall& call = work_.p.call;
    const KvCache& cache = call.caches[side];
    const int64_t offset = static_cast<uint32_t>(group_.block) * cache.block_stride +
                           static_cast<uint32_t>(call.block_size.remainder(group_.key)) * cache.position_stride +
                           static_cast<uint32_t>(work_.piece.head) * cache.head_stride;
    return {reinterpret_cast<uintptr_t>(cache.data) + offset * element_bytes,
            lanes_where(call.has_block(group_.block)) >> group_.first_lane, group_.first_lane};
  }

  template <typename Tile>
  __device__ __forceinline__ void convert(int side, Tile to) const {
    const AttentionCall& call = work_.p.call;
    const KvCache& cache = call.caches[side];
    const Places places = locate(side, size_of(call.spec.cache_type));
    const int lane = fresh_lane();
    const int own = (lane & 7) * kOctet;
#pragma unroll 1
    for (int first = 0; first < kWarpKeys; first += kKeysAtOnce) {
      const int key = first + quotient(lane, 8);
      const void* head = places.template head_of<void>(key);
#pragma unroll 1
      for (int line = 0; line + own < kColumns; line += 64) {
        const int column = slice_.template source<kColumns>(line) + own;
        const int count = (places.existing >> key & 1) != 0 && column < cache.head_size ? kOctet : 0;
        const auto load = [&]<typename T>(T /*type*/) TW_INLINE_LAMBDA {
          return RaggedAtom<T, kOctet>::load(static_cast<const T*>(head) + cache.offset(0, 0, 0, column),
                                             cache.element_stride, count);
        };
        store_words(to.address({key, line + own}),
                    is_float8(call.spec.cache_type)
                        ? widen_octet<kMmaType<kType>>(bits_as<uint2>(load(uint8_t{})), float8_of(call.spec.cache_type))
                        : bits_as<Words4>(load(uint16_t{})));
      }
      __syncwarp();
    }
  }

  const AttentionWork& work_;
  ColumnSlice<kSlices> slice_;
  KeyGroup group_;
};

}  // namespace tw::gpu
