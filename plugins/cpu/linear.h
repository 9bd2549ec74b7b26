#pragma once

#include <memory>

#include "common/interface/plugin.h"
#include "common/util/thread_pool.h"

namespace tw::cpu {

std::unique_ptr<LinearPlan> make_linear_plan(const LinearSpec& spec, ThreadPool& pool);

}  // namespace tw::cpu
