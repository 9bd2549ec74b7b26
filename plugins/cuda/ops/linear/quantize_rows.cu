// Quantizes rows of x to INT8 for mode a8. A block takes one row: unless the scale is given it finds the row's largest
// magnitude, and then it rounds the row.
#include "cuda/ops/linear/row_reader.cuh"

namespace tw::gpu {
namespace {

__device__ uint32_t largest_of(uint32_t largest, const Octet& values) {
#pragma unroll
  for (const float value : values.at) largest = max(largest, magnitude_bits(value));
  return largest;
}

// One row, by one block.
class Quantizer {
 public:
  __device__ explicit Quantizer(const QuantizeParams& p)
      : p_(p), reader_(p.source), to_(p.quantized.of_batch(batch_index())) {}

  __device__ void reorder() const {
    for (int at = column(0); at < columns(); at += step())
      store(at, reader_.octet(at), [](float value) { return static_cast<int>(value); });
  }

  // A plain row's first octets stay in registers.
  __device__ void quantize() const {
    const ValueType type = p_.source.from.type;
    const bool holds = reader_.is_plain();
    Words4 held[kHeldOctets];
    uint32_t largest = 0;
    if (holds) {
#pragma unroll
      for (int i = 0; i < kHeldOctets; ++i) held[i] = reader_.words(column(i));
#pragma unroll
      for (const Words4& words : held) largest = largest_of(largest, unpack_octet(words, type));
    }
    const int rest = column(holds ? kHeldOctets : 0);
    for (int at = rest; at < columns(); at += step()) largest = largest_of(largest, reader_.octet(at));

    largest = block_reduce(largest, [](uint32_t a, uint32_t b) { return max(a, b); });
    const float scale = row_scale(largest, p_.given, batch_index(), reader_.row());
    if (thread_index() == 0) *p_.scales.address(batch_index(), blockIdx.x) = scale;
    const auto round = [inverse = 1 / scale](float value) { return round_to_int8(value * inverse); };
#pragma unroll
    for (int i = 0; i < kHeldOctets; ++i) {
      if (holds && column(i) < columns()) store(column(i), unpack_octet(held[i], type), round);
    }
    for (int at = rest; at < columns(); at += step()) store(at, reader_.octet(at), round);
  }

 private:
  [[nodiscard]] __device__ int columns() const { return p_.source.weight.packed_k; }
  __device__ static int step() { return static_cast<int>(blockDim.x) * kOctet; }
  __device__ static int column(int index) { return thread_index() * kOctet + index * step(); }

  template <typename Round>
  __device__ __forceinline__ void store(int column, const Octet& values, const Round& round) const {
    uint32_t words[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float* four = values.at + 4 * i;
      words[i] = __byte_perm(__byte_perm(round(four[0]), round(four[1]), 0x40),
                             __byte_perm(round(four[2]), round(four[3]), 0x40), 0x5410);
    }
    uint8_t* first = static_cast<uint8_t*>(to_.data) + blockIdx.x * to_.row_stride + column * to_.column_stride;
    if (to_.vectorizable && column + kOctet <= columns()) {
      *reinterpret_cast<uint2*>(first) = {words[0], words[1]};
      return;
    }
#pragma unroll 1
    for (int i = 0; i < min_of(kOctet, columns() - column); ++i)
      first[i * to_.column_stride] = __byte_perm(words[0], words[1], i);
  }

  const QuantizeParams& p_;
  RowReader reader_;
  Matrix to_;
};

__global__ void __launch_bounds__(kMaxQuantizeThreads) quantize_rows(const __grid_constant__ QuantizeParams p) {
  wait_for_predecessor();
  admit_successor();
  if (p.source.from.type == ValueType::kInt8) {
    Quantizer(p).reorder();
  } else {
    Quantizer(p).quantize();
  }
}

}  // namespace

const void* quantize_kernel() { return reinterpret_cast<const void*>(quantize_rows); }

}  // namespace tw::gpu
