// The CUDA driver, as another library in the process would use it. It is opened when first needed.
#pragma once

#include <dlfcn.h>

#include <array>

#include "support/backend.h"

namespace test {

// Handles are pointers, and enumerators integers.
template <typename... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), name));
  if (function == nullptr) throw std::runtime_error(std::string("the driver lacks ") + name);
  if (const int status = function(arguments...); status != 0)
    throw std::runtime_error(std::string(name) + " returned " + std::to_string(status));
}

inline void* current_cuda_context() {
  void* current = nullptr;
  call_driver("cuCtxGetCurrent", &current);
  return current;
}

// Runs `action` in the primary context of the device under test.
template <typename Action>
void in_cuda_context(const Action& action) {
  void* primary = nullptr;
  call_driver("cuDevicePrimaryCtxRetain", &primary, backend().device.id);
  call_driver("cuCtxPushCurrent_v2", primary);
  action();
  call_driver("cuCtxPopCurrent_v2", &primary);
}

inline int64_t free_device_memory() {
  size_t free = 0;
  size_t total = 0;
  in_cuda_context([&] { call_driver("cuMemGetInfo_v2", &free, &total); });
  return static_cast<int64_t>(free);
}

// A kernel of someone else's, which knows nothing of overlapped launches: it dawdles, and then copies 16-bit elements.
class ForeignCopy {
 public:
  ForeignCopy() {
    static constexpr const char* kPtx = R"(
      .version 7.0
      .target sm_75
      .address_size 64
      .entry dawdle(.param .u64 to, .param .u64 from) {
        .reg .u64 a, b, offset;
        .reg .u32 block, thread;
        .reg .u16 value;
        ld.param.u64 a, [to];
        ld.param.u64 b, [from];
        mov.u32 block, %ctaid.x;
        mov.u32 thread, %tid.x;
        mad.lo.u32 thread, block, 256, thread;
        mul.wide.u32 offset, thread, 2;
        add.u64 a, a, offset;
        add.u64 b, b, offset;
        nanosleep.u32 20000;
        ld.global.u16 value, [b];
        st.global.u16 [a], value;
        ret;
      })";
    in_cuda_context([&] {
      void* module = nullptr;
      call_driver("cuModuleLoadData", &module, kPtx);
      call_driver("cuModuleGetFunction", &function_, module, "dawdle");
    });
  }

  // `count` is a multiple of 256.
  void enqueue(void* to, void* from, int64_t count) const {
    void* parameters[] = {static_cast<void*>(&to), static_cast<void*>(&from)};
    in_cuda_context([&] {
      call_driver("cuLaunchKernel", function_, static_cast<unsigned>(count / 256), 1U, 1U, 256U, 1U, 1U, 0U, stream(),
                  &parameters[0], nullptr);
    });
  }

 private:
  void* function_ = nullptr;
};

// A stream whose kernels get only some of the SMs. It lives as long as the process. `scattered` ones need not be
// neighbours, and then run clusters of two at most.
inline void* stream_on_few_processors(unsigned count, bool scattered = false) {
  constexpr int kProcessors = 1;
  constexpr unsigned kDefaultStream = 1;
  constexpr unsigned kNonBlocking = 1;
  using Resource = std::array<uint64_t, 64>;  // Room for a CUdevResource.
  Resource whole{};
  Resource part{};
  unsigned parts = 1;
  void* description = nullptr;
  void* green = nullptr;
  void* own = nullptr;
  call_driver("cuDeviceGetDevResource", backend().device.id, &whole, kProcessors);
  call_driver("cuDevSmResourceSplitByCount", &part, &parts, &whole, nullptr, scattered ? 1U : 0U, count);
  call_driver("cuDevResourceGenerateDesc", &description, &part, 1U);
  call_driver("cuGreenCtxCreate", &green, description, backend().device.id, kDefaultStream);
  call_driver("cuGreenCtxStreamCreate", &own, green, kNonBlocking, 0);
  return own;
}

}  // namespace test
