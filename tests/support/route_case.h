// One routing problem on the device, and its FP64 result.
#pragma once

#include <algorithm>
#include <cfloat>
#include <numeric>

#include "support/operand.h"
#include "support/random_cases.h"
#include "support/reference.h"

namespace test {

inline double finite_logit(double value) {
  return std::isnan(value) ? -FLT_MAX : std::clamp<double>(value, -FLT_MAX, FLT_MAX);
}

// The largest first, and the lower index among equals.
inline std::vector<int64_t> ranking(const std::vector<double>& keys) {
  std::vector<int64_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t i) { return std::pair(-keys[i], i); });
  return order;
}

struct RouteProblem {
  int64_t tokens = 20;
  int64_t experts = 64;
  int64_t top_k = 4;
  tw_route_attrs attrs{};
  bool biased = false;
  Type type = Type::kF32;
  Type weight_type = Type::kF32;
  tw_dtype id_type = tilewright::kInt32;
  Placement at;
};

// Without `by_scores` it has no bias and no groups, so the logits alone decide the choice.
inline RouteProblem any_route_problem(int64_t most_experts, bool by_scores) {
  const bool is_grouped = by_scores && coin();
  const int64_t groups = is_grouped ? any_count(most_experts / 2) : 1;
  const int64_t kept = any_count(std::min<int64_t>(groups, 16));
  const int64_t size = any_count(most_experts / groups);
  RouteProblem p{.tokens = any_extent(7),
                 .experts = groups * size,
                 .top_k = random_between(1, std::min<int64_t>(kept * size, 16)),
                 .attrs = {.flags = coin() ? uint32_t{TW_ROUTE_UNNORMALIZED} : 0,
                           .scoring = one_of({TW_SCORING_SOFTMAX, TW_SCORING_SIGMOID}),
                           .groups = is_grouped ? groups : 0,
                           .kept_groups = is_grouped ? kept : 0,
                           .scale = one_of({0.0, random_real(0.5, 4)})},
                 .biased = by_scores && coin(),
                 .type = any_type(),
                 .weight_type = any_type(),
                 .id_type = one_of({tilewright::kInt32, tilewright::kInt64}),
                 .at = any_placement(coin())};
  if (is_grouped && coin()) p.attrs.flags |= TW_ROUTE_GROUPS_BY_BEST;
  if (one_in(4)) p.attrs.max_m = p.tokens + any_extent(9);
  // A bias may choose only experts whose scores are subnormal in FP16.
  if (p.biased && (p.attrs.flags & TW_ROUTE_UNNORMALIZED) != 0) p.weight_type = one_of({Type::kBf16, Type::kF32});
  return p;
}

// One token's choice.
struct Choice {
  Choice(const RouteProblem& p, std::vector<double> logits, const Dense& bias) {
    std::ranges::transform(logits, logits.begin(), finite_logit);
    const bool sigmoid = p.attrs.scoring == TW_SCORING_SIGMOID;
    const auto term = [&](double logit, double top) {
      return sigmoid ? 1 / (1 + std::exp(-logit)) : std::exp(logit - top);
    };
    const double top = std::ranges::max(logits);
    double total = 0;
    for (const double logit : logits) total += term(logit, top);
    const auto score = [&](int64_t id) { return term(logits[id], top) / (sigmoid ? 1 : total); };

    std::vector<double> keys = logits;
    is_exact_ = !p.biased && p.attrs.groups == 0;
    for (int64_t id = 0; !is_exact_ && id < p.experts; ++id)
      keys[id] = finite_logit(score(id) + (p.biased ? bias(0, id) : 0));
    if (p.attrs.groups != 0) drop_groups(p, keys);
    ids = best(keys, p.top_k);

    double chosen_top = -HUGE_VAL;
    for (const int64_t id : ids) chosen_top = std::max(chosen_top, logits[id]);
    double sum = 1e-20;
    for (const int64_t id : ids) sum += term(logits[id], chosen_top);
    const bool normalizes = (p.attrs.flags & TW_ROUTE_UNNORMALIZED) == 0;
    for (const int64_t id : ids)
      weights.push_back((p.attrs.scale != 0 ? p.attrs.scale : 1) *
                        (normalizes ? term(logits[id], chosen_top) / sum : score(id)));
  }

  std::vector<int64_t> ids;
  std::vector<double> weights;
  bool is_clear = true;  // No two keys that matter are so close that FP32 could swap them.

 private:
  std::vector<int64_t> best(const std::vector<double>& keys, int64_t count) {
    std::vector<int64_t> order = ranking(keys);
    for (int64_t i = 0; !is_exact_ && i < std::min(count, std::ssize(keys) - 1); ++i) {
      const double gap = keys[order[i]] - keys[order[i + 1]];
      if (gap != 0 && gap < 4e-6 * std::abs(keys[order[i]])) is_clear = false;
    }
    order.resize(count);
    return order;
  }

  void drop_groups(const RouteProblem& p, std::vector<double>& keys) {
    const int64_t size = p.experts / p.attrs.groups;
    std::vector<double> group_keys;
    for (auto first = keys.begin(); first != keys.end(); first += size) {
      std::vector own(first, first + size);
      std::ranges::sort(own, std::greater());
      group_keys.push_back(size == 1 || (p.attrs.flags & TW_ROUTE_GROUPS_BY_BEST) != 0 ? own[0]
                                                                                       : finite_logit(own[0] + own[1]));
    }
    const std::vector<int64_t> kept = best(group_keys, p.attrs.kept_groups);
    for (int64_t id = 0; id < p.experts; ++id) {
      if (std::ranges::count(kept, id / size) == 0) keys[id] = -HUGE_VAL;
    }
  }

  bool is_exact_;
};

struct Route {
  explicit Route(const RouteProblem& problem) : p(problem) {
    bias.write(bias_values);
    draw_logits();
  }

  void set_logits(const Dense& values) {
    logit_values = values;
    logits.write(values);
  }
  void draw_logits() { set_logits(random_dense(p.tokens, p.experts, p.type, 1.5)); }
  void enqueue() const { tilewright::call(tw_route_run, plan.get(), &tensors, &launch); }

  // Returns the ids above the weights.
  Dense check() {
    const Dense got_ids = ids.read();
    const Dense got = weights.read();
    Dense wanted_ids = got_ids;
    Dense wanted = got;
    int64_t unclear = 0;
    for (int64_t token = 0; token < p.tokens; ++token) {
      const Choice choice(p, logit_values.slice(token, 1, 0, p.experts).values, bias_values);
      unclear += choice.is_clear ? 0 : 1;
      for (int64_t j = 0; choice.is_clear && j < p.top_k; ++j) {
        wanted_ids(token, j) = static_cast<double>(choice.ids[j]);
        wanted(token, j) = choice.weights[j];
      }
    }
    CHECK(unclear <= 3 + p.tokens / 10);
    CHECK((got_ids == wanted_ids));
    check_close(got, wanted, std::array{1e-3, 6e-3, 1e-5}.at(static_cast<size_t>(p.weight_type)));
    ids.poison();
    weights.poison();
    return got_ids.above(got);
  }
  Dense run() { return enqueue(), check(); }

  RouteProblem p;
  Dense logit_values;
  Dense bias_values = random_dense(1, p.experts, p.type, 0.1);
  Array logits{dtype_of(p.type), {p.tokens, p.experts}, p.at};
  Array bias{dtype_of(p.type), {p.experts}, p.at};
  Array ids{p.id_type, {p.tokens, p.top_k}, p.at};
  Array weights{dtype_of(p.weight_type), {p.tokens, p.top_k}, p.at};
  tw_route_tensors tensors = sized<tw_route_tensors>({.logits = logits.tensor(),
                                                      .ids = ids.tensor(),
                                                      .weights = weights.tensor(),
                                                      .choice_bias = p.biased ? bias.tensor() : nullptr});
  tilewright::Plan plan = tilewright::plan(tw_route_plan, context(), sized(p.attrs), tensors);
  uint64_t workspace_size = tilewright::info(plan.get()).workspace_size;
  Array workspace{tilewright::kUint8, {static_cast<int64_t>(workspace_size)}, {.offset = 1}};
  tw_launch launch =
      sized<tw_launch>({.stream = stream(), .workspace = workspace.data(), .workspace_size = workspace_size});
};

}  // namespace test
