// Routing, against FP64.
#include <algorithm>

#include "support/route_case.h"

namespace test {
namespace {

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

void check_any_route() {
  Route route(any_route_problem(1024, !one_in(4)));
  const RouteProblem& p = route.p;
  // Among many experts, too many tokens would have keys that FP32 could swap.
  for (int64_t token = 0; token < p.tokens; ++token) {
    std::vector<double> row = route.logit_values.slice(token, 1, 0, p.experts).values;
    while (!Choice(p, row, route.bias_values).is_clear) row = random_dense(1, p.experts, p.type, 1.5).values;
    std::ranges::copy(row, &route.logit_values(token, 0));
  }
  route.logits.write(route.logit_values);
  route.run();
}

TEST_SUITE("route") {
  TEST_CASE("a random routing matches FP64") { for_random_cases(check_any_route); }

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
    refused("choice_bias has shape [32]", [&](auto& t) { t.choice_bias = other.bias.tensor(); });
    const tilewright::Tensor inside(route.logits.data(), backend().device, tilewright::kFloat32, {20, 4});
    refused("weights overlaps logits", [&](auto& t) { t.weights = inside.get(); });
  }
}

}  // namespace
}  // namespace test
