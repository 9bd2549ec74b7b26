// Routing with the product that makes its logits.
#include "support/guarded_plan.h"
#include "support/operand.h"
#include "support/route_case.h"

namespace test {
namespace {

struct Product {
  int64_t k = 256;
  Type x_type = Type::kBf16;
  Type router_type = x_type;
  bool biased = false;
  bool odd = false;
};

struct Router {
  Router(const RouteProblem& problem, const Product& given) : route(problem), p(given) {
    router.values = random_dense(route.p.experts, p.k, p.router_type, 1.5 / std::sqrt(p.k));
    // So that neither way of multiplying rounds it.
    for (double& value : router.values.values) value = rounded(rounded(value, p.x_type), p.router_type);
    router.write(router.values);
    route.logits.poison();
  }

  [[nodiscard]] tw_route_tensors with_product() const {
    tw_route_tensors all = route.tensors;
    all.x = x.tensor();
    all.router = router.tensor();
    all.router_bias = p.biased ? bias.tensor() : nullptr;
    return all;
  }

  // The choice is held against the logits that were written, since their last bits may decide it.
  Dense check() {
    Dense wanted = multiply(x.values, router.values);
    for (int64_t i = 0; p.biased && i < std::ssize(wanted.values); ++i)
      wanted.values[i] += bias.values.values[i % wanted.columns];
    route.logit_values = route.logits.read();
    for (size_t i = 0; i < wanted.values.size(); ++i)
      REQUIRE(std::abs(route.logit_values.values[i] - wanted.values[i]) < 2e-4);
    route.check();
    route.logits.poison();
    return route.logit_values;
  }
  Dense run() { return plan.run(tensors), check(); }

  Route route;
  Product p;
  Operand x{p.x_type, {route.p.tokens, p.k}, any_placement(p.odd)};
  Operand router{p.router_type, {route.p.experts, p.k}, any_placement(p.odd)};
  Operand bias{kTypes[random_between(0, 2)], {route.p.experts}, any_placement(p.odd)};
  tw_route_tensors tensors = with_product();
  GuardedPlan<tw_route_tensors> plan{tw_route_plan, tw_route_run, route.p.attrs, tensors};
};

void check_any_router() {
  // Many experts, or a short x, would leave too many tokens with scores that FP32 could swap.
  const bool by_scores = coin();
  RouteProblem problem = any_route_problem(by_scores ? 128 : 1024, by_scores);
  problem.type = Type::kF32;
  if (coin()) problem.tokens = any_count(std::min<int64_t>(problem.tokens, 16));
  if (one_in(4)) problem.attrs.flags |= TW_ROUTE_BATCH_INVARIANT;
  const int64_t k = std::clamp<int64_t>(any_extent(12), by_scores ? 64 : 1, (1 << 18) / problem.experts);
  const Type type = any_type();
  Router(problem, {k, type, one_of({type, any_type()}), coin(), one_in(3)}).run();
}

TEST_SUITE("router") {
  TEST_CASE("a random router matches FP64") { for_random_cases(check_any_router, 2); }

  TEST_CASE("a router's product, for few tokens and many") {
    for (const int64_t tokens : {0, 1, 16, 17, 200}) {
      for (const Type type : kTypes) Router({.tokens = tokens}, {.x_type = type, .biased = tokens % 2 != 0}).run();
    }
  }

  TEST_CASE("routers of any size, type and strides") {
    for (const auto& [experts, k] : {std::pair{4, 8}, {32, 2880}, {128, 2048}, {1024, 56}, {130, 4104}, {9, 333}})
      Router({.tokens = 3, .experts = experts}, {.k = k, .x_type = kHalfTypes[experts % 3 % 2], .biased = true}).run();
    for (const Placement& at : kOddPlacements) {
      const tw_route_attrs attrs{.scoring = TW_SCORING_SIGMOID, .groups = 8, .kept_groups = 3};
      Router({.tokens = 2, .attrs = attrs, .biased = true, .at = at}, {.biased = true}).run();
      Router({.tokens = 2}, {.router_type = kTypes[random_between(0, 2)], .biased = true, .odd = true}).run();
    }
  }

  TEST_CASE("a graph serves a new x, and batch invariance holds") {
    Router few({.tokens = 2}, {});
    const auto replay = recorded([&] { few.plan.enqueue(few.tensors, TW_LAUNCH_OVERLAP); });
    for (int round = 0; round < 2; ++round) {
      few.x.write(few.x.values = random_dense(2, few.p.k, few.p.x_type));
      replay();
      few.check();
    }
    Router many({.tokens = 100, .attrs = {.flags = TW_ROUTE_BATCH_INVARIANT}}, {});
    const Dense all = many.run();
    few.router.write(few.router.values = many.router.values);
    few.x.write(few.x.values = many.x.values.slice(40, 2, 0, few.p.k));
    many.plan.run(few.tensors);
    CHECK((few.check() == all.slice(40, 2, 0, 64)));
  }

  TEST_CASE("bad input writes nothing") {
    check_refused(TW_ERROR_INVALID, "since the router writes them", [] { Router({.type = Type::kF16}, {}).run(); });
    const Router own({.tokens = 4}, {.biased = true});
    const Router narrow({.tokens = 4}, {.k = 128});
    const Router more({.tokens = 5}, {});
    const auto refused = [&](const char* words, const auto& spoil) {
      tw_route_tensors tensors = own.tensors;
      spoil(tensors);
      check_refused(TW_ERROR_INVALID, words, [&] { own.plan.run(tensors); });
      for (const Array* output : {&own.route.logits, &own.route.ids, &own.route.weights}) CHECK(output->untouched());
    };
    refused("x is NULL", [](auto& t) { t.x = nullptr; });
    refused("router is NULL, but x is set", [](auto& t) { t.router = nullptr; });
    refused("router is none", [&](auto& t) { t = own.route.tensors; });
    refused("x has shape [4, 128]", [&](auto& t) { t.x = narrow.x.tensor(); });
    refused("the plan's is bfloat16 with K = 256", [&](auto& t) { t = narrow.tensors; });
    refused("max_m is 4", [&](auto& t) { t = more.tensors; });
    const tilewright::Tensor inside(own.route.logits.data(), backend().device, tilewright::kFloat32, {64});
    refused("logits overlaps router_bias", [&](auto& t) { t.router_bias = inside.get(); });
    check_refused(TW_ERROR_INVALID, "the plan's is none",
                  [&] { tilewright::call(tw_route_run, own.route.plan.get(), &own.tensors, &own.route.launch); });
  }
}

}  // namespace
}  // namespace test
