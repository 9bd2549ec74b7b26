// Launches the kernels that bring rows of an operand into its area of the workspace.
#pragma once

#include "cuda/gemm/shared/gemm.h"
#include "cuda/ops/linear/staging.h"
#include "cuda/ops/linear/staging_area.h"

namespace tw::gpu {

struct StagingJob {
  RowSource source;
  RowScales given;  // Of the source's rows.
  int rows = 0;
  int batches = 1;
  void* workspace = nullptr;
  void* stream = nullptr;
  bool overlap = false;
};

// The area of an x that these kernels multiply in `compute`, with no room yet.
StagingArea x_area_for(const GpuDevice& device, const GemmFamily& kernels, ComputeType compute);

// All calls are made inside the device's context.
class Stager {
 public:
  // With `normalizes`, every job has a norm. Else none has.
  Stager(const GpuDevice& device, ComputeType compute, bool normalizes = false);

  // Where the job's rows will be.
  static Operand place(const StagingArea& area, const StagingJob& job);
  // Returns that place too.
  Operand stage(const StagingArea& area, const StagingJob& job) const;  // NOLINT(modernize-use-nodiscard)

 private:
  Kernel kernel_;
  Kernel plain_kernel_;  // Only for quantizing.
};

}  // namespace tw::gpu
