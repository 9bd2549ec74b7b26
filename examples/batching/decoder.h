// One step of a model shaped like Llama, from tokens to logits. `tw bench --op decoder` times this same code.
//
// Lengths, positions and pages are read on the device, so one captured step serves any mix of prompts and decodes.
#pragma once

#include "batching/operations.h"

namespace batching {

inline constexpr int64_t kPageTokens = 16;

struct Shape {
  int64_t query_heads;
  int64_t heads;  // Of keys and values.
  int64_t head_size;
  int64_t inner;
  int64_t vocabulary;

  [[nodiscard]] constexpr int64_t hidden() const { return query_heads * head_size; }
  [[nodiscard]] constexpr int64_t qkv() const { return (query_heads + 2 * heads) * head_size; }
};

// Its addresses are on the device, and the caller owns that memory.
struct Model {
  struct Layer {
    const void* attention_gains;  // [hidden]
    tilewright::Weight qkv;
    tilewright::Weight output;
    const void* mlp_gains;
    tilewright::Weight gate_and_up;  // With TW_WEIGHT_GATED.
    tilewright::Weight down;
    const void* keys;  // The cache, which a step writes: [pages, kPageTokens, heads, head_size].
    const void* values;
  };

  Shape shape;
  tw_dtype type;           // FP16 or BF16, for all that is not a Weight.
  const void* embeddings;  // [vocabulary, hidden]
  const void* last_gains;
  const void* head;    // [vocabulary, hidden]
  const void* angles;  // [positions, head_size]: a position's cosines, then its sines.
  int64_t positions;
  int64_t pages;
  std::vector<Layer> layers;
};

// What a step works on: T tokens of S sequences, one sequence after another. All are integers on the device.
struct Batch {
  const tw_tensor* tokens;     // [T]
  const tw_tensor* positions;  // [T]
  const tw_tensor* slots;      // [T]: each token's place in the cache, or -1 for padding.
  const tw_tensor* pages;      // [S, P]
  const tw_tensor* lengths;    // [S], with the new tokens.
  const tw_tensor* starts;     // [S + 1]: where each sequence's tokens start.
  const tw_tensor* last_rows;  // [S]: the tokens whose logits are wanted. Null for all of them.
};

// Adds a step to a list of operations, which then owns the tensors below.
class Decoder {
 public:
  // With `invariant`, a sequence's bits depend neither on the others nor on how its prompt was cut into chunks.
  Decoder(Operations& operations, const Model& model, const Batch& batch, bool invariant)
      : operations_(operations), model_(model), batch_(batch), invariant_(invariant) {
    const Shape& shape = model.shape;
    operations.add(
        tw_gather_plan, tw_gather_run, tw_gather_attrs{},
        tw_gather_tensors{
            .x = view(model.embeddings, 0, {shape.vocabulary, shape.hidden()}), .indices = batch.tokens, .y = hidden});
    for (const Model::Layer& layer : model.layers) {
      add_norm(layer.attention_gains, &layer == &model.layers.front() ? nullptr : change);
      // Memory is idle around the small kernels, so a product may fetch some of the next one's weight.
      add_linear({.x = normed, .weight = layer.qkv.get(), .y = qkv, .next_weight = layer.output.get()});
      add_attention(layer);
      add_linear({.x = attended, .weight = layer.output.get(), .y = change, .next_weight = layer.gate_and_up.get()});
      add_norm(layer.mlp_gains, change);
      const auto gated =
          tilewright::sized<tw_epilogue_attrs>({.flags = TW_EPILOGUE_GATED, .activation = TW_ACTIVATION_SILU});
      add_linear({.x = normed, .weight = layer.gate_and_up.get(), .y = inner, .next_weight = layer.down.get()}, &gated);
      add_linear({.x = inner, .weight = layer.down.get(), .y = change});
    }
    add_norm(model.last_gains, change);
    add_linear(
        {.x = pick_last_rows(), .dense_weight = view(model.head, 0, {shape.vocabulary, shape.hidden()}), .y = logits});
  }

 private:
  static constexpr int64_t kElementBytes = 2;

  const tw_tensor* view(const void* data, int64_t first, std::vector<int64_t> shape,
                        std::vector<int64_t> strides = {}) {
    return operations_.view(static_cast<const char*>(data) + first * kElementBytes, model_.type, std::move(shape),
                            std::move(strides));
  }
  const tw_tensor* matrix(int64_t rows, int64_t columns) {
    return view(operations_.zeros(rows * columns * kElementBytes), 0, {rows, columns});
  }
  // Some of the heads in each of a matrix's rows.
  const tw_tensor* heads(const tw_tensor* rows, int64_t first, int64_t count) {
    const int64_t size = model_.shape.head_size;
    return view(rows->data, first * size, {tokens_, count, size}, {rows->shape[1], size, 1});
  }

  // It first adds the last product's result to the hidden state, if there is one.
  void add_norm(const void* gains, const tw_tensor* residual) {
    operations_.add(tw_rms_norm_plan, tw_rms_norm_run, tw_rms_norm_attrs{.epsilon = 1e-5},
                    tw_rms_norm_tensors{.x = hidden,
                                        .y = normed,
                                        .weight = view(gains, 0, {model_.shape.hidden()}),
                                        .residual = residual,
                                        .sum = residual != nullptr ? hidden : nullptr});
  }

  void add_linear(const tw_linear_tensors& tensors, const tw_epilogue_attrs* epilogue = nullptr) {
    operations_.add(
        tw_linear_plan, tw_linear_run,
        tw_linear_attrs{.flags = invariant_ ? uint32_t{TW_LINEAR_BATCH_INVARIANT} : 0, .epilogue = epilogue}, tensors);
  }

  void add_attention(const Model::Layer& layer) {
    const Shape& shape = model_.shape;
    const auto cache = [&](const void* data) {
      return view(data, 0, {model_.pages, kPageTokens, shape.heads, shape.head_size});
    };
    const auto angles = [&](int64_t first) {
      return view(model_.angles, first, {model_.positions, shape.head_size / 2}, {shape.head_size, 1});
    };
    const tw_tensor* query = heads(qkv, 0, shape.query_heads);
    operations_.add(tw_rotary_write_plan, tw_rotary_write_run, tw_rotary_write_attrs{},
                    tw_rotary_write_tensors{.query = query,
                                            .key = heads(qkv, shape.query_heads, shape.heads),
                                            .value = heads(qkv, shape.query_heads + shape.heads, shape.heads),
                                            .positions = batch_.positions,
                                            .cosines = angles(0),
                                            .sines = angles(shape.head_size / 2),
                                            .key_cache = cache(layer.keys),
                                            .value_cache = cache(layer.values),
                                            .slots = batch_.slots});
    operations_.add(tw_attention_plan, tw_attention_run,
                    tw_attention_attrs{.flags = invariant_ ? uint32_t{TW_ATTENTION_BATCH_INVARIANT} : 0},
                    tw_attention_tensors{.query = query,
                                         .key_cache = cache(layer.keys),
                                         .value_cache = cache(layer.values),
                                         .block_table = batch_.pages,
                                         .seq_lens = batch_.lengths,
                                         .query_starts = batch_.starts,
                                         .y = heads(attended, 0, shape.query_heads)});
  }

  const tw_tensor* pick_last_rows() {
    if (batch_.last_rows == nullptr) return normed;
    const tw_tensor* picked = matrix(outputs_, model_.shape.hidden());
    operations_.add(tw_gather_plan, tw_gather_run, tw_gather_attrs{},
                    tw_gather_tensors{.x = normed, .indices = batch_.last_rows, .y = picked});
    return picked;
  }

  Operations& operations_;
  const Model& model_;
  Batch batch_;
  bool invariant_;
  int64_t tokens_ = batch_.tokens->shape[0];
  int64_t outputs_ = batch_.last_rows != nullptr ? batch_.last_rows->shape[0] : tokens_;

 public:
  // Every layer uses the same activations.
  const tw_tensor* hidden = matrix(tokens_, model_.shape.hidden());
  const tw_tensor* normed = matrix(tokens_, model_.shape.hidden());
  const tw_tensor* qkv = matrix(tokens_, model_.shape.qkv());
  const tw_tensor* attended = matrix(tokens_, model_.shape.hidden());
  const tw_tensor* inner = matrix(tokens_, model_.shape.inner);
  const tw_tensor* change = matrix(tokens_, model_.shape.hidden());  // What a block adds to the hidden state.
  const tw_tensor* logits = matrix(outputs_, model_.shape.vocabulary);
};

}  // namespace batching
