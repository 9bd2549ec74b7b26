// Routes one token, by one warp, which keeps its experts' keys in shared memory or, for the usual rule, in registers.
#pragma once

#include "common/ops/route.h"
#include "common/util/rank.h"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {

struct RouteMemory {
  float keys[kMaxExperts];
  float group_keys[kMaxExperts];
};

inline constexpr float kStruck = -INFINITY;  // Keys are finite.

// Finds the best `count` keys, strikes them out, and returns the id of the one whose rank is this lane's number.
// A lane looks after every 32nd key.
__device__ inline int take_best(float* keys, int size, int count) {
  const auto own_best = [&] {
    Candidate best;
    for (int i = lane_index(); i < size; i += kWarpThreads) best = keys[i] > best.key ? Candidate{keys[i], i} : best;
    return best;
  };
  int taken = 0;
  Candidate own = own_best();
  for (int rank = 0; rank < count; ++rank) {
    const float key = warp_reduce(own.key, [](float a, float b) { return fmaxf(a, b); });
    const uint32_t lanes = lanes_where(own.key == key);
    // Ties between lanes are rare.
    const int id = __popc(lanes) == 1
                       ? __shfl_sync(kWholeWarp, own.id, __ffs(static_cast<int>(lanes)) - 1)
                       : warp_reduce(own.key == key ? own.id : kMaxExperts, [](int a, int b) { return min(a, b); });
    if (rank == lane_index()) taken = id;
    if (id % kWarpThreads != lane_index()) continue;
    keys[id] = kStruck;
    own = own_best();
  }
  return taken;
}

// `for_each(visit)` gives this lane's logits.
template <typename ForEach>
__device__ ScoreTotal total_of(const RouteSpec& rule, const ForEach& for_each) {
  ScoreTotal total;
  for_each([&](float logit) { total.largest = fmaxf(total.largest, logit); });
  total.largest = warp_reduce(total.largest, [](float a, float b) { return fmaxf(a, b); });
  for_each([&](float logit) { total.sum += rule.term(logit, total.largest); });
  total.sum = warp_sum(total.sum);
  return total;
}

// Strikes out the experts of all but the best groups.
__device__ inline void keep_groups(const RouteSpec& rule, float* keys, float* group_keys) {
  const int size = rule.experts / rule.groups;
  __syncwarp();
  for (int group = lane_index(); group < rule.groups; group += kWarpThreads) {
    GroupKeys best;
    for (int i = 0; i < size; ++i) best.add(keys[group * size + i]);
    group_keys[group] = rule.group_key(best);
  }
  take_best(group_keys, rule.groups, rule.kept_groups);
  __syncwarp();
  for (int expert = lane_index(); expert < rule.experts; expert += kWarpThreads) {
    if (group_keys[expert / size] != kStruck) keys[expert] = kStruck;
  }
}

// `logit(expert)` is finite, here and below.
template <typename Logit>
__device__ void route_by_any_rule(const RouteCall& call, int token, const Logit& logit, RouteMemory& memory) {
  const RouteSpec& rule = call.rule;
  float* keys = memory.keys;
  const auto for_each_expert = [&](const auto& visit) {
#pragma unroll 4
    for (int expert = lane_index(); expert < rule.experts; expert += kWarpThreads) visit(expert);
  };
  for_each_expert([&](int expert) { keys[expert] = logit(expert); });
  const auto all_logits = [&](const auto& visit) { for_each_expert([&](int expert) { visit(keys[expert]); }); };
  const ScoreTotal all = call.needs_total() ? total_of(rule, all_logits) : ScoreTotal{};
  if (!call.ranks_logits()) for_each_expert([&](int expert) { keys[expert] = call.key(expert, keys[expert], all); });
  if (rule.groups != 0) keep_groups(rule, keys, memory.group_keys);

  const int expert = take_best(keys, rule.experts, rule.top_k);
  const bool has_choice = lane_index() < rule.top_k;
  const float own = logit(expert);
  const ScoreTotal chosen = total_of(rule, [&](const auto& visit) {
    if (has_choice) visit(own);
  });
  if (has_choice) call.store(token, lane_index(), expert, rule.weight(own, all, chosen));
}

inline constexpr int kHeldKeys = 8;  // By each lane.

// The same bits from a tenth of the instructions, each of which a decode step waits for.
template <typename Logit>
__device__ __forceinline__ void route_by_logits(const RouteCall& call, int token, const Logit& logit) {
  const RouteSpec& rule = call.rule;
  const int lane = lane_index();
  uint32_t ranks[kHeldKeys];
#pragma unroll
  for (int i = 0; i < kHeldKeys; ++i) {
    const uint32_t rank = rank_of(logit(min_of(i * kWarpThreads + lane, rule.experts - 1)));
    ranks[i] = i * kWarpThreads + lane < rule.experts ? rank : 0;
  }
  Candidate taken;
#pragma unroll 1
  for (int choice = 0; choice < rule.top_k; ++choice) {
    uint32_t own = 0;
    int own_id = 0;
#pragma unroll
    for (int i = 0; i < kHeldKeys; ++i) {
      own_id = ranks[i] > own ? i * kWarpThreads + lane : own_id;
      own = max(own, ranks[i]);
    }
    const uint32_t best = warp_max(own);
    const auto id = static_cast<int>(~warp_max(own == best ? ~static_cast<uint32_t>(own_id) : 0));
    if (choice == lane) taken = {of_rank(best), id};
#pragma unroll
    for (int i = 0; i < kHeldKeys; ++i) ranks[i] = i * kWarpThreads + lane == id ? 0 : ranks[i];
  }
  const bool has_choice = lane < rule.top_k;
  ScoreTotal chosen{.largest = __shfl_sync(kWholeWarp, taken.key, 0)};
  chosen.sum = warp_sum(has_choice ? rule.term(taken.key, chosen.largest) : 0);
  if (has_choice) call.store(token, lane, taken.id, rule.weight(taken.key, {}, chosen));
}

template <typename Logit>
__device__ __forceinline__ void route_token(const RouteCall& call, int token, const Logit& logit, RouteMemory& memory) {
  if (call.ranks_logits() && !call.needs_total() && call.rule.experts <= kHeldKeys * kWarpThreads) {
    route_by_logits(call, token, logit);
  } else {
    route_by_any_rule(call, token, logit, memory);
  }
}

}  // namespace tw::gpu
