// The row gather, RMSNorm, the rotary embedding and argmax, against FP64.
#include <algorithm>
#include <cmath>

#include "support/operand.h"

namespace test {
namespace {

using tilewright::kFloat16;
using tilewright::kInt32;
using tilewright::kInt64;

void gather(const tw_gather_tensors& tensors) { run_once(tw_gather_plan, tw_gather_run, tw_gather_attrs{}, tensors); }
void rms_norm(const tw_rms_norm_tensors& tensors, double epsilon = 0) {
  run_once(tw_rms_norm_plan, tw_rms_norm_run, tw_rms_norm_attrs{.epsilon = epsilon}, tensors);
}
void rotary(const tw_rotary_tensors& tensors, uint32_t flags = 0) {
  run_once(tw_rotary_plan, tw_rotary_run, tw_rotary_attrs{.flags = flags}, tensors);
}
void argmax(const tw_argmax_tensors& tensors) { run_once(tw_argmax_plan, tw_argmax_run, tw_argmax_attrs{}, tensors); }

void check_gather(tw_dtype dtype, const Extents& shape, bool odd) {
  const Extents rows{2, 0, -1, shape[0], 2, shape[0] - 1, INT32_MAX, INT32_MIN};
  Extents gathered = shape;
  gathered[0] = std::ssize(rows);
  const Strided x(dtype, shape, odd ? Strides::random(shape) : Strides::packed(shape));
  Strided y(dtype, gathered, odd ? Strides::random(gathered) : Strides::packed(gathered));
  const Strided indices = indices_of(odd ? kInt32 : kInt64, rows);
  Strided skipped = indices_of(kInt32, {10});
  gather({.x = x.tensor.get(), .indices = indices.tensor.get(), .y = y.tensor.get(), .skipped = skipped.tensor.get()});
  for_each_index(gathered, [&](const Extents& at) {
    Extents from = at;
    from[0] = rows[at[0]];
    y.set(at, from[0] >= 0 && from[0] < shape[0] ? x.get(from) : 0);
  });
  skipped.set({0}, 10 + std::ranges::count_if(rows, [&](int64_t row) { return row >= shape[0]; }));
  y.buffer.check();
  skipped.buffer.check();
}

Dense normalized(Dense v, const Dense* weight, double epsilon) {
  for (int64_t row = 0; row < v.rows; ++row) {
    double squares = 0;
    for (int64_t i = 0; i < v.columns; ++i) squares += v(row, i) * v(row, i);
    const double factor = 1 / std::sqrt(squares / static_cast<double>(v.columns) + epsilon);
    for (int64_t i = 0; i < v.columns; ++i) v(row, i) *= factor * (weight != nullptr ? weight->values[i] : 1);
  }
  return v;
}

Dense added(Dense x, const Dense& residual, Type type) {
  for (size_t i = 0; i < x.values.size(); ++i)
    x.values[i] = rounded(rounded(x.values[i] + residual.values[i], Type::kF32), type);
  return x;
}

// The bits of `round` choose the optional tensors, and odd strides with mixed types.
void check_rms_norm(const Extents& shape, int round) {
  const bool odd = round >= 8;
  const auto make = [&](const Extents& extents) {
    return Operand(kTypes[odd ? random()() % 3 : round % 3], extents, any_placement(odd));
  };
  const Operand x = make(shape);
  const Operand y = make(shape);
  const Operand weight = make({shape.back()});
  const Operand residual = make(shape);
  const Operand sum = make(shape);
  const auto given = [&](int bit, const Operand& operand) { return (round & bit) != 0 ? operand.tensor() : nullptr; };
  rms_norm({.x = x.tensor(),
            .y = y.tensor(),
            .weight = given(1, weight),
            .residual = given(2, residual),
            .sum = given(4, sum)},
           odd ? 0.25 : 0);
  const Dense v = added(x.values, (round & 2) != 0 ? residual.values : Dense(x.values.rows, x.values.columns),
                        (round & 4) != 0 ? sum.type : Type::kF32);
  y.check_close(normalized(v, (round & 1) != 0 ? &weight.values : nullptr, odd ? 0.25 : 1e-6));
  sum.check_close((round & 4) != 0 ? v : sum.values, 0);
}

Dense turned(const Operand& x, const Extents& positions, const Dense& cosines, const Dense& sines, bool interleaved) {
  Dense y = x.values;
  for (int64_t row = 0; row < y.rows; ++row) {
    const int64_t position = positions[row / x.tensor()->shape[1]];
    for (int64_t i = 0; position >= 0 && position < cosines.rows && i < cosines.columns; ++i) {
      double& a = y(row, interleaved ? 2 * i : i);
      double& b = y(row, interleaved ? 2 * i + 1 : cosines.columns + i);
      std::tie(a, b) = std::pair(a * cosines(position, i) - b * sines(position, i),
                                 b * cosines(position, i) + a * sines(position, i));
    }
  }
  return y;
}

void check_rotary(Type type, int64_t tokens, int64_t head_size, int64_t pairs, bool interleaved, bool odd) {
  constexpr int64_t kPositions = 50;
  Extents positions(tokens);
  std::ranges::generate(positions, [] { return random_between(-2, kPositions + 1); });
  const Operand query(type, {tokens, 5, head_size}, any_placement(odd));
  const Operand key(type, {tokens, 2, head_size + 2}, any_placement(odd));
  const Operand cosines(odd ? type : Type::kF32, {kPositions, pairs}, any_placement(odd));
  const Operand sines(Type::kF32, {kPositions, pairs}, any_placement(odd));
  const Strided indices = indices_of(odd ? kInt32 : kInt64, positions);
  Strided skipped = indices_of(kInt64, {0});
  rotary({.query = query.tensor(),
          .key = key.tensor(),
          .positions = indices.tensor.get(),
          .cosines = cosines.tensor(),
          .sines = sines.tensor(),
          .skipped = skipped.tensor.get()},
         interleaved ? TW_ROTARY_INTERLEAVED : 0);
  for (const Operand* x : {&query, &key})
    x->check_close(turned(*x, positions, cosines.values, sines.values, interleaved), 2e-6);
  skipped.set({0}, std::ranges::count_if(positions, [](int64_t position) { return position >= kPositions; }));
  skipped.buffer.check();
}

std::vector<double> find_largest(Type type, const Dense& values, bool odd = false) {
  const Array x(type, values, any_placement(odd));
  const Array indices(odd ? kInt32 : kInt64, {values.rows}, {.step = 2});
  argmax({.x = x.tensor(), .indices = indices.tensor()});
  return indices.read().values;
}

TEST_SUITE("glue") {
  TEST_CASE("a gather keeps bits, and gives zeros for an index outside") {
    for (const tw_dtype dtype : {tilewright::kUint8, kFloat16, tilewright::kFloat32, kInt64}) {
      for (const Extents& shape : {Extents{9}, {40, 576}, {5, 33}, {7, 12, 20}, {3, 2, 2, 2, 2, 2, 2, 3}}) {
        for (const bool odd : {false, true}) check_gather(dtype, shape, odd);
      }
    }
    check_gather(kFloat16, {0, 8}, false);
  }

  TEST_CASE("a gather converts") {
    const Operand x(Type::kBf16, {30, 100});
    const Strided indices = indices_of(kInt32, {29, 7});
    for (const Type type : kTypes) {
      const Operand y(type, {2, 100});
      gather({.x = x.tensor(), .indices = indices.tensor.get(), .y = y.tensor()});
      y.check_close(x.values.slice(29, 1, 0, 100).above(x.values.slice(7, 1, 0, 100)), 0);
    }
  }

  TEST_CASE("RMSNorm of any shape, type and strides, with every optional tensor") {
    for (const Extents& shape :
         {Extents{1, 1}, {0, 8}, {3, 576}, {2, 4096}, {5, 77}, {2, 20003}, {7, 9, 128}, {3000, 8}}) {
      for (int round = 0; round < 16; ++round) {
        INFO("N ", shape.back(), ", round ", round);
        check_rms_norm(shape, round);
      }
    }
  }

  TEST_CASE("RMSNorm from an FP32 stream to 16 bits") {
    for (const Type type : kHalfTypes) {
      const Operand x(Type::kF32, {3, 8192});
      const Operand residual(Type::kF32, {3, 8192});
      const Operand weight(type == Type::kF16 ? Type::kF32 : type, {8192});
      const Operand y(type, {3, 8192});
      rms_norm({.x = x.tensor(),
                .y = y.tensor(),
                .weight = weight.tensor(),
                .residual = residual.tensor(),
                .sum = x.tensor()});
      const Dense v = added(x.values, residual.values, Type::kF32);
      x.check_close(v, 0);
      y.check_close(normalized(v, &weight.values, 1e-6));
    }
  }

  TEST_CASE("RMSNorm works in place, on heads inside a fused row too") {
    for (const Extents& shape : {Extents{4, 6, 64}, {2, 1, 9000}}) {
      const Operand x(Type::kF16, shape, {.batch_padding = 256});
      const Operand residual(Type::kF16, shape);
      rms_norm({.x = x.tensor(), .y = x.tensor(), .residual = residual.tensor(), .sum = residual.tensor()});
      const Dense v = added(x.values, residual.values, Type::kF16);
      residual.check_close(v, 0);
      x.check_close(normalized(v, nullptr, 1e-6));
    }
  }

  TEST_CASE("the rotary embedding, in both pairings, of whole heads and of parts") {
    for (const Type type : kTypes) {
      for (const bool interleaved : {false, true}) {
        check_rotary(type, 9, 128, 64, interleaved, false);
        check_rotary(type, 300, 80, 16, interleaved, false);
        check_rotary(type, 12, 7, 3, interleaved, true);
        check_rotary(type, 0, 2, 1, interleaved, false);
      }
    }
  }

  TEST_CASE("argmax finds the first of the largest") {
    for (const Type type : kTypes) {
      for (const int64_t columns : {1, 7, 1000, 128256, 50257}) {
        Dense values = random_dense(3, columns, type);
        for (int64_t i = 0; i < columns; ++i) values(1, i) = -std::abs(values(1, i));
        values(2, columns - 1) = values(2, random_between(0, columns - 1)) = 9;
        std::vector<double> wanted;
        for (auto row = values.values.begin(); row != values.values.end(); row += columns)
          wanted.push_back(static_cast<double>(std::max_element(row, row + columns) - row));
        for (const bool odd : {false, true}) CHECK(find_largest(type, values, odd) == wanted);
      }
      // A GPU passes over what is below a warp's best so far.
      Dense late(2, 40000);
      late(0, 0) = HUGE_VAL;
      late(0, 33000) = late(0, 39999) = std::nan("");
      late(1, 20000) = late(1, 20000 + 8192 - 8) = 1;
      CHECK(find_largest(type, late) == std::vector<double>{33000, 20000});
      Dense special(3, 3);
      const double nan = std::nan("");
      special.values = {HUGE_VAL, nan, nan, -HUGE_VAL, -HUGE_VAL, -HUGE_VAL, -1, -0.0, 0};
      CHECK(find_largest(type, special) == std::vector<double>{1, 0, 1});
    }
  }

  TEST_CASE("a chain of overlapped launches keeps its order, in a graph too") {
    constexpr int64_t kWidth = 512;
    const Operand table(Type::kF32, {kWidth, kWidth});
    const Operand row(Type::kF32, {1, kWidth});
    const tilewright::Tensor head(row.data(), backend().device, tilewright::kFloat32, {1, 1, kWidth});
    const Operand weight(Type::kF32, {kWidth});
    const Operand angles(Type::kF32, {kWidth, kWidth / 2});
    Array token(kInt32, {1});
    const auto embed = sized<tw_gather_tensors>({.x = table.tensor(), .indices = token.tensor(), .y = row.tensor()});
    const auto norm = sized<tw_rms_norm_tensors>({.x = row.tensor(), .y = row.tensor(), .weight = weight.tensor()});
    const auto turn = sized<tw_rotary_tensors>(
        {.query = head.get(), .positions = token.tensor(), .cosines = angles.tensor(), .sines = angles.tensor()});
    const auto pick = sized<tw_argmax_tensors>({.x = row.tensor(), .indices = token.tensor()});
    const tilewright::Plan plans[] = {tilewright::plan(tw_gather_plan, context(), sized<tw_gather_attrs>(), embed),
                                      tilewright::plan(tw_rms_norm_plan, context(), sized<tw_rms_norm_attrs>(), norm),
                                      tilewright::plan(tw_rotary_plan, context(), sized<tw_rotary_attrs>(), turn),
                                      tilewright::plan(tw_argmax_plan, context(), sized<tw_argmax_attrs>(), pick)};
    const auto chain = [&](uint32_t flags) {
      const auto launch = sized<tw_launch>({.flags = flags, .stream = stream()});
      for (int step = 0; step < 9; ++step) {
        tilewright::call(tw_gather_run, plans[0].get(), &embed, &launch);
        tilewright::call(tw_rms_norm_run, plans[1].get(), &norm, &launch);
        tilewright::call(tw_rotary_run, plans[2].get(), &turn, &launch);
        tilewright::call(tw_argmax_run, plans[3].get(), &pick, &launch);
      }
    };
    const auto last_row = [&](const std::function<void()>& enqueue) {
      token.write(Dense(1, 1));
      enqueue();
      return row.read();
    };
    const Dense overlapped = last_row(recorded([&] { chain(TW_LAUNCH_OVERLAP); }));
    CHECK((overlapped == last_row([&] { chain(0); })));
    CHECK((overlapped == last_row([&] { chain(TW_LAUNCH_OVERLAP); })));
  }

  TEST_CASE("bad input is refused, and nothing is written") {
    const Operand x(Type::kF16, {4, 6});
    const Operand y(Type::kF16, {4, 6});
    const Operand heads(Type::kF16, {4, 2, 10});
    const Array four(kInt32, {4});
    const Array three(kInt64, {3});
    const auto refused = [](const char* words, const auto& action) { check_refused(TW_ERROR_INVALID, words, action); };
    refused("y has shape [4, 6]; expected that of the rows that are gathered, [3, 6]",
            [&] { gather({.x = x.tensor(), .indices = three.tensor(), .y = y.tensor()}); });
    refused("indices has type float16", [&] { gather({.x = x.tensor(), .indices = x.tensor(), .y = y.tensor()}); });
    refused("y overlaps x", [&] { gather({.x = x.tensor(), .indices = four.tensor(), .y = x.tensor()}); });
    refused("weight has shape [4, 6]; expected [N] = [6]",
            [&] { rms_norm({.x = x.tensor(), .y = y.tensor(), .weight = x.tensor()}); });
    refused("y overlaps sum", [&] { rms_norm({.x = x.tensor(), .y = y.tensor(), .sum = y.tensor()}); });
    for (const double epsilon : {-1e-6, 2.0, std::nan("")})
      refused("attrs.epsilon is", [&] { rms_norm({.x = x.tensor(), .y = y.tensor()}, epsilon); });
    const tw_rotary_tensors wide{
        .query = heads.tensor(), .positions = four.tensor(), .cosines = x.tensor(), .sines = y.tensor()};
    refused("D at least twice the 6 columns of cosines", [&] { rotary(wide); });
    check_refused(TW_ERROR_UNSUPPORTED, "attrs.flags is 2", [&] { rotary(wide, 2); });
    refused("indices has shape [3]; expected [M] = [4]", [&] { argmax({.x = x.tensor(), .indices = three.tensor()}); });
    refused("x has shape [4, 2, 10]; expected [M, N]",
            [&] { argmax({.x = heads.tensor(), .indices = four.tensor()}); });
    for (const Array* array : std::initializer_list<const Array*>{&x, &y, &heads, &four, &three})
      CHECK(array->untouched());
  }
}

}  // namespace
}  // namespace test
