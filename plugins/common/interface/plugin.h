// What the dispatcher asks of a plugin. It is private: both sides come from one build, and arguments are valid.
// Each module has its own C++ runtime, so no exception and no container crosses this interface.
#pragma once

#include <tilewright/tilewright.h>

#include <cstdint>

#include "common/ops/epilogue.h"
#include "common/ops/row_scales.h"
#include "common/weight_types/ortho_layout.h"

namespace tw {

// A hash of the sources; cmake/build_id.cmake defines it.
extern const char kBuildId[];

struct LinearSpec {
  WeightLayout weight;
  int32_t max_m = 0;  // Of all a run's batches together.
  ValueType compute = ValueType::kF32;
  int32_t family = TW_FAMILY_DEFAULT;
  bool batch_invariant = false;
  const char* kernel = nullptr;  // Valid while planning.
  int32_t batches = 1;           // What runs are expected to bring. Any other number is served too.
};

// One run, of at least one row. The weight has the planned shape and at most its `planned_k` packed columns.
struct LinearCall {
  Matrix x;
  RowScales x_scales;
  Matrix smoothing;  // One row, if it has data.
  WeightLayout weight;
  const uint8_t* packed = nullptr;
  OrthoStream ortho;
  Matrix dense;
  int32_t batches = 1;
  Epilogue epilogue;
  void* workspace = nullptr;  // Aligned to kWorkspaceAlignment.
  void* stream = nullptr;
  bool overlap = false;
};

// Of at least one row.
struct QuantizeRowsCall {
  Matrix x;
  RowScales x_scales;
  Matrix smoothing;
  Matrix y;
  RowScales y_scales;
  int32_t batches = 1;
  int32_t rows = 0;
  int32_t columns = 0;
  void* stream = nullptr;
  bool overlap = false;
};

// These are in their operations' own headers.
struct ArgmaxCall;
struct AttentionCall;
struct AttentionSpec;
struct CopyCall;
struct EpilogueBackwardCall;
struct EpilogueCall;
struct KvWriteCall;
struct RmsNormCall;
struct RotaryCall;

inline constexpr uint64_t kWorkspaceAlignment = 128;

// Interfaces are owned through pointers, and never copied.
class Interface {
 public:
  Interface() = default;
  Interface(const Interface&) = delete;
  Interface& operator=(const Interface&) = delete;
  virtual ~Interface() = default;
};

class Plan : public Interface {
 public:
  [[nodiscard]] virtual uint64_t workspace_size() const noexcept = 0;
  // For `m` rows in each of the expected batches. Fills `info`, whose name stays empty if `rank` is not below its
  // candidates.
  virtual tw_status describe(int32_t m, int64_t rank, tw_kernel_info* info, tw_error* error) const noexcept = 0;
};

template <typename Call>
class PlanOf : public Plan {
 public:
  virtual tw_status run(const Call& call, tw_error* error) const noexcept = 0;
};

using LinearPlan = PlanOf<LinearCall>;

class Device : public Interface {
 public:
  // The type to which a product in `compute` rounds the weights.
  [[nodiscard]] virtual ValueType weight_rounding(ValueType compute) const noexcept = 0;
  virtual tw_status plan_linear(const LinearSpec& spec, LinearPlan** plan, tw_error* error) noexcept = 0;
  virtual tw_status plan_quantize_rows(PlanOf<QuantizeRowsCall>** plan, tw_error* error) noexcept = 0;
  virtual tw_status plan_epilogue(PlanOf<EpilogueCall>** plan, tw_error* error) noexcept = 0;
  // For a bias gradient that sums so many columns; 0 if it is by row.
  virtual tw_status plan_epilogue_backward(int32_t summed_columns, PlanOf<EpilogueBackwardCall>** plan,
                                           tw_error* error) noexcept = 0;
  virtual tw_status plan_copy(PlanOf<CopyCall>** plan, tw_error* error) noexcept = 0;
  virtual tw_status plan_kv_write(PlanOf<KvWriteCall>** plan, tw_error* error) noexcept = 0;
  virtual tw_status plan_attention(const AttentionSpec& spec, PlanOf<AttentionCall>** plan,
                                   tw_error* error) noexcept = 0;
  virtual tw_status plan_rms_norm(PlanOf<RmsNormCall>** plan, tw_error* error) noexcept = 0;
  virtual tw_status plan_rotary(PlanOf<RotaryCall>** plan, tw_error* error) noexcept = 0;
  virtual tw_status plan_argmax(PlanOf<ArgmaxCall>** plan, tw_error* error) noexcept = 0;

  virtual tw_status allocate(uint64_t size, void** memory, tw_error* error) noexcept = 0;
  virtual tw_status release(void* memory, tw_error* error) noexcept = 0;
  virtual tw_status copy(void* to, const void* from, uint64_t size, void* stream, tw_error* error) noexcept = 0;

  virtual tw_status create_stream(void** stream, tw_error* error) noexcept = 0;
  virtual tw_status synchronize(void* stream, tw_error* error) noexcept = 0;
  virtual tw_status destroy_stream(void* stream, tw_error* error) noexcept = 0;

  virtual tw_status is_capturing(void* stream, bool* capturing, tw_error* error) noexcept = 0;
  virtual tw_status begin_capture(void* stream, tw_error* error) noexcept = 0;
  virtual tw_status end_capture(void* stream, void** graph, tw_error* error) noexcept = 0;
  virtual tw_status launch_graph(void* graph, void* stream, tw_error* error) noexcept = 0;
  virtual void destroy_graph(void* graph) noexcept = 0;
};

struct Plugin {
  const char* build_id;  // First, so that it can be read whatever else differs.
  const char* name;
  int32_t max_capability;  // It serves GPUs from the architecture in its name up to this; 0 for the CPU.
  int32_t min_driver_version;
  tw_status (*open)(int32_t device_id, int32_t threads, Device** device, tw_error* error) noexcept;
};

}  // namespace tw

// A plugin's only exported symbol.
extern "C" const tw::Plugin* tw_plugin();
