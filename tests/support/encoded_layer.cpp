// From encoded matrices to a weight on the device.
#include <algorithm>

#include "support/a8_model.h"
#include "support/encoded.h"
#include "support/random_cases.h"

namespace test {

Layer Encoded::layer(uint32_t flags) const { return concatenated({this}, flags); }

Dense Encoded::shard_of(const Dense& whole) const {
  return whole.slice(source.n_begin, source.n_count != 0 ? source.n_count : source.n, source.k_begin,
                     source.k_count != 0 ? source.k_count : source.k);
}

Layer concatenated(const std::vector<const Encoded*>& parts, uint32_t flags) {
  const auto stacked = [&](Dense Encoded::* matrix) {
    Dense all = parts[0]->shard_of(parts[0]->*matrix);
    for (size_t i = 1; i < parts.size(); ++i) all = all.above(parts[i]->shard_of(parts[i]->*matrix));
    return all;
  };
  std::vector<const tw_weight_source*> sources(parts.size());
  std::ranges::transform(parts, sources.begin(), [](const Encoded* part) { return &part->source; });
  Layer layer(concatenate(sources, flags), stacked(&Encoded::weights));
  if (std::ranges::any_of(parts, [](const Encoded* part) { return part->byte_zeros.rows == 0; })) return layer;

  const Dense zeros = stacked(&Encoded::byte_zeros);
  const auto has_one_group = [&](const Encoded* part) {
    const int64_t first = part->source.k_begin;
    return part->byte_group != 0 && first % part->byte_group + zeros.columns <= part->byte_group;
  };
  const bool by_rows = std::ranges::all_of(parts, has_one_group) &&
                       std::ranges::all_of(zeros.values, [](double zero) { return zero == 128; });
  layer.a8_values = by_rows ? layer.values : a8_weights_of_bytes(layer.values, stacked(&Encoded::byte_scales), zeros);
  return layer;
}

const char* any_kind() { return kAllKinds[random()() % std::size(kAllKinds)]; }

QuantizedSpec any_int4_spec(int64_t n, int64_t k) {
  const auto group_size = one_of<int64_t>({16, 32, 64, 128, 128, 256, -1, random_between(16, 300)});
  return {n, k, group_size, any_type(), kAllZeros[random_between(0, 3)], one_in(5)};
}

Layer any_encoded_layer(int64_t n, int64_t k, bool gated) {
  std::deque<Encoded> sources;
  std::vector<const Encoded*> parts;
  for (int64_t left = gated ? 2 * n : n; left > 0; left -= parts.back()->source.n_count) {
    const int64_t rows = parts.size() == 2 || coin() ? left : random_between(1, left);
    const int64_t first_row = coin() ? 0 : random_between(0, 20);
    const int64_t first_column = coin() ? 0 : random_between(0, 255);
    // Every kind's blocks divide 256.
    Encoded& part = sources.emplace_back(any_kind(), first_row + rows, (first_column + k + 255) / 256 * 256);
    part.source.n_begin = first_row;
    part.source.n_count = rows;
    part.source.k_begin = first_column;
    part.source.k_count = k;
    parts.push_back(&part);
  }
  return concatenated(parts, gated ? TW_WEIGHT_GATED : 0);
}

bool has_byte_kernels(int32_t compute) {
  const std::string plugin = tilewright::info(context()).plugin;
  const bool is_tuned = backend().family == TW_FAMILY_DEFAULT;
  const bool has_fp8 = plugin != "sm_75" && plugin != "sm_80" && plugin != "sm_86";
  if (!on_gpu() || (is_tuned && (compute == TW_COMPUTE_A8 || has_fp8))) return true;
  const bool is_int8 = compute == TW_COMPUTE_A8;
  const std::string words = is_int8 ? "int8 weights in int8" : "fp8 weights in float8_e4m3fn";
  check_refused(TW_ERROR_UNSUPPORTED, "family of this plugin has no kernel that multiplies " + words, [&] {
    check_linear(Encoded(is_int8 ? "w8a8" : "fp8_rows", 8, 256).layer(), {.attrs = {.compute = compute}});
  });
  return false;
}

}  // namespace test
