#include "bench/own_cases.h"
#include "bench/paged_batch.h"

namespace tw::cli {
namespace {

class Attention : PagedBatch {
 public:
  Attention(const Harness& harness, int64_t batch, int64_t queries, int64_t context)
      : PagedBatch(harness, batch, queries, context), queries_(queries) {}

  Measurement measure() {
    const std::vector shape{batch_ * queries_, kQueryHeads, kHeadSize};
    const auto tensors = [&](int copy, const auto& use) {
      use(tw_attention_tensors{.query = view(query_, copy * size_, shape).get(),
                               .key_cache = cache(caches_, 2 * copy).get(),
                               .value_cache = cache(caches_, 2 * copy + 1).get(),
                               .block_table = block_table().get(),
                               .seq_lens = seq_lens().get(),
                               .query_starts = query_starts().get(),
                               .y = view(y_, copy * size_, shape).get()});
    };
    const auto flops = static_cast<double>(2 * size_ * (2 * context_ - queries_ + 1));
    Measurement result = time(tw_attention_plan, tw_attention_run, tw_attention_attrs{}, tensors, copies_,
                              2 * (batch_ * context_ * kRow + size_), flops);
    for (const int64_t i : sample(size_, kChecked / 4)) check(y_, (copies_ - 1) * size_ + i, expected(i), 1e-3);
    return result;
  }

 private:
  [[nodiscard]] double expected(int64_t index) const {
    const int64_t token = index / (kQueryHeads * kHeadSize);
    const int64_t head = index / kHeadSize % kQueryHeads / (kQueryHeads / kHeads);
    const int64_t query = (copies_ - 1) * size_ + index / kHeadSize * kHeadSize;
    double total = 0;
    double sum = 0;
    for (int64_t position = 0; position <= context_ - queries_ + token % queries_; ++position) {
      const int64_t key = 2 * (copies_ - 1) * cache_size() + slot(token / queries_, position) * kRow + head * kHeadSize;
      double product = 0;
      for (int64_t i = 0; i < kHeadSize; ++i) product += query_.at(query + i) * caches_.at(key + i);
      const double weight = std::exp(product / std::sqrt(kHeadSize));
      total += weight;
      sum += weight * caches_.at(key + cache_size() + index % kHeadSize);
    }
    return sum / total;
  }

  int64_t queries_;
  int64_t size_ = batch_ * queries_ * kQueryHeads * kHeadSize;
  int copies_ = station_.copies(std::max(2 * cache_size(), size_) * kElementBytes);
  RandomArray query_ = random(copies_ * size_);
  RandomArray y_ = random(copies_ * size_);
  RandomArray caches_ = random(2 * copies_ * cache_size());
};

}  // namespace

Measurement time_attention(const Harness& harness, int64_t batch, int64_t queries, int64_t context) {
  return Attention(harness, batch, queries, context).measure();
}

}  // namespace tw::cli
