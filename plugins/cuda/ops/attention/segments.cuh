// Keeps the sums of a long context accurate, by adding them up in segments.
#pragma once

namespace tw::gpu {

// The tensor cores truncate each product that they add to a much larger sum. Over 100,000 keys that is a bias of 0.2%,
// so a warp takes no more keys than this into one sum.
inline constexpr int kSegmentKeys = 8192;

// Whether a pass of so many keys, from this one on, is the first of a segment.
__device__ __forceinline__ bool starts_segment(int key, int keys, int segment = kSegmentKeys) {
  return (key & (segment - 1)) < keys;
}

// Calls `attend()`, which takes one segment, until it returns that there are no more, and adds up the bands' sums in
// FP32. Between segments they wait in local memory, which a context of one segment never touches.
template <typename Band, int kBands, typename Attend>
__device__ __forceinline__ void attend_in_segments(Band (&bands)[kBands], const Attend& attend) {
  float parked[kBands * Band::kParkedFloats];
#pragma unroll 1
  for (bool has_parked = false;; has_parked = true) {
    const bool has_more = attend();
    if (!has_more && !has_parked) return;
    // Both offsets are 0, but the compiler cannot know. So it keeps the array out of the registers, and cannot run the
    // loads ahead of the stores, for which it would spill.
    const float* from = parked + blockIdx.z;
    float* to = parked + (gridDim.z - 1);
#pragma unroll
    for (int i = 0; i < kBands; ++i)
      bands[i].park(has_parked, from + i * Band::kParkedFloats, to + i * Band::kParkedFloats);
    if (!has_more) return;
#pragma unroll
    for (Band& band : bands) band.clear();
  }
}

}  // namespace tw::gpu
