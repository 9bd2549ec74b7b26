// A copy between two strided tensors, in the dispatcher's normal form.
#pragma once

#include "common/util/conversion.h"
#include "common/util/indices.h"
#include "common/util/matrix.h"

namespace tw {

struct CopySpec {};

// Strides are in elements.
struct CopyDim {
  int64_t extent = 1;
  int64_t from_stride = 0;
  int64_t to_stride = 0;
};

// Of at least one element.
struct CopyCall {
  struct Offsets {
    int64_t from = 0;
    int64_t to = 0;
    bool exists = true;
    bool has_source = true;  // Else zeros are written.
  };

  const void* from = nullptr;
  void* to = nullptr;
  Conversion conversion;
  // The first is the destination's fastest. A copy that `transposes` has the source's fastest second.
  CopyDim dims[kMaxDims];
  int32_t ndim = 0;  // At least one more than those.
  bool transposes = false;
  // If given, the last dimension counts pairs of these, each below `blocks`. A gather has only sources.
  Indices sources;
  Indices destinations;
  int64_t blocks = 0;
  Counter skipped;
  void* stream = nullptr;
  bool overlap = false;

  [[nodiscard]] int64_t elements_from(int first) const {
    int64_t count = 1;
    for (int dim = first; dim < ndim; ++dim) count *= dims[dim].extent;
    return count;
  }

  // Of one of those elements. Of the callers that share it, one `leads`.
  [[nodiscard]] TW_HOST_DEVICE Offsets locate(int first, uint64_t index, bool leads) const {
    Offsets offsets;
    TW_NO_UNROLL
    for (int dim = first; dim < ndim - 1; ++dim) {
      const uint64_t outer = index / dims[dim].extent;
      const auto own = static_cast<int64_t>(index - outer * dims[dim].extent);
      offsets.from += own * dims[dim].from_stride;
      offsets.to += own * dims[dim].to_stride;
      leads = leads && own == 0;
      index = outer;
    }
    auto source = static_cast<int64_t>(index);
    int64_t destination = source;
    if (sources.data != nullptr) source = sources.at(source);
    if (sources.data != nullptr && destinations.data == nullptr) {
      if (source >= blocks && leads) skipped.increment();
      offsets.has_source = source >= 0 && source < blocks;
      source = offsets.has_source ? source : 0;
    } else if (sources.data != nullptr) {
      destination = destinations.at(destination);
      const bool is_past = source >= blocks || destination >= blocks;
      const bool is_negative = source < 0 || destination < 0;
      if (is_past && !is_negative && leads) skipped.increment();
      if (is_past || is_negative || source == destination) return {0, 0, false};
    }
    offsets.from += source * dims[ndim - 1].from_stride;
    offsets.to += destination * dims[ndim - 1].to_stride;
    return offsets;
  }
};

}  // namespace tw
