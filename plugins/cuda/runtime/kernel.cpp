#include "cuda/runtime/kernel.h"

#include "cuda/runtime/driver_version.h"

namespace tw::gpu {
namespace {

constexpr int kMostAttributes = 3;
// The first drivers that take a carve-out with a launch, and a CUkernel in a query of occupancy.
constexpr int kLaunchCarveoutSince = 12050;
constexpr int kKernelOccupancySince = 12050;

CUlaunchConfig configure(const Launch& launch, bool as_cluster, CUlaunchAttribute (&attributes)[kMostAttributes]) {
  unsigned count = 0;
  if (as_cluster) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attributes[count++].value.clusterDim = {static_cast<unsigned>(launch.cluster),
                                            static_cast<unsigned>(launch.cluster_y), 1};
  }
  if (launch.overlap) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attributes[count++].value.programmaticStreamSerializationAllowed = 1;
  }
  if (launch.overlap && driver_version() >= kLaunchCarveoutSince) {
    // An SM divides its memory between L1 and shared only when it is empty, which would keep a larger successor out.
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
    attributes[count++].value.sharedMemCarveout = CU_SHAREDMEM_CARVEOUT_MAX_SHARED;
  }
  return {.gridDimX = static_cast<unsigned>(launch.grid_x),
          .gridDimY = static_cast<unsigned>(launch.grid_y),
          .gridDimZ = static_cast<unsigned>(launch.grid_z),
          .blockDimX = static_cast<unsigned>(launch.threads),
          .blockDimY = 1,
          .blockDimZ = 1,
          .sharedMemBytes = static_cast<unsigned>(launch.shared_bytes),
          .hStream = static_cast<CUstream>(launch.stream),
          .attrs = attributes,
          .numAttrs = count};
}

}  // namespace

bool is_of_green_context(void* stream) {
  if (driver().cuStreamGetGreenCtx == nullptr) return false;
  CUgreenCtx context = nullptr;
  check(driver().cuStreamGetGreenCtx(static_cast<CUstream>(stream), &context), "query the stream");
  return context != nullptr;
}

Kernel::Kernel(const GpuDevice& device, const void* entry, int max_shared_bytes) {
  const cudaError_t found = cudaGetKernel(&kernel_, entry);
  if (found != cudaSuccess) fail(TW_ERROR_DEVICE, "cannot load a kernel: ", cudaGetErrorString(found));
  check(driver().cuKernelSetAttribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, max_shared_bytes, kernel_,
                                      device.handle()),
        "raise a kernel's shared memory limit");
  check(driver().cuKernelGetFunction(&function_, kernel_), "load a kernel");
}

void Kernel::launch(const Launch& launch, const void* parameter) const {
  CUlaunchAttribute attributes[kMostAttributes];
  const CUlaunchConfig config = configure(launch, launch.cluster * launch.cluster_y > 1, attributes);
  void* parameters[] = {const_cast<void*>(parameter)};
  // By its CUkernel it runs in the stream's own context, which may be one for a part of the SMs.
  check(driver().cuLaunchKernelEx(&config, reinterpret_cast<CUfunction>(kernel_), parameters, nullptr),
        "launch a kernel");
}

int Kernel::resident_clusters(const Launch& launch) const {
  CUlaunchAttribute attributes[kMostAttributes];
  const CUlaunchConfig config = configure(launch, true, attributes);
  int clusters = 0;
  check(driver().cuOccupancyMaxActiveClusters(&clusters, function_, &config), "query the occupancy");
  return clusters;
}

int Kernel::largest_cluster(const Launch& launch) const {
  CUlaunchAttribute attributes[kMostAttributes];
  const CUlaunchConfig config = configure(launch, true, attributes);
  int blocks = 0;
  // Only by its CUkernel is the answer that of the stream's own context.
  CUfunction asked = driver_version() >= kKernelOccupancySince ? reinterpret_cast<CUfunction>(kernel_) : function_;
  check(driver().cuOccupancyMaxPotentialClusterSize(&blocks, asked, &config), "query the largest cluster");
  return blocks;
}

}  // namespace tw::gpu
