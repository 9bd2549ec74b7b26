// Routing with the product that makes its logits.
#pragma once

#include <memory>

#include "common/interface/plugin.h"
#include "common/ops/linear.h"
#include "common/ops/route.h"

namespace tw {

struct RouterSpec {
  LinearSpec product;  // With a dense weight.
  RouteSpec rule;
};

// Of at least one token.
struct RouterCall {
  Matrix x;
  Matrix router;
  Matrix bias;      // One row, if it has data.
  RouteCall route;  // Its logits are FP32, and are written first.
  int32_t columns = 0;
  void* workspace = nullptr;
  void* stream = nullptr;
  bool overlap = false;
};

// One step after the other, by a plugin's own two plans.
class RouterPlan : public PlanOf<RouterCall> {
 public:
  RouterPlan(std::unique_ptr<PlanOf<LinearCall>> product, std::unique_ptr<PlanOf<RouteCall>> routing)
      : product_(std::move(product)), routing_(std::move(routing)) {}

  [[nodiscard]] uint64_t workspace_size() const noexcept override { return product_->workspace_size(); }

  tw_status describe(int32_t m, int64_t rank, tw_kernel_info* info, tw_error* error) const noexcept override {
    return product_->describe(m, rank, info, error);
  }

  tw_status run(const RouterCall& call, tw_error* error) const noexcept override {
    RouteCall route = call.route;
    const int32_t experts = route.rule.experts;
    const tw_status status =
        product_->run({.x = call.x,
                       .weight = WeightLayout::of_dense(experts, call.columns, call.router.type),
                       .dense = call.router,
                       .epilogue = {.y = route.logits, .rows = route.tokens, .columns = experts, .bias = call.bias},
                       .workspace = call.workspace,
                       .stream = call.stream,
                       .overlap = call.overlap},
                      error);
    route.stream = call.stream;
    route.overlap = true;  // It reads nothing early.
    return status == TW_OK ? routing_->run(route, error) : status;
  }

 private:
  std::unique_ptr<PlanOf<LinearCall>> product_;
  std::unique_ptr<PlanOf<RouteCall>> routing_;
};

}  // namespace tw
