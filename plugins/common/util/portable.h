// What lets one header serve both host and device code.
#pragma once

#ifdef __CUDACC__
#define TW_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define TW_HOST_DEVICE inline
#endif

#define TW_INLINE_LAMBDA __attribute__((always_inline))

#ifdef __CUDA_ARCH__
#define TW_UNROLL _Pragma("unroll")
#define TW_NO_UNROLL _Pragma("unroll 1")
#else
#define TW_UNROLL
#define TW_NO_UNROLL
#endif

#define TW_PRAGMA(text) _Pragma(#text)
#ifdef __CUDACC__
#define TW_HOST_UNROLL(count)
#else
#define TW_HOST_UNROLL(count) TW_PRAGMA(GCC unroll count)
#endif

namespace tw {

template <typename T>
TW_HOST_DEVICE constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T>
TW_HOST_DEVICE constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

// For a value that is not negative: unsigned, a division by a power of two is one shift.
TW_HOST_DEVICE constexpr int quotient(int value, unsigned divisor) { return static_cast<int>(value / divisor); }

// A GPU's compiler would fuse these in some kernels and not in others, and so give them different bits.
TW_HOST_DEVICE float multiply_add(float a, float b, float c) {
#ifdef __CUDA_ARCH__
  return __fmaf_rn(a, b, c);
#else
  return a * b + c;
#endif
}

// A value that came with the call, or that the kernel reads from device memory.
template <typename T>
struct Scalar {
  T value{};
  const T* address = nullptr;

  [[nodiscard]] TW_HOST_DEVICE T get() const { return address != nullptr ? *address : value; }
  [[nodiscard]] bool is_constant(T wanted) const { return address == nullptr && value == wanted; }
};

template <typename T>
TW_HOST_DEVICE constexpr T min_of(T a, T b) {
  return b < a ? b : a;
}

}  // namespace tw
