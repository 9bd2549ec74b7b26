// One decoding step of a model that is shaped like Llama-3 8B, with overlapped launches.
#include <deque>

#include "bench/own_cases.h"
#include "bench/paged_batch.h"

namespace tw::cli {
namespace {

using tilewright::sized;

class Decoder : PagedBatch {
  static constexpr int64_t kLayers = 32;
  static constexpr int64_t kHidden = kQueryHeads * kHeadSize;
  static constexpr int64_t kQkv = kHidden + 2 * kRow;
  static constexpr int64_t kInner = 14336;
  static constexpr int64_t kVocabulary = 128256;

 public:
  Decoder(const Harness& harness, int64_t batch, int64_t context) : PagedBatch(harness, batch, 1, context) {
    std::vector<int64_t> indices = shuffled<int64_t>(kVocabulary);
    indices.resize(batch);
    indices.insert(indices.end(), batch, context - 1);
    for (int64_t sequence = 0; sequence < batch; ++sequence) indices.push_back(slot(sequence, context - 1));
    indices.resize(4 * batch);
    step_indices_ = upload(indices);

    add(tw_gather_plan, tw_gather_run, tw_gather_attrs{},
        tw_gather_tensors{.x = keep(view(embeddings_, 0, {kVocabulary, kHidden})),
                          .indices = step_indices(kTokens),
                          .y = rows(hidden_, kHidden)});
    for (int64_t layer = 0; layer < kLayers; ++layer) {
      add_norm(2 * layer);
      add_linear(qkv_weights_, normed_, kHidden, qkv_, kQkv);
      add_attention(layer);
      add_linear(output_weights_, attended_, kHidden, change_, kHidden);
      add_norm(2 * layer + 1);
      add_linear(gated_weights_, normed_, kHidden, inner_, kInner);
      add_linear(down_weights_, inner_, kInner, change_, kHidden);
    }
    add_norm(2 * kLayers);
    add(tw_linear_plan, tw_linear_run, tw_linear_attrs{},
        tw_linear_tensors{.x = rows(normed_, kHidden),
                          .dense_weight = keep(view(head_, 0, {kVocabulary, kHidden})),
                          .y = rows(logits_, kVocabulary)});
    add(tw_argmax_plan, tw_argmax_run, tw_argmax_attrs{},
        tw_argmax_tensors{.x = rows(logits_, kVocabulary), .indices = step_indices(kChosen)});
  }

  Measurement measure() {
    const tilewright::Memory workspace = tilewright::allocate(station_.context(), workspace_size_);
    const auto step = [&](uint32_t flags) {
      const auto launch = sized<tw_launch>({.flags = flags,
                                            .stream = station_.stream(),
                                            .workspace = workspace.get(),
                                            .workspace_size = workspace_size_});
      for (const auto& run : runs_) run(launch);
    };
    step(0);
    const std::vector<double> in_plain_order = download(logits_, 0, batch_ * kVocabulary);
    const double time =
        station_.time([&](int /*copy*/) { step(TW_LAUNCH_OVERLAP); }, 1, idle_ * kIdleSeconds, std::nullopt);
    if (download(logits_, 0, batch_ * kVocabulary) != in_plain_order)
      throw std::runtime_error("decoder is wrong: overlapped launches change its logits");
    check_last_steps(in_plain_order);
    const auto bytes = static_cast<double>(
        weight_bytes_ + (kVocabulary * kHidden + 2 * kLayers * batch_ * context_ * kRow) * kElementBytes);
    return {time, station_.floor(bytes, 0, true), "", bytes};
  }

 private:
  enum StepIndices : uint8_t { kTokens, kPositions, kSlots, kChosen };

  const tw_tensor* keep(tilewright::Tensor tensor) { return tensors_.emplace_back(std::move(tensor)).get(); }
  const tw_tensor* rows(const RandomArray& array, int64_t columns) { return keep(view(array, 0, {batch_, columns})); }
  const tw_tensor* heads(int64_t first, int64_t count) {
    return keep(view(qkv_, first, {batch_, count, kHeadSize}, {kQkv, kHeadSize, 1}));
  }
  const tw_tensor* step_indices(StepIndices which) {
    return keep(
        {static_cast<int64_t*>(step_indices_.get()) + which * batch_, station_.device(), tilewright::kInt64, {batch_}});
  }

  template <typename Plan, typename Run, typename Attrs, typename Tensors>
  void add(Plan make, Run run, const Attrs& attrs, const Tensors& tensors) {
    const tw_plan* plan =
        plans_.emplace_back(tilewright::plan(make, station_.context(), sized(attrs), sized(tensors))).get();
    workspace_size_ = std::max(workspace_size_, tilewright::info(plan).workspace_size);
    runs_.emplace_back(
        [run, plan, own = sized(tensors)](const tw_launch& launch) { tilewright::call(run, plan, &own, &launch); });
  }

  // All but the first add the last GEMM's result to the hidden state.
  void add_norm(int64_t index) {
    const tw_tensor* hidden = rows(hidden_, kHidden);
    add(tw_rms_norm_plan, tw_rms_norm_run, tw_rms_norm_attrs{.epsilon = 1e-5},
        tw_rms_norm_tensors{.x = hidden,
                            .y = rows(normed_, kHidden),
                            .weight = keep(view(gains_, index * kHidden, {kHidden})),
                            .residual = index > 0 ? rows(change_, kHidden) : nullptr,
                            .sum = index > 0 ? hidden : nullptr});
  }

  void add_linear(const RandomCheckpoint& checkpoint, const RandomArray& x, int64_t k, const RandomArray& y,
                  int64_t n) {
    const bool gated = &checkpoint == &gated_weights_;
    const tw_weight* weight = weights_.emplace_back(checkpoint.import(station_, gated ? TW_WEIGHT_GATED : 0)).get();
    weight_bytes_ += static_cast<int64_t>(tilewright::info(weight).memory_size);
    const auto gate = sized<tw_epilogue_attrs>({.flags = TW_EPILOGUE_GATED, .activation = TW_ACTIVATION_SILU});
    add(tw_linear_plan, tw_linear_run, tw_linear_attrs{.epilogue = gated ? &gate : nullptr},
        tw_linear_tensors{.x = rows(x, k), .weight = weight, .y = rows(y, n)});
  }

  void add_attention(int64_t layer) {
    const tw_tensor* query = heads(0, kQueryHeads);
    const tw_tensor* key = heads(kHidden, kHeads);
    const tw_tensor* keys = keep(cache(caches_, 2 * layer));
    const tw_tensor* values = keep(cache(caches_, 2 * layer + 1));
    const auto table = [&](int64_t first) {
      return keep(view(angles_, first, {context_, kHeadSize / 2}, {kHeadSize, 1}));
    };
    add(tw_rotary_plan, tw_rotary_run, tw_rotary_attrs{},
        tw_rotary_tensors{.query = query,
                          .key = key,
                          .positions = step_indices(kPositions),
                          .cosines = table(0),
                          .sines = table(kHeadSize / 2)});
    add(tw_kv_write_plan, tw_kv_write_run, tw_kv_write_attrs{},
        tw_kv_write_tensors{.key = key,
                            .value = heads(kHidden + kRow, kHeads),
                            .key_cache = keys,
                            .value_cache = values,
                            .slots = step_indices(kSlots)});
    add(tw_attention_plan, tw_attention_run, tw_attention_attrs{},
        tw_attention_tensors{.query = query,
                             .key_cache = keys,
                             .value_cache = values,
                             .block_table = keep(block_table()),
                             .seq_lens = keep(seq_lens()),
                             .query_starts = keep(query_starts()),
                             .y = keep(view(attended_, 0, {batch_, kQueryHeads, kHeadSize}))});
  }

  // The last sequence's final 4-bit product, its logits and its token, each from what the device had before.
  void check_last_steps(const std::vector<double>& logits) const {
    const int64_t last = batch_ - 1;
    const auto check_product = [&](const RandomArray& x, int64_t k, const RandomArray& y, int64_t n,
                                   const auto& weight) {
      const std::vector<double> inputs = download(x, last * k, k);
      for (const int64_t row : sample(n, kChecked)) {
        double sum = 0;
        for (int64_t i = 0; i < k; ++i) sum += inputs[i] * weight(row, i);
        check(y, last * n + row, sum, 1e-2);
      }
    };
    check_product(inner_, kInner, change_, kHidden, [&](int64_t row, int64_t i) { return down_weights_.at(row, i); });
    check_product(normed_, kHidden, logits_, kVocabulary,
                  [&](int64_t row, int64_t i) { return head_.at(row * kHidden + i); });
    int64_t chosen = 0;
    station_.copy(&chosen, static_cast<int64_t*>(step_indices_.get()) + kChosen * batch_ + last, sizeof chosen);
    const auto own = logits.end() - kVocabulary;
    if (chosen != std::max_element(own, logits.end()) - own)
      throw std::runtime_error(text("decoder is wrong: token ", chosen, " is not the likeliest"));
  }

  // Every layer has its own copy of these on the device.
  RandomCheckpoint qkv_weights_{op_, kQkv, kHidden};
  RandomCheckpoint output_weights_{op_, kHidden, kHidden};
  RandomCheckpoint gated_weights_{op_, 2 * kInner, kHidden};
  RandomCheckpoint down_weights_{op_, kHidden, kInner};
  RandomArray embeddings_ = random(kVocabulary * kHidden);
  RandomArray head_ = random(kVocabulary * kHidden, 1 / std::sqrt(kHidden));
  RandomArray gains_ = random((2 * kLayers + 1) * kHidden);
  RandomArray angles_ = random(context_ * kHeadSize, std::sqrt(0.5));
  RandomArray caches_ = random(2 * kLayers * cache_size());
  RandomArray hidden_ = random(batch_ * kHidden);
  RandomArray normed_ = random(batch_ * kHidden);
  RandomArray qkv_ = random(batch_ * kQkv);
  RandomArray attended_ = random(batch_ * kHidden);
  RandomArray inner_ = random(batch_ * kInner);
  RandomArray change_ = random(batch_ * kHidden);
  RandomArray logits_ = random(batch_ * kVocabulary);
  tilewright::Memory step_indices_;
  std::deque<tilewright::Tensor> tensors_;
  std::vector<tilewright::Weight> weights_;
  std::vector<tilewright::Plan> plans_;
  std::vector<std::function<void(const tw_launch&)>> runs_;
  uint64_t workspace_size_ = 0;
  int64_t weight_bytes_ = 0;
};

}  // namespace

Measurement time_decoder(const Harness& harness, int64_t batch, int64_t context) {
  return Decoder(harness, batch, context).measure();
}

}  // namespace tw::cli
