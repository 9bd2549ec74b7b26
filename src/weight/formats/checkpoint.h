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
};

// Grids and functions take a row and a group, and point into the SourceTensors that this was read from.
struct Checkpoint {
  std::function<void(const CodeWindow&)> read_codes;
  int64_t groups = 1;
  int64_t own_group_size = 0;  // If the format fixes it.
  FloatGrid scales;
  std::function<int64_t(int64_t, int64_t)> zero;  // If empty, every zero is `common_zero`.
  int common_zero = 8;
  Extra extra = Extra::kNone;
  FloatGrid extras;
};

// Checks the tensors' shapes and types against the format.
Checkpoint read_checkpoint(const tw_weight_source& source, const SourceTensors& tensors);

// Reads GPTQ's qzeros, [G, N/8], after checking that they mean what their label says.
std::function<int64_t(int64_t, int64_t)> read_gptq_zeros(const tw_weight_source& source, const Grid& words,
                                                         int64_t groups);

}  // namespace tw
