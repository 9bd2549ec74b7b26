// Names a run in a profiler's timeline. Without a profiler it costs a test; without the CUDA Toolkit, nothing.
#pragma once

namespace tw {

class TraceRange {
 public:
  explicit TraceRange(const char* name);
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
  ~TraceRange();
};

}  // namespace tw
