// What `tw bench` can time, and what its command line asks for.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "bench/numbers.h"
#include "commands.h"
#include "text.h"

namespace tw::cli {

struct Op {
  enum class Kind : uint8_t {
    kBaseline,
    kLinear,
    kImport,
    kEpilogue,
    kEpilogueBackward,
    kTranspose,
    kKvWrite,
    kAttention,
    kDecoder,
    kDeltaNet,
    kSample,
    kExperts,
    kRaggedAttention,
    kMixedAttention
  };
  enum class Mode : uint8_t { kA16, kA8, kA8FromFloats, kFp8, kFp8Blocks };
  enum class Ortho : uint8_t { kNone, kEven, kSkewed, kOff };

  const char* name;
  const char* summary;
  const char* usual_shapes = "1,16,64,128,256,1024,4096";  // On a GPU, unless others are given.
  const char* plugin = nullptr;                            // If not the default.
  int32_t family = 0;                                      // TW_FAMILY_*
  int32_t format = 0;                                      // TW_FORMAT_*, for any weight type but INT4.
  Kind kind = Kind::kLinear;
  Mode mode = Mode::kA16;
  Ortho ortho = Ortho::kNone;
  Element type = Element::kF16;  // Of y, the scales and an x of floats.
  int16_t group_size = 128;
  bool asymmetric = false;
  bool overlap = false;
  bool dense = false;
  bool fused = false;  // Bias, GELU (tanh) and a residual.
  bool has_fp8_cache = false;
  bool has_zipf_routes = false;
  float dropout = 0;
  int32_t kv_layout = 0;  // TW_KV_*
  // Of attention.
  int16_t query_heads = 32;
  int16_t heads = 8;
  int16_t head_size = 128;
  int16_t latent_size = 0;  // If not 0, the values are so many of each key's first elements.

  // In place of the layers.
  [[nodiscard]] bool has_own_cases() const { return kind >= Kind::kEpilogue; }
  // Which --shape cannot change.
  [[nodiscard]] bool has_named_cases() const { return kind >= Kind::kRaggedAttention; }
};

struct LayerShape {
  int64_t n;
  int64_t k;
  std::vector<int64_t> rows;  // Each M, in ascending order.
};

struct BenchOptions {
  std::vector<Op> ops;  // The baseline, if any, comes first.
  std::vector<LayerShape> layers;
  std::vector<std::vector<int64_t>> shapes;  // As they were given.
  std::string only;                          // If not empty, the name of one model or batch.
  std::string csv;
  int64_t kernels = 0;  // If above 0, so many of the best candidates are timed by name.
  double idle = 1;
  bool usual_shapes = false;

  // The layer with those of its rows that this op is timed for.
  [[nodiscard]] LayerShape cases(const Op& op, LayerShape layer) const;
  [[nodiscard]] std::vector<std::vector<int64_t>> own_cases(const Op& op) const;

  // Those of an op's models or batches that --only leaves.
  template <typename List>
  [[nodiscard]] auto chosen(const Op& op, const List& all) const {
    std::vector left(all.begin(), all.end());
    std::erase_if(left, [&](const auto& one) { return !only.empty() && one.name != only; });
    if (left.empty())
      throw UsageError(text("--only is \"", only, "\"; ", op.name, " takes one such as ", all.front().name));
    return left;
  }
};

// The defaults depend on the device.
BenchOptions parse_options(std::span<const std::string> arguments, bool on_gpu);

}  // namespace tw::cli
