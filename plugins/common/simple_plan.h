// The plan of an operation that has one kernel and needs no workspace.
#pragma once

#include <memory>
#include <utility>

#include "common/error.h"
#include "common/plugin.h"

namespace tw {

template <typename Call, typename Run>
class SimplePlan final : public PlanOf<Call> {
 public:
  SimplePlan(const char* name, Run run) : name_(name), run_(std::move(run)) {}

  [[nodiscard]] uint64_t workspace_size() const noexcept override { return 0; }

  tw_status describe(int32_t /*m*/, int64_t rank, tw_kernel_info* info, tw_error* /*error*/) const noexcept override {
    info->family = TW_FAMILY_STANDARD;
    info->candidates = 1;
    if (rank == 0) copy_text(info->name, name_);
    return TW_OK;
  }

  tw_status run(const Call& call, tw_error* error) const noexcept override { return run_(call, error); }

 private:
  const char* name_;
  Run run_;
};

// `run(call, error)` throws nothing.
template <typename Call, typename Run>
PlanOf<Call>* new_simple_plan(const char* name, Run run) {
  return std::make_unique<SimplePlan<Call, Run>>(name, std::move(run)).release();
}

}  // namespace tw
