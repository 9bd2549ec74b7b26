// The plugins' driver calls, against a stand-in for the CUDA runtime whose driver supports the CUDA in MOCK_CUDA.
#include <cuda_runtime_api.h>

#include <fstream>
#include <sstream>

#include "cuda/runtime/kernel.h"
#include "support/backend.h"

namespace {

int driver_cuda() {
  const char* value = std::getenv("MOCK_CUDA");
  return std::stoi(value != nullptr ? value : "12000");
}

// The Toolkit names a function's type for each version that introduced or changed it.
bool exists_in(const std::string& name, unsigned version) {
  std::ostringstream content;
  content << std::ifstream(TW_CUDA_TYPEDEFS).rdbuf();
  const std::string header = content.str();
  const std::string prefix = "*PFN_" + name + "_v";
  for (size_t at = 0; (at = header.find(prefix, at)) != std::string::npos; ++at) {
    if (std::stoul(header.substr(at + prefix.size(), 6)) <= version) return true;
  }
  return false;
}

char kernel_handle;
char function_handle;
char green_stream;
std::vector<CUlaunchAttributeID> launched_with;

CUresult succeed() { return CUDA_SUCCESS; }

CUresult get_function(void** function, CUkernel /*kernel*/) {
  *function = &function_handle;
  return CUDA_SUCCESS;
}

CUresult get_green_context(void* stream, void** context) {
  *context = stream == &green_stream ? stream : nullptr;
  return CUDA_SUCCESS;
}

CUresult launch_kernel(const CUlaunchConfig* config, CUfunction /*kernel*/, void** /*parameters*/, void** /*extra*/) {
  for (unsigned i = 0; i < config->numAttrs; ++i) launched_with.push_back(config->attrs[i].id);
  return CUDA_SUCCESS;
}

CUresult largest_cluster(int* blocks, void* function, const CUlaunchConfig* /*config*/) {
  *blocks = 8;
  return function == &function_handle || driver_cuda() >= 12050 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

void* function_named(std::string_view name) {
  if (name == "cuKernelGetFunction") return reinterpret_cast<void*>(get_function);
  if (name == "cuStreamGetGreenCtx") return reinterpret_cast<void*>(get_green_context);
  if (name == "cuLaunchKernelEx") return reinterpret_cast<void*>(launch_kernel);
  if (name == "cuOccupancyMaxPotentialClusterSize") return reinterpret_cast<void*>(largest_cluster);
  return reinterpret_cast<void*>(succeed);
}

class Device final : public tw::gpu::GpuDevice {
 public:
  Device() : GpuDevice(0, {}) {}
  tw_status plan(tw::OperationId /*operation*/, const void* /*spec*/, tw::Plan** /*plan*/,
                 tw_error* /*error*/) noexcept override {
    return TW_ERROR_UNSUPPORTED;
  }
};

TEST_SUITE("old_drivers") {
  TEST_CASE("a kernel loads and launches with only what the driver has") {
    const Device device;
    const tw::gpu::Kernel kernel(device, nullptr, 0);
    CHECK(kernel.largest_cluster({}) == 8);
    CHECK(tw::gpu::is_of_green_context(&green_stream) == (driver_cuda() >= 12040));
    CHECK_FALSE(tw::gpu::is_of_green_context(nullptr));

    kernel.launch({.overlap = true}, nullptr);
    std::vector expected{CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
    if (driver_cuda() >= 12050) expected.push_back(CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT);
    CHECK(launched_with == expected);
  }
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
const char* cudaGetErrorString(cudaError_t /*error*/) { return "a mock's failure"; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = driver_cuda();
  return cudaSuccess;
}

cudaError_t cudaGetKernel(cudaKernel_t* kernel, const void* /*entry*/) {
  *kernel = reinterpret_cast<cudaKernel_t>(&kernel_handle);
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** address, unsigned version,
                                             unsigned long long /*flags*/, cudaDriverEntryPointQueryResult* /*found*/) {
  if (static_cast<int>(version) > driver_cuda()) return cudaErrorInvalidValue;
  *address = exists_in(name, version) ? function_named(name) : nullptr;
  return cudaSuccess;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
