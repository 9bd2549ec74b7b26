// Fills, pinned memory, events, and what a graph records.
#include <algorithm>
#include <cstring>

#include "support/guarded_plan.h"
#include "support/operand.h"

namespace test {
namespace {

using tilewright::call;

void fill(const Array& words, uint32_t value, void* queue = stream()) {
  call(tw_memory_fill, context(), words.data(), &value, sizeof value, words.tensor()->shape[0] * sizeof value, queue);
}

bool is_done(const tilewright::Event& event) {
  int32_t done = -1;
  call(tw_event_query, event.get(), &done);
  return done == 1;
}

TEST_SUITE("helpers") {
  TEST_CASE("a fill of each width writes its bytes and no others") {
    for (const uint8_t bits : {uint8_t{8}, uint8_t{16}, uint8_t{32}}) {
      const Array array({TW_TYPE_UINT, bits, 1}, {1001}, {.offset = 1});
      const uint64_t pattern = random()() % ((uint64_t{1} << bits) - 1);
      call(tw_memory_fill, context(), array.data(), &pattern, bits / 8, 1001 * bits / 8, stream());
      CHECK(std::ranges::count(array.read().values, static_cast<double>(pattern)) == 1001);
    }
  }

  TEST_CASE("a bad fill is refused") {
    const Array array(tilewright::kUint8, {16}, {.offset = 2});
    const auto refused = [&](const char* words, void* to, const void* pattern, uint64_t width, uint64_t size) {
      check_refused(TW_ERROR_INVALID, words,
                    [&] { call(tw_memory_fill, context(), to, pattern, width, size, stream()); });
    };
    refused("pattern_size is 8", array.data(), "12345678", 8, 16);
    refused("size is 3", array.data(), "12", 2, 3);
    refused("destination is not aligned", array.data(), "1234", 4, 8);
    refused("destination is NULL", nullptr, "1", 1, 8);
    refused("pattern is NULL", array.data(), nullptr, 1, 8);
    CHECK_NOTHROW(call(tw_memory_fill, context(), nullptr, "1", 1, 0, stream()));
    CHECK(array.untouched());
  }

  TEST_CASE("an event orders two streams and a copy to pinned memory, and tells the time") {
    constexpr int64_t kWords = 1 << 18;
    const Array words(tilewright::kInt32, {kWords});
    const tilewright::HostMemory pinned = tilewright::allocate_host(context(), 4 * kWords);
    CHECK(reinterpret_cast<uintptr_t>(pinned.get()) % 256 == 0);
    CHECK(tilewright::allocate_host(context(), 0) == nullptr);
    const tilewright::Stream other = tilewright::create_stream(context());
    const tilewright::Event start = tilewright::create_event(context());
    const tilewright::Event end = tilewright::create_event(context());
    double seconds = -1;
    CHECK(is_done(start));
    call(tw_event_record, start.get(), stream());
    check_refused(TW_ERROR_INVALID, "end has never been recorded",
                  [&] { call(tw_event_elapsed, start.get(), end.get(), &seconds); });
    for (uint32_t value = 0; value <= 20; ++value) fill(words, value);
    call(tw_event_record, end.get(), stream());
    call(tw_event_wait, end.get(), other.get());
    call(tw_memory_copy, context(), pinned.get(), words.data(), 4 * kWords, other.get());
    call(tw_event_record, end.get(), other.get());
    call(tw_event_synchronize, end.get());
    CHECK(is_done(end));
    const auto* first = static_cast<const int32_t*>(pinned.get());
    CHECK(std::count(first, first + kWords, 20) == kWords);
    call(tw_event_elapsed, start.get(), end.get(), &seconds);
    CHECK((seconds > 0 && seconds < 600));
  }

  TEST_CASE("a graph records fills and copies, and the work of a stream that joins it") {
    Array from(tilewright::kInt32, {4});
    const Array to(tilewright::kInt32, {4});
    const tilewright::Stream other = tilewright::create_stream(context());
    const tilewright::Event event = tilewright::create_event(context());
    const auto replay = recorded([&] {
      call(tw_event_record, event.get(), stream());
      call(tw_event_wait, event.get(), other.get());
      fill(from, 7, other.get());
      call(tw_event_record, event.get(), other.get());
      call(tw_event_wait, event.get(), stream());
      call(tw_memory_copy, context(), to.data(), from.data(), 16, stream());
    });
    check_refused(TW_ERROR_INVALID, "in a graph's capture", [&] { is_done(event); });
    CHECK((from.untouched() && to.untouched()));
    replay();
    CHECK(std::ranges::count(to.read().values, 7) == 4);
    fill(from, 8, other.get());  // It has left the capture.
    synchronize(other.get());
    CHECK(std::ranges::count(from.read().values, 8) == 4);
  }

  TEST_CASE("a capture that a stream has not rejoined, or that waits for earlier work, fails") {
    const Array words(tilewright::kInt32, {4});
    const tilewright::Stream own = tilewright::create_stream(context());
    const tilewright::Stream other = tilewright::create_stream(context());
    const tilewright::Event event = tilewright::create_event(context());
    call(tw_event_record, event.get(), own.get());
    check_refused(TW_ERROR_INVALID, "recorded outside the capture", [&] {
      tilewright::capture(context(), own.get(), [&] { call(tw_event_wait, event.get(), own.get()); });
    });
    const auto fork = [&] {
      call(tw_event_record, event.get(), own.get());
      call(tw_event_wait, event.get(), other.get());
      fill(words, 1, other.get());
    };
    CHECK_THROWS_AS(tilewright::capture(context(), own.get(), fork), tilewright::Error);
    CHECK(words.untouched());
  }

  TEST_CASE("a graph outlives its plan, keeps a host scalar and reads one on the device") {
    const Operand x(Type::kF32, {2, 8});
    const Operand y(Type::kF32, {2, 8});
    Operand beta(Type::kF32, {1});
    float alpha = 2;
    const tilewright::Tensor in_host(&alpha, tilewright::kCpu, tilewright::kFloat32, {});
    const tw_epilogue_tensors tensors{.x = x.tensor(), .y = y.tensor(), .alpha = in_host.get(), .beta = beta.tensor()};
    const auto replay = [&] {
      const GuardedPlan plan(tw_epilogue_plan, tw_epilogue_run, tw_epilogue_attrs{}, tensors);
      return recorded([&] { plan.enqueue(tensors); });
    }();
    alpha = NAN;
    beta.write(Dense(1, 1));
    replay();
    Dense wanted = x.values;
    for (double& value : wanted.values) value *= 2;
    CHECK((y.read() == wanted));
  }

  TEST_CASE("without its flag the CPU has no streams or graphs, and it takes no stream that has ended") {
    const tilewright::Context plain = tilewright::create_context(sized<tw_context_attrs>({.device = tilewright::kCpu}));
    CHECK(tilewright::create_stream(plain.get()) == nullptr);
    check_refused(TW_ERROR_UNSUPPORTED, "TW_CONTEXT_CPU_STREAMS", [&] { call(tw_graph_begin, plain.get(), nullptr); });
    void* ended = tilewright::create_stream(context()).release();
    call(tw_stream_destroy, context(), ended);
    check_refused(TW_ERROR_INVALID, "a live stream", [&] { call(tw_stream_synchronize, plain.get(), ended); });
  }
}

}  // namespace
}  // namespace test
