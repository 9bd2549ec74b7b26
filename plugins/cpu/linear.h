#pragma once

#include <memory>

#include "common/plugin.h"
#include "common/thread_pool.h"

namespace tw::cpu {

std::unique_ptr<LinearPlan> make_linear_plan(const LinearSpec& spec, ThreadPool& pool);

}  // namespace tw::cpu
