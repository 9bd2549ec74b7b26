// Routing, against FP64.
#include <algorithm>
#include <cfloat>
#include <numeric>

#include "support/array.h"
#include "support/reference.h"

namespace test {
namespace {

double finite(double value) { return std::isnan(value) ? -FLT_MAX : std::clamp<double>(value, -FLT_MAX, FLT_MAX); }

// The largest first, and the lower index among equals.
std::vector<int64_t> ranking(const std::vector<double>& keys) {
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

// One token's choice.
struct Choice {
  Choice(const RouteProblem& p, std::vector<double> logits, const Dense& bias) {
    std::ranges::transform(logits, logits.begin(), finite);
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
      keys[id] = finite(score(id) + (p.biased ? bias(0, id) : 0));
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
                                                                                       : finite(own[0] + own[1]));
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
                                                      .bias = p.biased ? bias.tensor() : nullptr});
  tilewright::Plan plan = tilewright::plan(tw_route_plan, context(), sized(p.attrs), tensors);
  uint64_t workspace_size = tilewright::info(plan.get()).workspace_size;
  Array workspace{tilewright::kUint8, {static_cast<int64_t>(workspace_size)}, {.offset = 1}};
  tw_launch launch =
      sized<tw_launch>({.stream = stream(), .workspace = workspace.data(), .workspace_size = workspace_size});
};

// Every scoring, with and without normalising, a bias and groups.
void for_each_rule(const std::function<void(RouteProblem)>& visit) {
  for (int64_t bits = 0; bits < 16; ++bits) {
    CAPTURE(bits);
    const int64_t grouped = bits / 8;
    visit({.attrs = {.flags = static_cast<uint32_t>(bits % 2),
                     .scoring = bits / 2 % 2,
                     .groups = 8 * grouped,
                     .kept_groups = 3 * grouped},
           .biased = bits / 4 % 2 != 0});
  }
}

TEST_SUITE("route") {
  TEST_CASE("every rule, in any types and strides") {
    for_each_rule([](RouteProblem p) {
      for (const Placement& at : kOddPlacements) {
        p.type = kTypes[random_between(0, 2)];
        p.weight_type = kTypes[random_between(0, 2)];
        p.id_type = random_between(0, 1) == 0 ? tilewright::kInt32 : tilewright::kInt64;
        p.attrs.scale = random_between(0, 1) == 0 ? 0 : 2.5;
        p.at = at;
        Route(p).run();
      }
    });
  }

  TEST_CASE("0 to 4096 tokens, 1 to 1024 experts, and groups of any size") {
    for (const int64_t tokens : {0, 1, 7, 4096}) Route({.tokens = tokens, .experts = 32, .top_k = 8}).run();
    for (const int64_t experts : {1, 2, 15, 16, 33, 60, 384, 1023, 1024}) {
      for (const int64_t top_k : {int64_t{1}, std::min<int64_t>(experts, 16)})
        Route({.experts = experts, .top_k = top_k, .biased = top_k == 1, .type = Type::kBf16}).run();
    }
    for (const uint32_t flags : {0U, uint32_t{TW_ROUTE_GROUPS_BY_BEST}}) {
      for (const auto& [groups, kept] : {std::pair{1, 1}, {5, 5}, {8, 4}, {60, 4}, {120, 8}}) {
        const tw_route_attrs attrs{
            .flags = flags, .scoring = TW_SCORING_SIGMOID, .groups = groups, .kept_groups = kept};
        Route({.experts = 120, .top_k = 8, .attrs = attrs, .biased = true}).run();
      }
    }
  }

  TEST_CASE("ties go to the lower id, and the lower group") {
    for_each_rule([](const RouteProblem& p) {
      Route route(p);
      route.bias.write(route.bias_values = Dense(1, p.experts));
      Dense values(p.tokens, p.experts);
      std::generate(values.values.begin() + p.experts, values.values.end(),
                    [] { return std::array{-0.0, 0.0, 0.0, -1.0, -1.0, -1.0, -1.0, 2.0}.at(random_between(0, 7)); });
      route.set_logits(values);
      CHECK(route.run().slice(0, 1, 0, 4).values == std::vector<double>{0, 1, 2, 3});
    });
  }

  TEST_CASE("logits and biases that are not finite") {
    for_each_rule([](RouteProblem p) {
      p.type = kTypes[random_between(0, 2)];
      Route route(p);
      const std::array<double, 3> odd{NAN, HUGE_VAL, -HUGE_VAL};
      Dense values = route.logit_values;
      for (int64_t token = 0; token < p.tokens; ++token) {
        for (int64_t id = 0; id < p.experts; ++id) {
          if (token < 3 || random_between(0, token) == 0) values(token, id) = odd.at(token % 3);
        }
      }
      route.set_logits(values);
      route.run();
      route.bias_values(0, 1) = NAN;
      route.bias_values(0, 9) = route.bias_values(0, 40) = HUGE_VAL;
      route.bias.write(route.bias_values);
      route.run();
    });
  }

  TEST_CASE("a graph serves new logits, and a token's bits do not depend on the others") {
    Route many({.tokens = 300, .attrs = {.flags = TW_ROUTE_UNNORMALIZED}, .biased = true});
    Route one({.tokens = 1, .attrs = many.p.attrs, .biased = true});
    one.bias.write(one.bias_values = many.bias_values);
    many.launch.flags = TW_LAUNCH_OVERLAP;
    const auto replay = recorded([&] { many.enqueue(); });
    for (const int64_t token : {0, 131, 299}) {
      many.draw_logits();
      replay();
      const Dense all = many.check();
      one.set_logits(many.logit_values.slice(token, 1, 0, 64));
      CHECK((one.run() == all.slice(token, 1, 0, 4).above(all.slice(300 + token, 1, 0, 4))));
    }
  }

  TEST_CASE("bad input writes nothing") {
    const auto refused_plan = [](tw_status status, const char* words, const RouteProblem& p) {
      check_refused(status, words, [&] { static_cast<void>(Route(p)); });
    };
    refused_plan(TW_ERROR_UNSUPPORTED, "E of logits is 1025", {.experts = 1025});
    refused_plan(TW_ERROR_UNSUPPORTED, "k of ids is 17", {.top_k = 17});
    refused_plan(TW_ERROR_UNSUPPORTED, "attrs.scoring is 2", {.attrs = {.scoring = 2}});
    refused_plan(TW_ERROR_INVALID, "only 3 experts", {.experts = 3});
    refused_plan(TW_ERROR_INVALID, "a divisor of E = 64", {.attrs = {.groups = 5, .kept_groups = 1}});
    refused_plan(TW_ERROR_INVALID, "attrs.kept_groups is 0", {.attrs = {.groups = 4}});
    refused_plan(TW_ERROR_INVALID, "attrs.groups is 0", {.attrs = {.kept_groups = 1}});
    refused_plan(TW_ERROR_INVALID, "attrs.groups is 0", {.attrs = {.flags = TW_ROUTE_GROUPS_BY_BEST}});
    refused_plan(TW_ERROR_INVALID, "leaves 2 experts", {.attrs = {.groups = 32, .kept_groups = 1}});
    refused_plan(TW_ERROR_INVALID, "attrs.scale is nan", {.attrs = {.scale = NAN}});
    refused_plan(TW_ERROR_INVALID, "ids has type float32", {.id_type = tilewright::kFloat32});

    const Route route({.biased = true});
    const Route other({.experts = 32, .top_k = 2});
    const auto refused = [&](const char* words, const auto& spoil) {
      tw_route_tensors tensors = route.tensors;
      spoil(tensors);
      check_refused(TW_ERROR_INVALID, words,
                    [&] { tilewright::call(tw_route_run, route.plan.get(), &tensors, &route.launch); });
      for (const Array* output : {&route.ids, &route.weights, &other.ids, &other.weights}) CHECK(output->untouched());
    };
    refused("the plan is for E = 64", [&](auto& t) { t = other.tensors; });
    refused("the plan is for k = 4", [&](auto& t) { t.ids = other.ids.tensor(), t.weights = other.weights.tensor(); });
    refused("weights has shape [20, 2]", [&](auto& t) { t.weights = other.weights.tensor(); });
    refused("bias has shape [32]", [&](auto& t) { t.bias = other.bias.tensor(); });
    const tilewright::Tensor inside(route.logits.data(), backend().device, tilewright::kFloat32, {20, 4});
    refused("weights overlaps logits", [&](auto& t) { t.weights = inside.get(); });
  }
}

}  // namespace
}  // namespace test
