// Paged attention on the CPU. A task takes one tile of rows through its keys, with an online softmax. The lanes of a
// vector are different rows, so each key is converted to FP32 once for all of them.
#include <algorithm>

#include "cpu/planners.h"
#include "cpu/softmax_band.h"

namespace tw::cpu {
namespace {

// Keys are summed in segments, since one by one the small terms of a long context would vanish in the sum.
constexpr int kSegmentKeys = 512;
constexpr int kMostRows = 64;
constexpr int kWidestBand = 16;
constexpr int kTileFloats = kWidestBand * kMaxHeadSize;
constexpr int kKeysAhead = 2 * kKeysAtOnce;  // Are fetched. Between two steps, the weights push them out of the caches.

template <typename Isa>
class Task {
  using Lanes = Floats<Isa>;
  static constexpr int kLanes = Isa::kLanes;

 public:
  Task(const AttentionCall& call, const RowTile& tile, int head) : call_(call), tile_(tile), head_(head) {
    std::fill_n(queries_, bands_ * size_, Lanes{});
    std::fill_n(sums_, bands_ * value_size_, Lanes{});
    std::fill_n(earlier_sums_, bands_ * value_size_, Lanes{});
    for (int band = 0; band < bands_; ++band) {
      Band<Isa>& own = own_[band];
      own.queries = queries_ + band * size_;
      own.sums = sums_ + band * value_size_;
      own.earlier_sums = earlier_sums_ + band * value_size_;
      for (int lane = 0; lane < kLanes; ++lane) {
        const int row = band * kLanes + lane;
        const KeyRange keys = Variant::keys(call, tile, row);
        own.first_keys[lane] = keys.first;
        own.last_keys[lane] = keys.last;
        if (row >= tile.rows) continue;
        const Matrix query = call.query.of_batch(call.query_head(tile, row, head));
        float line[kMaxHeadSize];
        load_floats<Isa>(query.data, call.token(tile, row) * query.row_stride, query.column_stride, query.type, size_,
                         line);
        for (int index = 0; index < size_; ++index) own.queries[index][lane] = line[index];
      }
    }
  }

  // Keys are taken from fixed places on, so that a row's bits do not depend on the tile that it is in.
  void attend() {
    const Variant variant(call_, head_);
    const KeyRange keys{own_[0].first_keys[0], Variant::keys(call_, tile_, tile_.rows - 1).last};
    int fetched = keys.first;
    for (int first = keys.first / kKeysAtOnce * kKeysAtOnce; first <= keys.last; first += kKeysAtOnce) {
      for (; fetched <= keys.last && fetched - first < kKeysAtOnce + kKeysAhead; ++fetched) fetch(fetched);
      for (int i = 0; i < kKeysAtOnce; ++i) read(first + i, first + i >= keys.first && first + i <= keys.last, i);
      const bool ends_segment = (first + kKeysAtOnce) % kSegmentKeys == 0 || first + kKeysAtOnce > keys.last;
      for (int band = 0; band < bands_; ++band) {
        Lanes scores[kKeysAtOnce] = {};
        own_[band].multiply(tokens_[0], size_, scores);
        if (Variant::is_capped(call_) || first + kKeysAtOnce > Variant::first_hidden(call_, tile_))
          cap_and_hide(band, first, scores);
        own_[band].add(first, scores, tokens_[call_.values_in_keys ? 0 : 1], value_size_, variant);
        if (ends_segment) own_[band].end_segment(value_size_);
      }
    }
  }

  void write() const {
    for (int row = 0; row < tile_.rows; ++row) {
      const Band<Isa>& band = own_[row / kLanes];
      const int lane = row % kLanes;
      const int token = call_.token(tile_, row);
      const int head = call_.query_head(tile_, row, head_);
      const Normalisation end = Variant::normalise(band.largest[lane], band.earlier_total[lane],
                                                   Variant::sink(call_, head), call_.caches[1].scale(head_));
      float line[kMaxHeadSize];
      for (int index = 0; index < value_size_; ++index) line[index] = band.earlier_sums[index][lane] * end.factor;
      const Matrix y = call_.y.of_batch(head);
      store_floats<Isa>(y.data, token * y.row_stride, y.column_stride, y.type, value_size_, line);
      call_.store_log_sum(token, head, end.log_sum);
    }
  }

 private:
  void fetch(int key) const {
    const int block = call_.block_of(tile_.sequence, call_.block_size.quotient(key));
    const int bytes = size_of(call_.spec.cache_type);
    for (int side = 0; call_.has_block(block) && side < 2; ++side) {
      const KvCache& cache = call_.caches[side];
      for (int index = 0; index < call_.size_of_head(side); index += kCacheLine / bytes) {
        prefetch(static_cast<const uint8_t*>(cache.data) +
                 cache.offset(block, call_.block_size.remainder(key), head_, index) * bytes);
      }
    }
  }

  void read(int key, bool is_attended, int place) {
    const int block = is_attended ? call_.block_of(tile_.sequence, call_.block_size.quotient(key)) : -1;
    const int position = call_.block_size.remainder(key);
    for (int side = 0; side < (call_.values_in_keys ? 1 : 2); ++side) {
      const KvCache& cache = call_.caches[side];
      if (call_.has_block(block) && !is_float8(call_.spec.cache_type) &&
          call_.size_of_head(side) <= 1 << cache.chunk_shift) {
        load_floats<Isa>(cache.data, cache.offset(block, position, head_, 0), cache.element_stride,
                         element_of(call_.spec.cache_type), call_.size_of_head(side), tokens_[side][place]);
        continue;
      }
      for (int index = 0; index < call_.size_of_head(side); ++index)
        tokens_[side][place][index] = call_.has_block(block) ? call_.element(side, block, position, head_, index) : 0;
    }
  }

  void cap_and_hide(int band, int first, Lanes (&products)[kKeysAtOnce]) const {
    const float factor = Variant::cap_factor(call_, head_);
    for (int key = 0; key < kKeysAtOnce; ++key) {
      for (int lane = 0; lane < kLanes; ++lane) {
        if (Variant::is_capped(call_)) products[key][lane] = Variant::cap(products[key][lane], factor);
        if (Variant::hides(call_, tile_, band * kLanes + lane, first + key)) products[key][lane] = -INFINITY;
      }
    }
  }

  AttentionCall call_;  // A copy, which no store of a float can change.
  RowTile tile_;
  int head_;
  int size_ = call_.spec.head_size;
  int value_size_ = call_.spec.value_size;
  int bands_ = ceil_div(tile_.rows, kLanes);
  Band<Isa> own_[kMostRows / kLanes];
  Lanes queries_[kTileFloats / kLanes];
  Lanes sums_[kTileFloats / kLanes];
  Lanes earlier_sums_[kTileFloats / kLanes];
  Tokens tokens_[2];  // Keys, then values.
};

template <typename Isa>
void run_task(const AttentionCall& call, const RowTile& tile, int head) {
  Isa::run([&] {
    Task<Isa> task(call, tile, head);
    task.attend();
    task.write();
  });
}

// A decode's few rows would leave most of AVX-512's lanes empty.
void run_widest(const AttentionCall& call, const RowTile& tile, int head) {
  auto* run = run_task<Baseline>;
#ifdef __x86_64__
  if (Avx2::is_present()) run = run_task<Avx2>;
  if (Avx512::is_present() && tile.rows > Avx2::kLanes) run = run_task<Avx512>;
#endif
  run(call, tile, head);
}

// Each sequence starts a tile of its own. Leaving a gap for that spares a sum over their lengths.
int first_tile(const AttentionCall& call, int sequence, int rows) {
  return call.query_start(sequence) * call.group / rows + sequence;
}

// It has no rows in a gap.
RowTile find_tile(const AttentionCall& call, int tile, int rows) {
  int low = 0;
  for (int high = call.sequences; high - low > 1;) {
    const int middle = (low + high) / 2;
    (first_tile(call, middle, rows) <= tile ? low : high) = middle;
  }
  const RowTile all = call.rows_of(low);
  const int index = tile - first_tile(call, low, rows);
  return index >= 0 && index < ceil_div(all.rows, rows) ? all.part(index, rows) : RowTile{};
}

// A sequence's last tiles are its longest, so they go first.
void run_attention(const AttentionCall& call, ThreadPool& pool) {
  const int size = std::max(call.spec.head_size, call.spec.value_size);
  const int rows = std::min(kTileFloats / size / kWidestBand * kWidestBand, kMostRows);
  const int tiles = call.tokens * call.group / rows + call.sequences;
  for (int sequence = 0; call.skipped.data != nullptr && sequence < call.sequences; ++sequence)
    count_skipped(call, sequence, 0, 1);
  pool.for_each(int64_t{tiles} * call.heads, [&](int64_t index) {
    const RowTile tile = find_tile(call, tiles - 1 - static_cast<int>(index / call.heads), rows);
    if (tile.rows > 0) run_widest(call, tile, static_cast<int>(index % call.heads));
  });
}

}  // namespace

std::unique_ptr<PlanOf<AttentionCall>> make_plan(const AttentionSpec& /*spec*/, ThreadPool& pool) {
  return plan_function("attention", run_attention, pool);
}

}  // namespace tw::cpu
