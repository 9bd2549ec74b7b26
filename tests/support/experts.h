// A stack of random experts, and their FP64 values.
#pragma once

#include "support/encoded.h"

namespace test {

// How the sources hold the gate and the up projection.
enum class Form : uint8_t { kUngated, kApart, kHalved, kInterleaved };
inline constexpr Form kForms[] = {Form::kUngated, Form::kApart, Form::kHalved, Form::kInterleaved};

struct Cut {
  int64_t begin = 0;
  int64_t count = 0;  // Default: all.
};

struct StackSpec {
  std::string kind = "int4";  // Of an Encoded.
  int64_t experts = 4;
  int64_t outputs = 0;  // Half the rows, if it is gated.
  int64_t k = 0;
  Form form = Form::kUngated;
  bool one_source = false;
  Cut rows;  // Of the outputs.
  Cut columns;
};

class Experts {
 public:
  explicit Experts(const StackSpec& spec);
  // INT4, which has a model of mode a8. If they are gated, they are halved.
  Experts(const std::vector<QuantizedSpec>& specs, bool gated);
  Experts(const Experts&) = delete;
  Experts& operator=(const Experts&) = delete;
  ~Experts() = default;

  [[nodiscard]] bool gated() const { return (attrs.flags & TW_STACK_GATED) != 0; }
  [[nodiscard]] int64_t count() const { return std::ssize(values); }
  [[nodiscard]] int64_t n() const { return values.front().rows; }
  [[nodiscard]] int64_t k() const { return values.front().columns; }
  [[nodiscard]] int64_t outputs() const { return gated() ? n() / 2 : n(); }

  std::vector<Dense> values;  // The gate's rows, then the up projection's.
  std::vector<Dense> a8_values;
  tw_stack_attrs attrs = sized<tw_stack_attrs>();
  tilewright::Stack stack;

 private:
  using Sources = std::vector<const tw_weight_source*>;

  // Returns the whole matrix.
  const Dense& add_source(const StackSpec& spec, int64_t rows, Sources& list);
  void join(Sources& list);
  void import();

  std::deque<Encoded> encoded_;
  std::deque<Checkpoint> checkpoints_;
  std::deque<tw_weight_source> joined_;
  std::deque<std::vector<uint8_t>> arrays_;
  std::deque<tilewright::Tensor> tensors_;
  Sources sources_;
  Sources up_sources_;
};

}  // namespace test
