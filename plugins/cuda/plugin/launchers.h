// The operations that have no kernels to choose among. A launcher loads its kernels when it is made, and enqueues a
// call whose `overlap` the architecture can honour. Both happen inside the device's context.
#pragma once

#include "cuda/runtime/kernel.h"

namespace tw::gpu {

class QuantizeRowsLauncher {
 public:
  explicit QuantizeRowsLauncher(const GpuDevice& device);
  void operator()(const QuantizeRowsCall& call) const;

 private:
  KernelSet kernels_;
};

class EpilogueLauncher {
 public:
  explicit EpilogueLauncher(const GpuDevice& device);
  void operator()(const EpilogueCall& call) const;

 private:
  KernelSet kernels_;
};

class BackwardLauncher {
 public:
  explicit BackwardLauncher(const GpuDevice& device);
  static uint64_t workspace_size(int32_t summed_columns);
  void operator()(const EpilogueBackwardCall& call) const;

 private:
  void by_rows(const EpilogueBackwardCall& call) const;
  void by_columns(const EpilogueBackwardCall& call) const;

  KernelSet kernels_;
};

class CopyLauncher {
 public:
  explicit CopyLauncher(const GpuDevice& device);
  void operator()(const CopyCall& call) const;

 private:
  KernelSet kernels_;
};

class KvWriteLauncher {
 public:
  explicit KvWriteLauncher(const GpuDevice& device);
  void operator()(const KvWriteCall& call) const;

 private:
  KernelSet kernels_;
};

class GlueLauncher {
 public:
  explicit GlueLauncher(const GpuDevice& device);
  void operator()(const RmsNormCall& call) const;
  void operator()(const RotaryCall& call) const;
  void operator()(const ArgmaxCall& call) const;

 private:
  KernelSet kernels_;
};

}  // namespace tw::gpu
