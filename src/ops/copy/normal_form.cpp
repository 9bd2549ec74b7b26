#include "ops/copy/normal_form.h"

#include <algorithm>
#include <cstdlib>
#include <span>

namespace tw {
namespace {

// A square with a shorter side than this would be mostly empty.
constexpr int64_t kShortestSide = 8;

// Joins neighbours that both tensors walk as one dimension.
void merge(CopyCall& call) {
  int kept = 0;
  for (const CopyDim dim : std::span(call.dims, call.ndim)) {
    CopyDim& last = call.dims[std::max(kept - 1, 0)];
    if (kept > 0 && dim.from_stride == last.from_stride * last.extent &&
        dim.to_stride == last.to_stride * last.extent) {
      last.extent *= dim.extent;
    } else {
      call.dims[kept++] = dim;
    }
  }
  std::fill(call.dims + kept, call.dims + call.ndim, CopyDim{});
  call.ndim = kept;
}

// Puts the source's fastest dimension second, if it is not first.
void find_transposition(CopyCall& call) {
  const std::span dims(call.dims, call.ndim);
  const auto pace = [](const CopyDim& dim) { return dim.from_stride == 0 ? INT64_MAX : std::abs(dim.from_stride); };
  const auto fastest = std::ranges::min_element(dims, {}, pace);
  if (fastest == dims.begin() || dims[0].from_stride == 0) return;
  std::rotate(dims.begin() + 1, fastest, fastest + 1);
  call.transposes = std::min(dims[0].extent, dims[1].extent) >= kShortestSide;
}

}  // namespace

Conversion conversion_between(const Tensor& from, const Tensor& to) {
  if (from.is_float() && to.is_float()) return Conversion::between(from.float_type(), to.float_type());
  to.expect_type(from.dtype, "only float16, bfloat16 and float32 convert, and x has");
  return Conversion::verbatim(from.element_size());
}

CopyCall normal_form(const Tensor& from, const Tensor& to, int first, Conversion conversion) {
  CopyCall call{.conversion = conversion};
  int64_t from_offset = 0;
  int64_t to_offset = 0;
  for (int i = first; i < to.ndim; ++i) {
    CopyDim dim{to.shape[i], from.strides[i], to.strides[i]};
    if (dim.extent == 1) continue;
    if (dim.to_stride < 0) {
      from_offset += dim.from_stride * (dim.extent - 1);
      to_offset += dim.to_stride * (dim.extent - 1);
      dim = {dim.extent, -dim.from_stride, -dim.to_stride};
    }
    call.dims[call.ndim++] = dim;
  }
  call.from = from.data + from_offset * from.element_size();
  call.to = to.data + to_offset * to.element_size();
  std::ranges::sort(std::span(call.dims, call.ndim), {}, &CopyDim::to_stride);
  merge(call);
  call.ndim = std::max(call.ndim, 1);
  find_transposition(call);
  return call;
}

}  // namespace tw
