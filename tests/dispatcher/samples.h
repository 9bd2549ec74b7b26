// Valid arguments for every call, at any size.
#pragma once

#include <deque>
#include <functional>
#include <numeric>

#include "support/backend.h"

namespace test {

class Samples {
 public:
  using Shape = std::vector<int64_t>;
  struct Paging {
    int64_t tokens = 1;
    int64_t query_heads = 1;
    int64_t heads = 1;
    int64_t head_size = 4;
    int64_t sequences = 1;
    int64_t pages = 1;
    int64_t block_size = 1;
  };

  // Tensors hold zeros or, without memory, lie far apart at addresses that fault.
  explicit Samples(bool with_memory) : with_memory_(with_memory) {}

  void* memory(uint64_t size) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    if (!with_memory_) return reinterpret_cast<void*>((uintptr_t{1} << 52) + (++addresses_ << 44));
    return buffers_.emplace_back(size / 8 + 1).data();
  }
  const tw_tensor* tensor(tw_dtype dtype, const Shape& shape, const Shape& strides = {}) {
    const uint64_t size = std::accumulate(shape.begin(), shape.end(), uint64_t{8}, std::multiplies());
    return tensors_.emplace_back(memory(size), tilewright::kCpu, dtype, shape, strides).get();
  }
  const tw_tensor* floats(const Shape& shape) { return tensor(tilewright::kFloat32, shape); }
  const tw_tensor* ints(const Shape& shape) { return tensor(tilewright::kInt32, shape); }
  const tw_tensor* statistics(int64_t k) { return tensor(tilewright::kFloat64, {2, k}); }

  tw_launch launch(const tw_plan* plan) {
    const uint64_t size = tilewright::info(plan).workspace_size;
    return sized<tw_launch>({.workspace = memory(size), .workspace_size = size});
  }

  tw_weight_source source(int64_t n, int64_t k) {
    return sized<tw_weight_source>({.format = TW_FORMAT_CODES,
                                    .n = n,
                                    .k = k,
                                    .codes = tensor(tilewright::kUint8, {n, k}),
                                    .scales = floats({n, 1})});
  }
  tw_stack_attrs stack(int64_t experts, int64_t n, int64_t k) {
    const tw_weight_source* each = &sources_.emplace_back(source(n, k));
    return sized<tw_stack_attrs>({.experts = experts, .sources = lists_.emplace_back(experts, each).data()});
  }
  tw_ortho_attrs ortho(int64_t n, int64_t entries) {
    return sized<tw_ortho_attrs>(
        {.row_starts = ints({n + 1}), .columns = ints({entries}), .values = floats({entries})});
  }
  tw_quantize_weight_args quantize_weight(int64_t n, int64_t k) {
    return sized<tw_quantize_weight_args>({.matrix = floats({n, k}),
                                           .group_size = -1,
                                           .codes = tensor(tilewright::kUint8, {n, k}),
                                           .scales = floats({n, 1})});
  }

  tw_linear_tensors linear(int64_t batches, int64_t m, int64_t n, int64_t k) {
    return sized<tw_linear_tensors>(
        {.x = floats({batches, m, k}), .dense_weight = floats({n, k}), .y = floats({batches, m, n})});
  }
  tw_epilogue_tensors epilogue(const Shape& shape) {
    return sized<tw_epilogue_tensors>({.x = floats(shape), .y = floats(shape)});
  }
  tw_epilogue_backward_tensors epilogue_backward(const Shape& shape) {
    return sized<tw_epilogue_backward_tensors>({.y_gradient = floats(shape), .x_gradient = floats(shape)});
  }
  tw_quantize_rows_tensors quantize_rows(int64_t batches, int64_t m, int64_t k) {
    return sized<tw_quantize_rows_tensors>({.x = floats({batches, m, k}),
                                            .y = tensor(tilewright::kInt8, {batches, m, k}),
                                            .y_scales = floats({batches, m})});
  }
  tw_copy_tensors copy(const Shape& shape) { return sized<tw_copy_tensors>({.x = floats(shape), .y = floats(shape)}); }
  tw_kv_write_tensors kv_write(const Paging& p) {
    return sized<tw_kv_write_tensors>({.key = floats({p.tokens, p.heads, p.head_size}),
                                       .value = floats({p.tokens, p.heads, p.head_size}),
                                       .key_cache = cache(p),
                                       .value_cache = cache(p),
                                       .slots = ints({p.tokens})});
  }
  tw_kv_copy_tensors kv_copy(int64_t pairs, int64_t block) {
    return sized<tw_kv_copy_tensors>({.key_cache = floats({2, block}), .pairs = ints({pairs, 2})});
  }
  tw_attention_tensors attention(const Paging& p) {
    return sized<tw_attention_tensors>({.query = floats({p.tokens, p.query_heads, p.head_size}),
                                        .key_cache = cache(p),
                                        .value_cache = cache(p),
                                        .block_table = ints({p.sequences, p.pages}),
                                        .seq_lens = ints({p.sequences}),
                                        .query_starts = ints({p.sequences + 1}),
                                        .y = floats({p.tokens, p.query_heads, p.head_size})});
  }
  tw_gather_tensors gather(int64_t tokens, int64_t row) {
    return sized<tw_gather_tensors>({.x = floats({2, row}), .indices = ints({tokens}), .y = floats({tokens, row})});
  }
  tw_rms_norm_tensors rms_norm(const Shape& shape) {
    return sized<tw_rms_norm_tensors>({.x = floats(shape), .y = floats(shape)});
  }
  tw_rotary_tensors rotary(int64_t tokens, int64_t heads, int64_t head_size) {
    return sized<tw_rotary_tensors>({.query = floats({tokens, heads, head_size}),
                                     .positions = ints({tokens}),
                                     .cosines = floats({1, 1}),
                                     .sines = floats({1, 1})});
  }
  tw_rotary_write_tensors rotary_write(const Paging& p) {
    const tw_kv_write_tensors write = kv_write(p);
    const tw_rotary_tensors turn = rotary(p.tokens, p.query_heads, p.head_size);
    return sized<tw_rotary_write_tensors>({.query = turn.query,
                                           .key = write.key,
                                           .value = write.value,
                                           .positions = turn.positions,
                                           .cosines = turn.cosines,
                                           .sines = turn.sines,
                                           .key_cache = write.key_cache,
                                           .value_cache = write.value_cache,
                                           .slots = write.slots});
  }
  tw_argmax_tensors argmax(int64_t m, int64_t n) {
    return sized<tw_argmax_tensors>({.x = floats({m, n}), .indices = ints({m})});
  }
  tw_gate_tensors gate(const Shape& shape) {
    return sized<tw_gate_tensors>({.x = floats(shape), .gate = floats(shape), .y = floats(shape)});
  }
  tw_sample_tensors sample(int64_t m, int64_t vocabulary) {
    return sized<tw_sample_tensors>({.logits = floats({m, vocabulary}), .tokens = ints({m}), .seed = ints({m})});
  }
  tw_causal_conv_tensors causal_conv(int64_t tokens, int64_t channels, int64_t sequences = 1) {
    return sized<tw_causal_conv_tensors>({.x = floats({tokens, channels}),
                                          .weight = floats({channels, 2}),
                                          .states = floats({1, 1, channels}),
                                          .slots = ints({sequences}),
                                          .query_starts = ints({sequences + 1}),
                                          .y = floats({tokens, channels})});
  }
  tw_delta_rule_tensors delta_rule(int64_t tokens, int64_t heads, int64_t key_size, int64_t value_size) {
    return sized<tw_delta_rule_tensors>({.query = floats({tokens, 1, key_size}),
                                         .key = floats({tokens, 1, key_size}),
                                         .value = floats({tokens, heads, value_size}),
                                         .a = floats({tokens, heads}),
                                         .b = floats({tokens, heads}),
                                         .states = floats({1, heads, key_size, value_size}),
                                         .slots = ints({1}),
                                         .query_starts = ints({2}),
                                         .y = floats({tokens, heads, value_size})});
  }
  tw_route_tensors route(int64_t tokens, int64_t experts, int64_t top_k) {
    return sized<tw_route_tensors>(
        {.logits = floats({tokens, experts}), .ids = ints({tokens, top_k}), .weights = floats({tokens, top_k})});
  }
  // The stacks' outputs are not gated.
  tw_moe_tensors moe(const tw_stack* up, const tw_stack* down, int64_t tokens, int64_t top_k) {
    const int64_t hidden = tilewright::info(up).k;
    return sized<tw_moe_tensors>({.x = floats({tokens, hidden}),
                                  .ids = ints({tokens, top_k}),
                                  .weights = floats({tokens, top_k}),
                                  .up = up,
                                  .down = down,
                                  .y = floats({tokens, hidden})});
  }
  tw_grouped_linear_tensors grouped_linear(const tw_stack* stack, int64_t rows) {
    const tw_stack_info info = tilewright::info(stack);
    return sized<tw_grouped_linear_tensors>({.x = floats({rows, info.k}),
                                             .offsets = ints({info.experts + 1}),
                                             .stack = stack,
                                             .y = floats({rows, info.n})});
  }

 private:
  const tw_tensor* cache(const Paging& p) { return floats({1, p.block_size, p.heads, p.head_size}); }

  bool with_memory_;
  uintptr_t addresses_ = 0;
  std::deque<std::vector<uint64_t>> buffers_;
  std::deque<tilewright::Tensor> tensors_;
  std::deque<tw_weight_source> sources_;
  std::deque<std::vector<const tw_weight_source*>> lists_;
};

// The type of every tw_*_plan.
template <typename Attrs, typename Tensors>
using Planner = tw_status (*)(const tw_context*, const Attrs*, const Tensors*, tw_plan**, tw_error*);

}  // namespace test
