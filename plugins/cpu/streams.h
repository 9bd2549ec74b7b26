// The CPU's streams, events and graphs. Work is done at once, unless its stream is capturing: then it is kept, and a
// replay does it in the order in which it came. What a GPU would refuse in a capture is refused here too.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "common/interface/plugin.h"
#include "common/util/error.h"

namespace tw::cpu {

using Work = std::function<tw_status(tw_error*)>;
using Graph = std::vector<Work>;

// Streams belong to the process, as a GPU's belong to its device, so every context takes them. Null never captures.
void* create_stream();
void destroy_stream(void* stream);
bool is_stream(const void* stream);

bool is_capturing(const void* stream);
void begin_capture(void* stream);
void capture(void* stream, Work work);
Graph end_capture(void* stream);

std::unique_ptr<Event> make_event();

// `work(error)` gives a status, and owns all that a replay needs. Nothing is allocated outside a capture.
template <typename Function>
tw_status enqueue(void* stream, tw_error* error, const Function& work) noexcept {
  if (!is_capturing(stream)) return work(error);
  return guarded(error, [&] { capture(stream, work); });
}

}  // namespace tw::cpu
