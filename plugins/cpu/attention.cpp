// Paged attention on the CPU. A task takes one tile of rows through its keys, with an online softmax. The lanes of a
// vector are different rows, so each key is converted to FP32 once for all of them.
#include <algorithm>
#include <limits>
#include <numbers>

#include "common/ops/attention_variant.h"
#include "cpu/instruction_sets.h"
#include "cpu/planners.h"

namespace tw::cpu {
namespace {

constexpr int kKeysAtOnce = 8;  // As many sums as hide a multiply-add's latency.
// Keys are summed in segments, since one by one the small terms of a long context would vanish in the sum.
constexpr int kSegmentKeys = 512;
constexpr int kMostBands = 8;
constexpr int kTileVectors = 2 * kMaxHeadSize;
constexpr float kLowest = std::numeric_limits<float>::lowest();

constexpr int kLanes = 8;
using Floats = Vector<float, kLanes * 4>;
using Ints = Vector<int32_t, kLanes * 4>;
using Variant = AttentionVariant<false>;
using Tokens = float[kKeysAtOnce][kMaxHeadSize];

// A vector of softmaxes that have seen some of their scores. Their sums are relative to the largest.
struct Band {
  Floats* queries;
  Floats* sums;  // Of this segment, as is the total.
  Floats* earlier_sums;
  Floats largest = Floats{} + kLowest;
  Floats total = {};
  Floats earlier_largest = largest;
  Floats earlier_total = {};
  Ints first_keys;
  Ints last_keys;

  void multiply(const Tokens& keys, int size, Floats (&products)[kKeysAtOnce]) const {
    for (int index = 0; index < size; ++index) {
#pragma GCC unroll 8
      for (int key = 0; key < kKeysAtOnce; ++key) products[key] += queries[index] * keys[key][index];
    }
  }

  // `scores` comes with the products.
  void add(int first, Floats (&scores)[kKeysAtOnce], const Tokens& values, int size, const Variant& variant) {
    const Floats before = largest;
    for (int key = 0; key < kKeysAtOnce; ++key) {
      scores[key] =
          (first + key >= first_keys && first + key <= last_keys) ? variant.score(scores[key]) : Floats{} - INFINITY;
      largest = scores[key] > largest ? scores[key] : largest;
    }
    const Floats decay = exponential(before - largest);
    total *= decay;
    for (Floats& score : scores) {
      score = exponential(score - largest);
      total += score;
    }
    for (int index = 0; index < size; ++index) {
      Floats sum = scores[0] * values[0][index];
#pragma GCC unroll 8
      for (int key = 1; key < kKeysAtOnce; ++key) sum += scores[key] * values[key][index];
      sums[index] = sums[index] * decay + sum;
    }
  }

  void end_segment(int size) {
    const Floats decay = exponential(earlier_largest - largest);
    earlier_largest = largest;
    earlier_total = earlier_total * decay + total;
    total = Floats{};
    for (int index = 0; index < size; ++index) {
      earlier_sums[index] = earlier_sums[index] * decay + sums[index];
      sums[index] = Floats{};
    }
  }

  // Of what is not above 0, by a series about the nearest power of two.
  static Floats exponential(Floats x) {
    const Floats shifted = x * std::numbers::log2e_v<float> + kRounder;
    const Floats rest = x - (shifted - kRounder) * std::numbers::ln2_v<float>;
    Floats series = Floats{} + 1;
    for (const float term : {7.0F, 6.0F, 5.0F, 4.0F, 3.0F, 2.0F, 1.0F}) series = series * rest * (1 / term) + 1;
    const Ints power = (bits_as<Ints>(shifted) + 127) << 23;
    return x < -87 ? Floats{} : series * bits_as<Floats>(power);
  }
};

template <typename Isa>
class Task {
 public:
  Task(const AttentionCall& call, const RowTile& tile, int head) : call_(call), tile_(tile), head_(head) {
    std::fill_n(queries_, bands_ * size_, Floats{});
    std::fill_n(sums_, bands_ * value_size_, Floats{});
    std::fill_n(earlier_sums_, bands_ * value_size_, Floats{});
    for (int band = 0; band < bands_; ++band) {
      Band& own = own_[band];
      own.queries = queries_ + band * size_;
      own.sums = sums_ + band * value_size_;
      own.earlier_sums = earlier_sums_ + band * value_size_;
      for (int lane = 0; lane < kLanes; ++lane) {
        const int row = band * kLanes + lane;
        const KeyRange keys = Variant::keys(call, tile, row);
        own.first_keys[lane] = keys.first;
        own.last_keys[lane] = keys.last;
        for (int index = 0; row < tile.rows && index < size_; ++index)
          own.queries[index][lane] = call.query_element(call.token(tile, row), call.query_head(tile, row, head), index);
      }
    }
  }

  // Keys are taken from fixed places on, so that a row's bits do not depend on the tile that it is in.
  void attend() {
    const Variant variant(call_, head_);
    const KeyRange keys{own_[0].first_keys[0], Variant::keys(call_, tile_, tile_.rows - 1).last};
    for (int first = keys.first / kKeysAtOnce * kKeysAtOnce; first <= keys.last; first += kKeysAtOnce) {
      for (int i = 0; i < kKeysAtOnce; ++i) read(first + i, first + i >= keys.first && first + i <= keys.last, i);
      const bool ends_segment = (first + kKeysAtOnce) % kSegmentKeys == 0 || first + kKeysAtOnce > keys.last;
      for (int band = 0; band < bands_; ++band) {
        Floats scores[kKeysAtOnce] = {};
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
      const Band& band = own_[row / kLanes];
      const int lane = row % kLanes;
      const int token = call_.token(tile_, row);
      const int head = call_.query_head(tile_, row, head_);
      const Normalisation end = Variant::normalise(band.largest[lane], band.earlier_total[lane],
                                                   Variant::sink(call_, head), call_.caches[1].scale(head_));
      for (int index = 0; index < value_size_; ++index)
        call_.store(token, head, index, band.earlier_sums[index][lane] * end.factor);
      call_.store_log_sum(token, head, end.log_sum);
    }
  }

 private:
  void read(int key, bool is_attended, int place) {
    const int block = is_attended ? call_.block_of(tile_.sequence, key / call_.block_size) : -1;
    const int position = key % call_.block_size;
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

  void cap_and_hide(int band, int first, Floats (&products)[kKeysAtOnce]) const {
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
  Band own_[kMostBands];
  Floats queries_[kTileVectors];
  Floats sums_[kTileVectors];
  Floats earlier_sums_[kTileVectors];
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
  auto* run = run_task<Baseline>;
#ifdef __x86_64__
  if (Avx2::is_present()) run = run_task<Avx2>;
#endif
  const int rows = kLanes * std::min(kTileVectors / std::max(call.spec.head_size, call.spec.value_size), kMostBands);
  const int tiles = call.tokens * call.group / rows + call.sequences;
  for (int sequence = 0; call.skipped.data != nullptr && sequence < call.sequences; ++sequence)
    count_skipped(call, sequence, 0, 1);
  pool.for_each(int64_t{tiles} * call.heads, [&](int64_t index) {
    const RowTile tile = find_tile(call, tiles - 1 - static_cast<int>(index / call.heads), rows);
    if (tile.rows > 0) run(call, tile, static_cast<int>(index % call.heads));
  });
}

}  // namespace

std::unique_ptr<PlanOf<AttentionCall>> make_plan(const AttentionSpec& /*spec*/, ThreadPool& pool) {
  return plan_function("attention", run_attention, pool);
}

}  // namespace tw::cpu
