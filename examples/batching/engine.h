// Runs the scheduler's steps by replaying one graph. Each step is enqueued before the host reads the tokens of the one
// before, so a GPU does not wait for the host.
#pragma once

#include <cstddef>

#include "batching/scheduler.h"

namespace batching {

class Engine {
 public:
  // The context needs TW_CONTEXT_CPU_STREAMS to capture a graph on the CPU.
  Engine(const tw_context* context, const Model& model)
      : context_(context), scheduler_(model), operations_(context), flights_{Flight(context), Flight(context)} {
    const auto integers = [&](const void* data, std::vector<int64_t> shape) {
      return operations_.view(data, tilewright::kInt32, std::move(shape));
    };
    const auto floats = [&](const float* data) { return operations_.view(data, tilewright::kFloat32, {kSeats}); };
    const Batch batch{.tokens = integers(operations_.zeros(sizeof(int32_t[kStepTokens])), {kStepTokens}),
                      .positions = integers(step_->positions, {kStepTokens}),
                      .slots = integers(step_->slots, {kStepTokens}),
                      .pages = integers(step_->pages, {kSeats, kSeatPages}),
                      .lengths = integers(step_->lengths, {kSeats}),
                      .starts = integers(step_->starts, {kSeats + 1}),
                      .last_rows = integers(step_->last_rows, {kSeats})};
    // This feeds the last step's tokens back, without the host.
    operations_.add(tw_gather_plan, tw_gather_run, tw_gather_attrs{},
                    tw_gather_tensors{.x = integers(step_->pool, {kStepTokens + kSeats}),
                                      .indices = integers(step_->sources, {kStepTokens}),
                                      .y = batch.tokens});
    const Decoder decoder(operations_, model, batch, /*invariant=*/true);
    // With its own seed, and its length as the offset, a request's draws do not depend on its seat or its step.
    operations_.add(tw_sample_plan, tw_sample_run, tw_sample_attrs{},
                    tw_sample_tensors{.logits = decoder.logits,
                                      .tokens = integers(step_->pool + kStepTokens, {kSeats}),
                                      .temperature = floats(step_->temperatures),
                                      .top_k = integers(step_->top_ks, {kSeats}),
                                      .top_p = floats(step_->top_ps),
                                      .seed = integers(step_->seeds, {kSeats}),
                                      .offset = batch.lengths,
                                      .log_probabilities = floats(log_probabilities_)});
    workspace_ = operations_.allocate_workspace();
    graph_ = tilewright::capture(context, stream_.get(),
                                 [&] { operations_.enqueue(stream_.get(), workspace_, TW_LAUNCH_OVERLAP); });
  }

  // The request must outlive `run`, which fills its `generated`.
  void submit(Request& request) { scheduler_.submit(request); }

  // Serves every request, and returns the number of steps that it took.
  int run() {
    const Flight* last = nullptr;
    for (int steps = 0;; ++steps) {
      Flight& next = flights_[steps % 2];
      const bool has_work = scheduler_.plan(next.pinned().step, next.receivers);
      if (has_work) enqueue(next);
      if (last != nullptr) collect(*last);
      if (!has_work) return steps;
      last = &next;
    }
  }

 private:
  // What the host keeps of a step until it has read its tokens. Two take turns.
  struct Flight {
    struct Pinned {
      Step step;
      int32_t tokens[kSeats];
      float log_probabilities[kSeats];
    };

    explicit Flight(const tw_context* context)
        : memory(tilewright::allocate_host(context, sizeof(Pinned))), done(tilewright::create_event(context)) {}
    [[nodiscard]] Pinned& pinned() const { return *static_cast<Pinned*>(memory.get()); }

    tilewright::HostMemory memory;  // Copies of pinned memory do not make the host wait.
    tilewright::Event done;
    Receivers receivers{};
  };

  void enqueue(const Flight& flight) {
    const auto copy = [&](void* to, const void* from, uint64_t size) {
      tilewright::call(tw_memory_copy, context_, to, from, size, stream_.get());
    };
    Flight::Pinned& host = flight.pinned();
    copy(step_, &host.step, offsetof(Step, pool) + sizeof(int32_t[kStepTokens]));
    tilewright::call(tw_graph_launch, graph_.get(), stream_.get());
    copy(host.tokens, step_->pool + kStepTokens, sizeof host.tokens);
    copy(host.log_probabilities, log_probabilities_, sizeof host.log_probabilities);
    tilewright::call(tw_event_record, flight.done.get(), stream_.get());
  }

  // The host sees a stop token one step late, so the token after it is drawn too, and is dropped here.
  static void collect(const Flight& flight) {
    tilewright::call(tw_event_synchronize, flight.done.get());
    for (int seat = 0; seat < kSeats; ++seat) {
      Request* request = flight.receivers[seat];
      if (request == nullptr || request->has_stopped()) continue;
      if (flight.pinned().tokens[seat] < 0) throw std::runtime_error("a request's settings or logits allow no token");
      request->generated.push_back({flight.pinned().tokens[seat], flight.pinned().log_probabilities[seat]});
    }
  }

  const tw_context* context_;
  Scheduler scheduler_;
  Operations operations_;
  std::array<Flight, 2> flights_;
  Step* step_ = static_cast<Step*>(operations_.zeros(sizeof(Step)));  // On the device, as is the next.
  float* log_probabilities_ = static_cast<float*>(operations_.zeros(sizeof(float[kSeats])));
  tilewright::Stream stream_ = tilewright::create_stream(context_);
  tilewright::Memory workspace_;
  tilewright::Graph graph_;
};

}  // namespace batching
