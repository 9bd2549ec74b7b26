// Paged attention on the CPU. A task takes one tile of rows through its keys, with an online softmax. The lanes of a
// vector are different rows, so each key is converted to FP32 once for all of them.
#include <algorithm>
#include <limits>
#include <numbers>

#include "common/ops/attention_variant.h"
#include "cpu/planners.h"
#include "cpu/vectors.h"

namespace tw::cpu {
namespace {

constexpr int kKeysAtOnce = 8;  // As many sums as hide a multiply-add's latency.
// Keys are summed in segments, since one by one the small terms of a long context would vanish in the sum.
constexpr int kSegmentKeys = 512;
constexpr int kMostBands = 8;
constexpr int kTileVectors = 2 * kMaxHeadSize;
constexpr float kLowest = std::numeric_limits<float>::lowest();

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

  void add(int first, const Tokens& keys, const Tokens& values, int size, const AttentionVariant& variant) {
    Floats scores[kKeysAtOnce] = {};
    for (int index = 0; index < size; ++index) {
#pragma GCC unroll 8
      for (int key = 0; key < kKeysAtOnce; ++key) scores[key] += queries[index] * keys[key][index];
    }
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
    constexpr float kRounder = 0x1.8p23F;
    const Floats shifted = x * std::numbers::log2e_v<float> + kRounder;
    const Floats rest = x - (shifted - kRounder) * std::numbers::ln2_v<float>;
    Floats series = Floats{} + 1;
    for (const float term : {7.0F, 6.0F, 5.0F, 4.0F, 3.0F, 2.0F, 1.0F}) series = series * rest * (1 / term) + 1;
    const Ints power = (bits_as<Ints>(shifted) + 127) << 23;
    return x < -87 ? Floats{} : series * bits_as<Floats>(power);
  }
};

class Task {
 public:
  Task(const AttentionCall& call, const RowTile& tile, int head) : call_(call), tile_(tile), head_(head) {
    std::fill_n(queries_, bands_ * size_, Floats{});
    std::fill_n(sums_, bands_ * size_, Floats{});
    std::fill_n(earlier_sums_, bands_ * size_, Floats{});
    for (int band = 0; band < bands_; ++band) {
      Band& own = own_[band];
      own.queries = queries_ + band * size_;
      own.sums = sums_ + band * size_;
      own.earlier_sums = earlier_sums_ + band * size_;
      for (int lane = 0; lane < kLanes; ++lane) {
        const int row = band * kLanes + lane;
        const KeyRange keys = AttentionVariant::keys(call, tile, row);
        own.first_keys[lane] = keys.first;
        own.last_keys[lane] = keys.last;
        for (int index = 0; row < tile.rows && index < size_; ++index)
          own.queries[index][lane] = call.query_element(call.token(tile, row), call.query_head(tile, row, head), index);
      }
    }
  }

  void attend() {
    const AttentionVariant variant(call_, head_, 1);
    const int end = AttentionVariant::keys(call_, tile_, tile_.rows - 1).last + 1;
    for (int start = own_[0].first_keys[0]; start < end; start += kSegmentKeys) {
      for (int first = start; first < std::min(start + kSegmentKeys, end); first += kKeysAtOnce) {
        for (int i = 0; i < kKeysAtOnce; ++i) read(first + i, first + i < end, i);
        for (int band = 0; band < bands_; ++band) own_[band].add(first, tokens_[0], tokens_[1], size_, variant);
      }
      for (int band = 0; band < bands_; ++band) own_[band].end_segment(size_);
    }
  }

  void write() const {
    for (int row = 0; row < tile_.rows; ++row) {
      const Band& band = own_[row / kLanes];
      const int lane = row % kLanes;
      const int token = call_.token(tile_, row);
      const int head = call_.query_head(tile_, row, head_);
      const float factor = AttentionVariant::output_factor(call_.caches[1].scale(head_), band.earlier_total[lane]);
      for (int index = 0; index < size_; ++index)
        call_.store(token, head, index, band.earlier_sums[index][lane] * factor);
      call_.store_log_sum(token, head, band.largest[lane] + std::log(band.earlier_total[lane]));
    }
  }

 private:
  void read(int key, bool is_attended, int place) {
    const int block = is_attended ? call_.block_of(tile_.sequence, key / call_.block_size) : -1;
    const int position = key % call_.block_size;
    for (int side = 0; side < 2; ++side) {
      for (int index = 0; index < size_; ++index)
        tokens_[side][place][index] = call_.has_block(block) ? call_.element(side, block, position, head_, index) : 0;
    }
  }

  AttentionCall call_;  // A copy, which no store of a float can change.
  RowTile tile_;
  int head_;
  int size_ = call_.spec.head_size;
  int bands_ = ceil_div(tile_.rows, kLanes);
  Band own_[kMostBands];
  Floats queries_[kTileVectors];
  Floats sums_[kTileVectors];
  Floats earlier_sums_[kTileVectors];
  Tokens tokens_[2];  // Keys, then values.
};

void run_task(const AttentionCall& call, const RowTile& tile, int head) {
  Task task(call, tile, head);
  task.attend();
  task.write();
}

[[gnu::flatten]] void run_portable(const AttentionCall& call, const RowTile& tile, int head) {
  run_task(call, tile, head);
}

#ifdef __x86_64__
[[gnu::flatten, gnu::target("avx2,fma")]] void run_avx2(const AttentionCall& call, const RowTile& tile, int head) {
  run_task(call, tile, head);
}
#endif

RowTile find_tile(const AttentionCall& call, int tile, int rows) {
  int low = 0;
  for (int high = call.sequences; high - low > 1;) {
    const int middle = (low + high) / 2;
    (call.first_tile(middle, rows) <= tile ? low : high) = middle;
  }
  return call.locate(tile, rows, low);
}

// A sequence's last tiles are its longest, so they go first.
void run_attention(const AttentionCall& call, ThreadPool& pool) {
  auto* run = run_portable;
#ifdef __x86_64__
  if (has_avx2()) run = run_avx2;
#endif
  const int rows = kLanes * std::min(kTileVectors / call.spec.head_size, kMostBands);
  const int tiles = call.tiles(rows);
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
