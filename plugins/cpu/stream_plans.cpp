// Makes every operation's plan one that a graph can capture. That copies its call, so each is defined here.
#include "common/ops/argmax.h"
#include "common/ops/attention.h"
#include "common/ops/causal_conv.h"
#include "common/ops/delta_rule.h"
#include "common/ops/epilogue_alone.h"
#include "common/ops/epilogue_backward.h"
#include "common/ops/gather.h"
#include "common/ops/kv_write.h"
#include "common/ops/linear.h"
#include "common/ops/moe.h"
#include "common/ops/rms_norm.h"
#include "common/ops/rotary.h"
#include "common/ops/rotary_write.h"
#include "common/ops/router.h"
#include "common/ops/sample.h"
#include "common/ops/strided_copy.h"
#include "common/ops/transpose_weight.h"
#include "cpu/planners.h"
#include "cpu/streams.h"

namespace tw::cpu {
namespace {

// A graph shares the plan and the threads, and so may outlive both.
template <typename Call>
class StreamPlan final : public PlanOf<Call> {
 public:
  StreamPlan(std::unique_ptr<PlanOf<Call>> plan, std::shared_ptr<ThreadPool> pool)
      : pool_(std::move(pool)), plan_(std::move(plan)) {}

  [[nodiscard]] uint64_t workspace_size() const noexcept override { return plan_->workspace_size(); }
  tw_status describe(int32_t m, int64_t rank, tw_kernel_info* info, tw_error* error) const noexcept override {
    return plan_->describe(m, rank, info, error);
  }
  tw_status run(const Call& call, tw_error* error) const noexcept override {
    return enqueue(call.stream, error,
                   [pool = pool_, plan = plan_, call](tw_error* inner) { return plan->run(call, inner); });
  }

 private:
  std::shared_ptr<ThreadPool> pool_;
  std::shared_ptr<const PlanOf<Call>> plan_;
};

}  // namespace

std::unique_ptr<Plan> plan_on_streams(OperationId operation, const void* spec,
                                      const std::shared_ptr<ThreadPool>& pool) {
  std::unique_ptr<Plan> plan;
  visit_spec(operation, spec, [&]<typename Spec>(const Spec& own) {
    plan = std::make_unique<StreamPlan<typename OperationOf<Spec>::CallType>>(make_plan(own, *pool), pool);
  });
  return plan;
}

}  // namespace tw::cpu
