// Quantizes rows of x to INT8 or FP8. A thread block takes one row: it finds the largest magnitude of the row, or of
// each 128 columns, and then rounds them.
#include <type_traits>

#include "cuda/ops/linear/row_reader.cuh"

namespace tw::gpu {
namespace {

__device__ uint32_t largest_of(uint32_t largest, const Octet& values) {
#pragma unroll
  for (const float value : values.at) largest = max(largest, magnitude_bits(value));
  return largest;
}

// Magnitudes of 16 bits order as integers too, so two are compared at once.
__device__ uint32_t largest_of(const Words4 (&octets)[kHeldOctets], ValueType type) {
  uint32_t pair = 0;
#pragma unroll
  for (int i = 0; i < 4 * kHeldOctets; ++i) pair = __vmaxu2(pair, octets[i / 4].at[i % 4] & 0x7FFF7FFF);
  return magnitude_bits(from_16_bits(max(pair & 0xFFFF, pair >> 16), type));
}

// One row, by one block.
template <ValueType kType, typename Reader>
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
    constexpr bool kHolds = std::is_same_v<Reader, PlainRowReader>;
    Words4 held[kHeldOctets];
    uint32_t largest = 0;
    if constexpr (kHolds) {
#pragma unroll
      for (int i = 0; i < kHeldOctets; ++i) held[i] = reader_.words(column(i));
      largest = largest_of(held, type);
    }
    const int rest = column(kHolds ? kHeldOctets : 0);
    for (int at = rest; at < columns(); at += step()) largest = largest_of(largest, reader_.octet(at));

    largest = block_reduce(largest, [](uint32_t a, uint32_t b) { return max(a, b); });
    const float scale = row_scale(largest, kType, p_.given, batch_index(), reader_.row());
    if (thread_index() == 0) *p_.scales.address(batch_index(), blockIdx.x) = scale;
    const auto finish = [&](const auto& round) TW_INLINE_LAMBDA {
#pragma unroll
      for (int i = 0; i < kHeldOctets; ++i) {
        if (kHolds && column(i) < columns()) store(column(i), unpack_octet(held[i], type), round);
      }
      for (int at = rest; at < columns(); at += step()) store(at, reader_.octet(at), round);
    };
    if (kType == ValueType::kInt8 && !p_.given.exist() && !isnan(scale)) {
      // A row's own scale leaves nothing to clamp. The addition rounds, and leaves the result in the low byte.
      finish(
          [inverse = 1 / scale](float value) { return bits_as<int>(__fadd_rn(__fmul_rn(value, inverse), 0x1.8p23F)); });
    } else {
      finish(rounding(scale));
    }
  }

  // Half a warp takes a block of columns.
  __device__ void quantize_blocks() const {
    for (int at = column(0); at < round_up(columns(), kWarpThreads * kOctet); at += step()) {
      const Octet values = reader_.octet(at);
      uint32_t largest = largest_of(0, values);
#pragma unroll
      for (int distance = 1; distance < kScaleBlockColumns / kOctet; distance *= 2)
        largest = max(largest, __shfl_xor_sync(kWholeWarp, largest, distance));
      if (at >= columns()) continue;
      const float scale = row_scale(largest, kType, {}, 0, 0);
      if (at % kScaleBlockColumns == 0) *p_.scales.address(batch_index(), blockIdx.x, at / kScaleBlockColumns) = scale;
      store(at, values, rounding(scale));
    }
  }

 private:
  __device__ static auto rounding(float scale) {
    return [inverse = 1 / scale](float value) -> int {
      return kType == ValueType::kFp8 ? round_to_fp8(value * inverse) : round_to_int8(value * inverse);
    };
  }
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
  Reader reader_;
  Matrix to_;
};

template <ValueType kType, typename Reader>
__global__ void __launch_bounds__(Reader::kMostThreads) quantize_rows(const __grid_constant__ QuantizeParams p) {
  RowReader::prefetch(p.source, thread_index() * kOctet);
  wait_for_predecessor();
  admit_successor();
  if (p.source.sorted.skips(blockIdx.x)) return;
  const Quantizer<kType, Reader> quantizer(p);
  if (std::is_same_v<Reader, RowReader> && is_quantized(p.source.from.type)) {
    quantizer.reorder();
  } else if (kType == ValueType::kFp8 && p.scales.by_blocks) {
    quantizer.quantize_blocks();
  } else {
    quantizer.quantize();
  }
}

template <typename Reader>
const void* kernel_for(ValueType type) {
  return entry_of(type == ValueType::kFp8 ? quantize_rows<ValueType::kFp8, Reader>
                                          : quantize_rows<ValueType::kInt8, Reader>);
}

}  // namespace

const void* quantize_kernel(ValueType type, bool normalizes) {
  return normalizes ? kernel_for<NormedRowReader>(type) : kernel_for<RowReader>(type);
}

const void* plain_quantize_kernel(ValueType type) { return kernel_for<PlainRowReader>(type); }

}  // namespace tw::gpu
