// What makes attention the kind that it is: the mask, the score and the final normalisation. Every softmax, on the CPU
// and on the GPU, calls these hooks and assumes no more than their comments say.
#pragma once

#include <numbers>
#include <type_traits>

#include "common/ops/attention.h"

namespace tw {

// Empty if `last` is below `first`.
struct KeyRange {
  int first;
  int last;
};

// How a row's softmax ends.
struct Normalisation {
  float factor;   // For its weighted sum of stored values.
  float log_sum;  // Of its denominator, in the unit of the scores.
};

// Scores are in nats times `kPerNat`, which is log2(e) for a softmax in base 2.
template <bool kInBase2>
class AttentionVariant {
  static constexpr float kPerNat = kInBase2 ? std::numbers::log2e_v<float> : 1;
  static constexpr float kToBase2 = kInBase2 ? 1 : std::numbers::log2e_v<float>;

 public:
  // For one of the caches' heads.
  TW_HOST_DEVICE AttentionVariant(const AttentionCall& call, int head)
      : factor_(kPerNat * (is_capped(call) ? call.softcap : call.scale * call.caches[0].scale(head))) {}

  // The mask: the keys that a row attends to. Neither end may fall from one row to the next.
  TW_HOST_DEVICE static KeyRange keys(const AttentionCall& call, const RowTile& tile, int row) {
    const int own = call.position(tile, row);
    return {own < call.window ? 0 : own - call.window + 1, min_of(own + call.reach, tile.length - 1)};
  }

  // From this key on, `hides` may take keys out of those ranges.
  TW_HOST_DEVICE static int first_hidden(const AttentionCall& call, const RowTile& tile) {
    return call.mask.data != nullptr ? tile.first_position : INT32_MAX;
  }
  TW_HOST_DEVICE static bool hides(const AttentionCall& call, const RowTile& tile, int row, int key) {
    const int64_t column = int64_t{key} - tile.first_position;
    if (column < 0 || column >= call.mask.columns) return false;
    const int token = call.token(tile, min_of(row, tile.rows - 1));
    return call.mask.data[token * call.mask.row_stride + column * call.mask.column_stride] == 0;
  }

  // If so, each product of a query with a key as it is stored becomes `cap(product, cap_factor)`, before any mask.
  TW_HOST_DEVICE static bool is_capped(const AttentionCall& call) { return call.softcap != 0; }
  TW_HOST_DEVICE static float cap_factor(const AttentionCall& call, int head) {
    return call.scale * call.caches[0].scale(head) * call.inverse_softcap;
  }
  TW_HOST_DEVICE static float cap(float product, float factor) { return tanhf(product * factor); }

  // The score of such a product, plus `shift`. It rises with the product, and keeps minus infinity. `T` is a float or a
  // vector of them.
  template <typename T>
  [[nodiscard]] TW_HOST_DEVICE T score(T product, float shift = 0) const {
    if constexpr (std::is_same_v<T, float>) return multiply_add(product, factor_, shift);
    return product * factor_ + shift;
  }

  // A score without a value, which one part of each row must count.
  TW_HOST_DEVICE static float sink(const AttentionCall& call, int query_head) {
    if (call.sinks.data == nullptr) return -INFINITY;
    return kPerNat * load_float(call.sinks.data, query_head * call.sinks.column_stride, call.sinks.type);
  }

  // The normalisation, from the total of a row's weights, which is relative to the finite score `largest`.
  TW_HOST_DEVICE static Normalisation normalise(float largest, float total, float sink, float value_scale) {
    const float top = fmaxf(largest, sink);
    const float decay = exp2f((largest - top) * kToBase2);
    const float all = multiply_add(total, decay, exp2f((sink - top) * kToBase2));
#ifdef __CUDA_ARCH__
    // A true division would be a call, across which ptxas serialises a kernel's wgmmas.
    return {all == 0 ? 0 : __fdividef(value_scale, all) * decay, multiply_add(__log2f(all), 1 / kToBase2, top)};
#else
    return {all == 0 ? 0 : value_scale / all * decay, top + log2f(all) / kToBase2};
#endif
  }

 private:
  float factor_;
};

// Adds to `skipped` for one sequence. Of `step` callers, each takes every `step`th page from its own `first` on.
TW_HOST_DEVICE void count_skipped(const AttentionCall& call, int sequence, int first, int step) {
  const RowTile all = call.rows_of(sequence);
  if (all.rows == 0) return;
  if (first == 0 && call.seq_lens.at(sequence) > call.capacity) call.skipped.increment();
  const int end = ceil_div<int>(all.length, call.block_size);
  for (int page = AttentionVariant<false>::keys(call, all, 0).first / call.block_size + first; page < end;
       page += step) {
    if (!call.has_block(call.block_of(sequence, page))) call.skipped.increment();
  }
}

}  // namespace tw
