// The weight importer: every format, with shards, act-order and concatenation of any types.
#include "fuzz/sources.h"

namespace fuzz {
namespace {

constexpr int64_t kMostElements = 1 << 20;

void cut(Scene& s, int64_t extent, int64_t wanted, int64_t& begin, int64_t& count) {
  if (wanted == extent && s.one_in(2)) return;
  begin = s.between(0, std::clamp<int64_t>(plus(extent, times(wanted, -1)), 0, 255));
  count = wanted;
}

bool scales_change_along_k(const tw_weight_source& source) {
  const tw_tensor* scales = source.scales;
  return scales != nullptr && scales->ndim == 2 && scales->shape != nullptr && scales->shape[1] > 1;
}

tw_weight_source describe_shard(Scene& s, int64_t rows, int64_t columns, int32_t compute,
                                const std::function<tw_weight_source(int64_t, int64_t)>& describe) {
  const int64_t n = plus(rows, s.one_in(2) ? s.below(20) : 0);
  const int64_t k = plus(columns, s.one_in(2) ? s.below(200) : 0);
  tw_weight_source source = describe(n, k);
  cut(s, source.n, rows, source.n_begin, source.n_count);
  cut(s, source.k, columns, source.k_begin, source.k_count);
  if (compute == TW_COMPUTE_FP8_BLOCKS && scales_change_along_k(source)) source.k_begin -= source.k_begin % 128;
  for (int64_t* number :
       {&source.n, &source.k, &source.group_size, &source.n_begin, &source.n_count, &source.k_begin, &source.k_count})
    *number = s.field(*number);
  for (int32_t* enumerator : {&source.format, &source.gptq_writer}) *enumerator = s.field(*enumerator);
  if (s.fault()) *s.pick({&source.scales, &source.zeros, &source.offsets, &source.group_index}) = source.scales;
  return source;
}

// Its rows from `first` on must be those that it has in the whole matrix. Returns how many they are.
int64_t compare_with_whole(const tw_weight_source* given, const std::vector<float>& all, int64_t first, int64_t k) {
  tw_weight_source whole{};
  std::memcpy(&whole, given, std::min<size_t>(given->struct_size, sizeof whole));
  const tw_weight_source shard = whole;
  const int64_t rows = shard.n_count != 0 ? shard.n_count : shard.n;
  whole.struct_size = sizeof whole;
  whole.n_begin = whole.n_count = whole.k_begin = whole.k_count = 0;
  if (whole.n * whole.k > kMostElements) return rows;
  std::vector<float> expected;
  try {
    expected = dequantized(tilewright::create_weight(context(), whole).get());
  } catch (const tilewright::Error&) {
    return rows;  // What lies outside a shard may be invalid.
  }
  for (int64_t row = 0; row < rows; ++row) {
    const auto own = all.begin() + (first + row) * k;
    require(std::equal(own, own + k, expected.begin() + (shard.n_begin + row) * whole.k + shard.k_begin),
            "a shard has the weights of its part of the matrix");
  }
  return rows;
}

}  // namespace

void exercise(Scene& s) {
  // Every source has this mode.
  const int32_t compute = s.pick({TW_COMPUTE_DEFAULT, TW_COMPUTE_A16_F16, TW_COMPUTE_A16_BF16, TW_COMPUTE_F32,
                                  TW_COMPUTE_A8, TW_COMPUTE_A8, TW_COMPUTE_FP8, TW_COMPUTE_FP8_BLOCKS});
  const bool is_int4 = compute <= TW_COMPUTE_A8 && s.one_in(3);
  const auto flags = static_cast<uint32_t>(s.below(compute == TW_COMPUTE_A8 || s.fault() ? 4 : 2));
  const int64_t columns = s.field(s.between(1, s.one_in(2) ? 280 : 40));
  std::vector<const tw_weight_source*> sources(s.pick({1, 1, 2, 3}));
  for (const tw_weight_source*& source : sources) {
    const int64_t rows = times(s.extent(1, 70), (flags & TW_WEIGHT_GATED) != 0 && !s.fault() ? 2 : 1);
    source = s.give(describe_shard(s, rows, columns, compute, [&](int64_t n, int64_t k) {
      return is_int4 ? describe_source(s, n, k) : describe_any(s, n, k, compute);
    }));
  }
  tw_weight_attrs attrs{.flags = flags, .sources = sources.data(), .source_count = std::ssize(sources)};
  if (s.fault()) attrs.source_count = s.pick<int64_t>({0, -1, 4097, INT64_MAX});
  if (s.fault()) attrs.sources = nullptr;

  uint64_t size = 0;
  const tw_weight_attrs plain = tilewright::sized(attrs);
  const bool valid = s.call(tw_weight_memory_size, context(), &plain, &size);
  s.offer_memory(size, attrs.memory, attrs.memory_size);
  const auto weight = s.create<tilewright::Weight>(tw_weight_create, context(), s.give(attrs));
  if (!weight) return;
  const tw_weight_info info = tilewright::info(weight.get());
  require(info.flags != flags || (valid && info.memory_size == size), "a weight takes the memory that was reported");
  if (info.n * info.k > kMostElements) return;

  const std::vector<float> all = dequantized(weight.get());
  int64_t rows = 0;
  for (const tw_weight_source* source : sources) rows += compare_with_whole(source, all, rows, info.k);
  require(rows == info.n, "a weight has its sources' rows");
  gather_all(weight.get(), all);
  // A fault may have turned a source into a valid one of another type.
  multiply(s, weight.get(), nullptr, s.spoilt() && compute >= TW_COMPUTE_A8 ? TW_COMPUTE_DEFAULT : compute);
}

}  // namespace fuzz
