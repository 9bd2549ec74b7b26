// Copies queries, and keys and values from their pages, into shared memory. Rows and keys that do not exist become
// zeros, so that nothing in an unused part of the cache can reach a result.
#pragma once

#include "cuda/copy/ragged_atom.h"
#include "cuda/copy/transfer.cuh"
#include "cuda/ops/attention/work.cuh"

namespace tw::gpu {

inline constexpr int kLoadingWarps = 4;
inline constexpr int kLoadingThreads = kLoadingWarps * kWarpThreads;
inline constexpr int kWarpKeys = 16;  // That each of them loads in a pass.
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

// Returns once at most `pending` of this thread's groups of copies are in flight, or `kFewest` if that is more.
template <int kFewest, int kMost>
__device__ __forceinline__ void wait_for_copies(int pending) {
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

// `kRows` rows from `first_row` on, by one warp. They arrive with its next group of copies.
template <int kRows, int kHeadSize, typename Tile>
__device__ __forceinline__ void load_queries(const AttentionWork& work, int first_row, Tile to) {
  const AttentionCall& call = work.p.call;
#pragma unroll 1
  for (int row = first_row + lane_index() / 8; row < first_row + kRows; row += kKeysAtOnce) {
    const Matrix head = call.query.of_batch(call.query_head(work.tile, row, work.head));
    const uint16_t* start = static_cast<const uint16_t*>(head.data) + call.token(work.tile, row) * head.row_stride;
#pragma unroll 1
    for (int column = lane_index() % 8 * kOctet; column < kHeadSize; column += 8 * kOctet) {
      const bool exists = row < work.tile.rows && column < call.spec.head_size;
      const uint16_t* from = start + column * head.column_stride;
      if (head.vectorizable) {
        start_octet(from, exists, to.address({row, column}));
      } else {
        store_words(to.address({row, column}),
                    bits_as<Words4>(RaggedAtom<uint16_t, kOctet>::load(from, head.column_stride, exists ? kOctet : 0)));
      }
    }
  }
}

// Either 16-bit type holds FP8 exactly.
template <ComputeType kType>
__device__ __forceinline__ Words4 widen_octet(uint2 bytes, Float8 kind) {
  Words4 words;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const uint32_t pair = f16_pair_from_float8((i < 2 ? bytes.x : bytes.y) >> (i % 2 * 16), kind);
    words.at[i] =
        kType == ComputeType::kF16 ? pair : pack_pair<element_of(kType)>(from_f16(pair), from_f16(pair >> 16));
  }
  return words;
}

// Where a warp's keys of one pass lie.
struct KeyPlaces {
  uintptr_t address;  // The first 16 lanes know a key each, and the others its value.
  uint32_t existing;  // A bit for each key, from this lane's first on.
};

// A `side` is 0 for keys and 1 for values. A pass has `kKeys`. `first_row` is where the warp's start within their tile.
template <int kHeadSize, ComputeType kType, int kKeys = kPassKeys>
class KeyLoader {
 public:
  __device__ __forceinline__ KeyLoader(const AttentionWork& work, int warp)
      : work_(work),
        own_{lane_index() / 8, lane_index() % 8 * kOctet},
        key_(work.first_key + warp * kWarpKeys + lane_index() % kWarpKeys) {
    look_up();
    const KvCache& cache = work.p.call.caches[lane_index() / kWarpKeys];
    const int size = size_of(work.p.call.spec.cache_type);
    head_ = reinterpret_cast<uintptr_t>(cache.data) + work.head * cache.head_stride * size;
    block_bytes_ = cache.block_stride * size;
    position_bytes_ = cache.position_stride * size;
  }

  __device__ __forceinline__ KeyPlaces next_pass() {
    const KeyPlaces places{head_ + static_cast<uint32_t>(block_) * block_bytes_ + position_ * position_bytes_,
                           lanes_where(work_.p.call.has_block(block_)) >> (lane_index() / 8)};
    key_ += kKeys;
    look_up();
    return places;
  }

  template <typename Tile>
  __device__ __forceinline__ void start(int side, const KeyPlaces& places, Tile to, int first_row) const {
    const CachePath path = work_.p.paths[side];
    if (path == CachePath::kDirect) {
      copy<uint16_t>(side, places, to, first_row);
    } else if (path == CachePath::kWidened) {
      copy<uint8_t>(side, places, to, first_row);
    } else {
      convert(side, places, to, first_row);
    }
  }

  [[nodiscard]] __device__ __forceinline__ bool widens(int side) const {
    return work_.p.paths[side] == CachePath::kWidened;
  }

  // Once this thread's copies have arrived, if it `widens`.
  template <typename Tile>
  __device__ __forceinline__ void widen(Tile tile, int first_row) const {
#pragma unroll 2
    for (int first = 0; first < kWarpKeys; first += kKeysAtOnce) {
      for_each_line(tile, first_row, first, [&](int /*line*/, uint16_t* piece) TW_INLINE_LAMBDA {
        store_words(
            piece, widen_octet<kType>(*reinterpret_cast<const uint2*>(piece), float8_of(work_.p.call.spec.cache_type)));
      });
    }
  }

 private:
  // A pass ahead, so that no copy waits for the table.
  __device__ __forceinline__ void look_up() {
    const AttentionCall& call = work_.p.call;
    const int page = call.block_size.quotient(key_);
    position_ = key_ - page * call.block_size;
    block_ = key_ < work_.end_key ? call.block_of(work_.tile.sequence, page) : -1;
  }

  // Calls `visit(first column of the line, this lane's piece of it)`. A swizzle repeats after eight rows.
  template <typename Tile, typename Visit>
  __device__ __forceinline__ void for_each_line(Tile tile, int first_row, int first, const Visit& visit) const {
    const Tile own{tile.address(own_ + Coord{first % 8, 0})};
#pragma unroll
    for (int line = 0; line < kHeadSize; line += 64) {
      if (line + 64 <= kHeadSize || line + own_.column < kHeadSize)
        visit(line, own.address({first_row + first / 8 * 8, line}));
    }
  }

  template <typename T>
  [[nodiscard]] __device__ __forceinline__ static const T* head_of(int side, const KeyPlaces& places, int first) {
    const auto address = __shfl_sync(kWholeWarp, places.address, side * kWarpKeys + first + lane_index() / 8);
    return reinterpret_cast<const T*>(address);  // NOLINT(performance-no-int-to-ptr)
  }

  [[nodiscard]] __device__ __forceinline__ bool exists(const KeyPlaces& places, int first, int line) const {
    return ((line + own_.column < work_.p.call.spec.head_size ? places.existing : 0) & 1U << first) != 0;
  }

  template <typename T, typename Tile>
  __device__ __forceinline__ void copy(int side, const KeyPlaces& places, Tile to, int first_row) const {
#pragma unroll
    for (int first = 0; first < kWarpKeys; first += kKeysAtOnce) {
      const T* from = head_of<T>(side, places, first) + own_.column;
      for_each_line(to, first_row, first, [&](int line, uint16_t* piece) TW_INLINE_LAMBDA {
        start_cached_octet(from + line, exists(places, first, line), piece);
      });
    }
  }

  template <typename Tile>
  __device__ __forceinline__ void convert(int side, const KeyPlaces& places, Tile to, int first_row) const {
    const AttentionCall& call = work_.p.call;
    const KvCache& cache = call.caches[side];
#pragma unroll 1
    for (int first = 0; first < kWarpKeys; first += kKeysAtOnce) {
      const void* head = head_of<void>(side, places, first);
      for_each_line(to, first_row, first, [&](int line, uint16_t* piece) TW_INLINE_LAMBDA {
        const auto load = [&]<typename T>(T /*type*/) TW_INLINE_LAMBDA {
          return RaggedAtom<T, kOctet>::load(static_cast<const T*>(head) + cache.offset(0, 0, 0, line + own_.column),
                                             cache.element_stride, exists(places, first, line) ? kOctet : 0);
        };
        store_words(piece, !is_float8(call.spec.cache_type)
                               ? bits_as<Words4>(load(uint16_t{}))
                               : widen_octet<kType>(bits_as<uint2>(load(uint8_t{})), float8_of(call.spec.cache_type)));
      });
    }
  }

  const AttentionWork& work_;
  Coord own_;
  int key_;
  int block_ = -1;
  uint32_t position_ = 0;
  uintptr_t head_ = 0;  // These three are of this lane's cache.
  int64_t block_bytes_ = 0;
  int64_t position_bytes_ = 0;
};

}  // namespace tw::gpu
