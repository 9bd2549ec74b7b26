// The baseline: cuBLASLt's first choice for a dense FP16 product with FP32 sums.
#pragma once

#include <cublasLt.h>

#include "bench/shared_library.h"
#include "bench/station.h"

namespace tw::cli {

class Cublas {
 public:
  explicit Cublas(const Station& station);
  [[nodiscard]] std::function<void(const void*)> prepare(const DenseProduct& product) const;

 private:
  SharedLibrary library_;
  void* stream_;
  tilewright::Memory workspace_;
  cublasLtHandle_t handle_ = nullptr;  // Kept until the program ends.
};

}  // namespace tw::cli
