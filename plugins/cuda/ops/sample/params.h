// What the sampling kernels share: how a row is cut into spans, and its part of the workspace.
#pragma once

#include "common/ops/sample.h"

namespace tw::gpu {

inline constexpr int kSampleThreads = 512;
inline constexpr int kSliceTokens = kSampleThreads * kOctet;  // What a block reads at a time.
inline constexpr int kShortVocabulary = 2 * kSliceTokens;
inline constexpr int kBinBits = 11;
inline constexpr int kBins = 1 << kBinBits;
inline constexpr int kListTokens = 4096;

// How many tokens, and their weight.
struct Tally {
  uint64_t count;
  uint64_t weight;

  TW_HOST_DEVICE Tally operator+(Tally other) const { return {count + other.count, weight + other.weight}; }
};

struct alignas(16) Histogram {
  uint32_t counts[kBins];
  uint64_t weights[kBins];

  [[nodiscard]] TW_HOST_DEVICE Tally at(int bin) const { return {counts[bin], weights[bin]}; }
};

// What the first pass finds in some tokens. All zeros stand for none.
struct Peak {
  uint64_t best;        // The `ranked_column` of the largest candidate.
  uint32_t plain_rank;  // Of the largest logit as it was given.
  uint32_t any_finite;
};

// The bins whose tokens the filters may or may not keep. Those before them all stay, and those after them all go.
struct Border {
  int32_t first;
  int32_t last;
  Tally before;
  uint64_t weight_after;  // That top-k leaves, and so top-p counts.
};

// A token of the border.
struct Listed {
  float z;
  int32_t token;
};

// Added to by all of a row's blocks. The first pass clears it.
struct RowSums {
  uint64_t plain_total;
  uint64_t winner;  // Before the border.
  uint32_t listed;  // It may count more than the list holds.
  Border border;
};

// A short row has none of these: it is all border.
struct RowTables {
  Histogram histogram;
  Listed list[kListTokens];
};

struct SampleParams {
  SampleCall call;
  int32_t first_row = 0;
  int32_t spans = 1;  // Of a row, each of which a block takes. Their number changes no result.
  int32_t span_tokens = 0;
  int32_t stride = 0;  // The `row_bytes`.

  [[nodiscard]] TW_HOST_DEVICE bool is_short() const { return call.vocabulary <= kShortVocabulary; }

  TW_HOST_DEVICE static int slices(int vocabulary) { return ceil_div(vocabulary, kSliceTokens); }
  TW_HOST_DEVICE static int row_bytes(int vocabulary) {
    const int tables = vocabulary > kShortVocabulary ? sizeof(RowTables) : 0;
    return round_up(seen_offset(vocabulary) + ceil_div(vocabulary, kMaskWordBits) * 4, 16) + tables;
  }

  // Each is of the `index`th row of this launch.
  [[nodiscard]] TW_HOST_DEVICE RowSums* sums(int index) const { return part<RowSums>(index, 0); }
  [[nodiscard]] TW_HOST_DEVICE Peak* peaks(int index) const { return part<Peak>(index, sizeof(RowSums)); }
  // A bit for each token of the history.
  [[nodiscard]] TW_HOST_DEVICE uint32_t* seen(int index) const {
    return part<uint32_t>(index, seen_offset(call.vocabulary));
  }
  [[nodiscard]] TW_HOST_DEVICE RowTables* tables(int index) const { return part<RowTables>(index + 1, 0) - 1; }

 private:
  TW_HOST_DEVICE static int seen_offset(int vocabulary) {
    return static_cast<int>(sizeof(RowSums) + slices(vocabulary) * sizeof(Peak));
  }
  template <typename T>
  [[nodiscard]] TW_HOST_DEVICE T* part(int index, int offset) const {
    return reinterpret_cast<T*>(static_cast<uint8_t*>(call.workspace) + (index * stride + offset));
  }
};

}  // namespace tw::gpu
