// Memory, streams and graphs for programs without the CUDA Toolkit.
#include "core/context.h"
#include "core/cpu_memory.h"

struct tw_graph {
  static constexpr tw::Kind kKind = tw::Kind::kGraph;
  static constexpr const char* kName = "tw_graph";
  tw::Kind kind = kKind;
  std::shared_ptr<const tw::Context> context;
  void* executable = nullptr;
};

namespace tw {
namespace {

// Checks the context and the stream, then lets `call` check the rest and ask the plugin.
template <typename Call>
tw_status on_device(const tw_context* context, const void* stream, tw_error* error, const Call& call) {
  return guarded(error, [&] {
    const Context& self = *read_handle(context, "context").shared;
    self.expect_stream(stream, "stream");
    checked([&](tw_error* inner) -> tw_status { return call(*self.backend, inner); });
  });
}

}  // namespace
}  // namespace tw

tw_status tw_memory_allocate(const tw_context* context, uint64_t size, void** memory, tw_error* error) {
  return tw::on_device(context, nullptr, error, [&](tw::Device& device, tw_error* inner) {
    void*& result = tw::required(memory, "memory");
    void* allocated = nullptr;
    const tw_status status = size == 0 ? TW_OK : device.allocate(size, &allocated, inner);
    if (status != TW_OK) return status;
    if (allocated != nullptr && context->shared->cpu_streams) tw::add_device_memory(allocated, size);
    result = allocated;
    return status;
  });
}

tw_status tw_memory_free(const tw_context* context, void* memory, tw_error* error) {
  return tw::on_device(context, nullptr, error, [&](tw::Device& device, tw_error* inner) {
    tw::remove_device_memory(memory);
    return memory == nullptr ? TW_OK : device.release(memory, inner);
  });
}

tw_status tw_memory_copy(const tw_context* context, void* destination, const void* source, uint64_t size, void* stream,
                         tw_error* error) {
  return tw::on_device(context, stream, error, [&](tw::Device& device, tw_error* inner) -> tw_status {
    if (size == 0) return TW_OK;
    if (destination == nullptr || source == nullptr) {
      tw::invalid(source == nullptr ? "source" : "destination", " is NULL, but size is ", size);
    }
    return device.copy(destination, source, size, stream, inner);
  });
}

tw_status tw_memory_fill(const tw_context* context, void* destination, const void* pattern, uint64_t pattern_size,
                         uint64_t size, void* stream, tw_error* error) {
  return tw::on_device(context, stream, error, [&](tw::Device& device, tw_error* inner) -> tw_status {
    if (pattern_size != 1 && pattern_size != 2 && pattern_size != 4)
      tw::invalid("pattern_size is ", pattern_size, "; expected 1, 2 or 4");
    if (size % pattern_size != 0)
      tw::invalid("size is ", size, "; expected a multiple of pattern_size, ", pattern_size);
    uint32_t word = 0;
    std::memcpy(&word, &tw::required(static_cast<const char*>(pattern), "pattern"), pattern_size);
    if (size == 0) return TW_OK;
    if (destination == nullptr) tw::invalid("destination is NULL, but size is ", size);
    if (reinterpret_cast<uintptr_t>(destination) % pattern_size != 0)
      tw::invalid("destination is not aligned to pattern_size, ", pattern_size);
    return device.fill(destination, word, static_cast<int>(pattern_size), size / pattern_size, stream, inner);
  });
}

tw_status tw_host_allocate(const tw_context* context, uint64_t size, void** memory, tw_error* error) {
  return tw::guarded(error, [&] {
    tw::Device& device = *tw::read_handle(context, "context").shared->backend;
    void*& result = tw::required(memory, "memory");
    void* pinned = nullptr;
    if (size > 0) tw::checked([&](tw_error* inner) { return device.allocate_host(size, &pinned, inner); });
    result = pinned;
  });
}

tw_status tw_host_free(const tw_context* context, void* memory, tw_error* error) {
  return tw::on_device(context, nullptr, error, [&](tw::Device& device, tw_error* inner) {
    return memory == nullptr ? TW_OK : device.release_host(memory, inner);
  });
}

tw_status tw_stream_create(const tw_context* context, void** stream, tw_error* error) {
  return tw::on_device(context, nullptr, error, [&](tw::Device& device, tw_error* inner) -> tw_status {
    void*& result = tw::required(stream, "stream");
    const tw::Context& self = *context->shared;
    if (self.device.type != TW_DEVICE_CPU || self.cpu_streams) return device.create_stream(&result, inner);
    result = nullptr;
    return TW_OK;
  });
}

tw_status tw_stream_synchronize(const tw_context* context, void* stream, tw_error* error) {
  return tw::on_device(context, stream, error,
                       [&](tw::Device& device, tw_error* inner) { return device.synchronize(stream, inner); });
}

tw_status tw_stream_destroy(const tw_context* context, void* stream, tw_error* error) {
  return tw::on_device(context, stream, error, [&](tw::Device& device, tw_error* inner) {
    return stream == nullptr ? TW_OK : device.destroy_stream(stream, inner);
  });
}

tw_status tw_graph_begin(const tw_context* context, void* stream, tw_error* error) {
  return tw::on_device(context, stream, error,
                       [&](tw::Device& device, tw_error* inner) { return device.begin_capture(stream, inner); });
}

tw_status tw_graph_end(const tw_context* context, void* stream, tw_graph** graph, tw_error* error) {
  return tw::on_device(context, stream, error, [&](tw::Device& device, tw_error* inner) {
    tw_graph*& result = tw::required(graph, "graph");
    auto made = std::make_unique<tw_graph>();
    made->context = context->shared;
    const tw_status status = device.end_capture(stream, &made->executable, inner);
    if (status == TW_OK) result = made.release();
    return status;
  });
}

tw_status tw_graph_launch(const tw_graph* graph, void* stream, tw_error* error) {
  return tw::guarded(error, [&] {
    const tw_graph& self = tw::read_handle(graph, "graph");
    self.context->expect_stream(stream, "stream");
    tw::checked([&](tw_error* inner) { return self.context->backend->launch_graph(self.executable, stream, inner); });
  });
}

void tw_graph_destroy(tw_graph* graph) {
  if (graph != nullptr) graph->context->backend->destroy_graph(graph->executable);
  delete graph;
}
