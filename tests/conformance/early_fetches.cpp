// What overlapped runs fetch while they wait for the kernel before. None of it may change a result.
#include "support/encoded.h"

namespace test {
namespace {

// One block that lets its successor start at once, and then keeps it waiting.
class SlowKernel {
 public:
  void enqueue() const { tilewright::call(tw_argmax_run, plan_.get(), &tensors_, &launch_); }

 private:
  Array x_{Type::kF32, Dense(1, 1 << 19)};
  tw_launch launch_ = sized<tw_launch>({.stream = stream()});
  Array index_{tilewright::kInt32, {1}};
  tw_argmax_tensors tensors_ = sized<tw_argmax_tensors>({.x = x_.tensor(), .indices = index_.tensor()});
  tilewright::Plan plan_ = tilewright::plan(tw_argmax_plan, context(), sized<tw_argmax_attrs>(), tensors_);
};

TEST_SUITE("early_fetches") {
  TEST_CASE("a hint of the next weight changes no bit") {
    const SlowKernel slow;
    const Encoded first("q6_k", 40, 256);
    const Encoded second("bf16", 24, 256);
    const Layer layers[] = {Layer({.n = 300, .k = 8320}), Layer({.n = 200, .k = 4096, .act_order = true}),
                            dense_layer({.n = 130, .k = 4100}), Layer({.n = 8, .k = 32}),
                            concatenated({&first, &second})};
    for (const Layer& layer : layers) {
      for (const int64_t m : {1, 20, 70}) {
        Linear linear(layer, {.m = m});
        const Dense plain = linear.run();
        linear.launch.flags = TW_LAUNCH_OVERLAP;
        for (const Layer& next : layers) {
          linear.tensors.next_weight = next.weight.get();
          linear.reset_outputs();
          recorded([&] {
            slow.enqueue();
            linear.enqueue();
          })();
          CHECK((linear.check() == plain));
        }
      }
    }
  }

  TEST_CASE("a hint that is no weight is refused") {
    const Layer layer({.n = 64, .k = 128});
    Linear linear(layer, {});
    linear.tensors.next_weight = reinterpret_cast<const tw_weight*>(context());
    check_refused(TW_ERROR_INVALID, "next_weight does not point to a tw_weight", [&] { linear.enqueue(); });
    CHECK(linear.y.untouched());
  }
}

}  // namespace
}  // namespace test
