#include "cuda/runtime/driver.h"

#include <cuda_runtime_api.h>

#include "common/util/error.h"

namespace tw::gpu {
namespace {

// The version whose signatures these functions still have in the header.
constexpr unsigned kInterfaceVersion = 12040;

template <typename Function>
void fetch(Function& function, const char* name) {
  void* address = nullptr;
  const cudaError_t result =
      cudaGetDriverEntryPointByVersion(name, &address, kInterfaceVersion, cudaEnableLegacyStream);
  if (result != cudaSuccess) fail(TW_ERROR_NO_DEVICE, "cannot use the NVIDIA driver: ", cudaGetErrorString(result));
  if (address == nullptr) fail(TW_ERROR_NO_DEVICE, "the NVIDIA driver lacks ", name, "; install a newer one");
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
