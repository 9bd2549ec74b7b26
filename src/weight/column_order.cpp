#include "weight/column_order.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

namespace tw {
namespace {

// A gathered x costs a pass through the workspace on every run: worth about this much of the weight's bytes.
constexpr double kGatherPenalty = 1.25;

// Columns are in one class if every source has them in one group. Classes are numbered as they first appear.
struct Classes {
  Classes(const Groupings& groupings, int32_t k) : of_column(k, 0) {
    for (const std::vector<int32_t>* groups : groupings) {
      std::unordered_map<int64_t, int32_t> numbers;
      for (int32_t column = 0; column < k; ++column) {
        const int64_t key = int64_t{of_column[column]} << 32 | (*groups)[column];
        of_column[column] = numbers.try_emplace(key, static_cast<int32_t>(numbers.size())).first->second;
      }
    }
    sizes.resize(std::ranges::max(of_column) + 1);
    for (const int32_t number : of_column) ++sizes[number];
  }

  std::vector<int32_t> of_column;
  std::vector<int32_t> sizes;
};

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

ColumnMap place_columns(const Classes& classes, const WeightLayout& layout) {
  std::vector<int32_t> next;
  int32_t start = layout.lead;
  for (const int32_t size : classes.sizes) {
    next.push_back(start);
    start = round_up(start + size, layout.scales.span);
  }
  ColumnMap order(layout.packed_k, -1);
  for (int32_t column = 0; column < layout.k; ++column) order[next[classes.of_column[column]]++] = column;
  return order;
}

}  // namespace

std::vector<ColumnMap> order_columns(const std::vector<Groupings>& matrices, WeightLayout& layout) {
  std::vector<Classes> all;
  all.reserve(matrices.size());
  for (const Groupings& groupings : matrices) all.emplace_back(groupings, layout.k);
  const bool in_order = all.size() == 1 && std::ranges::is_sorted(all.front().of_column);
  const auto widest = [&](int32_t span) {
    WeightLayout found = with_span(layout, span, all.front().sizes, in_order);
    for (const Classes& classes : all)
      found.packed_k = std::max(found.packed_k, with_span(layout, span, classes.sizes, in_order).packed_k);
    return found;
  };

  layout = widest(kSlabColumns);
  for (int32_t span = kSlabColumns / 2; span >= info_of(layout.type).finest_span; span /= 2) {
    const WeightLayout finer = widest(span);
    if (cost(finer) < cost(layout)) layout = finer;
  }

  std::vector<ColumnMap> maps;
  maps.reserve(all.size());
  for (const Classes& classes : all) maps.push_back(place_columns(classes, layout));
  return maps;
}

ColumnMap keep_columns(int32_t lead, WeightLayout& layout) {
  layout.packed_k = round_up(lead + layout.k, kSlabColumns);
  layout.gathered = lead % 8 != 0;
  layout.lead = layout.gathered ? 0 : lead;
  ColumnMap order(layout.packed_k, -1);
  std::iota(order.begin() + lead, order.begin() + lead + layout.k, 0);
  return order;
}

}  // namespace tw
