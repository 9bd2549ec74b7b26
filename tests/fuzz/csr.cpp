// The importer of Ortho streams.
#include <bit>
#include <cmath>
#include <numeric>

#include "fuzz/sources.h"

namespace fuzz {
namespace {

struct Pattern {
  Extents starts{0};
  Extents columns;
};

// Rows are sparse, or one in a few is full, which overflows the cells.
Pattern draw_pattern(Scene& s, int64_t n, int64_t k) {
  const int64_t usual = std::min<int64_t>(s.pick({0, 1, 3, 20}), k);
  const int64_t full_every = s.pick({0, 0, 40, 7, 1});
  Extents order(k);
  std::iota(order.begin(), order.end(), 0);
  Pattern pattern;
  for (int64_t row = 0; row < n; ++row) {
    const int64_t count = full_every != 0 && s.noise(full_every) == 0 ? k : s.noise(usual + 1);
    for (int64_t i = 0; i < count; ++i) {
      std::swap(order[i], order[i + s.noise(k - i)]);
      pattern.columns.push_back(order[i]);
    }
    pattern.starts.push_back(std::ssize(pattern.columns));
  }
  for (Extents* indices : {&pattern.starts, &pattern.columns, &pattern.starts, &pattern.columns}) {
    if (indices->empty() || !s.fault()) continue;
    int64_t& index = (*indices)[s.below(std::ssize(*indices))];
    index = s.one_in(2) ? s.hostile(index) : s.below(k + 1);
  }
  return pattern;
}

tw_tensor* indices_of(Scene& s, const Extents& values, int64_t length) {
  const tw_dtype dtype = s.index_type();
  return s.input(dtype, {length}, [&](int64_t index) { return index < std::ssize(values) ? values[index] : 0; });
}

float float_of(uint64_t bits, tw_dtype dtype) {
  if (dtype.bits == 32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (dtype.code == TW_TYPE_BFLOAT) return std::bit_cast<float>(static_cast<uint32_t>(bits << 16));
  if ((bits & 0x7C00) == 0x7C00) return NAN;
  return std::bit_cast<float>(static_cast<uint32_t>((bits & 0x8000) << 16 | (bits & 0x7FFF) << 13)) * 0x1p112F;
}

// From the tensors as they are, faults and all. A negative index reads as a large one.
void check_accepted(const tw_weight* weight, const tw_ortho* ortho, const tw_ortho_attrs& attrs) {
  const tw_weight_info info = tilewright::info(weight);
  const std::vector<uint64_t> starts = read_elements(*attrs.row_starts);
  const std::vector<uint64_t> columns = read_elements(*attrs.columns);
  const std::vector<uint64_t> values = read_elements(*attrs.values);
  require(std::ssize(starts) == info.n + 1 && starts.front() == 0 && starts.back() == columns.size() &&
              std::ranges::is_sorted(starts) && values.size() == columns.size(),
          "row_starts that are accepted rise from 0 to E");
  require(tilewright::info(ortho).entries == std::ssize(columns), "a stream reports its entries");

  std::vector<float> expected = dequantized(weight);
  std::vector<bool> seen(expected.size());
  for (int64_t row = 0; row < info.n; ++row) {
    for (uint64_t i = starts[row]; i < starts[row + 1]; ++i) {
      const uint64_t place = row * info.k + columns[i];
      const float value = float_of(values[i], attrs.values->dtype);
      require(columns[i] < static_cast<uint64_t>(info.k) && !seen[place] && std::isfinite(value),
              "entries that are accepted are within the matrix, distinct and finite");
      seen[place] = true;
      expected[place] += value;
    }
  }
  require(dequantized(weight, {.ortho = ortho}) == expected, "a stream is imported exactly");
}

}  // namespace

void exercise(Scene& s) {
  const tilewright::Weight weight = some_weight(s, s.one_in(4));
  if (!weight) return;
  const tw_weight_info info = tilewright::info(weight.get());
  const Pattern pattern = draw_pattern(s, info.n, info.k);
  const int64_t entries = s.field(std::ssize(pattern.columns));
  tw_ortho_attrs attrs{.row_starts = indices_of(s, pattern.starts, s.field(info.n + 1)),
                       .columns = indices_of(s, pattern.columns, entries),
                       .values = s.float_input({entries})};

  uint64_t size = 0;
  const tw_ortho_attrs plain = tilewright::sized(attrs);
  const bool valid = s.call(tw_ortho_memory_size, weight.get(), &plain, &size);
  s.offer_memory(size, attrs.memory, attrs.memory_size);
  const auto ortho = s.create<tilewright::Ortho>(tw_ortho_create, weight.get(), s.give(attrs));
  if (!ortho) return;
  require(valid && tilewright::info(ortho.get()).memory_size == size, "a stream takes the memory that was reported");
  check_accepted(weight.get(), ortho.get(), attrs);
  multiply(s, weight.get(), ortho.get(), static_cast<int32_t>(s.below(TW_COMPUTE_A8 + 1)));

  const tw_dequantize_attrs options{.compute = s.field(static_cast<int32_t>(s.below(TW_COMPUTE_A8 + 1))),
                                    .ortho = s.fault() ? nullptr : ortho.get(),
                                    .ortho_alpha = s.scalar()};
  const tw_tensor* out = s.output(kFloat32, {info.n, info.k});
  s.call(tw_weight_dequantize, weight.get(), s.give(options), out);
}

}  // namespace fuzz
