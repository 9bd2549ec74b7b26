// The descriptors of every operation's plan and run, of the quantizer's calls, and of a fill.
#include <bit>

#include "fuzz/calls.h"

namespace fuzz {
namespace {

Extents any_shape(Scene& s, int64_t most_dims, int64_t least_extent) {
  Extents shape(s.below(most_dims + 1));
  for (int64_t& extent : shape) extent = s.one_in(8) ? s.extent(least_extent, 40) : s.field(s.between(1, 3));
  return shape;
}

Extents with_first(int64_t extent, Extents shape) {
  shape.insert(shape.begin(), extent);
  return shape;
}

// Of a copy's source and destination.
std::pair<tw_dtype, tw_dtype> copied_types(Scene& s) {
  if (s.one_in(2)) return {s.float_type(), s.float_type()};
  const tw_dtype dtype{TW_TYPE_UINT, s.pick<uint8_t>({8, 16, 32, 64}), 1};
  return {dtype, dtype};
}

auto copy(Scene& s) {
  const auto [from, to] = copied_types(s);
  const Extents shape = any_shape(s, 8, 0);
  return Call<tw_copy_attrs, tw_copy_tensors>{{}, {.x = s.input(from, shape, s.any_bits()), .y = s.output(to, shape)}};
}

auto gather_from_weight(Scene& s) {
  Call<tw_gather_attrs, tw_gather_tensors> call{.weight = any_weight(s, s.one_in(4), TW_COMPUTE_DEFAULT)};
  if (!call.weight) return call;
  const tw_weight_info info = tilewright::info(call.weight.get());
  const int64_t tokens = s.extent(0, 9);
  call.tensors = {.x = s.fault() ? s.float_input({info.n, info.k}) : nullptr,
                  .indices = indices(s, s.index_type(), {tokens}, info.n),
                  .y = s.float_output({tokens, info.k}),
                  .skipped = counter(s),
                  .weight = call.weight.get()};
  return call;
}

auto gather(Scene& s) {
  if (s.one_in(2)) return gather_from_weight(s);
  const auto [from, to] = copied_types(s);
  const Extents row = any_shape(s, 7, 0);
  const int64_t rows = s.extent(0, 9);
  const int64_t tokens = s.extent(0, 9);
  return Call<tw_gather_attrs, tw_gather_tensors>{{},
                                                  {.x = s.input(from, with_first(rows, row), s.any_bits()),
                                                   .indices = indices(s, s.index_type(), {tokens}, rows),
                                                   .y = s.output(to, with_first(tokens, row)),
                                                   .skipped = counter(s)}};
}

auto kv_copy(Scene& s) {
  const int64_t blocks = s.extent(1, 9);
  const auto cache = [&] {
    const tw_dtype dtype = copied_types(s).first;
    return s.output(dtype, with_first(blocks, any_shape(s, 7, 1)));
  };
  const int64_t pairs = s.extent(0, 9);
  return Call<tw_kv_copy_attrs, tw_kv_copy_tensors>{{},
                                                    {.key_cache = cache(),
                                                     .value_cache = s.one_in(2) ? cache() : nullptr,
                                                     .pairs = indices(s, s.index_type(), {pairs, 2}, blocks),
                                                     .skipped = counter(s)}};
}

auto rms_norm(Scene& s) {
  const Batch batch(s);
  const Extents shape = batch.of({s.extent(0, 20), s.extent(1, 140)});
  Call<tw_rms_norm_attrs, tw_rms_norm_tensors> call{{.epsilon = s.field(s.pick({0.0, 1e-5}))}};
  tw_rms_norm_tensors& t = call.tensors;
  t.y = s.float_output(shape);
  if (s.one_in(2)) t.sum = s.float_output(shape);
  t.x = s.one_in(4) ? t.y : activations(s, shape);
  if (s.one_in(2)) t.residual = s.one_in(2) ? t.sum : activations(s, shape);
  if (s.one_in(2)) t.weight = s.float_input({shape.back()});
  if (s.one_in(3)) t.bias = s.float_input({shape.back()});
  if (s.one_in(3)) t.gate = activations(s, shape);
  const uint32_t possible = TW_NORM_SUBTRACT_MEAN | (t.weight != nullptr ? TW_NORM_ONE_PLUS_WEIGHT : 0) |
                            (t.residual != nullptr && t.sum == nullptr ? TW_NORM_BEFORE_RESIDUAL : 0) |
                            (t.gate != nullptr ? TW_NORM_SIGMOID_GATE : 0);
  call.attrs.flags = static_cast<uint32_t>(s.below(16)) & possible;
  call.attrs.scale = s.field(s.pick({0.0, -0.5}));
  return call;
}

auto rotary(Scene& s) {
  const int64_t tokens = s.extent(0, 20);
  const Extents table{s.extent(0, 9), s.extent(1, 20)};
  const auto heads = [&] { return s.float_output({tokens, s.extent(1, 4), plus(times(table[1], 2), s.below(4))}); };
  return Call<tw_rotary_attrs, tw_rotary_tensors>{{.flags = static_cast<uint32_t>(s.below(2))},
                                                  {.query = heads(),
                                                   .key = s.one_in(2) ? heads() : nullptr,
                                                   .positions = indices(s, s.index_type(), {tokens}, table[0]),
                                                   .cosines = s.float_input(table),
                                                   .sines = s.float_input(table),
                                                   .skipped = counter(s)}};
}

auto argmax(Scene& s) {
  const Extents shape{s.extent(0, 20), s.extent(1, 300)};
  return Call<tw_argmax_attrs, tw_argmax_tensors>{
      {}, {.x = activations(s, shape), .indices = s.output(s.index_type(), {shape[0]})}};
}

tw_tensor* statistics(Scene& s, int64_t k) {
  return s.updated(tilewright::kFloat64, {2, k},
                   [&s](int64_t /*index*/) { return std::bit_cast<uint64_t>(static_cast<double>(1 + s.noise(9))); });
}

void add_statistics(Scene& s) {
  const Batch batch(s);
  const Extents shape = batch.of({s.extent(0, 9), s.extent(1, 300)});
  s.call(tw_statistics_add, context(),
         s.give(tw_statistics_args{.matrix = s.float_input(shape), .statistics = statistics(s, shape.back())}));
}

void calibrate(Scene& s) {
  const int64_t k = s.extent(1, 40);
  tw_calibrate_args args{.x_statistics = statistics(s, k)};
  if (s.one_in(2)) {
    args.weight_statistics = statistics(s, k);
    args.smoothing = s.float_output({k});
  }
  args.strength = s.field(args.smoothing != nullptr ? s.pick({0.0, 0.25, 1.0}) : 0);
  if (s.one_in(2)) args.x_scale = s.output(kFloat32, {});
  s.call(tw_calibrate, s.give(args));
}

void quantize_weight(Scene& s) {
  const int64_t n = s.extent(1, 4);
  const int64_t k = s.extent(1, 140);
  const int64_t size = s.field(s.pick<int64_t>({0, -1, 16, 33}));
  const Extents groups{n, pieces(k, size == 0 ? 128 : size)};
  tw_quantize_weight_args args{.flags = static_cast<uint32_t>(s.below(2)),
                               .matrix = s.float_input({n, k}),
                               .group_size = size,
                               .x_statistics = s.one_in(2) ? statistics(s, k) : nullptr,
                               .smoothing = s.one_in(2) ? s.float_input({k}, true) : nullptr,
                               .codes = s.output(kUint8, {n, k}),
                               .scales = s.float_output(groups),
                               .zeros = s.one_in(2) ? s.output(kUint8, groups) : nullptr};
  if (s.one_in(2)) {
    const int64_t entries = s.field(std::min(s.below(40), times(n, k)));
    args.selection = s.field(s.below(TW_SELECT_OUTLIERS + 1));
    args.row_starts = s.output(s.index_type(), {plus(n, 1)});
    args.columns = s.output(s.index_type(), {entries});
    args.values = s.float_output({entries});
  }
  tw_quantize_weight_info info{sizeof info};
  s.call(tw_quantize_weight, context(), s.give(args), &info);
}

uint8_t* address_of(const tw_tensor& tensor) {
  return tensor.data != nullptr ? static_cast<uint8_t*>(tensor.data) + tensor.byte_offset : nullptr;
}

// The library cannot know where the memory ends, so no fault makes the bytes pass that.
void memory_fill(Scene& s) {
  const auto width = s.pick<uint64_t>({1, 2, 4});
  const int64_t count = s.between(0, 100);
  const uint64_t pattern_size = s.field(width);
  const uint64_t word = s.noise() >> (64 - 8 * width);
  const auto [destination, pattern] = s.without_faults([&] {
    const Extents bytes{static_cast<int64_t>(std::clamp<uint64_t>(pattern_size, 1, 4))};
    return std::pair{s.compact_output({TW_TYPE_UINT, static_cast<uint8_t>(8 * width), 1}, {count}),
                     s.compact_input(kUint8, bytes, [word](int64_t i) { return word >> 8 * i; })};
  });
  const int64_t skew = count > 3 && s.fault() ? s.between(1, 3) : 0;
  const uint64_t size = count * width - (skew != 0 ? s.between(skew, 4) : 0);
  void* address = s.fault() ? nullptr : address_of(*destination) + skew;
  const void* given = s.fault() ? nullptr : address_of(*pattern);
  void* stream = s.fault() ? &s : nullptr;
  if (!s.call(tw_memory_fill, context(), address, given, pattern_size, size, stream) || s.spoilt()) return;
  require(read_elements(*destination) == std::vector(count, word), "a fill repeats its pattern");
}

}  // namespace

void exercise(Scene& scene) {
  scene.pick<void (*)(Scene&)>({
      run_linear,
      run_linear_backward,
      run_epilogue,
      run_epilogue_backward,
      run_quantize_rows,
      plan_and_run<copy, tw_copy_plan, tw_copy_run>,
      plan_and_run<gather, tw_gather_plan, tw_gather_run>,
      run_kv_write,
      plan_and_run<kv_copy, tw_kv_copy_plan, tw_kv_copy_run>,
      run_attention,
      plan_and_run<rms_norm, tw_rms_norm_plan, tw_rms_norm_run>,
      plan_and_run<rotary, tw_rotary_plan, tw_rotary_run>,
      run_rotary_write,
      plan_and_run<argmax, tw_argmax_plan, tw_argmax_run>,
      run_gate,
      run_sample,
      run_causal_conv,
      run_delta_rule,
      run_experts,
      add_statistics,
      calibrate,
      quantize_weight,
      memory_fill,
  })(scene);
}

}  // namespace fuzz
