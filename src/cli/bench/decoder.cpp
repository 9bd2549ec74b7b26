// One decoding step of a model that is shaped like Llama-3 8B, with overlapped launches. The decoder is the example's.
#include "batching/decoder.h"

#include "bench/own_cases.h"
#include "bench/paged_batch.h"

namespace tw::cli {
namespace {

class DecoderCase : PagedBatch {
  static constexpr batching::Shape kShape{kQueryHeads, kHeads, kHeadSize, 14336, 128256};
  static constexpr int64_t kLayers = 32;
  static constexpr int64_t kHidden = kShape.hidden();
  static constexpr int64_t kVocabulary = kShape.vocabulary;
  static_assert(kBlock == batching::kPageTokens);

 public:
  DecoderCase(const Harness& harness, int64_t batch, int64_t context) : PagedBatch(harness, batch, 1, context) {
    operations_.add(tw_argmax_plan, tw_argmax_run, tw_argmax_attrs{},
                    tw_argmax_tensors{.x = decoder_.logits, .indices = step_indices(kChosen)});
  }

  Measurement measure() {
    const tilewright::Memory workspace = operations_.allocate_workspace();
    const auto step = [&](uint32_t flags) { operations_.enqueue(station_.stream(), workspace, flags); };
    const auto logits = [&] { return download(decoder_.logits->data, 0, batch_ * kVocabulary); };
    step(0);
    const std::vector<double> in_plain_order = logits();
    const double time =
        station_.time([&](int /*copy*/) { step(TW_LAUNCH_OVERLAP); }, 1, idle_ * kIdleSeconds, std::nullopt);
    if (logits() != in_plain_order) throw std::runtime_error("decoder is wrong: overlapped launches change its logits");
    check_last_steps(in_plain_order);
    const auto bytes = static_cast<double>(
        weight_bytes_ + (kVocabulary * kHidden + 2 * kLayers * batch_ * context_ * kRow) * kElementBytes);
    return {time, station_.floor(bytes, 0, true), "", bytes};
  }

 private:
  enum StepIndices : uint8_t { kTokens, kPositions, kSlots, kChosen };

  [[nodiscard]] tilewright::Memory make_step_indices() const {
    std::vector<int64_t> indices = shuffled<int64_t>(kVocabulary);
    indices.resize(batch_);
    indices.insert(indices.end(), batch_, context_ - 1);
    for (int64_t sequence = 0; sequence < batch_; ++sequence) indices.push_back(slot(sequence, context_ - 1));
    indices.resize(4 * batch_);
    return upload(indices);
  }
  const tw_tensor* step_indices(StepIndices which) {
    return operations_.view(static_cast<int64_t*>(step_indices_.get()) + which * batch_, tilewright::kInt64, {batch_});
  }

  batching::Model make_model() {
    const auto part = [](const RandomArray& array, int64_t index, int64_t size) {
      return static_cast<const uint16_t*>(array.data()) + index * size;
    };
    const auto weight = [&](const RandomCheckpoint& checkpoint, uint32_t flags = 0) {
      tilewright::Weight own = checkpoint.import(station_, flags);
      weight_bytes_ += static_cast<int64_t>(tilewright::info(own.get()).memory_size);
      return own;
    };
    batching::Model model{.shape = kShape,
                          .type = dtype_of(op_.type),
                          .embeddings = embeddings_.data(),
                          .last_gains = part(gains_, 2 * kLayers, kHidden),
                          .head = head_.data(),
                          .angles = angles_.data(),
                          .positions = context_,
                          .pages = cache_size() / (kBlock * kRow)};
    for (int64_t layer = 0; layer < kLayers; ++layer) {
      model.layers.push_back({.attention_gains = part(gains_, 2 * layer, kHidden),
                              .qkv = weight(qkv_weights_),
                              .output = weight(output_weights_),
                              .mlp_gains = part(gains_, 2 * layer + 1, kHidden),
                              .gate_and_up = weight(gated_weights_, TW_WEIGHT_GATED),
                              .down = weight(down_weights_),
                              .keys = part(caches_, 2 * layer, cache_size()),
                              .values = part(caches_, 2 * layer + 1, cache_size())});
    }
    return model;
  }

  batching::Batch make_batch() {
    return {.tokens = step_indices(kTokens),
            .positions = step_indices(kPositions),
            .slots = step_indices(kSlots),
            .pages = block_table_.get(),
            .lengths = seq_lens_.get(),
            .starts = query_starts_.get()};
  }

  // The last sequence's final 4-bit product, its logits and its token, each from what the device had before.
  void check_last_steps(const std::vector<double>& logits) const {
    const int64_t last = batch_ - 1;
    const auto check_product = [&](const tw_tensor* x, const tw_tensor* y, const auto& weight) {
      const int64_t k = x->shape[1];
      const int64_t n = y->shape[1];
      const std::vector<double> inputs = download(x->data, last * k, k);
      for (const int64_t row : sample(n, kChecked)) {
        double sum = 0;
        for (int64_t i = 0; i < k; ++i) sum += inputs[i] * weight(row, i);
        check(y->data, last * n + row, sum, 1e-2);
      }
    };
    check_product(decoder_.inner, decoder_.change, [&](int64_t row, int64_t i) { return down_weights_.at(row, i); });
    check_product(decoder_.normed, decoder_.logits,
                  [&](int64_t row, int64_t i) { return head_.at(row * kHidden + i); });
    int64_t chosen = 0;
    station_.copy(&chosen, static_cast<int64_t*>(step_indices_.get()) + kChosen * batch_ + last, sizeof chosen);
    const auto own = logits.end() - kVocabulary;
    if (chosen != std::max_element(own, logits.end()) - own)
      throw std::runtime_error(text("decoder is wrong: token ", chosen, " is not the likeliest"));
  }

  // Every layer has its own copy of these on the device.
  RandomCheckpoint qkv_weights_{op_, kShape.qkv(), kHidden};
  RandomCheckpoint output_weights_{op_, kHidden, kHidden};
  RandomCheckpoint gated_weights_{op_, 2 * kShape.inner, kHidden};
  RandomCheckpoint down_weights_{op_, kHidden, kShape.inner};
  RandomArray embeddings_ = random(kVocabulary * kHidden);
  RandomArray head_ = random(kVocabulary * kHidden, 1 / std::sqrt(kHidden));
  RandomArray gains_ = random((2 * kLayers + 1) * kHidden);
  RandomArray angles_ = random(context_ * kHeadSize, std::sqrt(0.5));
  RandomArray caches_ = random(2 * kLayers * cache_size());
  tilewright::Memory step_indices_ = make_step_indices();
  tilewright::Tensor block_table_ = block_table();
  tilewright::Tensor seq_lens_ = seq_lens();
  tilewright::Tensor query_starts_ = query_starts();
  int64_t weight_bytes_ = 0;
  batching::Model model_ = make_model();
  batching::Operations operations_{station_.context()};
  batching::Decoder decoder_{operations_, model_, make_batch(), /*invariant=*/false};
};

}  // namespace

Measurement time_decoder(const Harness& harness, int64_t batch, int64_t context) {
  return DecoderCase(harness, batch, context).measure();
}

}  // namespace tw::cli
