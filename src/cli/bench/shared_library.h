// One of NVIDIA's libraries, opened at run time. Their functions all return 0 for success.
#pragma once

#include <dlfcn.h>

#include <stdexcept>

#include "text.h"

namespace tw::cli {

class SharedLibrary {
 public:
  explicit SharedLibrary(const std::string& name) : handle_(dlopen(name.c_str(), RTLD_NOW)) {
    if (handle_ == nullptr) handle_ = dlopen(text(TW_CUDA_LIBRARY_DIR, "/", name).c_str(), RTLD_NOW);
    if (handle_ == nullptr) throw std::runtime_error(text("cannot load ", name, "; add its folder to LD_LIBRARY_PATH"));
  }

  template <typename Function, typename... Args>
  void call(const char* name, Args... args) const {
    const auto function = reinterpret_cast<Function*>(dlsym(handle_, name));
    if (function == nullptr) throw std::runtime_error(text("cannot find ", name));
    const auto status = static_cast<int>(function(args...));
    if (status != 0) throw std::runtime_error(text(name, " failed with status ", status));
  }

 private:
  void* handle_;
};

// The header may rename a function to its current version, so the name is expanded before it is quoted.
#define TW_QUOTE(name) #name
#define TW_CALL(library, function, ...) (library).call<decltype(function)>(TW_QUOTE(function), __VA_ARGS__)

}  // namespace tw::cli
