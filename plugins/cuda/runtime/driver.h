// The driver API, fetched at run time so that a plugin loads where there is no driver.
#pragma once

#include <cuda.h>

namespace tw::gpu {

// clang-format off
#define TW_DRIVER_FUNCTIONS(X)                                                                                       \
  X(cuGetErrorString) X(cuDeviceGet) X(cuDeviceGetAttribute) X(cuDevicePrimaryCtxRetain) X(cuCtxGetCurrent)         \
  X(cuCtxPushCurrent) X(cuCtxPopCurrent) X(cuMemAlloc) X(cuMemFree) X(cuMemcpyAsync) X(cuStreamCreate)              \
  X(cuStreamSynchronize) X(cuStreamDestroy) X(cuStreamIsCapturing) X(cuStreamBeginCapture) X(cuStreamEndCapture)    \
  X(cuGraphInstantiateWithFlags) X(cuGraphLaunch) X(cuGraphDestroy) X(cuGraphExecDestroy) X(cuKernelGetFunction)    \
  X(cuKernelSetAttribute) X(cuLaunchKernelEx) X(cuOccupancyMaxActiveClusters) X(cuTensorMapEncodeTiled)   \
  X(cuOccupancyMaxPotentialClusterSize) X(cuStreamGetGreenCtx) X(cuThreadExchangeStreamCaptureMode)                 \
  X(cuMemHostAlloc) X(cuMemFreeHost) X(cuMemsetD8Async) X(cuMemsetD16Async) X(cuMemsetD32Async) X(cuEventCreate)    \
  X(cuEventRecord) X(cuEventQuery) X(cuEventSynchronize) X(cuEventElapsedTime) X(cuEventDestroy)                    \
  X(cuStreamWaitEvent)
// clang-format on

struct Driver {
#define TW_DECLARE(name) decltype(&::name) name;  // NOLINT(bugprone-macro-parentheses)
  TW_DRIVER_FUNCTIONS(TW_DECLARE)
#undef TW_DECLARE
};

const Driver& driver();

// Throws unless `result` is success. `action` completes "cannot ...".
void check(CUresult result, const char* action);

// Makes a context current, unless it is already, and puts the caller's back.
class ContextScope {
 public:
  explicit ContextScope(CUcontext context);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

 private:
  decltype(&::cuCtxPopCurrent) pop_ = nullptr;  // Null if nothing was pushed.
};

}  // namespace tw::gpu
