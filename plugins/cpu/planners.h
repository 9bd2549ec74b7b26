// The CPU's side of the table of operations. Each operation's source file defines its `make_plan`.
#pragma once

#include <memory>

#include "common/interface/simple_plan.h"
#include "common/util/thread_pool.h"

namespace tw::cpu {

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define TW_DECLARE(Spec, Call) std::unique_ptr<PlanOf<Call>> make_plan(const Spec& spec, ThreadPool& pool);
TW_OPERATIONS(TW_DECLARE)
#undef TW_DECLARE

// The `make_plan` of the spec's type, with runs that their stream may capture.
std::unique_ptr<Plan> plan_on_streams(OperationId operation, const void* spec, const std::shared_ptr<ThreadPool>& pool);

inline void expect_standard_family(int32_t family) {
  if (family != TW_FAMILY_DEFAULT && family != TW_FAMILY_STANDARD) {
    unsupported("attrs.family asks for tensor cores, but the cpu plugin has none; use TW_FAMILY_STANDARD");
  }
}

// The plan of an operation that is one function.
template <typename Call>
std::unique_ptr<PlanOf<Call>> plan_function(const char* name, void (*run)(const Call&, ThreadPool&), ThreadPool& pool,
                                            uint64_t workspace_size = 0) {
  const auto guarded_run = [run, &pool](const Call& call, tw_error* error) {
    return guarded(error, [&] { run(call, pool); });
  };
  return make_simple_plan<Call>(name, guarded_run, workspace_size);
}

}  // namespace tw::cpu
