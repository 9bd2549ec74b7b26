// A random 4-bit matrix, and the checkpoints that producers would write for it.
#pragma once

#include <deque>

#include "support/backend.h"
#include "support/numbers.h"

namespace test {

enum class Zeros : uint8_t { kSymmetric, kInteger, kFloat, kOffset };

inline constexpr Zeros kAllZeros[] = {Zeros::kSymmetric, Zeros::kInteger, Zeros::kFloat, Zeros::kOffset};

struct QuantizedSpec {
  int64_t n = 0;
  int64_t k = 0;
  int64_t group_size = 128;  // -1 for one group a row.
  Type scale_type = Type::kF16;
  Zeros zeros = Zeros::kSymmetric;
  bool act_order = false;
  double gain = 1;  // About the size of an output over that of an input.
};

// Scales have either sign.
struct Quantized : QuantizedSpec {
  explicit Quantized(const QuantizedSpec& spec);

  std::vector<int32_t> group_of;
  Dense codes;
  Dense scales;
  Dense zero_points;
  Dense offsets;

  // Exact, as FP32.
  [[nodiscard]] Dense weights() const;
};

// Host tensors, and the source that points to them.
class Checkpoint {
 public:
  Checkpoint(const Quantized& q, int32_t format);
  Checkpoint(const Checkpoint&) = delete;
  Checkpoint& operator=(const Checkpoint&) = delete;

  tw_weight_source source;

  // Keeps a copy of the values as a tensor, flat if `shape` says so.
  const tw_tensor* floats(const Dense& values, Type type, std::vector<int64_t> shape = {});
  const tw_tensor* integers(const Dense& values, tw_dtype dtype, std::vector<int64_t> shape = {});
  [[nodiscard]] tilewright::Weight import() const { return tilewright::create_weight(context(), source); }

 private:
  void write_codes(const Quantized& q);
  void write_gptq(const Quantized& q);
  void write_awq(const Quantized& q);
  void write_compressed_tensors(const Quantized& q);
  void write_onnx(const Quantized& q);
  void write_gguf(const Quantized& q);

  std::deque<std::vector<uint8_t>> storage_;
  std::deque<tilewright::Tensor> tensors_;
};

tilewright::Weight concatenate(const std::vector<const tw_weight_source*>& sources, uint32_t flags = 0);
Dense dequantize(const tw_weight* weight, int32_t compute = TW_COMPUTE_DEFAULT, const tw_ortho* ortho = nullptr,
                 float alpha = 1);
Dense transposed(const Dense& matrix);

}  // namespace test
