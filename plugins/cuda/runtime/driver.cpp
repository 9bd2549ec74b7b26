#include "cuda/runtime/driver.h"

#include <algorithm>
#include <string_view>

#include "common/util/error.h"
#include "cuda/runtime/driver_version.h"

namespace tw::gpu {
namespace {

// The functions have the header's signatures from CUDA 12.0 up to this. A driver refuses a version above its own.
constexpr int kInterfaceVersion = 12040;
// Null before CUDA 12.4, which brought green contexts.
constexpr std::string_view kOptionalFunction = "cuStreamGetGreenCtx";

template <typename Function>
void fetch(Function& function, const char* name) {
  void* address = nullptr;
  const int version = std::min(kInterfaceVersion, driver_version());
  const cudaError_t result = cudaGetDriverEntryPointByVersion(name, &address, version, cudaEnableLegacyStream);
  if (result != cudaSuccess) fail(TW_ERROR_NO_DEVICE, "cannot use the NVIDIA driver: ", cudaGetErrorString(result));
  if (address == nullptr && name != kOptionalFunction)
    fail(TW_ERROR_NO_DEVICE, "the NVIDIA driver lacks ", name, "; install a newer one");
  function = reinterpret_cast<Function>(address);
}

Driver fetch_all() {
  Driver functions{};
#define TW_FETCH(name) fetch(functions.name, #name);
  TW_DRIVER_FUNCTIONS(TW_FETCH)
#undef TW_FETCH
  return functions;
}

}  // namespace

const Driver& driver() {
  static const Driver functions = fetch_all();
  return functions;
}

void check(CUresult result, const char* action) {
  if (result == CUDA_SUCCESS) return;
  const char* reason = nullptr;
  driver().cuGetErrorString(result, &reason);
  fail(result == CUDA_ERROR_OUT_OF_MEMORY ? TW_ERROR_OUT_OF_MEMORY : TW_ERROR_DEVICE, "cannot ", action, ": ",
       reason != nullptr ? reason : "unknown", " (CUDA error ", static_cast<int>(result), ")");
}

ContextScope::ContextScope(CUcontext context) {
  const Driver& cuda = driver();
  CUcontext current = nullptr;
  check(cuda.cuCtxGetCurrent(&current), "read the current context");
  if (current == context) return;
  check(cuda.cuCtxPushCurrent(context), "enter the device's context");
  pop_ = cuda.cuCtxPopCurrent;
}

ContextScope::~ContextScope() {
  CUcontext popped = nullptr;
  if (pop_ != nullptr) pop_(&popped);
}

}  // namespace tw::gpu
