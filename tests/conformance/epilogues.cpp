// Each stage of the fused epilogue, alone and all together.
#include <numeric>

#include "support/linear.h"

namespace test {
namespace {

// A few rows, whose K a GPU splits, and many, whose K it does not.
constexpr int64_t kRowCounts[] = {5, 300};

Layer gated_layer(int64_t columns) {
  const Quantized gate({.n = columns, .k = 512});
  const Quantized up({.n = columns, .k = 512, .zeros = Zeros::kInteger});
  const Checkpoint first(gate, TW_FORMAT_CODES);
  const Checkpoint second(up, TW_FORMAT_CODES);
  return {concatenate({&first.source, &second.source}, TW_WEIGHT_GATED), gate.weights().above(up.weights())};
}

TEST_SUITE("epilogues") {
  TEST_CASE("the reference's Philox gives the published answers") {
    using Words = std::array<uint32_t, 4>;
    CHECK((philox({0, 0, 0, 0}, {0, 0}) == Words{0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8}));
    CHECK((philox({0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344}, {0xA4093822, 0x299F31D0}) ==
           Words{0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1}));
  }

  TEST_CASE("activations, on small and large values") {
    const Layer layer({.n = 200, .k = 512});
    for (const int64_t m : kRowCounts) {
      for (int32_t activation = TW_ACTIVATION_NONE; activation <= TW_ACTIVATION_SILU; ++activation) {
        CAPTURE(activation);
        for (const double deviation : {1.0, 300.0}) {
          check_linear(layer,
                       {.m = m, .epilogue = {.activation = activation}, .bias = Type::kF16, .x_deviation = deviation});
        }
      }
      check_linear(layer, {.m = m, .epilogue = {.activation = TW_ACTIVATION_LEAKY_RELU, .leaky_slope = 0.3F}});
    }
  }

  TEST_CASE("the rare activations are applied where a quick output path would run") {
    const Layer layer({.n = 200, .k = 512});
    for (const int64_t m : kRowCounts) {
      for (const tw_epilogue_attrs& attrs : kRareActivations) check_linear(layer, {.m = m, .epilogue = attrs});
    }
  }

  TEST_CASE("the epilogue computes in FP32") {
    Layer layer({.n = 200, .k = 256});
    layer.values = dequantize(layer.weight.get(), TW_COMPUTE_A16_F16);
    for (const int32_t activation : {TW_ACTIVATION_GELU, TW_ACTIVATION_GELU_TANH, TW_ACTIVATION_SILU}) {
      Linear linear(layer, {.m = 40, .y_type = Type::kF32, .epilogue = {.activation = activation}, .bias = Type::kF32});
      check_close(linear.run(), apply_epilogue(multiply(linear.x_values, layer.values), linear.inputs).y, 1e-5);
    }
  }

  TEST_CASE("bias by column, row and head, and residuals, in each type") {
    const Layer layer({.n = 204, .k = 512});
    for (const int64_t m : kRowCounts) {
      for (const Type type : kTypes) {
        for (const Placement& at : {Placement{}, Placement{.padding = 4}}) {
          check_linear(layer, {.m = m, .bias = type, .y_at = at});
          check_linear(layer, {.m = m, .residual = type, .y_at = at, .others_at = at});
          check_linear(layer, {.m = m, .epilogue = {.bias_kind = TW_BIAS_PER_ROW}, .bias = type, .y_at = at});
          check_linear(
              layer, {.m = m, .epilogue = {.bias_kind = TW_BIAS_PER_HEAD, .head_size = 17}, .bias = type, .y_at = at});
        }
      }
    }
  }

  TEST_CASE("alpha and beta, 0 included, from the host and from the device") {
    const Layer layer({.n = 200, .k = 512});
    for (const int64_t m : kRowCounts) {
      for (const bool on_host : {false, true}) {
        check_linear(layer, {.m = m, .alpha = -0.5F, .scalars_on_host = on_host});
        check_linear(layer, {.m = m, .alpha = 0, .beta = 2, .scalars_on_host = on_host});
        check_linear(layer, {.m = m, .beta = 0, .scalars_on_host = on_host});  // y holds NaN, and must not be read.
      }
    }
  }

  TEST_CASE("the residual may be y itself") {
    const Layer layer({.n = 200, .k = 512});
    for (const int64_t m : kRowCounts) {
      Linear linear(layer, {.m = m, .residual = Type::kF16});
      linear.y.write(linear.inputs.residual);
      linear.tensors.residual = linear.y.tensor();
      linear.enqueue();
      linear.check();
    }
  }

  TEST_CASE("dropout and its masks, whatever the width") {
    for (const int64_t n : {200, 203}) {
      const Layer layer({.n = n, .k = 512});
      for (const int64_t m : kRowCounts) {
        for (const float dropout : {0.0F, 0.1F, 1.0F}) {
          check_linear(layer, {.m = m, .epilogue = {.dropout = dropout}, .mask = true, .scalars_on_host = true});
          check_linear(layer, {.m = m,
                               .epilogue = {.flags = TW_EPILOGUE_BIT_MASK, .dropout = dropout},
                               .mask = true,
                               .others_at = {.step = 2}});
        }
      }
    }
  }

  TEST_CASE("dropout drops its share") {
    const Layer layer({.n = 1000, .k = 16});
    Linear linear(layer, {.m = 400, .epilogue = {.dropout = 0.25F}, .mask = true});
    linear.run();
    const std::vector<double> kept = linear.mask->read().values;
    CHECK(std::abs(std::reduce(kept.begin(), kept.end()) / 400000 - 0.75) < 0.005);  // Seven deviations.
  }

  TEST_CASE("gated activations") {
    for (const int64_t columns : {3, 96, 101}) {
      Layer layer = gated_layer(columns);
      CHECK((dequantize(layer.weight.get()) == layer.values));
      const tw_epilogue_attrs swiglu{.flags = TW_EPILOGUE_GATED, .activation = TW_ACTIVATION_SILU};
      for (const int64_t m : {20, 300}) check_linear(layer, {.m = m, .epilogue = swiglu});
      // A large gate magnifies the rounding of the weights to BF16, now and then past the bound on one element.
      layer.values = dequantize(layer.weight.get(), TW_COMPUTE_A16_BF16);
      for (const int64_t m : {20, 300})
        check_linear(layer, {.m = m, .x_type = Type::kBf16, .epilogue = swiglu, .bias = Type::kBf16});
    }
  }

  TEST_CASE("everything at once") {
    Layer layer = gated_layer(105);
    layer.values = dequantize(layer.weight.get(), TW_COMPUTE_A16_F16);  // As above: the gate magnifies their rounding.
    for (const int64_t m : kRowCounts) {
      for (const Type y : kTypes) {
        check_linear(layer, {.m = m,
                             .y_type = y,
                             .epilogue = {.flags = TW_EPILOGUE_GATED | TW_EPILOGUE_BIT_MASK,
                                          .activation = TW_ACTIVATION_GELU,
                                          .bias_kind = TW_BIAS_PER_HEAD,
                                          .dropout = 0.3F,
                                          .head_size = 10},
                             .bias = Type::kF32,
                             .residual = Type::kBf16,
                             .alpha = 1.5F,
                             .beta = -0.25F,
                             .mask = true,
                             .y_at = {.offset = 1, .padding = 2}});
      }
    }
  }
}

}  // namespace
}  // namespace test
