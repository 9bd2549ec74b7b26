// The strided copy and the KV-cache write.
#include "common/ops/kv_write.h"
#include "common/ops/strided_copy.h"
#include "cpu/planners.h"

#include <algorithm>

namespace tw::cpu {
namespace {

constexpr int64_t kTaskElements = 4096;
constexpr int64_t kTransposedSide = 32;  // Both sides of such a tile stay in L1.

template <typename From, typename To>
void copy_run(const CopyCall& call, const CopyCall::Offsets& at, int64_t first, int64_t count) {
  const CopyDim dim = call.dims[0];
  const Conversion conversion = call.conversion;
  const From* from = static_cast<const From*>(call.from) + at.from + first * dim.from_stride;
  To* to = static_cast<To*>(call.to) + at.to + first * dim.to_stride;
  if (!at.has_source) {
    for (int64_t i = 0; i < count; ++i) to[i * dim.to_stride] = 0;
    return;
  }
  if (conversion.keeps_bits<From, To>() && dim.from_stride == 1 && dim.to_stride == 1) {
    std::memcpy(to, from, count * sizeof(To));
    return;
  }
  for (int64_t i = 0; i < count; ++i) to[i * dim.to_stride] = conversion.apply<To>(from[i * dim.from_stride]);
}

// A task takes a piece of the first dimension, in as many neighbouring rows as make it worth a thread's while.
template <typename From, typename To>
void copy_tiles(const CopyCall& call, ThreadPool& pool) {
  const int64_t length = call.dims[0].extent;
  const int64_t width = std::min(length, call.transposes ? kTransposedSide : kTaskElements);
  const int64_t height = kTaskElements / width;
  const int64_t pieces = ceil_div(length, width);
  const int64_t rows = call.elements_from(1);
  pool.for_each(pieces * ceil_div(rows, height), [&](int64_t index) {
    const int64_t first = index % pieces * width;
    const int64_t first_row = index / pieces * height;
    for (int64_t row = first_row; row < std::min(first_row + height, rows); ++row) {
      const CopyCall::Offsets at = call.locate(1, row, first == 0);
      if (at.exists) copy_run<From, To>(call, at, first, std::min(width, length - first));
    }
  });
}

template <typename From, typename To>
void write_head(const KvWriteCall& call, const KvSide& side, int head) {
  const KvCache& cache = side.cache;
  const float scale = cache.scale(head);
  for (int token = 0; token < call.tokens; ++token) {
    const int64_t slot = call.slots.at(token);
    if (!call.admits(slot, head == 0 && &side == call.sides)) continue;
    const int64_t block = slot / call.block_size;
    const auto position = static_cast<int>(slot % call.block_size);
    for (int i = 0; i < cache.head_size; ++i) {
      static_cast<To*>(cache.data)[cache.offset(block, position, head, i)] =
          call.conversion.apply<To>(static_cast<const From*>(side.source)[side.source_offset(token, head, i)], scale);
    }
  }
}

void run_copy(const CopyCall& call, ThreadPool& pool) {
  call.conversion.visit_words([&](auto from, auto to) { copy_tiles<decltype(from), decltype(to)>(call, pool); });
}

// By heads, so that a slot that is given twice is no race.
void run_kv_write(const KvWriteCall& call, ThreadPool& pool) {
  pool.for_each(int64_t{2} * call.heads, [&](int64_t index) {
    call.conversion.visit_words([&](auto from, auto to) {
      write_head<decltype(from), decltype(to)>(call, call.sides[index % 2], static_cast<int>(index / 2));
    });
  });
}

}  // namespace

std::unique_ptr<PlanOf<CopyCall>> make_plan(const CopySpec& /*spec*/, ThreadPool& pool) {
  return plan_function("copy", run_copy, pool);
}

std::unique_ptr<PlanOf<KvWriteCall>> make_plan(const KvWriteSpec& /*spec*/, ThreadPool& pool) {
  return plan_function("kv_write", run_kv_write, pool);
}

}  // namespace tw::cpu
