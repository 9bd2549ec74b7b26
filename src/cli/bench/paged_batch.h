// Sequences of one length in a cache of shuffled pages, with the heads of Llama-3 8B.
#pragma once

#include "bench/harness.h"

namespace tw::cli {

class PagedBatch : public Harness {
 protected:
  static constexpr int64_t kQueryHeads = 32;
  static constexpr int64_t kHeads = 8;
  static constexpr int64_t kHeadSize = 128;
  static constexpr int64_t kBlock = 16;
  static constexpr int64_t kRow = kHeads * kHeadSize;

  PagedBatch(const Harness& harness, int64_t batch, int64_t queries, int64_t context)
      : Harness(harness),
        batch_(batch),
        context_(context),
        pages_(ceil_div(context, kBlock)),
        table_(shuffled<int32_t>(batch * pages_)) {
    std::vector<int32_t> indices = table_;
    indices.insert(indices.end(), batch, static_cast<int32_t>(context));
    for (int64_t sequence = 0; sequence <= batch; ++sequence)
      indices.push_back(static_cast<int32_t>(sequence * queries));
    indices_ = upload(indices);
  }

  // The elements of one cache of keys, or of values.
  [[nodiscard]] int64_t cache_size() const { return batch_ * pages_ * kBlock * kRow; }
  [[nodiscard]] int64_t slot(int64_t sequence, int64_t position) const {
    return table_[sequence * pages_ + position / kBlock] * kBlock + position % kBlock;
  }
  // `caches` holds several, keys and values by turns.
  [[nodiscard]] tilewright::Tensor cache(const RandomArray& caches, int64_t index) const {
    return view(caches, index * cache_size(), {batch_ * pages_, kBlock, kHeads, kHeadSize});
  }
  [[nodiscard]] tilewright::Tensor block_table() const { return indices(0, {batch_, pages_}); }
  [[nodiscard]] tilewright::Tensor seq_lens() const { return indices(batch_ * pages_, {batch_}); }
  [[nodiscard]] tilewright::Tensor query_starts() const { return indices(batch_ * (pages_ + 1), {batch_ + 1}); }

  int64_t batch_;
  int64_t context_;

 private:
  [[nodiscard]] tilewright::Tensor indices(int64_t first, std::vector<int64_t> shape) const {
    return {static_cast<int32_t*>(indices_.get()) + first, station_.device(), tilewright::kInt32, std::move(shape)};
  }

  int64_t pages_;
  std::vector<int32_t> table_;
  tilewright::Memory indices_;
};

}  // namespace tw::cli
