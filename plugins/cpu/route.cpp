// Routing. A task takes a few tokens.
#include <algorithm>
#include <span>

#include "common/ops/router.h"
#include "cpu/planners.h"

namespace tw::cpu {
namespace {

constexpr int kTaskTokens = 8;

ScoreTotal total_of(const RouteSpec& rule, std::span<const float> logits) {
  ScoreTotal total{std::ranges::max(logits)};
  for (const float logit : logits) total.sum += rule.term(logit, total.largest);
  return total;
}

// Moves the best `count` to the front, in order.
void rank(std::span<Candidate> candidates, int count) {
  std::ranges::partial_sort(candidates, candidates.begin() + count, &Candidate::beats);
}

// Returns the experts of the best groups, which it moves to the front.
std::span<Candidate> keep_groups(const RouteSpec& rule, std::span<Candidate> experts) {
  const size_t size = rule.experts / rule.groups;
  Candidate storage[kMaxExperts];
  const std::span groups(storage, rule.groups);
  for (int group = 0; group < rule.groups; ++group) {
    GroupKeys keys;
    for (const Candidate& expert : experts.subspan(group * size, size)) keys.add(expert.key);
    groups[group] = {rule.group_key(keys), group};
  }
  rank(groups, rule.kept_groups);
  const std::span kept = groups.first(rule.kept_groups);
  std::ranges::sort(kept, {}, &Candidate::id);  // So that none is overwritten before it has moved.
  for (size_t i = 0; i < kept.size() * size; ++i) experts[i] = experts[kept[i / size].id * size + i % size];
  return experts.first(kept.size() * size);
}

void route_token(const RouteCall& call, int64_t token) {
  const RouteSpec& rule = call.rule;
  float logits[kMaxExperts];
  for (int expert = 0; expert < rule.experts; ++expert) logits[expert] = call.logit(token, expert);
  const ScoreTotal all = call.needs_total() ? total_of(rule, std::span(logits, rule.experts)) : ScoreTotal{};

  Candidate storage[kMaxExperts];
  std::span experts(storage, rule.experts);
  for (int expert = 0; expert < rule.experts; ++expert)
    experts[expert] = {call.key(expert, logits[expert], all), expert};
  if (rule.groups != 0) experts = keep_groups(rule, experts);
  rank(experts, rule.top_k);

  float chosen[kMaxTopK] = {};
  for (int choice = 0; choice < rule.top_k; ++choice) chosen[choice] = logits[experts[choice].id];
  const ScoreTotal total = total_of(rule, std::span(chosen, rule.top_k));
  for (int choice = 0; choice < rule.top_k; ++choice)
    call.store(token, choice, experts[choice].id, rule.weight(chosen[choice], all, total));
}

void run_route(const RouteCall& call, ThreadPool& pool) {
  pool.for_each(ceil_div(call.tokens, kTaskTokens), [&](int64_t task) {
    const int64_t end = std::min<int64_t>(call.tokens, (task + 1) * kTaskTokens);
    for (int64_t token = task * kTaskTokens; token < end; ++token) route_token(call, token);
  });
}

}  // namespace

std::unique_ptr<PlanOf<RouteCall>> make_plan(const RouteSpec& /*spec*/, ThreadPool& pool) {
  return plan_function("route", run_route, pool);
}

std::unique_ptr<PlanOf<RouterCall>> make_plan(const RouterSpec& spec, ThreadPool& pool) {
  return std::make_unique<RouterPlan>(make_plan(spec.product, pool), make_plan(spec.rule, pool));
}

}  // namespace tw::cpu
