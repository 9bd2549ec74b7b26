// A task takes one tile of rows through its keys, each of which it turns into FP32 once.
#include "cpu/attention.h"

#include <limits>

namespace tw::cpu {
namespace {

constexpr int kTileRows = 16;

// In several sums, which the compiler can keep in one vector.
float dot(const float* a, const float* b, int count) {
  float sums[kOctet] = {};
  for (int first = 0; first < count; first += kOctet) {
    for (int i = 0; i < kOctet; ++i) sums[i] += a[first + i] * b[first + i];
  }
  return ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]));
}

// A softmax that has seen some of its scores. Its sums are relative to the largest.
struct Row {
  float query[kMaxHeadSize];
  float sums[kMaxHeadSize];
  float largest;
  double total;
  int last_key;

  void add(float score, const float* value, int count) {
    if (score > largest) {
      const float decay = std::exp(largest - score);
      for (int i = 0; i < count; ++i) sums[i] *= decay;
      total *= decay;
      largest = score;
    }
    const float weight = std::exp(score - largest);
    for (int i = 0; i < count; ++i) sums[i] += weight * value[i];
    total += weight;
  }
};

class Task {
 public:
  Task(const AttentionCall& call, const RowTile& tile, int head) : call_(call), tile_(tile), head_(head) {
    for (int i = 0; i < tile.rows; ++i) {
      Row& row = rows_[i];
      row.largest = std::numeric_limits<float>::lowest();
      row.last_key = call.last_key(tile, i);
      for (int index = 0; index < size_; ++index)
        row.query[index] = call.query_element(call.token(tile, i), call.query_head(tile, i, head), index);
    }
  }

  void attend() {
    const float scale = call_.scale * call_.caches[0].scale(head_);
    for (int key = call_.first_key(rows_[0].last_key); key <= rows_[tile_.rows - 1].last_key; ++key) {
      read(key);
      for (int i = 0; i < tile_.rows; ++i) {
        Row& row = rows_[i];
        if (key <= row.last_key && key >= call_.first_key(row.last_key))
          row.add(dot(row.query, token_[0], size_) * scale, token_[1], size_);
      }
    }
  }

  void write() const {
    for (int i = 0; i < tile_.rows; ++i) {
      const Row& row = rows_[i];
      const int token = call_.token(tile_, i);
      const int head = call_.query_head(tile_, i, head_);
      const auto factor = static_cast<float>(row.total == 0 ? 0 : call_.caches[1].scale(head_) / row.total);
      for (int index = 0; index < size_; ++index) call_.store(token, head, index, row.sums[index] * factor);
      call_.store_log_sum(token, head, static_cast<float>(row.largest + std::log(row.total)));
    }
  }

 private:
  void read(int key) {
    const int block = call_.block_of(tile_.sequence, key / call_.block_size);
    const int position = key % call_.block_size;
    for (int side = 0; side < 2; ++side) {
      for (int index = 0; index < size_; ++index)
        token_[side][index] = call_.has_block(block) ? call_.element(side, block, position, head_, index) : 0;
    }
  }

  const AttentionCall& call_;
  RowTile tile_;
  int head_;
  int size_ = call_.spec.head_size;
  Row rows_[kTileRows] = {};
  float token_[2][kMaxHeadSize] = {};  // Its key and its value.
};

RowTile find_tile(const AttentionCall& call, int tile) {
  int low = 0;
  for (int high = call.sequences; high - low > 1;) {
    const int middle = (low + high) / 2;
    (call.first_tile(middle, kTileRows) <= tile ? low : high) = middle;
  }
  return call.locate(tile, kTileRows, low);
}

}  // namespace

// A sequence's last tiles are its longest, so they go first.
void run_attention(const AttentionCall& call, ThreadPool& pool) {
  const int tiles = call.tiles(kTileRows);
  pool.for_each(int64_t{tiles} * call.heads, [&](int64_t index) {
    const RowTile tile = find_tile(call, tiles - 1 - static_cast<int>(index / call.heads));
    if (tile.rows <= 0) return;
    Task task(call, tile, static_cast<int>(index % call.heads));
    task.attend();
    task.write();
  });
}

}  // namespace tw::cpu
