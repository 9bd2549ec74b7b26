// tw_copy, bit for bit.
#include <algorithm>
#include <cmath>

#include "support/buffer.h"

namespace test {
namespace {

constexpr tw_dtype kVerbatimTypes[] = {tilewright::kUint8, tilewright::kFloat16, tilewright::kInt32,
                                       tilewright::kFloat64};

void run_copy(const tilewright::Tensor& x, const tilewright::Tensor& y) {
  run_once(tw_copy_plan, tw_copy_run, tw_copy_attrs{}, tw_copy_tensors{.x = x.get(), .y = y.get()});
}

void check_verbatim(tw_dtype dtype, const Extents& shape, const Strides& from, const Strides& to) {
  const Strided x(dtype, shape, from);
  Strided y(dtype, shape, to);
  run_copy(x.tensor, y.tensor);
  for_each_index(shape, [&](const Extents& index) { y.set(index, x.get(index)); });
  x.buffer.check();
  y.buffer.check();
}

// On random bits of every magnitude, but for NaN, whose bits are not promised.
void check_converted(Type from, Type to, const Extents& shape, const Strides& x_strides, const Strides& y_strides) {
  Strided x(dtype_of(from), shape, x_strides);
  Strided y(dtype_of(to), shape, y_strides);
  x.fill([&] {
    const auto bits = static_cast<uint32_t>(random()() >> (64 - dtype_of(from).bits));
    return std::isnan(decode(bits, from)) ? encode(-HUGE_VAL, from) : bits;
  });
  run_copy(x.tensor, y.tensor);
  for_each_index(shape, [&](const Extents& index) { y.set(index, encode(decode(x.get(index), from), to)); });
  y.buffer.check();
}

Extents random_shape() {
  Extents shape(random_between(0, 8));
  int64_t room = 20000;
  for (int64_t& extent : shape)
    room /= extent = random_between(1, std::min<int64_t>(room, random_between(0, 1) == 0 ? 4 : 150));
  std::ranges::shuffle(shape, random());
  return shape;
}

TEST_SUITE("copies") {
  TEST_CASE("plain and transposed, whole tiles and ragged ones, for every size of element") {
    for (const Extents& shape : {Extents{128, 192}, {72, 200}, {65, 131}, {3, 1000}, {1000, 3}, {1, 70001}, {0, 5}}) {
      for (const tw_dtype dtype : kVerbatimTypes) {
        INFO(shape[0], " x ", shape[1], " of ", int{dtype.bits}, " bits");
        check_verbatim(dtype, shape, Strides::packed(shape), Strides::packed(shape));
        check_verbatim(dtype, shape, Strides::packed(shape, {1, 0}), Strides::packed(shape));
        check_verbatim(dtype, shape, Strides::packed(shape, {0, 1}, 1, 3), Strides::packed(shape, {1, 0}, 8, 1));
      }
    }
  }

  TEST_CASE("every pair of float types, plain and transposed") {
    const Extents shape{2, 136, 77};
    for (const Type from : kTypes) {
      for (const Type to : kTypes) {
        INFO(from, " to ", to);
        check_converted(from, to, shape, Strides::packed(shape), Strides::packed(shape));
        check_converted(from, to, shape, Strides::packed(shape, {0, 2, 1}), Strides::packed(shape, {}, 3));
        check_converted(from, to, shape, Strides::random(shape), Strides::random(shape));
      }
    }
  }

  TEST_CASE("random permutations of up to eight dimensions, with gaps, reversals and repeats") {
    for (int round = 0; round < 200; ++round) {
      CAPTURE(round);
      const Extents shape = random_shape();
      Strides from = Strides::random(shape);
      if (round % 5 == 0 && !shape.empty()) from.steps[random()() % shape.size()] = 0;
      check_verbatim(kVerbatimTypes[round % 4], shape, from, Strides::random(shape));
    }
  }

  TEST_CASE("NaN stays NaN") {
    Strided x(tilewright::kFloat32, {9});
    x.fill([] { return 0x7F800001; });  // Cut short, it would be infinity.
    const Strided y(tilewright::kBfloat16, {9});
    run_copy(x.tensor, y.tensor);
    uint16_t last = 0;
    copy(&last, static_cast<uint16_t*>(y.tensor.get()->data) + 8, sizeof last);
    CHECK(std::isnan(decode(last, Type::kBf16)));
  }

  TEST_CASE("bad input is refused, and nothing is written") {
    const Strided x(tilewright::kFloat16, {4, 6});
    const Strided y(tilewright::kFloat16, {4, 6});
    const Strided integers(tilewright::kInt32, {4, 6});
    const auto refused = [&](const char* words, const tilewright::Tensor& to) {
      check_refused(TW_ERROR_INVALID, words, [&] { run_copy(x.tensor, to); });
    };
    refused("y has shape [6, 4]; expected that of x, [4, 6]", y.buffer.view({6, 4}, {{4, 1}}));
    refused("y has type int32, but only", integers.tensor);
    refused("elements may overlap", y.buffer.view({4, 6}, {{2, 1}}));
    refused("y overlaps x", x.buffer.view({4, 6}, {{1, 4}}));
    refused("y.ndim is 9", y.buffer.view(Extents(9, 1), {Extents(9, 1)}));
    const Extents huge{1 << 20, 1 << 19};
    check_refused(TW_ERROR_UNSUPPORTED, "the limit is 274877906944",
                  [&] { run_copy(x.buffer.view(huge, {{0, 0}}), y.buffer.view(huge, {{1 << 19, 1}})); });

    auto tensors = sized<tw_copy_tensors>({.x = x.tensor.get(), .y = y.tensor.get()});
    const tilewright::Plan plan = tilewright::plan(tw_copy_plan, context(), sized<tw_copy_attrs>(), tensors);
    const Strided wide(tilewright::kFloat32, {4, 6});
    tensors.y = wide.tensor.get();
    const auto launch = sized<tw_launch>({.stream = stream()});
    check_refused(TW_ERROR_INVALID, "y has type float32, but the plan is for float16",
                  [&] { tilewright::call(tw_copy_run, plan.get(), &tensors, &launch); });
    for (const Strided* tensor : {&x, &y, &integers, &wide}) tensor->buffer.check();
  }
}

}  // namespace
}  // namespace test
