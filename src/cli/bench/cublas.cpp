#include "bench/cublas.h"

namespace tw::cli {
namespace {

constexpr size_t kWorkspaceBytes = size_t{32} << 20;  // What NVIDIA recommends for Hopper.

}  // namespace

Cublas::Cublas(const Station& station)
    : library_(text("libcublasLt.so.", CUBLAS_VER_MAJOR)),
      stream_(station.stream()),
      workspace_(tilewright::allocate(station.context(), kWorkspaceBytes)) {
  TW_CALL(library_, cublasLtCreate, &handle_);
}

// cuBLAS is column-major, so it is asked for y^T = weight . x^T.
std::function<void(const void*)> Cublas::prepare(const DenseProduct& product) const {
  cublasLtMatmulDescOpaque_t operation;
  const cublasOperation_t transposed = CUBLAS_OP_T;
  TW_CALL(library_, cublasLtMatmulDescInit_internal, &operation, sizeof operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  TW_CALL(library_, cublasLtMatmulDescSetAttribute, &operation, CUBLASLT_MATMUL_DESC_TRANSA, &transposed,
          sizeof transposed);
  const auto layout = [&](int64_t rows, int64_t columns) {
    cublasLtMatrixLayoutOpaque_t result;
    TW_CALL(library_, cublasLtMatrixLayoutInit_internal, &result, sizeof result, CUDA_R_16F, rows, columns, rows);
    return result;
  };
  auto w = layout(product.k, product.n);
  auto x = layout(product.k, product.m);
  auto y = layout(product.n, product.m);

  cublasLtMatmulPreferenceOpaque_t preference;
  TW_CALL(library_, cublasLtMatmulPreferenceInit_internal, &preference, sizeof preference);
  TW_CALL(library_, cublasLtMatmulPreferenceSetAttribute, &preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
          &kWorkspaceBytes, sizeof kWorkspaceBytes);
  cublasLtMatmulHeuristicResult_t choice;
  int found = 0;
  TW_CALL(library_, cublasLtMatmulAlgoGetHeuristic, handle_, &operation, &w, &x, &y, &y, &preference, 1, &choice,
          &found);
  if (found == 0) throw std::runtime_error("cuBLASLt has no kernel for this shape");

  return [=, this](const void* weight) mutable {
    const float alpha = 1;
    const float beta = 0;
    TW_CALL(library_, cublasLtMatmul, handle_, &operation, &alpha, weight, &w, product.x, &x, &beta, product.y, &y,
            product.y, &y, &choice.algo, workspace_.get(), kWorkspaceBytes, static_cast<cudaStream_t>(stream_));
  };
}

}  // namespace tw::cli
