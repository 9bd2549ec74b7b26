#include "weight/column_order.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

namespace tw {
namespace {

// A gathered x costs a pass through the workspace on every run: worth about this much of the weight's bytes.
constexpr double kGatherPenalty = 1.25;

// Columns are in one class if every source has them in one group. Classes are numbered as they first appear.
std::vector<int32_t> classify(const std::vector<const std::vector<int32_t>*>& groupings, int32_t k) {
  std::vector<int32_t> classes(k, 0);
  for (const std::vector<int32_t>* groups : groupings) {
    std::unordered_map<int64_t, int32_t> numbers;
    for (int32_t column = 0; column < k; ++column) {
      const int64_t key = int64_t{classes[column]} << 32 | (*groups)[column];
      classes[column] = numbers.try_emplace(key, static_cast<int32_t>(numbers.size())).first->second;
    }
  }
  return classes;
}

WeightLayout with_span(WeightLayout layout, int32_t span, const std::vector<int32_t>& sizes, bool in_order) {
  // A shard that starts inside a group is padded in front, if that keeps the rows of x 16-byte aligned.
  const int32_t lead = sizes.size() > 1 ? round_up(sizes.front(), span) - sizes.front() : 0;
  bool in_place = in_order && lead % 8 == 0;
  int32_t columns = 0;
  for (size_t i = 0; i < sizes.size(); ++i) {
    columns += round_up(sizes[i], span);
    if (i > 0 && i + 1 < sizes.size() && sizes[i] % span != 0) in_place = false;
  }
  layout.scales.span = span;
  layout.packed_k = round_up(columns, kSlabColumns);
  layout.lead = in_place ? lead : 0;
  layout.gathered = !in_place;
  return layout;
}

// As if every weight had the commonest parameters: those with the same groups then share plans and Ortho streams.
double cost(WeightLayout layout) {
  layout.scales.type = ValueType::kF16;
  layout.scales.extra = Extra::kNone;
  layout.scales.has_zeros = false;
  return static_cast<double>(layout.block_bytes()) * (layout.gathered ? kGatherPenalty : 1.0);
}

}  // namespace

std::vector<int32_t> order_columns(const std::vector<const std::vector<int32_t>*>& groupings, WeightLayout& layout) {
  const std::vector<int32_t> classes = classify(groupings, layout.k);
  std::vector<int32_t> sizes(std::ranges::max(classes) + 1);
  for (const int32_t number : classes) ++sizes[number];
  const bool in_order = std::ranges::is_sorted(classes);

  layout = with_span(layout, kSlabColumns, sizes, in_order);
  for (int32_t span = kSlabColumns / 2; span >= info_of(layout.type).finest_span; span /= 2) {
    const WeightLayout finer = with_span(layout, span, sizes, in_order);
    if (cost(finer) < cost(layout)) layout = finer;
  }

  std::vector<int32_t> next;
  int32_t start = layout.lead;
  for (const int32_t size : sizes) {
    next.push_back(start);
    start = round_up(start + size, layout.scales.span);
  }
  std::vector<int32_t> order(layout.packed_k, -1);
  for (int32_t column = 0; column < layout.k; ++column) order[next[classes[column]]++] = column;
  return order;
}

std::vector<int32_t> keep_columns(int32_t lead, WeightLayout& layout) {
  layout.packed_k = round_up(lead + layout.k, kSlabColumns);
  layout.gathered = lead % 8 != 0;
  layout.lead = layout.gathered ? 0 : lead;
  std::vector<int32_t> order(layout.packed_k, -1);
  std::iota(order.begin() + lead, order.begin() + lead + layout.k, 0);
  return order;
}

}  // namespace tw
