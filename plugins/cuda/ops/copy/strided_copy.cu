// Copies between strided tensors, with a change of type. If source and destination are contiguous along the same
// dimension, each thread copies a run of it. If not, a block transposes a square through shared memory, so that both
// its reads and its writes are coalesced.
#include "cuda/ops/copy/strided_copy.h"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {
namespace {

template <typename From, typename To, int kCount = run_length(sizeof(From), sizeof(To))>
__global__ void __launch_bounds__(kCopyThreads) copy_runs(const __grid_constant__ CopyParams p) {
  using Stored = RaggedAtom<To, kCount>;
  const CopyCall& call = p.call;
  const CopyDim& dim = call.dims[0];
  wait_for_predecessor();
  admit_successor();
  for (uint64_t unit = uint64_t{blockIdx.x} * kCopyThreads + threadIdx.x; unit < p.units;
       unit += uint64_t{gridDim.x} * kCopyThreads) {
    const uint64_t row = unit / p.units_along[0];
    const auto first = static_cast<int64_t>(unit - row * p.units_along[0]) * kCount;
    const CopyCall::Offsets at = call.locate(1, row, first == 0);
    if (!at.exists) continue;
    const auto run =
        RaggedAtom<From, kCount>::load(static_cast<const From*>(call.from) + at.from + first * dim.from_stride,
                                       dim.from_stride, at.has_source ? dim.extent - first : 0);
    Stored::store(static_cast<To*>(call.to) + at.to + first * dim.to_stride, dim.to_stride, dim.extent - first,
                  Stored::template convert<From>(run, call.conversion));
  }
}

// One square. Its rows in shared memory are the source's: they count the first dimension, and run along the second.
template <typename From, typename To, int kCount>
class Square {
  using Loaded = RaggedAtom<From, kCount>;
  using Stored = RaggedAtom<To, kCount>;
  using Tile = Transposition<To, kCount>::Tile;
  using Copy = Transposition<To, kCount>::Copy;

 public:
  __device__ __forceinline__ Square(const CopyParams& p, uint64_t unit, To* memory) : call_(p.call), tile_{memory} {
    const uint64_t strip = unit / p.units_along[0];
    const uint64_t plane = strip / p.units_along[1];
    const uint64_t squares[2] = {unit - strip * p.units_along[0], strip - plane * p.units_along[1]};
    at_ = call_.locate(2, plane, false);
#pragma unroll
    for (int dim = 0; dim < 2; ++dim) {
      const auto first = static_cast<int64_t>(squares[dim]) * kTransposedSide;
      at_.from += first * call_.dims[dim].from_stride;
      at_.to += first * call_.dims[dim].to_stride;
      extents_[dim] = static_cast<int>(min_of<int64_t>(call_.dims[dim].extent - first, kTransposedSide));
    }
  }

  __device__ __forceinline__ void fill() const {
    const int64_t strides[2] = {call_.dims[0].from_stride, call_.dims[1].from_stride};
    typename Loaded::Value runs[Copy::kValues];
#pragma unroll
    for (int value = 0; value < Copy::kValues; ++value) {
      const Coord own = Copy::coord(thread_index(), value);
      runs[value] =
          Loaded::load(static_cast<const From*>(call_.from) + at_.from + own.row * strides[0] + own.column * strides[1],
                       strides[1], own.row < extents_[0] ? extents_[1] - own.column : 0);
    }
#pragma unroll
    for (int value = 0; value < Copy::kValues; ++value) {
      Stored::Words::store(reinterpret_cast<uint32_t*>(tile_.address(Copy::coord(thread_index(), value))),
                           Stored::template convert<From>(runs[value], call_.conversion));
    }
  }

  __device__ __forceinline__ void drain() const {
    const int64_t strides[2] = {call_.dims[0].to_stride, call_.dims[1].to_stride};
#pragma unroll
    for (int value = 0; value < Copy::kValues; ++value) {
      const Coord own = Copy::coord(thread_index(), value);
      const To* first = tile_.address({own.column, own.row});  // The swizzle is the same for all its rows.
      typename Stored::Elements run;
#pragma unroll
      for (int i = 0; i < kCount; ++i) run.at[i] = first[i * Tile::kColumns];
      Stored::store(static_cast<To*>(call_.to) + at_.to + own.column * strides[0] + own.row * strides[1], strides[0],
                    own.row < extents_[1] ? extents_[0] - own.column : 0, bits_as<typename Stored::Value>(run));
    }
  }

 private:
  const CopyCall& call_;
  Tile tile_;
  CopyCall::Offsets at_;
  int extents_[2];
};

template <typename From, typename To>
__global__ void __launch_bounds__(kCopyThreads) copy_squares(const __grid_constant__ CopyParams p) {
  __shared__ __align__(16) To memory[kTransposedSide * kTransposedSide];
  wait_for_predecessor();
  admit_successor();
  for (uint64_t unit = blockIdx.x; unit < p.units; unit += gridDim.x) {
    const Square<From, To, run_length(sizeof(From), sizeof(To))> square(p, unit, memory);
    if (unit != blockIdx.x) __syncthreads();
    square.fill();
    __syncthreads();
    square.drain();
  }
}

}  // namespace

const void* copy_kernel(Conversion conversion, bool transposes) {
  return conversion.visit_words([&]<typename From, typename To>(From /*from*/, To /*to*/) {
    return transposes ? reinterpret_cast<const void*>(copy_squares<From, To>)
                      : reinterpret_cast<const void*>(copy_runs<From, To>);
  });
}

}  // namespace tw::gpu
