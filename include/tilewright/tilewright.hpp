// Ownership and exceptions for C++17 and later. Everything else is the C API itself: see tilewright.h.
#pragma once

#include <tilewright/tilewright.h>

#include <memory>
#include <stdexcept>
#include <utility>
#include <vector>

namespace tilewright {

class Error : public std::runtime_error {
 public:
  Error(tw_status status, const char* message) : std::runtime_error(message), status_(status) {}
  [[nodiscard]] tw_status status() const noexcept { return status_; }

 private:
  tw_status status_;
};

// Calls a function of the C API with all arguments but the last, and throws its error.
template <typename Function, typename... Args>
void call(Function function, Args&&... args) {
  tw_error error;
  const tw_status status = function(std::forward<Args>(args)..., &error);
  if (status != TW_OK) throw Error(status, error.message);
}

// A struct with its `struct_size` set.
template <typename Struct>
Struct sized(Struct value = {}) {
  value.struct_size = sizeof(Struct);
  return value;
}

inline constexpr tw_dtype kFloat16{TW_TYPE_FLOAT, 16, 1};
inline constexpr tw_dtype kBfloat16{TW_TYPE_BFLOAT, 16, 1};
inline constexpr tw_dtype kFloat32{TW_TYPE_FLOAT, 32, 1};
inline constexpr tw_dtype kFloat64{TW_TYPE_FLOAT, 64, 1};
inline constexpr tw_dtype kFloat8E4m3{TW_TYPE_FLOAT8_E4M3, 8, 1};
inline constexpr tw_dtype kFloat8E5m2{TW_TYPE_FLOAT8_E5M2, 8, 1};
inline constexpr tw_dtype kInt8{TW_TYPE_INT, 8, 1};
inline constexpr tw_dtype kUint8{TW_TYPE_UINT, 8, 1};
inline constexpr tw_dtype kInt32{TW_TYPE_INT, 32, 1};
inline constexpr tw_dtype kInt64{TW_TYPE_INT, 64, 1};
inline constexpr tw_device kCpu{TW_DEVICE_CPU, 0};

// A tw_tensor that owns its shape and strides, but not its data. It may be moved, and not copied.
class Tensor {
 public:
  // Without strides it is compact and row-major.
  Tensor(const void* data, tw_device device, tw_dtype dtype, std::vector<int64_t> shape,
         std::vector<int64_t> strides = {})
      : shape_(std::move(shape)),
        strides_(std::move(strides)),
        view_{const_cast<void*>(data),
              device,
              static_cast<int32_t>(shape_.size()),
              dtype,
              shape_.data(),
              strides_.empty() ? nullptr : strides_.data(),
              0} {
    if (!strides_.empty() && strides_.size() != shape_.size()) {
      throw Error(TW_ERROR_INVALID, "a tensor needs one stride for each extent, or none");
    }
  }
  Tensor(Tensor&&) noexcept = default;
  Tensor& operator=(Tensor&&) noexcept = default;

  [[nodiscard]] const tw_tensor* get() const noexcept { return &view_; }

 private:
  std::vector<int64_t> shape_;
  std::vector<int64_t> strides_;
  tw_tensor view_;
};

namespace detail {

struct Destroy {
  void operator()(tw_context* context) const noexcept { tw_context_destroy(context); }
  void operator()(tw_weight* weight) const noexcept { tw_weight_destroy(weight); }
  void operator()(tw_ortho* ortho) const noexcept { tw_ortho_destroy(ortho); }
  void operator()(tw_stack* stack) const noexcept { tw_stack_destroy(stack); }
  void operator()(tw_plan* plan) const noexcept { tw_plan_destroy(plan); }
  void operator()(tw_graph* graph) const noexcept { tw_graph_destroy(graph); }
  void operator()(tw_event* event) const noexcept { tw_event_destroy(event); }
};

struct FreeMemory {
  const tw_context* context = nullptr;
  void operator()(void* memory) const noexcept { tw_memory_free(context, memory, nullptr); }
};

struct FreeHostMemory {
  const tw_context* context = nullptr;
  void operator()(void* memory) const noexcept { tw_host_free(context, memory, nullptr); }
};

struct DestroyStream {
  const tw_context* context = nullptr;
  void operator()(void* stream) const noexcept { tw_stream_destroy(context, stream, nullptr); }
};

template <typename Result, typename Function, typename... Args>
Result* create(Function function, Args... args) {
  Result* result = nullptr;
  call(function, args..., &result);
  return result;
}

}  // namespace detail

using Context = std::unique_ptr<tw_context, detail::Destroy>;
using Weight = std::unique_ptr<tw_weight, detail::Destroy>;
using Ortho = std::unique_ptr<tw_ortho, detail::Destroy>;
using Stack = std::unique_ptr<tw_stack, detail::Destroy>;
using Plan = std::unique_ptr<tw_plan, detail::Destroy>;
using Graph = std::unique_ptr<tw_graph, detail::Destroy>;
using Event = std::unique_ptr<tw_event, detail::Destroy>;
// These three need their context for as long as they live.
using Memory = std::unique_ptr<void, detail::FreeMemory>;
using HostMemory = std::unique_ptr<void, detail::FreeHostMemory>;
using Stream = std::unique_ptr<void, detail::DestroyStream>;

inline Context create_context(const tw_context_attrs& attrs = sized<tw_context_attrs>()) {
  return Context(detail::create<tw_context>(tw_context_create, &attrs));
}

inline Weight create_weight(const tw_context* context, const tw_weight_attrs& attrs) {
  return Weight(detail::create<tw_weight>(tw_weight_create, context, &attrs));
}

inline Weight create_weight(const tw_context* context, const tw_weight_source& source) {
  const tw_weight_source* sources = &source;
  auto attrs = sized<tw_weight_attrs>();
  attrs.sources = &sources;
  attrs.source_count = 1;
  return create_weight(context, attrs);
}

inline Ortho create_ortho(const tw_weight* weight, const tw_ortho_attrs& attrs) {
  return Ortho(detail::create<tw_ortho>(tw_ortho_create, weight, &attrs));
}

inline Stack create_stack(const tw_context* context, const tw_stack_attrs& attrs) {
  return Stack(detail::create<tw_stack>(tw_stack_create, context, &attrs));
}

// With any operation's tw_*_plan.
template <typename Attrs, typename Tensors>
Plan plan(tw_status (*function)(const tw_context*, const Attrs*, const Tensors*, tw_plan**, tw_error*),
          const tw_context* context, const Attrs& attrs, const Tensors& tensors) {
  return Plan(detail::create<tw_plan>(function, context, &attrs, &tensors));
}

inline Memory allocate(const tw_context* context, uint64_t size) {
  return {detail::create<void>(tw_memory_allocate, context, size), {context}};
}

inline HostMemory allocate_host(const tw_context* context, uint64_t size) {
  return {detail::create<void>(tw_host_allocate, context, size), {context}};
}

inline Event create_event(const tw_context* context) {
  return Event(detail::create<tw_event>(tw_event_create, context));
}

inline Stream create_stream(const tw_context* context) {
  return {detail::create<void>(tw_stream_create, context), {context}};
}

// Records what `enqueue()` puts on the stream. The capture ends even if it throws.
template <typename Enqueue>
Graph capture(const tw_context* context, void* stream, const Enqueue& enqueue) {
  call(tw_graph_begin, context, stream);
  try {
    enqueue();
  } catch (...) {
    tw_graph* unfinished = nullptr;
    tw_graph_end(context, stream, &unfinished, nullptr);
    tw_graph_destroy(unfinished);
    throw;
  }
  return Graph(detail::create<tw_graph>(tw_graph_end, context, stream));
}

inline tw_device_info info(const tw_device& device) {
  auto result = sized<tw_device_info>();
  call(tw_device_get_info, &device, &result);
  return result;
}

inline tw_context_info info(const tw_context* context) {
  auto result = sized<tw_context_info>();
  call(tw_context_get_info, context, &result);
  return result;
}

inline tw_weight_info info(const tw_weight* weight) {
  auto result = sized<tw_weight_info>();
  call(tw_weight_get_info, weight, &result);
  return result;
}

inline tw_ortho_info info(const tw_ortho* ortho) {
  auto result = sized<tw_ortho_info>();
  call(tw_ortho_get_info, ortho, &result);
  return result;
}

inline tw_stack_info info(const tw_stack* stack) {
  auto result = sized<tw_stack_info>();
  call(tw_stack_get_info, stack, &result);
  return result;
}

inline tw_plan_info info(const tw_plan* plan) {
  auto result = sized<tw_plan_info>();
  call(tw_plan_get_info, plan, &result);
  return result;
}

inline tw_kernel_info kernel_info(const tw_plan* plan, int64_t m, int64_t rank = 0) {
  auto result = sized<tw_kernel_info>();
  call(tw_plan_get_kernel, plan, m, rank, &result);
  return result;
}

}  // namespace tilewright
