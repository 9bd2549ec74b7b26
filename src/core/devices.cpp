#include "core/devices.h"

#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>

#include <fstream>

#include "core/structs.h"

namespace tw {
namespace {

// The few driver calls that need no context, declared here so that the dispatcher builds without the CUDA Toolkit.
class Driver {
 public:
  static constexpr int kProcessors = 16;  // CU_DEVICE_ATTRIBUTE_*
  static constexpr int kMajor = 75;
  static constexpr int kMinor = 76;

  Driver() : library_(dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL)) {
    if (library_ == nullptr) {
      // The loader names the file that is at fault, which has no folder only if it was not found at all.
      const std::string_view reason = dlerror();
      if (reason.starts_with("libcuda.so.1:")) fail(TW_ERROR_NO_DEVICE, "no NVIDIA driver was found: ", reason);
      fail(TW_ERROR_DEVICE, "the NVIDIA driver cannot be loaded: ", reason);
    }
    call("cuInit", 0U);
  }

  template <typename... Args>
  void call(const char* name, Args... args) const {
    const int result = symbol<Args...>(name)(args...);
    if (result == 0) return;
    const char* reason = nullptr;
    symbol<int, const char**>("cuGetErrorString")(result, &reason);
    const bool is_absent = result == kStubLibrary || result == kNoDevice;
    fail(is_absent ? TW_ERROR_NO_DEVICE : TW_ERROR_DEVICE, "the NVIDIA driver failed in ", name, " with error ", result,
         ": ", reason != nullptr ? reason : "unknown");
  }

  template <typename... Args>
  [[nodiscard]] int query(const char* name, Args... args) const {
    int value = 0;
    call(name, &value, args...);
    return value;
  }

 private:
  static constexpr int kStubLibrary = 34;  // CUDA_ERROR_*. The Toolkit's stub stands in where there is no driver.
  static constexpr int kNoDevice = 100;

  template <typename... Args>
  auto symbol(const char* name) const -> int (*)(Args...) {
    void* address = dlsym(library_, name);
    if (address == nullptr) fail(TW_ERROR_DEVICE, "the NVIDIA driver lacks ", name, "; install a newer one");
    return reinterpret_cast<int (*)(Args...)>(address);
  }

  void* library_;
};

const Driver& driver() {
  static const Driver instance;
  return instance;
}

tw_device_info describe_gpu(int32_t id) {
  const GpuCensus census = count_gpus();
  if (id < 0 || id >= census.count) {
    fail(TW_ERROR_NO_DEVICE, "there is no device cuda:", id, ": ",
         census.count == 0 ? census.why_none : text("this machine has cuda:0 to cuda:", census.count - 1));
  }
  const Driver& cuda = driver();
  const int device = cuda.query("cuDeviceGet", id);
  const auto attribute = [&](int which) { return cuda.query("cuDeviceGetAttribute", which, device); };
  tw_device_info info{};
  info.compute_capability = 10 * attribute(Driver::kMajor) + attribute(Driver::kMinor);
  if (info.compute_capability >= 70) info.features |= TW_FEATURE_TENSOR_CORES;
  if (info.compute_capability >= 80) info.features |= TW_FEATURE_BF16_TENSOR_CORES;
  info.processors = attribute(Driver::kProcessors);
  info.driver_version = cuda.query("cuDriverGetVersion");
  cuda.call("cuDeviceTotalMem_v2", &info.memory_size, device);
  cuda.call("cuDeviceGetName", &info.name[0], static_cast<int>(sizeof info.name) - 1, device);
  return info;
}

tw_device_info describe_cpu() {
  tw_device_info info{};
  cpu_set_t allowed;
  const bool known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
  info.processors = std::max(1, known ? CPU_COUNT(&allowed) : static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN)));
  info.memory_size = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  copy_text(info.name, "CPU");
  std::ifstream cpuinfo("/proc/cpuinfo");
  for (std::string line; std::getline(cpuinfo, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) {
      copy_text(info.name, line.substr(colon + 2));
      break;
    }
  }
  return info;
}

[[noreturn]] void refuse_device_type(int32_t type) {
  fail(unknown_value_status(type), "the device type is ", type, "; expected TW_DEVICE_CPU (1) or TW_DEVICE_CUDA (2)");
}

}  // namespace

GpuCensus count_gpus() {
  try {
    return {driver().query("cuDeviceGetCount"), "the NVIDIA driver reports no GPU"};
  } catch (const Error& failure) {
    if (failure.status() != TW_ERROR_NO_DEVICE) throw;
    return {0, failure.what()};
  }
}

tw_device_info describe_device(tw_device device) {
  if (device.type == TW_DEVICE_CUDA) return describe_gpu(device.id);
  if (device.type != TW_DEVICE_CPU) refuse_device_type(device.type);
  if (device.id != 0) fail(TW_ERROR_NO_DEVICE, "device.id is ", device.id, ", but the CPU is device 0");
  return describe_cpu();
}

}  // namespace tw

tw_status tw_device_count(int32_t device_type, int32_t* count, tw_error* error) {
  return tw::guarded(error, [&] {
    if (device_type != TW_DEVICE_CPU && device_type != TW_DEVICE_CUDA) tw::refuse_device_type(device_type);
    tw::required(count, "count") = device_type == TW_DEVICE_CPU ? 1 : tw::count_gpus().count;
  });
}

tw_status tw_device_get_info(const tw_device* device, tw_device_info* info, tw_error* error) {
  return tw::guarded(error, [&] { tw::write_info(info, tw::describe_device(tw::required(device, "device"))); });
}
