// What a server does to the library over weeks. It measures and exhausts the device's memory, so it must run alone.
#include <malloc.h>

#include "support/attention_case.h"
#include "support/driver.h"
#include "support/linear.h"

namespace test {
namespace {

struct Usage {
  int64_t host = static_cast<int64_t>(mallinfo2().uordblks + mallinfo2().hblkhd);
  int64_t device_free = on_gpu() ? free_device_memory() : 0;
};

// The first rounds let the allocators and the driver's queues settle. A leak of one allocation a round is 32 bytes.
template <typename Round>
void check_no_leak(int rounds, const Round& round) {
  const auto repeat = [&](int count) {
    for (int i = 0; i < count; ++i) round();
    synchronize();
    return Usage();
  };
  const Usage before = repeat(rounds / 5);
  const Usage after = repeat(rounds);
  CHECK(after.host - before.host < 16 * rounds);
  CHECK(after.device_free >= before.device_free);
}

TEST_SUITE("endurance") {
  TEST_CASE("100,000 runs leak nothing") {
    const Layer layer({.n = 64, .k = 128, .act_order = true});
    Linear linear(layer, {.m = 2});
    const AttentionCase attention({.sequences = {{1, 3}}, .heads = 1, .group = 1});
    check_no_leak(50000, [&] {
      linear.enqueue();
      attention.enqueue();
    });
    linear.check();
    attention.check();
  }

  TEST_CASE("1,000 contexts, with all that is made from them, leak nothing") {
    const tw_context_info own = tilewright::info(context());
    const Layer layer({.n = 64, .k = 256});
    const Checkpoint checkpoint(*layer.base, TW_FORMAT_CODES);
    const CsrTensors csr(Sparse(64, 256, 0.01, 0.01));
    const Linear linear(layer, {.m = 2});
    check_no_leak(1000, [&] {
      const tilewright::Context passing = tilewright::create_context(
          sized<tw_context_attrs>({.device = own.device, .plugin = own.plugin, .threads = 2}));
      const tilewright::Stream queue = tilewright::create_stream(passing.get());
      const tilewright::Weight weight = tilewright::create_weight(passing.get(), checkpoint.source);
      const tilewright::Ortho ortho = tilewright::create_ortho(weight.get(), csr.attrs());
      tw_linear_tensors tensors = linear.tensors;
      tensors.weight = weight.get();
      tensors.ortho = ortho.get();
      const tilewright::Plan plan = tilewright::plan(tw_linear_plan, passing.get(), sized<tw_linear_attrs>(), tensors);
      tw_launch launch = linear.launch;
      launch.stream = queue.get();
      const auto enqueue = [&] { tilewright::call(tw_linear_run, plan.get(), &tensors, &launch); };
      if (on_gpu()) tilewright::capture(passing.get(), queue.get(), enqueue);
      enqueue();
      synchronize(queue.get());
    });
  }

  TEST_CASE("without memory, an allocation or an import returns a status, and the context stays usable") {
    const Layer layer({.n = 64, .k = 256});
    Linear linear(layer, {.m = 3});
    check_refused(TW_ERROR_OUT_OF_MEMORY, "bytes", [] { tilewright::allocate(context(), uint64_t{1} << 50); });
    if (on_gpu()) {
      const Checkpoint checkpoint(Quantized({.n = 2048, .k = 4096}), TW_FORMAT_CODES);
      std::vector<tilewright::Memory> hoard;
      for (uint64_t size = uint64_t{1} << 36; size >= 1 << 20;) {
        void* memory = nullptr;
        if (tw_memory_allocate(context(), size, &memory, nullptr) != TW_OK) size /= 2;
        hoard.push_back({memory, {context()}});
      }
      check_refused(TW_ERROR_OUT_OF_MEMORY, "bytes", [&] { static_cast<void>(checkpoint.import()); });
      linear.run();
      hoard.clear();
      CHECK(tilewright::info(checkpoint.import().get()).n == 2048);
    }
    linear.run();
  }
}

}  // namespace
}  // namespace test
