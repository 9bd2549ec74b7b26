// The Ortho stream, in both modes.
#include <algorithm>
#include <cmath>

#include "support/a8_model.h"
#include "support/linear.h"

namespace test {
namespace {

// About one of a random layer's scale steps.
double step(int64_t k) { return 0.2 / std::sqrt(k); }

Layer corrected(const QuantizedSpec& spec, double density, double steps = 1, Type type = Type::kF16) {
  Layer layer(spec);
  layer.correct(Sparse(spec.n, spec.k, density, steps * step(spec.k), type));
  return layer;
}

// Some rows and columns are crowded, and one slab is full.
double skewed(int64_t row, int64_t column) {
  if (row / 64 == 1 && column / 128 == 2) return 1;
  return row % 37 == 0 || column % 201 == 0 ? 0.5 : 0.002;
}

// 256 x 1152 weights have 144 bands of 16 x 128. Each gets one entry more than the last, so that entries end at
// every lane of a warp's first few loads, and cells end inside bands.
double staircase(int64_t row, int64_t column) {
  const int64_t shuffled = (row % 16 * 128 + column % 128) * 797 % 2048;
  return shuffled < row / 16 + column / 128 * 16 ? 1 : 0;
}

void check_both_modes(const Layer& layer, Problem problem) {
  check_linear(layer, problem);
  problem.attrs.compute = TW_COMPUTE_A8;
  problem.y_type = Type::kF32;
  check_linear(layer, problem);
}

TEST_SUITE("ortho") {
  TEST_CASE("any density") {
    for (const double density : {0.0, 0.0002, 0.005, 0.05, 0.3, 1.0}) {
      INFO("density ", density);
      const Layer layer = corrected({.n = 200, .k = 700}, density);
      for (const int64_t m : {1, 16, 270}) check_both_modes(layer, {.m = m});
    }
  }

  TEST_CASE("bands with every number of entries") {
    Layer layer({.n = 256, .k = 1152});
    layer.correct(Sparse(256, 1152, staircase, 20 * step(1152)));
    check_kernels(layer, {.m = 9, .y_type = Type::kF32}, 7);
    for (const int64_t m : {1, 2, 270}) check_both_modes(layer, {.m = m});
  }

  TEST_CASE("each kind of Base") {
    for (const int64_t group_size : {16, 32, 128}) {
      for (const Type scale_type : kTypes) {
        for (const Zeros zeros : kAllZeros) {
          INFO("groups of ", group_size, ", scales ", scale_type, ", zeros ", zeros);
          const Layer layer =
              corrected({100, 512, group_size, scale_type, zeros, group_size == 32}, 0.02, 3, scale_type);
          check_linear(layer, {.m = 12, .x_type = Type::kBf16});
          check_both_modes(layer, {.m = 12, .ortho_alpha = -0.7F});
        }
      }
    }
  }

  TEST_CASE("entries and alphas far larger than Base, or smaller") {
    for (const double steps : {1e-4, 50.0, 1e4, 1e9}) {
      INFO(steps, " steps");
      for (const Type scale_type : {Type::kF16, Type::kF32}) {
        const Layer layer = corrected({.n = 100, .k = 600, .scale_type = scale_type}, 0.003, steps, Type::kF32);
        for (const Type type : kHalfTypes) check_both_modes(layer, {.m = 37, .x_type = type, .y_type = Type::kF32});
      }
    }
    const Layer layer = corrected({.n = 100, .k = 600}, 0.02);
    for (const float alpha : {7.0F, 3e8F})
      check_both_modes(layer, {.m = 5, .y_type = Type::kF32, .ortho_alpha = alpha});
  }

  TEST_CASE("a huge entry takes no precision from the rest of its row") {
    Layer layer({.n = 64, .k = 512});
    layer.correct(
        Sparse(64, 512, [](int64_t /*row*/, int64_t column) { return column == 77 ? 1 : 0; }, 1e6, Type::kF32));
    for (const int32_t compute : {TW_COMPUTE_A16_F16, TW_COMPUTE_A8}) {
      Linear linear(layer, {.m = 8, .attrs = {.compute = compute}});
      Dense x = linear.x_values;
      for (int64_t row = 0; row < 8; ++row) x(row, 77) = 0;
      linear.set_x(x);
      CHECK(relative_error(linear.run(), multiply(x, layer.values)) < (compute == TW_COMPUTE_A8 ? 0.025 : 0.001));
    }
  }

  TEST_CASE("a Base of zeros") {
    Quantized q({.n = 70, .k = 256});
    std::ranges::fill(q.scales.values, 0);
    Layer layer(q);
    layer.correct(Sparse(70, 256, 0.05, 0.3));
    check_both_modes(layer, {.m = 9});
  }

  TEST_CASE("FP32 keeps every bit of an entry") {
    if (backend().family != TW_FAMILY_WMMA)
      check_linear(corrected({.n = 130, .k = 388}, 0.03, 100, Type::kF32), {.m = 21, .x_type = Type::kF32});
    const Layer layer =
        corrected({.n = 130, .k = 388, .zeros = Zeros::kInteger, .act_order = true}, 0.1, 2, Type::kF32);
    Dense expected = layer.values;
    for (size_t i = 0; i < expected.values.size(); ++i)
      expected.values[i] = rounded(expected.values[i] + 0.5 * layer.correction.values[i], Type::kF32);
    CHECK((dequantize(layer.weight.get(), TW_COMPUTE_DEFAULT, layer.ortho.get(), 0.5F) == expected));
    check_close(dequantize(layer.weight.get(), TW_COMPUTE_A16_F16, layer.ortho.get(), 0.5F), expected, 1e-3);
    check_close(dequantize(layer.weight.get(), TW_COMPUTE_A8, layer.ortho.get(), 9),
                a8_weights(*layer.base, layer.correction, 9), 1e-6);
  }

  TEST_CASE("gating, batches, a shard's padding, and x in pieces") {
    Layer gated(Quantized({.n = 144, .k = 256}), TW_WEIGHT_GATED);
    gated.correct(Sparse(144, 256, 0.02, 0.1));
    check_both_modes(gated,
                     {.batches = 3, .m = 11, .epilogue = {.flags = TW_EPILOGUE_GATED}, .x_at = {.batch_padding = 8}});

    const Quantized whole({.n = 72, .k = 1024});
    Checkpoint checkpoint(whole, TW_FORMAT_CODES);
    checkpoint.source.k_begin = 40;
    checkpoint.source.k_count = 600;
    Layer shard(checkpoint.import(), whole.weights().slice(0, 72, 40, 600));
    shard.correct(Sparse(72, 600, 0.02, 1e5, Type::kF32));
    check_linear(shard, {.m = 20, .y_type = Type::kF32});

    check_linear(corrected({.n = 8, .k = 66000}, 0.001, 30), {.m = 300, .attrs = {.compute = TW_COMPUTE_A8}});
  }

  TEST_CASE("alpha = 0 gives the bits of Base alone, in host or device memory") {
    for (const Zeros zeros : {Zeros::kSymmetric, Zeros::kOffset}) {
      const Layer layer =
          corrected({.n = 520, .k = 2304, .group_size = zeros == Zeros::kOffset ? 32 : 128, .zeros = zeros}, 0.01, 20);
      for (const int32_t compute : {TW_COMPUTE_A16_F16, TW_COMPUTE_A16_BF16, TW_COMPUTE_A8}) {
        for (const int64_t m : {1, 40, 300}) {
          Linear linear(layer, {.m = m,
                                .y_type = Type::kF32,
                                .attrs = {.compute = compute},
                                .scalars_on_host = m == 40,
                                .ortho_alpha = 0});
          const Dense off = linear.run();
          linear.tensors.ortho = nullptr;
          linear.tensors.ortho_alpha = nullptr;
          CHECK_MESSAGE((linear.run() == off), "mode ", compute, ", M = ", m);
        }
      }
    }
  }

  TEST_CASE("a replayed graph sees a new alpha, and a plan a new stream") {
    Layer layer = corrected({.n = 200, .k = 1024}, 0.01);
    for (const int32_t compute : {TW_COMPUTE_A16_F16, TW_COMPUTE_A8}) {
      Linear linear(layer, {.m = 24, .attrs = {.compute = compute}, .ortho_alpha = 1});
      linear.launch.flags = TW_LAUNCH_OVERLAP;
      const tilewright::Graph graph = tilewright::capture(context(), stream(), [&] { linear.enqueue(); });
      for (const float alpha : {2.0F, 0.0F, -40.0F}) {
        linear.set_ortho_alpha(alpha);
        linear.reset_outputs();
        tilewright::call(tw_graph_launch, graph.get(), stream());
        linear.check();
      }
      layer.correct(Sparse(200, 1024, skewed, 0.01));
      linear.tensors.ortho = layer.ortho.get();
      linear.set_ortho_alpha(1);
      linear.run();
    }
  }

  TEST_CASE("every kernel, with skewed entries of which some are gathered") {
    Layer layer({.n = 264, .k = 2832});
    layer.correct(Sparse(264, 2832, skewed, 5 * step(2832)));
    check_kernels(layer, {.m = 67}, 3);
    check_kernels(layer, {.m = 67, .y_type = Type::kF32, .quantized_x = TW_COMPUTE_A8}, 3);
    check_kernels(layer, {.m = 20, .y_type = Type::kF32, .ortho_alpha = 3e6F}, 7);
    const tw_linear_attrs whole_k{.flags = TW_LINEAR_BATCH_INVARIANT};
    const Layer wide = corrected({.n = 4424, .k = 256, .group_size = 32}, 0.03);
    check_kernels(wide, {.m = 1100, .attrs = whole_k}, 5);
    check_kernels(wide, {.m = 1100, .attrs = whole_k, .quantized_x = TW_COMPUTE_A8}, 5);
  }

  TEST_CASE("every kernel, with the few tokens that some multiply by the entries directly") {
    Layer layer({.n = 264, .k = 2832});
    layer.correct(Sparse(264, 2832, skewed, 5 * step(2832)));
    for (const int64_t m : {1, 2, 3})
      check_kernels(layer, {.m = m, .x_type = m % 2 == 0 ? Type::kBf16 : Type::kF16, .ortho_alpha = -1.5F}, 11);
    check_kernels(layer, {.m = 2, .y_type = Type::kF32, .ortho_alpha = 3e6F}, 11);
    check_linear(corrected({.n = 40000, .k = 256, .group_size = 32}, 0.02, 5), {.m = 1});
  }

  TEST_CASE("batch_invariant: a row's bits do not depend on M with a stream either") {
    const Layer layer = corrected({.n = 264, .k = 2304}, 0.01, 5);
    Problem problem{.m = 200, .y_type = Type::kF32, .attrs = {.flags = TW_LINEAR_BATCH_INVARIANT}};
    Linear whole(layer, problem);
    const Dense all = whole.run();
    for (const int64_t m : {1, 2, 20, 90}) {
      problem.m = m;
      Linear part(layer, problem);
      part.set_x(whole.x_values.slice(m, m, 0, 2304));
      CHECK_MESSAGE((part.run() == all.slice(m, m, 0, 264)), "M = ", m);
    }
  }

  TEST_CASE("an import from the device, into the caller's memory") {
    Layer layer({.n = 130, .k = 300});
    const Sparse sparse(130, 300, 0.02, 0.02, Type::kF32);
    const CsrTensors csr(sparse);
    const Array columns(tilewright::kInt32, {std::ssize(csr.columns)});
    copy(columns.data(), csr.columns.data(), csr.columns.size() * sizeof(int32_t));
    tw_ortho_attrs attrs = csr.attrs();
    attrs.columns = columns.tensor();
    uint64_t size = 0;
    tilewright::call(tw_ortho_memory_size, layer.weight.get(), &attrs, &size);
    const Array memory(tilewright::kUint8, {static_cast<int64_t>(size)});
    attrs.memory = memory.data();
    attrs.memory_size = size - 1;
    check_refused(TW_ERROR_INVALID, "attrs.memory_size", [&] { tilewright::create_ortho(layer.weight.get(), attrs); });
    attrs.memory_size = size;
    layer.ortho = tilewright::create_ortho(layer.weight.get(), attrs);
    layer.correction = sparse.values;
    CHECK(tilewright::info(layer.ortho.get()).memory_size == size);
    CHECK(tilewright::info(layer.ortho.get()).entries == std::ssize(csr.columns));
    check_linear(layer, {.m = 7});
    memory.check_guards();
  }

  TEST_CASE("a malformed CSR is refused with its position") {
    const Layer layer({.n = 70, .k = 10});
    const auto refused = [&](const char* words, const auto& spoil) {
      CsrTensors csr(Sparse(70, 10, 1.0, 1, Type::kF32));
      spoil(csr);
      check_refused(TW_ERROR_INVALID, words, [&] { tilewright::create_ortho(layer.weight.get(), csr.attrs()); });
    };
    refused("row_starts[0] is 1", [](CsrTensors& c) { c.row_starts[0] = 1; });
    refused("row_starts[5] is 39; expected 40 to 700", [](CsrTensors& c) { c.row_starts[5] = 39; });
    refused("row_starts[5] is 701", [](CsrTensors& c) { c.row_starts[5] = 701; });
    refused("row_starts[70] is 699; expected 700", [](CsrTensors& c) { c.row_starts[70] = 699; });
    refused("columns[653], in row 65, is 10", [](CsrTensors& c) { c.columns[653] = 10; });
    refused("columns[3], in row 0, is -1", [](CsrTensors& c) { c.columns[3] = -1; });
    refused("columns[338], in row 33", [](CsrTensors& c) { c.columns[338] = c.columns[331]; });
    refused("values[21], in row 2, is inf", [](CsrTensors& c) { c.values[21] = encode(HUGE_VAL, Type::kF32); });
    refused("row_starts has shape [700]", [](CsrTensors& c) { std::swap(c.tensors[0], c.tensors[1]); });
    refused("columns has type float32", [](CsrTensors& c) { std::swap(c.tensors[1], c.tensors[2]); });
  }

  TEST_CASE("a stream that does not fit the run is refused") {
    const Layer layer = corrected({.n = 64, .k = 256}, 0.01);
    const auto refused = [&](const char* words, const Layer& other, const tw_ortho* ortho, float alpha) {
      Linear linear(other, {.scalars_on_host = true});
      linear.tensors.ortho = ortho;
      linear.set_ortho_alpha(alpha);
      check_refused(TW_ERROR_INVALID, words, [&] { linear.enqueue(); });
      CHECK(linear.y.untouched());
    };
    refused("another shape", Layer({.n = 65, .k = 256}), layer.ortho.get(), 1);
    refused("act-order", Layer({.n = 64, .k = 256, .act_order = true}), layer.ortho.get(), 1);
    refused("only an int4 weight", dense_layer({.n = 64, .k = 256}), layer.ortho.get(), 1);
    refused("does not point to a tw_ortho", layer, reinterpret_cast<const tw_ortho*>(layer.weight.get()), 1);
    refused("ortho is NULL", layer, nullptr, 1);
    refused("ortho_alpha is inf", layer, layer.ortho.get(), HUGE_VALF);
  }
}

}  // namespace
}  // namespace test
