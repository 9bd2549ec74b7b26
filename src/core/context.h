#pragma once

#include <memory>

#include "common/interface/plugin.h"
#include "core/log.h"
#include "core/structs.h"

namespace tw {

// Shared by a context's handle and all that is made from it, so that they may be destroyed in any order.
struct Context {
  Log log;
  tw_device device;
  int32_t threads;
  const Plugin* plugin;
  std::unique_ptr<Device> backend;
  bool cpu_streams;  // It is the CPU, with TW_CONTEXT_CPU_STREAMS.

  void expect_stream(const void* stream, const char* name) const;
  [[nodiscard]] bool is_capturing(void* stream, const char* name) const;
  // For a call that waits for the stream.
  void expect_no_capture(void* stream, const char* name) const;
  // Copies between any two of host and device memory, after the stream's work, and waits.
  void copy_now(void* to, const void* from, uint64_t size, void* stream) const;
};

// A stream of the library's own, for blocking calls that take none.
class PrivateStream {
 public:
  explicit PrivateStream(const Context& context);
  PrivateStream(const PrivateStream&) = delete;
  PrivateStream& operator=(const PrivateStream&) = delete;
  ~PrivateStream() { backend_.destroy_stream(stream_, nullptr); }
  [[nodiscard]] void* get() const { return stream_; }

 private:
  Device& backend_;
  void* stream_ = nullptr;
};

}  // namespace tw

struct tw_context {
  static constexpr tw::Kind kKind = tw::Kind::kContext;
  static constexpr const char* kName = "tw_context";
  tw::Kind kind = kKind;
  std::shared_ptr<const tw::Context> shared;
};
