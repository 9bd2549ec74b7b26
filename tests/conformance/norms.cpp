// The variants of RMSNorm, and the elementwise gate, against FP64.
#include <algorithm>

#include "support/operand.h"
#include "support/random_cases.h"
#include "support/reference.h"

namespace test {
namespace {

void norm(const tw_rms_norm_attrs& attrs, const tw_rms_norm_tensors& tensors) {
  run_once(tw_rms_norm_plan, tw_rms_norm_run, attrs, tensors);
}
void gate(int64_t activation, const tw_gate_tensors& tensors) {
  run_once(tw_gate_plan, tw_gate_run, tw_gate_attrs{.activation = activation}, tensors);
}

Operand any_operand(const Extents& shape, bool odd) { return {kTypes[random()() % 3], shape, any_placement(odd)}; }

void standardize(Dense& v, bool subtracts_mean, double epsilon) {
  const auto n = static_cast<double>(v.columns);
  for (int64_t row = 0; row < v.rows; ++row) {
    double mean = 0;
    double squares = 0;
    for (int64_t i = 0; subtracts_mean && i < v.columns; ++i) mean += v(row, i) / n;
    for (int64_t i = 0; i < v.columns; ++i) squares += std::pow(v(row, i) - mean, 2);
    for (int64_t i = 0; i < v.columns; ++i) v(row, i) = (v(row, i) - mean) / std::sqrt(squares / n + epsilon);
  }
}

struct Norm {
  Norm(const Extents& shape, bool odd)
      : x(any_operand(shape, odd)),
        y(any_operand(shape, odd)),
        weight(any_operand({shape.back()}, odd)),
        bias(any_operand({shape.back()}, odd)),
        residual(any_operand(shape, odd)),
        gates(any_operand(shape, odd)) {}

  [[nodiscard]] Dense expected(const tw_rms_norm_attrs& attrs, const tw_rms_norm_tensors& given) const {
    const auto has = [&](uint32_t flag) { return (attrs.flags & flag) != 0; };
    const bool late = has(TW_NORM_BEFORE_RESIDUAL);
    const tw_epilogue_attrs opening{.activation =
                                        has(TW_NORM_SIGMOID_GATE) ? TW_ACTIVATION_SIGMOID : TW_ACTIVATION_SILU};
    const double weight_offset = has(TW_NORM_ONE_PLUS_WEIGHT) ? 1 : 0;
    const double scale = attrs.scale != 0 ? attrs.scale : 1;
    Dense v = x.values;
    if (given.residual != nullptr && !late)
      std::ranges::transform(v.values, residual.values.values, v.values.begin(), std::plus());
    standardize(v, has(TW_NORM_SUBTRACT_MEAN), attrs.epsilon);
    for (int64_t i = 0; i < std::ssize(v.values); ++i) {
      double& value = v.values[i];
      if (given.weight != nullptr) value *= weight.values(0, i % v.columns) + weight_offset;
      if (given.bias != nullptr) value += bias.values(0, i % v.columns);
      if (given.gate != nullptr) value *= activate(gates.values.values[i], opening);
      if (late) value += residual.values.values[i];
      value *= scale;
    }
    return v;
  }

  // Whatever no flag needs is given or left out at random.
  void check(uint32_t flags, const Operand& out) const {
    CAPTURE(flags);
    const auto optional = [&](const Operand& operand, uint32_t needed_by) {
      return (flags & needed_by) != 0 || random()() % 3 == 0 ? operand.tensor() : nullptr;
    };
    const tw_rms_norm_attrs attrs{.flags = flags, .epsilon = 0.125, .scale = random()() % 3 == 0 ? -0.75 : 0};
    const tw_rms_norm_tensors tensors{.x = x.tensor(),
                                      .y = out.tensor(),
                                      .weight = optional(weight, TW_NORM_ONE_PLUS_WEIGHT),
                                      .residual = optional(residual, TW_NORM_BEFORE_RESIDUAL),
                                      .bias = optional(bias, 0),
                                      .gate = optional(gates, TW_NORM_SIGMOID_GATE)};
    norm(attrs, tensors);
    out.check_close(expected(attrs, tensors), 2e-5);
  }

  Operand x;
  Operand y;
  Operand weight;
  Operand bias;
  Operand residual;
  Operand gates;
};

// The bits of `round` choose odd strides, a residual, a gate for each row, and which input y is, if any.
void check_gate(int32_t activation, const Extents& shape, int64_t round) {
  const bool odd = (round & 1) != 0;
  const bool adds = (round & 2) != 0;
  Extents of_gate = shape;
  if ((round & 4) != 0) of_gate.back() = 1;
  Norm p(shape, odd);
  const Operand gates = any_operand(of_gate, odd);
  p.y.poison();
  const Operand* const outputs[] = {&p.y, &p.x, &p.residual, of_gate == shape ? &gates : &p.y};
  const Operand& y = *outputs[round / 8];
  gate(activation,
       {.x = p.x.tensor(), .gate = gates.tensor(), .y = y.tensor(), .residual = adds ? p.residual.tensor() : nullptr});
  Dense wanted = p.x.values;
  for (int64_t row = 0; row < wanted.rows; ++row) {
    for (int64_t i = 0; i < wanted.columns; ++i) {
      wanted(row, i) *= activate(gates.values(row, i % of_gate.back()), {.activation = activation});
      wanted(row, i) += adds ? p.residual.values(row, i) : 0;
    }
  }
  y.check_close(wanted, 1e-5);
}

void check_any_gate() {
  Extents shape{any_count(12), any_extent(12)};
  if (coin()) shape.insert(shape.begin(), any_count(3));
  check_gate(any_plain_activation(), shape, random_between(0, 31));
}

constexpr uint32_t kAllFlags = 15;

TEST_SUITE("norms") {
  TEST_CASE("a norm with every set of flags, in any types and strides") {
    for (const Extents& shape : {Extents{3, 1}, {2, 3, 128}, {3, 203}, {2, 2816}, {1, 8200}}) {
      for (uint32_t flags = 0; flags <= kAllFlags; ++flags) {
        for (const bool odd : {false, true}) {
          Norm problem(shape, odd);
          problem.y.poison();
          problem.check(flags, problem.y);
        }
      }
    }
  }

  TEST_CASE("a norm by 1 + w adds in FP32") {
    const Operand x(Type::kBf16, {4, 256});
    const Operand y(Type::kF16, {4, 256});
    Norm problem({4, 256}, false);
    problem.x.values = x.values;
    problem.weight.values = random_dense(1, 256, Type::kBf16, 1e-3);
    Array weight(tilewright::kBfloat16, {256});
    weight.write(problem.weight.values);
    const tw_rms_norm_attrs attrs{.flags = TW_NORM_ONE_PLUS_WEIGHT, .epsilon = 1e-6};
    for (const Operand* out : {&y, &x}) {
      const tw_rms_norm_tensors tensors{.x = x.tensor(), .y = out->tensor(), .weight = weight.tensor()};
      norm(attrs, tensors);
      out->check_close(problem.expected(attrs, tensors));
    }
  }

  TEST_CASE("a norm may write over x, the residual or the gate") {
    for (const Extents& shape : {Extents{3, 256}, {3, 77}, {1, 9000}}) {
      for (const auto target : {&Norm::x, &Norm::residual, &Norm::gates}) {
        const Norm problem(shape, false);
        problem.check(kAllFlags, problem.*target);
      }
    }
  }

  TEST_CASE("LayerNorm keeps a small variance about a large mean") {
    Norm problem({2, 1001}, false);
    for (double& value : problem.x.values.values) value = rounded(value + 1000, Type::kF32);
    const Array x(Type::kF32, problem.x.values);
    const Operand y(Type::kF32, {2, 1001});
    const tw_rms_norm_attrs attrs{.flags = TW_NORM_SUBTRACT_MEAN, .epsilon = 1e-6};
    norm(attrs, {.x = x.tensor(), .y = y.tensor()});
    y.check_close(problem.expected(attrs, {}), 1e-3);
  }

  TEST_CASE("a gate with every activation, for each element or each row") {
    for (const int32_t activation :
         {TW_ACTIVATION_NONE, TW_ACTIVATION_RELU, TW_ACTIVATION_GELU, TW_ACTIVATION_GELU_TANH, TW_ACTIVATION_SILU,
          TW_ACTIVATION_SIGMOID, TW_ACTIVATION_RELU_SQUARED}) {
      for (int round = 0; round < 16; ++round)
        check_gate(activation, round % 2 != 0 ? Extents{5, 203} : Extents{3, 4, 256}, round);
    }
  }

  TEST_CASE("a random gate matches FP64") { for_random_cases(check_any_gate); }

  TEST_CASE("bad norms and gates are refused, and nothing is written") {
    const Norm p({4, 6}, false);
    const tw_rms_norm_tensors plain{.x = p.x.tensor(), .y = p.y.tensor()};
    const auto refused = [](const char* words, const auto& action) { check_refused(TW_ERROR_INVALID, words, action); };
    refused("weight is NULL", [&] { norm({.flags = TW_NORM_ONE_PLUS_WEIGHT}, plain); });
    refused("residual is NULL", [&] { norm({.flags = TW_NORM_BEFORE_RESIDUAL}, plain); });
    refused("gate is NULL", [&] { norm({.flags = TW_NORM_SIGMOID_GATE}, plain); });
    refused("sum is given", [&] {
      norm({.flags = TW_NORM_BEFORE_RESIDUAL},
           {.x = plain.x, .y = plain.y, .residual = plain.x, .sum = p.gates.tensor()});
    });
    for (const double scale : {1e-300, 1e300, std::nan("")})
      refused("attrs.scale is", [&] { norm({.scale = scale}, plain); });
    refused("bias has shape [4, 6]", [&] { norm({}, {.x = plain.x, .y = plain.y, .bias = plain.x}); });
    refused("gate has shape [6]", [&] { norm({}, {.x = plain.x, .y = plain.y, .gate = p.bias.tensor()}); });
    check_refused(TW_ERROR_UNSUPPORTED, "attrs.flags is 16", [&] { norm({.flags = 16}, plain); });

    refused("gate has shape [6]", [&] { gate(0, {.x = plain.x, .gate = p.bias.tensor(), .y = plain.y}); });
    const tilewright::Tensor column(p.y.data(), backend().device, plain.y->dtype, {4, 1}, {6, 1});
    refused("y overlaps gate", [&] { gate(0, {.x = plain.x, .gate = column.get(), .y = plain.y}); });
    for (const int64_t activation :
         {int64_t{TW_ACTIVATION_LEAKY_RELU}, int64_t{TW_ACTIVATION_TANH_CAP}, int64_t{1} << 32}) {
      check_refused(TW_ERROR_UNSUPPORTED, "attrs.activation is",
                    [&] { gate(activation, {.x = plain.x, .gate = plain.x, .y = plain.y}); });
    }
    CHECK(p.y.untouched());
    CHECK(p.gates.untouched());
  }
}

}  // namespace
}  // namespace test
