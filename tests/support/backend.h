// The plugin under test.
#pragma once

#include <doctest/doctest.h>

#include <functional>
#include <string>
#include <tilewright/tilewright.hpp>

namespace test {

using tilewright::sized;

struct Backend {
  tilewright::Context context;
  tilewright::Stream stream;
  tw_device device{};
  int32_t family = TW_FAMILY_DEFAULT;  // For problems that name none.
};

Backend& backend();
inline const tw_context* context() { return backend().context.get(); }
inline void* stream() { return backend().stream.get(); }
inline bool on_gpu() { return backend().device.type == TW_DEVICE_CUDA; }
inline void synchronize(void* which = stream()) { tilewright::call(tw_stream_synchronize, context(), which); }

inline void copy(void* to, const void* from, uint64_t size) {
  tilewright::call(tw_memory_copy, context(), to, from, size, stream());
  synchronize();
}

// Plans, runs and waits. The structs need no sizes.
template <typename Plan, typename Run, typename Attrs, typename Tensors>
void run_once(Plan make, Run run, const Attrs& attrs, Tensors tensors) {
  tensors = sized(tensors);
  const tilewright::Plan plan = tilewright::plan(make, context(), sized(attrs), tensors);
  const uint64_t size = tilewright::info(plan.get()).workspace_size;
  const tilewright::Memory workspace = tilewright::allocate(context(), size);
  const auto launch = sized<tw_launch>({.stream = stream(), .workspace = workspace.get(), .workspace_size = size});
  tilewright::call(run, plan.get(), &tensors, &launch);
  synchronize();
}

// Returns what replays a graph of `enqueue`.
inline std::function<void()> recorded(const std::function<void()>& enqueue) {
  return [graph = std::shared_ptr(tilewright::capture(context(), stream(), enqueue))] {
    tilewright::call(tw_graph_launch, graph.get(), stream());
  };
}

// Expects `action` to throw this status, with a message that holds `words`.
template <typename Action>
void check_refused(tw_status status, const std::string& words, const Action& action) {
  try {
    action();
    FAIL_CHECK("not refused: " << words);
  } catch (const tilewright::Error& error) {
    const std::string message = error.what();
    CAPTURE(message);
    CAPTURE(words);
    CHECK(error.status() == status);
    CHECK(message.find(words) != std::string::npos);
  }
}

}  // namespace test
