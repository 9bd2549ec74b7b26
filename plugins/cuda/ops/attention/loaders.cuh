// Copies queries, and keys and values from their pages, into shared memory. Rows and keys that do not exist become
// zeros, so that nothing in an unused part of the cache can reach a result.
#pragma once

#include "cuda/copy/ragged_atom.h"
#include "cuda/copy/transfer.cuh"
#include "cuda/ops/attention/tiles.cuh"
#include "cuda/ops/attention/work.cuh"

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
template <typename T>
__device__ __forceinline__ void start_cached_octet(const T* from, bool exists, void* to) {
  if constexpr (kHas<Feature::kAsyncCopy> && sizeof(T) == 2) {
    asm volatile("{ .reg .pred p; setp.eq.u32 p, %2, 0; cp.async.cg.shared.global.L2::256B [%0], [%1], 16, p; }"
                 :
                 : "r"(shared_address(to)), "l"(from), "r"(static_cast<uint32_t>(exists))
                 : "memory");
  } else {
    start_octet(from, exists, to);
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

// `kRows` rows from `first_row` on, by one warp. They arrive with its next group of copies.
template <int kRows, int kColumns, typename Tile, typename Slice = ColumnSlice<>>
__device__ __forceinline__ void load_queries(const AttentionWork& work, int first_row, Tile to, Slice slice = {}) {
  const AttentionCall& call = work.p.call;
  const RowTile tile = work.piece.tile;
  const int lane = fresh_lane();
  const int own = (lane & 7) * kOctet;
#pragma unroll 1
  for (int row = first_row + quotient(lane, 8); row < first_row + kRows; row += kKeysAtOnce) {
    const Matrix head = call.query.of_batch(call.query_head(tile, row, work.piece.head));
    const uint16_t* start = static_cast<const uint16_t*>(head.data) + call.token(tile, row) * head.row_stride;
#pragma unroll 1
    for (int line = 0; line + own < kColumns; line += 64) {
      const int column = slice.template source<kColumns>(line) + own;
      const bool exists = row < tile.rows && column < call.spec.head_size;
      const uint16_t* from = start + column * head.column_stride;
      if (head.vectorizable) {
        start_octet(from, exists, to.address({row, line + own}));
      } else {
        store_words(to.address({row, line + own}),
                    bits_as<Words4>(RaggedAtom<uint16_t, kOctet>::load(from, head.column_stride, exists ? kOctet : 0)));
      }
    }
  }
}

// A warp's group of keys. Each of the first 16 lanes knows one, and so does each of the others, for its value.
struct KeyGroup {
  int key;
  int block;  // -1 if the key is not loaded.
};

// A warp's way through a piece's keys, a group of 16 at a time. A `side` is 0 for keys and 1 for values, and a `Tile`
// starts at the group's first row. The next group lies `kStep` keys on.
template <int kKeyColumns, int kValueColumns, ComputeType kType, int kStep = kPassKeys, int kSlices = 1>
class KeyLoader {
 public:
  __device__ __forceinline__ KeyLoader(const AttentionWork& work, int group, ColumnSlice<kSlices> slice = {})
      : work_(work), slice_(slice), key_(work.piece.first_key + group * kWarpKeys + (fresh_lane() & (kWarpKeys - 1))) {
    look_up();
  }

  [[nodiscard]] __device__ __forceinline__ KeyGroup group() const { return {key_, block_}; }
  __device__ __forceinline__ void advance() {
    key_ += kStep;
    look_up();
  }
  __device__ __forceinline__ KeyGroup next_group() {
    const KeyGroup own = group();
    advance();
    return own;
  }

  // Whether the values from `first_key` on need nothing from `settle` but to be transposed.
  [[nodiscard]] __device__ __forceinline__ bool is_whole_and_sideways(int first_key) const {
    if (kNarrows<kType> || work_.p.paths[1] != CachePath::kSideways || is_float8(work_.p.call.spec.cache_type))
      return false;
    return in_all_lanes(work_.has_key(first_key + (lane_index() & (kWarpKeys - 1))));
  }

  template <typename Tile>
  __device__ __forceinline__ void start(int side, KeyGroup group, Tile to) const {
    const CachePath path = work_.p.paths[side];
    const bool is_narrow = is_float8(work_.p.call.spec.cache_type);
    if (path == CachePath::kContiguous) {
      is_narrow ? copy<uint8_t>(side, group, to) : copy<uint16_t>(side, group, to);
    } else if (path == CachePath::kSingly) {
      convert(side, group, to);
    } else if (path == CachePath::kSideways) {
      is_narrow ? copy_sideways<uint8_t>(group, to) : copy_sideways<uint16_t>(group, to);
    } else {
      is_narrow ? copy_chunked<uint8_t>(side, group, to) : copy_chunked<uint16_t>(side, group, to);
    }
  }

  // For a contiguous cache of the multiplied type.
  template <typename Tile>
  __device__ __forceinline__ void start_contiguous(int side, KeyGroup group, Tile to) const {
    copy<uint16_t>(side, group, to);
  }

  // A contiguous FP8 cache as it is. The tile's columns, and this class's, then count pairs of bytes.
  template <typename Tile>
  __device__ __forceinline__ void start_bytes(int side, KeyGroup group, Tile to) const {
    copy<uint16_t, 2>(side, group, to);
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

  // Where this lane's key or value lies, and a bit for each lane whose own exists.
  struct Places {
    uintptr_t address;
    uint32_t existing;

    template <typename T>
    [[nodiscard]] __device__ __forceinline__ const T* head_of(int lane) const {
      return reinterpret_cast<const T*>(__shfl_sync(kWholeWarp, address, lane));  // NOLINT(*int-to-ptr)
    }
  };

  // A group ahead, so that no copy waits for the table. Values that lie sideways come in whole octets of keys.
  __device__ __forceinline__ void look_up() {
    const AttentionCall& call = work_.p.call;
    const int last = work_.p.paths[1] == CachePath::kSideways && lane_index() >= kWarpKeys ? key_ | (kOctet - 1) : key_;
    const bool exists = last >= work_.piece.lowest_key && key_ < work_.piece.key_limit;
    block_ = exists ? call.block_of(work_.piece.tile.sequence, call.block_size.quotient(key_)) : -1;
  }

  [[nodiscard]] __device__ __forceinline__ Places locate(int side, KeyGroup group, int element_bytes) const {
    const AttentionCall& call = work_.p.call;
    const KvCache& cache = call.caches[side];
    const int64_t offset = static_cast<uint32_t>(group.block) * cache.block_stride +
                           static_cast<uint32_t>(call.block_size.remainder(group.key)) * cache.position_stride +
                           static_cast<uint32_t>(work_.piece.head) * cache.head_stride;
    return {reinterpret_cast<uintptr_t>(cache.data) + offset * element_bytes, lanes_where(call.has_block(group.block))};
  }

  // A `T` is `kPacking` of the cache's elements. A swizzle repeats after eight rows.
  template <typename T, int kPacking = 1, typename Tile>
  __device__ __forceinline__ void copy(int side, KeyGroup group, Tile to) const {
    const KvCache& cache = work_.p.call.caches[side];
    const Places places = locate(side, group, sizeof(T) / kPacking);
    const int lane = kColumns <= 128 ? lane_index() : fresh_lane();
    const Coord own{quotient(lane, 8), (lane & 7) * kOctet};
    constexpr int kUnrolled = kColumns > 256 ? 1 : 4;
#pragma unroll kUnrolled
    for (int first = 0; first < kWarpKeys; first += kKeysAtOnce) {
      const T* head = places.template head_of<T>(first + own.row);
      const Tile mine{to.address(own + Coord{first % 8, 0})};
      const bool has_key = (places.existing >> own.row & 1U << first) != 0;
#pragma unroll
      for (int line = 0; line < kColumns; line += 64) {
        if (line + 64 > kColumns && line + own.column >= kColumns) continue;
        const int column = slice_.template source<kColumns>(line) + own.column;
        start_cached_octet(head + column,
                           has_key && column * kPacking < cache.head_size && (side == 0 || line < kValueColumns),
                           mine.address({first / 8 * 8, line}));
      }
    }
  }

  // Neighbouring keys' chunks are neighbours in memory, so a lane keeps to one key.
  template <typename T, typename Tile>
  __device__ __forceinline__ void copy_chunked(int side, KeyGroup group, Tile to) const {
    const KvCache& cache = work_.p.call.caches[side];
    const Places places = locate(side, group, sizeof(T));
    const int lane = fresh_lane();
    const Coord own{lane & (kWarpKeys - 1), quotient(lane, kWarpKeys) * kOctet};
    const T* head = places.template head_of<T>(own.row);
    const int columns = (places.existing >> own.row & 1) != 0 ? cache.head_size : 0;
#pragma unroll 4
    for (int step = 0; step < kColumns; step += 2 * kOctet) {
      const int column = slice_.template source<kColumns>(step & -64) + (step & 63) + own.column;
      start_cached_octet(head + cache.chunked_offset(column), column < columns && (side == 0 || step < kValueColumns),
                         to.address(own + Coord{0, step}));
    }
  }

  // An octet is one column of eight keys. It becomes a row of their 8 x 8 square, until that is transposed.
  template <typename T, typename Tile>
  __device__ __forceinline__ void copy_sideways(KeyGroup group, Tile to) const {
    const KvCache& cache = work_.p.call.caches[1];
    const Places places = locate(1, group, sizeof(T));
    const int lane = fresh_lane();
    const int first = (lane & 1) * kOctet;
    const int own = quotient(lane, 2);
    const int column = slice_.template source<kColumns>(0) + own;
    const T* from = places.template head_of<T>(kWarpKeys + first) + column * cache.element_stride;
    const int columns = (places.existing >> (kWarpKeys + first) & 1) != 0 ? cache.head_size - column : 0;
#pragma unroll
    for (int step = 0; step < kValueColumns; step += 16, from += 16 * cache.element_stride)
      start_cached_octet(from, step < columns, to.address({first + (own & 7), own & 8}, {0, step}));
  }

  template <typename Tile>
  __device__ __forceinline__ void convert(int side, KeyGroup group, Tile to) const {
    const AttentionCall& call = work_.p.call;
    const KvCache& cache = call.caches[side];
    const Places places = locate(side, group, size_of(call.spec.cache_type));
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
  int key_;
  int block_ = -1;
};

}  // namespace tw::gpu
