// The portable grouped GEMM kernel's parameter.
#pragma once

#include "cuda/gemm/portable/params.h"
#include "cuda/gemm/shared/grouped_work.h"

namespace tw::gpu {

struct GroupedPortableParams {
  GroupedWork work;
  PortableParams gemm;  // It has no epilogue.
};

}  // namespace tw::gpu
