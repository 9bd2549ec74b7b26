#include "bench/own_cases.h"

namespace tw::cli {
namespace {

constexpr int64_t kBlock = 16;

// Where a batch's sequences start among the queries, and among the pages.
struct Starts {
  explicit Starts(const Batch& batch) : row_pages(ceil_div(batch.capacity, kBlock)) {
    for (const Sequence& own : batch.sequences) {
      queries.push_back(static_cast<int32_t>(queries.back() + own.queries));
      pages.push_back(pages.back() + ceil_div(own.length, kBlock));
      row_pages = std::max(row_pages, ceil_div(own.length, kBlock));
    }
  }

  std::vector<int32_t> queries{0};
  std::vector<int64_t> pages{0};
  int64_t row_pages;  // Of the table.
};

class Attention : Harness {
 public:
  Attention(const Harness& harness, const Batch& batch)
      : Harness(harness), sequences_(batch.sequences), starts_(batch) {}

  Measurement measure() {
    const int64_t count = std::ssize(sequences_);
    std::vector<int32_t> table(count * starts_.row_pages);
    std::vector<int32_t> lengths;
    double pairs = 0;  // Of a query and a key.
    for (int64_t s = 0; s < count; ++s) {
      std::copy(blocks_.begin() + starts_.pages[s], blocks_.begin() + starts_.pages[s + 1],
                &table[s * starts_.row_pages]);
      const auto [queries, length] = sequences_[s];
      lengths.push_back(static_cast<int32_t>(length));
      pairs += static_cast<double>(queries * (2 * length - queries + 1)) / 2;
    }
    const tilewright::Memory indices[] = {upload(table), upload(lengths), upload(starts_.queries)};
    const auto index_view = [&](int which, std::vector<int64_t> shape) {
      return tilewright::Tensor(indices[which].get(), station_.device(), tilewright::kInt32, std::move(shape));
    };
    const auto tensors = [&](int copy, const auto& use) {
      use(tw_attention_tensors{
          .query = view(query_, copy * rows_ * sizes_[0], {tokens_, op_.query_heads, sizes_[0]}).get(),
          .key_cache = cache(copy, 0).get(),
          .value_cache = cache(copy, 1).get(),
          .block_table = index_view(0, {count, starts_.row_pages}).get(),
          .seq_lens = index_view(1, {count}).get(),
          .query_starts = index_view(2, {count + 1}).get(),
          .y = view(y_, copy * rows_ * sizes_[1], {tokens_, op_.query_heads, sizes_[1]}).get()});
    };
    const int64_t moved = copy_size_ * size_of(cache_type_) / kElementBytes + rows_ * (sizes_[0] + sizes_[1]);
    Measurement result =
        time(tw_attention_plan, tw_attention_run, tw_attention_attrs{.layout = op_.kv_layout}, tensors, copies_, moved,
             2 * pairs * static_cast<double>(op_.query_heads * (sizes_[0] + sizes_[1])));
    for (const int64_t i : sample(rows_ * sizes_[1], kChecked / 4))
      check(y_.data(), (copies_ - 1) * rows_ * sizes_[1] + i, expected(i / sizes_[1], i % sizes_[1]),
            op_.type == Element::kF16 ? 1e-3 : 6e-3);
    return result;
  }

 private:
  // Each copy has its keys and then, unless they are a part of those, its values.
  [[nodiscard]] int64_t first_element(int copy, int side) const {
    return copy * copy_size_ + (side == 1 && op_.latent_size == 0 ? copy_size_ / 2 : 0);
  }

  [[nodiscard]] tilewright::Tensor cache(int copy, int side) const {
    const int64_t size = sizes_[0];
    std::vector<int64_t> shape{std::ssize(blocks_), kBlock, op_.heads, sizes_[side]};
    std::vector<int64_t> strides{kBlock * op_.heads * size, op_.heads * size, size, 1};
    if (op_.kv_layout == TW_KV_SPLIT) {
      shape = {std::ssize(blocks_), op_.heads, size / (side == 0 ? 8 : 1), kBlock};
      if (side == 0) shape.push_back(8);
      strides.clear();
    }
    return {static_cast<const uint8_t*>(caches_.data()) + first_element(copy, side) * size_of(cache_type_),
            station_.device(), dtype_of(cache_type_), shape, strides};
  }

  // Of the last copy.
  [[nodiscard]] double element(int side, int64_t sequence, int64_t key, int64_t head, int64_t index) const {
    const int64_t size = sizes_[0];
    const int64_t position = key % kBlock;
    int64_t offset = (position * op_.heads + head) * size + index;
    if (op_.kv_layout == TW_KV_SPLIT)
      offset = head * size * kBlock +
               (side == 0 ? (index / 8 * kBlock + position) * 8 + index % 8 : index * kBlock + position);
    const int64_t block = blocks_[starts_.pages[sequence] + key / kBlock];
    return caches_.at(first_element(copies_ - 1, side) + block * kBlock * op_.heads * size + offset);
  }

  [[nodiscard]] double expected(int64_t row, int64_t column) const {
    const int64_t token = row / op_.query_heads;
    const int64_t head = row % op_.query_heads / (op_.query_heads / op_.heads);
    const int64_t sequence = std::ranges::upper_bound(starts_.queries, token) - starts_.queries.begin() - 1;
    std::vector<double> query(sizes_[0]);
    for (int64_t i = 0; i < sizes_[0]; ++i) query[i] = query_.at(((copies_ - 1) * rows_ + row) * sizes_[0] + i);
    double total = 0;
    double sum = 0;
    for (int64_t key = 0; key <= sequences_[sequence].length - (starts_.queries[sequence + 1] - token); ++key) {
      double product = 0;
      for (int64_t i = 0; i < sizes_[0]; ++i) product += query[i] * element(0, sequence, key, head, i);
      const double weight = std::exp(product / std::sqrt(sizes_[0]));
      total += weight;
      sum += weight * element(1, sequence, key, head, column);
    }
    return total == 0 ? 0 : sum / total;
  }

  const std::vector<Sequence>& sequences_;
  Starts starts_;
  std::vector<int32_t> blocks_ = shuffled<int32_t>(starts_.pages.back());
  int64_t tokens_ = starts_.queries.back();
  int64_t rows_ = tokens_ * op_.query_heads;
  int64_t sizes_[2] = {op_.head_size, op_.latent_size != 0 ? op_.latent_size : op_.head_size};
  Element cache_type_ = op_.has_fp8_cache ? Element::kE4m3 : op_.type;
  int64_t copy_size_ = std::ssize(blocks_) * kBlock * op_.heads * sizes_[0] * (op_.latent_size != 0 ? 1 : 2);
  int copies_ = station_.copies(std::max(copy_size_ * size_of(cache_type_), rows_* sizes_[0] * kElementBytes));
  RandomArray query_ = random(copies_ * rows_ * sizes_[0]);
  RandomArray y_ = random(copies_ * rows_ * sizes_[1]);
  RandomArray caches_{station_, copies_ * copy_size_, cache_type_, 1};
};

}  // namespace

Measurement time_attention(const Harness& harness, const Batch& batch) { return Attention(harness, batch).measure(); }

}  // namespace tw::cli
