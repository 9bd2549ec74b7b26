// The plan of an operation that has no kernels to choose among.
#pragma once

#include <memory>
#include <utility>

#include "common/interface/plugin.h"
#include "common/util/error.h"

namespace tw {

template <typename Call, typename Run>
class SimplePlan final : public PlanOf<Call> {
 public:
  SimplePlan(const char* name, Run run, uint64_t workspace_size)
      : name_(name), run_(std::move(run)), workspace_size_(workspace_size) {}

  [[nodiscard]] uint64_t workspace_size() const noexcept override { return workspace_size_; }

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
  uint64_t workspace_size_;
};

// `run(call, error)` throws nothing.
template <typename Call, typename Run>
std::unique_ptr<PlanOf<Call>> make_simple_plan(const char* name, Run run, uint64_t workspace_size) {
  return std::make_unique<SimplePlan<Call, Run>>(name, std::move(run), workspace_size);
}

}  // namespace tw
