// Events: points in a stream's work that the host or another stream can wait for.
#include <atomic>

#include "core/context.h"
#include "core/tensor.h"

struct tw_event {
  static constexpr tw::Kind kKind = tw::Kind::kEvent;
  static constexpr const char* kName = "tw_event";
  enum class State : uint8_t { kNew, kRecorded, kCaptured };

  tw::Kind kind = kKind;
  std::shared_ptr<const tw::Context> context;
  std::unique_ptr<tw::Event> backend;
  std::atomic<State> state = State::kNew;
};

namespace tw {
namespace {

// An event that the host may ask about.
const tw_event& read_uncaptured(const tw_event* given, const char* name) {
  const tw_event& event = read_handle(given, name);
  if (event.state == tw_event::State::kCaptured)
    invalid(name, " was last recorded in a graph's capture, so it marks no work; record it again");
  return event;
}

const tw_event& finish_recorded(const tw_event* given, const char* name) {
  const tw_event& event = read_uncaptured(given, name);
  if (event.state == tw_event::State::kNew) invalid(name, " has never been recorded, so it has no time");
  checked([&](tw_error* error) { return event.backend->synchronize(error); });
  return event;
}

}  // namespace
}  // namespace tw

tw_status tw_event_create(const tw_context* context, tw_event** event, tw_error* error) {
  return tw::guarded(error, [&] {
    auto made = std::make_unique<tw_event>();
    made->context = tw::read_handle(context, "context").shared;
    tw_event*& result = tw::required(event, "event");
    tw::Event* backend = nullptr;
    tw::checked([&](tw_error* inner) { return made->context->backend->create_event(&backend, inner); });
    made->backend.reset(backend);
    result = made.release();
  });
}

tw_status tw_event_record(tw_event* event, void* stream, tw_error* error) {
  return tw::guarded(error, [&] {
    const bool captured = tw::read_handle(event, "event").context->is_capturing(stream, "stream");
    tw::checked([&](tw_error* inner) { return event->backend->record(stream, inner); });
    event->state = captured ? tw_event::State::kCaptured : tw_event::State::kRecorded;
  });
}

tw_status tw_event_wait(const tw_event* event, void* stream, tw_error* error) {
  return tw::guarded(error, [&] {
    const tw_event& self = tw::read_handle(event, "event");
    if (self.context->is_capturing(stream, "stream") && self.state == tw_event::State::kRecorded)
      tw::invalid("stream is capturing a graph, but event was recorded outside the capture");
    tw::checked([&](tw_error* inner) { return self.backend->make_wait(stream, inner); });
  });
}

tw_status tw_event_query(const tw_event* event, int32_t* done, tw_error* error) {
  return tw::guarded(error, [&] {
    const tw_event& self = tw::read_uncaptured(event, "event");
    int32_t& result = tw::required(done, "done");
    bool finished = false;
    tw::checked([&](tw_error* inner) { return self.backend->query(&finished, inner); });
    result = finished ? 1 : 0;
  });
}

tw_status tw_event_synchronize(const tw_event* event, tw_error* error) {
  return tw::guarded(error, [&] {
    const tw_event& self = tw::read_uncaptured(event, "event");
    tw::checked([&](tw_error* inner) { return self.backend->synchronize(inner); });
  });
}

tw_status tw_event_elapsed(const tw_event* start, const tw_event* end, double* seconds, tw_error* error) {
  return tw::guarded(error, [&] {
    double& result = tw::required(seconds, "seconds");
    const tw_event& first = tw::finish_recorded(start, "start");
    const tw_event& last = tw::finish_recorded(end, "end");
    if (!tw::same_device(first.context->device, last.context->device)) {
      tw::invalid("start is on ", tw::device_text(first.context->device), ", but end is on ",
                  tw::device_text(last.context->device));
    }
    if (first.context->plugin != last.context->plugin) tw::invalid("start and end come from different plugins");
    tw::checked([&](tw_error* inner) { return last.backend->seconds_since(*first.backend, &result, inner); });
  });
}

void tw_event_destroy(tw_event* event) { delete event; }
