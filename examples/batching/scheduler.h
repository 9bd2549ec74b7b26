// Decides what each step does: which requests have a seat, which pages they hold, and which of their tokens run. It
// never needs the value of a generated token, so it can plan a step before the last one has finished.
#pragma once

#include <array>
#include <numeric>
#include <stdexcept>

#include "batching/decoder.h"

namespace batching {

// The extents of the one graph.
inline constexpr int kSeats = 4;  // Requests at once.
inline constexpr int kStepTokens = 32;
inline constexpr int kSeatPages = 8;
static_assert(kSeats <= kStepTokens, "every decode must fit in every step");

struct Token {
  int32_t id;
  float log_probability;

  bool operator==(const Token&) const = default;
};

struct Request {
  std::vector<int32_t> prompt;
  int most_tokens = 1;
  float temperature = 0;
  int32_t top_k = 0;
  float top_p = 1;
  int32_t seed = 0;
  int32_t stop = -1;  // A token that ends it.
  std::vector<Token> generated;

  [[nodiscard]] bool has_stopped() const { return !generated.empty() && generated.back().id == stop; }
};

// All that changes from step to step, so that one copy brings it to the device. Some fields are those of Batch.
struct Step {
  int32_t sources[kStepTokens];  // Each token's index in `pool`.
  int32_t positions[kStepTokens];
  int32_t slots[kStepTokens];
  int32_t pages[kSeats][kSeatPages];
  int32_t lengths[kSeats];
  int32_t starts[kSeats + 1];
  int32_t last_rows[kSeats];
  float temperatures[kSeats];
  int32_t top_ks[kSeats];
  float top_ps[kSeats];
  int32_t seeds[kSeats];
  // Tokens of prompts, and then the one that each seat drew last. Those stay on the device: the copy ends before them.
  int32_t pool[kStepTokens + kSeats];
};

// For each seat, the request that gets the token which a step draws, if any does.
using Receivers = std::array<Request*, kSeats>;

class Scheduler {
 public:
  explicit Scheduler(const Model& model)
      : free_pages_(model.pages),
        longest_(std::min(std::min<int64_t>(model.pages, kSeatPages) * kPageTokens, model.positions)) {
    std::iota(free_pages_.begin(), free_pages_.end(), 0);
  }

  void submit(Request& request) {
    if (request.prompt.empty() || request.most_tokens < 1) throw std::invalid_argument("a request is empty");
    if (final_length(request) > longest_) throw std::invalid_argument("a request is too long for the cache");
    waiting_.push_back(&request);
  }

  // Writes the next step. Returns false if nothing is left to do.
  bool plan(Step& step, Receivers& receivers) {
    for (Seat& seat : seats_) release_if_done(seat);
    for (Seat& seat : seats_) admit(seat);
    step = {};
    receivers = {};
    std::ranges::fill(step.slots, -1);
    // Decodes always run, and prompts share the room that they leave.
    auto room = static_cast<int>(kStepTokens - std::ranges::count_if(seats_, &Seat::decodes));
    for (int index = 0; index < kSeats; ++index) {
      Seat& seat = seats_[index];
      const int chunk = std::min(seat.unread(), room);
      const int count = seat.decodes() ? 1 : chunk;
      room -= chunk;
      step.starts[index + 1] = step.starts[index] + count;
      if (count == 0) continue;
      write(step, index, seat);
      if (seat.decodes()) receivers[index] = seat.request;  // Before its prompt ends, a seat's draw means nothing.
    }
    return step.starts[kSeats] > 0;
  }

 private:
  struct Seat {
    Request* request = nullptr;
    std::vector<int32_t> pages;
    int length = 0;  // Its tokens that earlier steps put in the cache.

    // Of its prompt.
    [[nodiscard]] int unread() const {
      return request == nullptr ? 0 : std::max(static_cast<int>(request->prompt.size()) - length, 0);
    }
    [[nodiscard]] bool decodes() const { return request != nullptr && unread() == 0; }
  };

  // The last token is drawn, but never fed back.
  static int64_t final_length(const Request& request) { return std::ssize(request.prompt) + request.most_tokens - 1; }

  // A step in flight may still use the pages. That is safe, since their next owner's steps come after it on the stream.
  void release_if_done(Seat& seat) {
    if (seat.request == nullptr || (seat.length < final_length(*seat.request) && !seat.request->has_stopped())) return;
    free_pages_.insert(free_pages_.end(), seat.pages.begin(), seat.pages.end());
    seat = {};
  }

  // A request gets all the pages that it may need at once, so none is ever evicted.
  void admit(Seat& seat) {
    if (seat.request != nullptr || waiting_.empty()) return;
    const int64_t needed = (final_length(*waiting_.front()) + kPageTokens - 1) / kPageTokens;
    if (needed > std::ssize(free_pages_)) return;
    seat = {waiting_.front(), {free_pages_.begin(), free_pages_.begin() + needed}};
    free_pages_.erase(free_pages_.begin(), free_pages_.begin() + needed);
    waiting_.pop_front();
  }

  static void write(Step& step, int index, Seat& seat) {
    const Request& request = *seat.request;
    for (int row = step.starts[index]; row < step.starts[index + 1]; ++row, ++seat.length) {
      step.sources[row] = seat.decodes() ? kStepTokens + index : row;
      if (!seat.decodes()) step.pool[row] = request.prompt[seat.length];
      step.positions[row] = seat.length;
      step.slots[row] =
          static_cast<int32_t>(seat.pages[seat.length / kPageTokens] * kPageTokens + seat.length % kPageTokens);
    }
    std::ranges::copy(seat.pages, step.pages[index]);
    step.lengths[index] = seat.length;
    step.last_rows[index] = step.starts[index + 1] - 1;
    step.temperatures[index] = request.temperature;
    step.top_ks[index] = request.top_k;
    step.top_ps[index] = request.top_p;
    step.seeds[index] = request.seed;
  }

  std::array<Seat, kSeats> seats_;
  std::deque<Request*> waiting_;
  std::deque<int32_t> free_pages_;
  int64_t longest_;
};

}  // namespace batching
