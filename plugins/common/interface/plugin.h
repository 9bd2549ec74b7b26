// What the dispatcher asks of a plugin. It is private: both sides come from one build, and arguments are valid.
// Each module has its own C++ runtime, so no exception and no container crosses this interface.
#pragma once

#include <tilewright/tilewright.h>

#include <cstdint>

#include "common/interface/operations.h"
#include "common/util/value_types.h"

namespace tw {

// A hash of the sources; cmake/build_id.cmake defines it.
extern const char kBuildId[];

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

class Event : public Interface {
 public:
  virtual tw_status record(void* stream, tw_error* error) noexcept = 0;
  virtual tw_status make_wait(void* stream, tw_error* error) const noexcept = 0;
  // These three are for events that were last recorded outside a capture. `start` is done, and of the same plugin.
  virtual tw_status query(bool* done, tw_error* error) const noexcept = 0;
  virtual tw_status synchronize(tw_error* error) const noexcept = 0;
  virtual tw_status seconds_since(const Event& start, double* seconds, tw_error* error) const noexcept = 0;
};

class Device : public Interface {
 public:
  // The type to which a product in `compute` rounds the weights.
  [[nodiscard]] virtual ComputeType weight_rounding(ComputeType compute) const noexcept = 0;
  // `spec` points to the operation's spec, and the result is a PlanOf its call.
  virtual tw_status plan(OperationId operation, const void* spec, Plan** plan, tw_error* error) noexcept = 0;

  virtual tw_status allocate(uint64_t size, void** memory, tw_error* error) noexcept = 0;
  virtual tw_status release(void* memory, tw_error* error) noexcept = 0;
  virtual tw_status copy(void* to, const void* from, uint64_t size, void* stream, tw_error* error) noexcept = 0;
  // With `count` copies of the low `width` bytes of `pattern`: 1, 2 or 4.
  virtual tw_status fill(void* to, uint32_t pattern, int width, uint64_t count, void* stream,
                         tw_error* error) noexcept = 0;
  virtual tw_status allocate_host(uint64_t size, void** memory, tw_error* error) noexcept = 0;
  virtual tw_status release_host(void* memory, tw_error* error) noexcept = 0;
  virtual tw_status create_event(Event** event, tw_error* error) noexcept = 0;

  // False only if `stream`, which is not null, is known to be none of this device's.
  [[nodiscard]] virtual bool may_be_stream(const void* stream) const noexcept = 0;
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
  int32_t min_capability;  // Of the GPUs that it serves. These three are 0 for the CPU.
  int32_t max_capability;
  int32_t toolkit_version;  // Of the CUDA that built it, as 1000 x major + 10 x minor.
  tw_status (*open)(int32_t device_id, int32_t threads, Device** device, tw_error* error) noexcept;
};

}  // namespace tw

// A plugin's only exported symbol.
extern "C" const tw::Plugin* tw_plugin();
