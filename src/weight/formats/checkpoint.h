// One matrix of a checkpoint behind an interface that no longer tells its format.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "common/weight_types/weight_layout.h"
#include "weight/formats/code_readers.h"

namespace tw {

// A source's tensors, readable on the host.
struct SourceTensors {
  HostTensor codes;
  std::optional<HostTensor> scales;
  std::optional<HostTensor> zeros;
  std::optional<HostTensor> offsets;
  std::optional<HostTensor> group_index;
  std::optional<HostTensor> global_scale;
  std::optional<HostTensor> levels;
  std::optional<HostTensor> nested_levels;
  std::optional<HostTensor> nested_scales;
};

// Where one span's parameters go.
struct ParamPlace {
  const ScaleFormat& format;
  int span;  // These two count within the slab.
  int row;
  uint8_t* slab;
};

// The parameters of a type that keeps the encoding that they have in the file. Their groups are the spans.
struct BlockScales {
  ScaleFormat format;
  std::function<SpanParams(int64_t row, int64_t group)> decode;
  std::function<void(int64_t row, int64_t group, const ParamPlace& to)> pack;
};

// Grids and functions take a row and a group, and point into the SourceTensors that this was read from.
struct Checkpoint {
  WeightType type = WeightType::kInt4;
  std::function<void(const CodeWindow&)> read_codes;
  int64_t groups = 1;
  int64_t own_group_size = 0;         // If the format fixes it.
  bool reads_group_size = false;      // The source's means something else there.
  int64_t rows_a_scale = 1;           // Neighbours that share their float scales, or their global one.
  std::optional<BlockScales> blocks;  // In place of all that follows.
  FloatGrid scales;
  std::shared_ptr<std::vector<float>> own_scales;  // Which those point into, if the reader worked them out.
  std::function<int64_t(int64_t, int64_t)> zero;   // If empty, every zero is `common_zero`.
  int common_zero = 8;
  Extra extra = Extra::kNone;
  FloatGrid extras;
};

// Refuses what is no TW_FORMAT_*.
void expect_format(int32_t format);
// Checks the tensors' shapes and types against the format.
Checkpoint read_checkpoint(const tw_weight_source& source, const SourceTensors& tensors);

}  // namespace tw
