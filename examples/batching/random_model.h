// A model with random 4-bit weights and FP16 activations. A real one would come from a checkpoint's tensors.
#pragma once

#include <cmath>
#include <random>

#include "batching/decoder.h"

namespace batching {

class RandomModel {
 public:
  RandomModel(const tw_context* context, const Shape& shape, int layers, int64_t pages, std::mt19937& random)
      : context_(context), random_(random), owner_(context) {
    const int64_t hidden = shape.hidden();
    const auto gains = [&] { return upload(normal(hidden, 1, 0.1)); };
    const auto cache = [&] { return owner_.zeros(pages * kPageTokens * shape.heads * shape.head_size * 2); };
    model_ = {.shape = shape,
              .type = tilewright::kFloat16,
              .embeddings = upload(normal(shape.vocabulary * hidden, 0, 1)),
              .last_gains = gains(),
              .head = upload(normal(shape.vocabulary * hidden, 0, 2 / std::sqrt(hidden))),
              .angles = upload(angles(pages * kPageTokens, shape.head_size / 2)),
              .positions = pages * kPageTokens,
              .pages = pages};
    for (int layer = 0; layer < layers; ++layer) {
      model_.layers.push_back({.attention_gains = gains(),
                               .qkv = weight(shape.qkv(), hidden),
                               .output = weight(hidden, hidden),
                               .mlp_gains = gains(),
                               .gate_and_up = weight(2 * shape.inner, hidden, TW_WEIGHT_GATED),
                               .down = weight(hidden, shape.inner),
                               .keys = cache(),
                               .values = cache()});
    }
  }

  [[nodiscard]] const Model& get() const { return model_; }

 private:
  static constexpr int64_t kGroup = 128;  // Columns that share a scale.

  std::vector<float> normal(int64_t count, double mean, double deviation) {
    std::vector<float> values(count);
    std::normal_distribution<double> distribution(mean, deviation);
    std::ranges::generate(values, [&] { return static_cast<float>(distribution(random_)); });
    return values;
  }

  static std::vector<float> angles(int64_t positions, int64_t pairs) {
    std::vector<float> table(positions * 2 * pairs);
    for (int64_t position = 0; position < positions; ++position) {
      for (int64_t pair = 0; pair < pairs; ++pair) {
        const float angle =
            static_cast<float>(position) * std::pow(1e4F, -static_cast<float>(pair) / static_cast<float>(pairs));
        table[2 * position * pairs + pair] = std::cos(angle);
        table[(2 * position + 1) * pairs + pair] = std::sin(angle);
      }
    }
    return table;
  }

  // The device rounds them to FP16.
  const void* upload(const std::vector<float>& values) {
    const int64_t count = std::ssize(values);
    Operations rounding(context_);
    void* wide = rounding.zeros(4 * count);
    const void* narrow = owner_.zeros(2 * count);
    rounding.add(tw_copy_plan, tw_copy_run, tw_copy_attrs{},
                 tw_copy_tensors{.x = rounding.view(wide, tilewright::kFloat32, {count}),
                                 .y = rounding.view(narrow, tilewright::kFloat16, {count})});
    const tilewright::Memory workspace = rounding.allocate_workspace();
    tilewright::call(tw_memory_copy, context_, wide, values.data(), 4 * count, nullptr);
    rounding.enqueue(nullptr, workspace);
    tilewright::call(tw_stream_synchronize, context_, nullptr);
    return narrow;
  }

  // A weight is (code - 8) x scale. With these scales, outputs have about the size of the inputs.
  tilewright::Weight weight(int64_t n, int64_t k, uint32_t flags = 0) {
    std::vector<uint8_t> codes(n * k);
    std::ranges::generate(codes, [&] { return static_cast<uint8_t>(1 + random_() % 15); });
    const std::vector<float> scales = normal(n * k / kGroup, 0, 0.25 / std::sqrt(k));
    const tilewright::Tensor code_view(codes.data(), tilewright::kCpu, tilewright::kUint8, {n, k});
    const tilewright::Tensor scale_view(scales.data(), tilewright::kCpu, tilewright::kFloat32, {n, k / kGroup});
    const auto source = tilewright::sized<tw_weight_source>(
        {.format = TW_FORMAT_CODES, .n = n, .k = k, .codes = code_view.get(), .scales = scale_view.get()});
    const tw_weight_source* sources = &source;
    return tilewright::create_weight(
        context_, tilewright::sized<tw_weight_attrs>({.flags = flags, .sources = &sources, .source_count = 1}));
  }

  const tw_context* context_;
  std::mt19937& random_;
  Operations owner_;  // Of the model's memory.
  Model model_{};
};

}  // namespace batching
