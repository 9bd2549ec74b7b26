// Random matrices in the formats of every weight type, written from each format's definition.
#pragma once

#include <deque>
#include <string_view>

#include "support/linear.h"

namespace test {

// Each weight type, in each encoding that has code of its own.
inline constexpr const char* kAllKinds[] = {
    "f16",       "bf16",       "f32",   "int4",  "int4_offsets", "int4_float_zeros",
    "q2_k",      "q3_k",       "q4_k",  "q5_k",  "q6_k",         "q5_0",
    "q5_1",      "q8_0",       "w8a8",  "w8a16", "gptq8",        "iq4_nl",
    "iq4_xs",    "nested_nf4", "mxfp4", "nvfp4", "modelopt",     "fp8_wide_rows",
    "fp8_blocks"};

class Encoded {
 public:
  // About the size of a row's output over that of an input.
  using Gain = std::function<double(int64_t row)>;

  // `kind` is a GGUF type or one of those in encoded.cpp. K is a multiple of its blocks.
  Encoded(std::string_view kind, int64_t n, int64_t k, Gain gain = [](int64_t) { return 1.0; });
  Encoded(const Encoded&) = delete;
  Encoded& operator=(const Encoded&) = delete;
  ~Encoded() = default;

  [[nodiscard]] Layer layer(uint32_t flags = 0) const;
  // What the source's shard has of a matrix of its shape.
  [[nodiscard]] Dense shard_of(const Dense& whole) const;
  [[nodiscard]] int64_t file_bytes() const;

  Dense weights;
  Dense byte_scales;  // Of each weight, if the codes are eight-bit integers.
  Dense byte_zeros;
  int64_t byte_group = 0;                   // Their columns a group; 0 with act-order.
  std::deque<std::vector<uint8_t>> arrays;  // The codes', the scales', and then any others.
  tw_weight_source source{};

 private:
  const tw_tensor* add(tw_dtype type, std::vector<int64_t> shape);
  // What makes a row's weights, whose codes and multiples have this RMS, come out at its gain.
  [[nodiscard]] double unit(int64_t row, double rms) const;
  bool write_gguf(std::string_view kind);
  void write_fp4(int32_t format);
  void write_dense(Type type);
  void write_int4(const QuantizedSpec& spec);
  void write_nf4(bool is_nested);
  void write_fp8(int64_t block_rows, int64_t block_columns, Type type);
  void write_int8(int32_t format, int64_t group_size, bool is_packed, Type type);

  Gain gain_;
  std::unique_ptr<Checkpoint> int4_;
  std::deque<tilewright::Tensor> tensors_;
};

// One weight from their shards.
Layer concatenated(const std::vector<const Encoded*>& parts, uint32_t flags = 0);

const char* any_kind();
// With any groups, scales, zeros and order of columns.
QuantizedSpec any_int4_spec(int64_t n, int64_t k);
// From shards of one to three sources of any kinds. If it is gated, it has 2n rows.
Layer any_encoded_layer(int64_t n, int64_t k, bool gated);

// Whether this plugin and family multiply INT8 or FP8 weights in a mode. If not, it checks that they say so.
bool has_byte_kernels(int32_t compute);

}  // namespace test
