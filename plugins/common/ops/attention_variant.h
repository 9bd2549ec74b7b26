// What makes attention the kind that it is: the mask, the score and the final normalisation. Every softmax, on the CPU
// and on the GPU, calls these three hooks and assumes no more than their comments say.
#pragma once

#include <type_traits>

#include "common/ops/attention.h"

namespace tw {

// Empty if `last` is below `first`.
struct KeyRange {
  int first;
  int last;
};

class AttentionVariant {
 public:
  // For one of the caches' heads. `per_nat` sets the unit of the scores: 1, or log2(e) for a softmax in base 2.
  TW_HOST_DEVICE AttentionVariant(const AttentionCall& call, int head, float per_nat)
      : factor_(call.scale * per_nat * call.caches[0].scale(head)) {}

  // The mask: the keys that a row attends to. Neither end may fall from one row to the next.
  TW_HOST_DEVICE static KeyRange keys(const AttentionCall& call, const RowTile& tile, int row) {
    const int last = call.position(tile, row);
    return {last < call.window ? 0 : last - call.window + 1, last};
  }

  // The score of a query's product with a key as it is stored, plus `shift`. It rises with the product, and keeps minus
  // infinity. `T` is a float or a vector of them.
  template <typename T>
  [[nodiscard]] TW_HOST_DEVICE T score(T product, float shift = 0) const {
    if constexpr (std::is_same_v<T, float>) return multiply_add(product, factor_, shift);
    return product * factor_ + shift;
  }

  // The normalisation: what a row's weighted sum of stored values is multiplied by, given the total of its weights.
  TW_HOST_DEVICE static float output_factor(float value_scale, float total) {
#ifdef __CUDA_ARCH__
    return total == 0 ? 0 : __fdividef(value_scale, total);
#else
    return total == 0 ? 0 : value_scale / total;
#endif
  }

 private:
  float factor_;
};

}  // namespace tw
