#include "quantizer/group_fit.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

namespace tw {
namespace {

struct Extent {
  float low = 0;  // Both take in 0, where a zero point lies.
  float high = 0;
};

Extent extent_of(Group group) {
  Extent extent;
  for (size_t i = 0; i < group.weights.size(); ++i) {
    if (group.importance[i] > 0)
      extent = {std::min(extent.low, group.weights[i]), std::max(extent.high, group.weights[i])};
  }
  return extent;
}

float least_scale(ValueType type) { return type == ValueType::kF16 ? 0x1p-24F : 0x1p-126F; }

GroupGrid grid_for(Extent extent, const FitOptions& options) {
  if (extent.low == extent.high) return {};
  const float wanted = options.symmetric ? std::max(extent.low / -8, extent.high / 7) : (extent.high - extent.low) / 15;
  const float scale = std::max(round_to(wanted, options.scale_type), least_scale(options.scale_type));
  return {scale, options.symmetric ? 8 : static_cast<int>(std::min(std::round(-extent.low / scale), 15.0F))};
}

// In squared `unit`s, which keeps it in range. Independent lanes and no branch let the compiler use vectors.
float weighted_error(Group group, GroupGrid grid, float unit) {
  constexpr size_t kLanes = 8;
  constexpr float kRounder = 0x1.8p23F;
  const float inverse = 1 / grid.scale;
  const auto lowest = static_cast<float>(-grid.zero);
  const auto squared = [&](size_t i) {
    const float steps = std::min(std::max(group.weights[i] * inverse, -1e6F), 1e6F);
    const float error = steps - ((std::min(std::max(steps, lowest), lowest + 15) + kRounder) - kRounder);
    return group.importance[i] * error * error;
  };
  float lanes[kLanes] = {};
  size_t i = 0;
  for (; i + kLanes <= group.weights.size(); i += kLanes) {
    for (size_t lane = 0; lane < kLanes; ++lane) lanes[lane] += squared(i + lane);
  }
  for (; i < group.weights.size(); ++i) lanes[0] += squared(i);
  return std::accumulate(lanes, lanes + kLanes, 0.0F) * (grid.scale / unit) * (grid.scale / unit);
}

}  // namespace

int GroupGrid::code(float weight) const {
  if (scale == 0) return zero;
  const float steps = std::clamp(weight / scale, static_cast<float>(-zero), static_cast<float>(15 - zero));
  return static_cast<int>(std::lrint(steps)) + zero;
}

float largest_weight(ValueType scale_type) { return scale_type == ValueType::kF16 ? 7 * kF16Max : 1e38F; }

// A grid of a few least scales is as good as any. With fewer, most of its 16 values go unused.
float least_largest_weight(ValueType scale_type) { return 32 * least_scale(scale_type); }

GroupGrid fit_grid(Group group, const FitOptions& options) {
  constexpr int kCandidates = 24;
  constexpr float kShrinkEach = 0.02F;
  const Extent extent = extent_of(group);
  const GroupGrid widest = grid_for(extent, options);
  if (!options.clips || widest.scale == 0) return widest;
  GroupGrid best = widest;
  float least = weighted_error(group, widest, widest.scale);
  for (int i = 1; i <= kCandidates; ++i) {
    const float share = 1 - kShrinkEach * static_cast<float>(i);
    const GroupGrid grid = grid_for({share * extent.low, share * extent.high}, options);
    const float error = weighted_error(group, grid, widest.scale);
    if (error < least) {
      least = error;
      best = grid;
    }
  }
  return best;
}

// A grid over +-r has steps of about r / 7.5, and a mean squared error of a twelfth of a step's square.
void range_gains(Group group, const FitOptions& options, double removed, std::span<double> gains) {
  const auto size = static_cast<double>(gains.size());
  const double centre = options.symmetric ? 0 : std::accumulate(group.weights.begin(), group.weights.end(), 0.0) / size;
  const auto squared_reach = [&](float weight) { return (weight - centre) * (weight - centre); };
  std::ranges::transform(group.weights, gains.begin(), squared_reach);
  const auto first_kept = gains.begin() + static_cast<int64_t>(std::min(std::ceil(2 * removed) + 1, size - 1));
  std::ranges::nth_element(gains, first_kept, std::greater{});
  const double kept = *first_kept;
  const double factor = std::accumulate(group.importance.begin(), group.importance.end(), 0.0) / (7.5 * 7.5 * 12);
  std::ranges::transform(group.weights, gains.begin(),
                         [&](float weight) { return factor * std::max(squared_reach(weight) - kept, 0.0); });
}

}  // namespace tw
