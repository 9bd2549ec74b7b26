#include "cpu/streams.h"

#include <chrono>
#include <map>
#include <mutex>
#include <utility>

namespace tw::cpu {
namespace {

// For each stream of a capture, how many pieces of its work lie before some point.
using Progress = std::map<const void*, int64_t>;

struct Capture {
  const void* origin;
  Graph graph;
  Progress all;
};

struct Stream {
  std::weak_ptr<Capture> capture;  // It ends for every stream once its origin lets go of it.
  std::shared_ptr<Capture> owned;
  Progress progress;
};

struct Streams {
  std::mutex mutex;
  std::map<const void*, std::unique_ptr<Stream>> live;
};

// Holds the lock of all streams and events.
class Locked {
 public:
  Locked() : lock_(streams().mutex) {}

  [[nodiscard]] auto& live() const { return streams().live; }  // NOLINT(*convert-member-functions-to-static)
  [[nodiscard]] std::shared_ptr<Capture> capture_of(const void* stream) const {
    const auto found = live().find(stream);
    return found != live().end() ? found->second->capture.lock() : nullptr;
  }

 private:
  // They are never destroyed, since a stream may be while the process exits.
  static Streams& streams() {
    static auto* const all = new Streams;
    return *all;
  }

  std::scoped_lock<std::mutex> lock_;
};

class CpuEvent final : public Event {
 public:
  tw_status record(void* stream, tw_error* error) noexcept override {
    return guarded(error, [&] {
      const Locked all;
      const std::shared_ptr<Capture> current = all.capture_of(stream);
      is_captured_ = current != nullptr;
      capture_ = current;
      if (is_captured_) progress_ = all.live().at(stream)->progress;
      time_ = std::chrono::steady_clock::now();
    });
  }

  tw_status make_wait(void* stream, tw_error* error) const noexcept override {
    return guarded(error, [&] {
      const Locked all;
      if (!is_captured_) return;
      const std::shared_ptr<Capture> own = capture_.lock();
      const std::shared_ptr<Capture> other = all.capture_of(stream);
      if (own == nullptr) invalid("event was recorded in a capture that has ended; record it again");
      if (stream == nullptr || (other != nullptr && other != own))
        invalid("stream is NULL or in another capture, so it cannot join that of event");
      Stream& waiting = *all.live().at(stream);
      if (other == nullptr) waiting = {.capture = own};
      for (const auto& [source, count] : progress_)
        waiting.progress[source] = std::max(waiting.progress[source], count);
    });
  }

  tw_status query(bool* done, tw_error* /*error*/) const noexcept override {
    *done = true;
    return TW_OK;
  }
  tw_status synchronize(tw_error* /*error*/) const noexcept override { return TW_OK; }

  tw_status seconds_since(const Event& start, double* seconds, tw_error* error) const noexcept override {
    return guarded(error, [&] {
      const Locked all;
      *seconds = std::chrono::duration<double>(time_ - static_cast<const CpuEvent&>(start).time_).count();
    });
  }

 private:
  bool is_captured_ = false;
  std::weak_ptr<Capture> capture_;
  Progress progress_;
  std::chrono::steady_clock::time_point time_;
};

}  // namespace

void* create_stream() {
  auto stream = std::make_unique<Stream>();
  void* address = stream.get();
  Locked().live().emplace(address, std::move(stream));
  return address;
}

void destroy_stream(void* stream) { Locked().live().erase(stream); }

bool is_stream(const void* stream) { return Locked().live().contains(stream); }

bool is_capturing(const void* stream) { return stream != nullptr && Locked().capture_of(stream) != nullptr; }

void begin_capture(void* stream) {
  if (stream == nullptr) {
    unsupported(
        "stream is NULL, which has no graphs on the CPU; create a stream in a context with TW_CONTEXT_CPU_STREAMS");
  }
  const Locked all;
  if (all.capture_of(stream) != nullptr) invalid("stream is capturing a graph already");
  const auto capture = std::make_shared<Capture>(Capture{stream});
  *all.live().at(stream) = {capture, capture};
}

void capture(void* stream, Work work) {
  const Locked all;
  const std::shared_ptr<Capture> current = all.capture_of(stream);
  if (current == nullptr) invalid("stream's capture has ended during the call");
  current->graph.push_back(std::move(work));
  all.live().at(stream)->progress[stream] = ++current->all[stream];
}

Graph end_capture(void* stream) {
  if (stream == nullptr) unsupported("stream is NULL, which has no graphs on the CPU");
  const Locked all;
  const std::shared_ptr<Capture> ended = all.capture_of(stream);
  if (ended == nullptr) invalid("stream is not capturing; call tw_graph_begin first");
  if (ended->origin != stream) invalid("stream only joined the capture; end it on the stream that began it");
  const Stream origin = std::exchange(*all.live().at(stream), {});
  if (origin.progress != ended->all) invalid("stream has not waited for the work of a stream that joined its capture");
  return std::move(ended->graph);
}

std::unique_ptr<Event> make_event() { return std::make_unique<CpuEvent>(); }

}  // namespace tw::cpu
