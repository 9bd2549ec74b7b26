// The weight type Q4_K: its import, and every kernel that multiplies it.
#include <algorithm>

#include "support/linear.h"

namespace test {
namespace {

// Random blocks, written from GGUF's definition, and the weights that they stand for.
struct Blocks {
  // `row_gain` is about the size of a row's output over that of an input.
  Blocks(
      int64_t n, int64_t k, const std::function<double(int64_t)>& row_gain = [](int64_t) { return 1.0; })
      : weights(n, k) {
    for (int64_t block = 0; block < n * k / 256; ++block)
      append(&weights.values[block * 256], row_gain(block * 256 / k) / std::sqrt(k));
    tensor.emplace(bytes.data(), tilewright::kCpu, tilewright::kUint8, std::vector{n, k / 256 * 144});
    source = sized<tw_weight_source>({.format = TW_FORMAT_GGUF_Q4_K, .n = n, .k = k, .codes = tensor->get()});
  }

  [[nodiscard]] Layer layer(uint32_t flags = 0) const { return {concatenate({&source}, flags), weights}; }

  void append(double* values, double size) {
    const double unit = rounded(size * random_real(0.003, 0.009) * (random_between(0, 7) == 0 ? -1 : 1), Type::kF16);
    const double minimum_unit = rounded(unit * random_real(5, 10), Type::kF16);
    uint8_t block[144] = {};
    for (int i = 0; i < 4; ++i) block[i] = encode(i < 2 ? unit : minimum_unit, Type::kF16) >> (i % 2 * 8);
    for (int span = 0; span < 8; ++span) {
      const int64_t scale = random_between(0, 63);
      const int64_t minimum = random_between(0, 63);
      if (span < 4) {
        block[4 + span] = scale;
        block[8 + span] = minimum;
      } else {
        block[8 + span] = scale % 16 + minimum % 16 * 16;
        block[span] += scale / 16 * 64;
        block[4 + span] += minimum / 16 * 64;
      }
      for (int i = 0; i < 32; ++i) {
        const int64_t code = random_between(0, 15);
        block[16 + span / 2 * 32 + i] += span % 2 == 0 ? code : code * 16;
        values[span * 32 + i] =
            static_cast<float>(unit * static_cast<double>(scale * code) - minimum_unit * static_cast<double>(minimum));
      }
    }
    bytes.insert(bytes.end(), std::begin(block), std::end(block));
  }

  Dense weights;
  std::vector<uint8_t> bytes;
  std::optional<tilewright::Tensor> tensor;
  tw_weight_source source{};
};

// The wmma family has no kernel for the type, so all that it must do is say so.
bool has_kernels() {
  if (backend().family != TW_FAMILY_WMMA) return true;
  check_refused(TW_ERROR_UNSUPPORTED, "q4_k", [] { check_linear(Blocks(8, 256).layer(), {.m = 1}); });
  return false;
}

TEST_SUITE("q4_k") {
  TEST_CASE("import is exact, and takes at most 4.65 bits a weight") {
    const Blocks blocks(128, 4096);
    const Layer layer = blocks.layer();
    CHECK((dequantize(layer.weight.get()) == blocks.weights));
    CHECK(tilewright::info(layer.weight.get()).memory_size * 8 <= 4.65 * 128 * 4096);
  }

  TEST_CASE("shards that start anywhere, concatenated") {
    for (int round = 0; round < 16; ++round) {
      const int64_t begin = random_between(0, 700) / (round % 2 == 0 ? 32 : 1) * (round % 2 == 0 ? 32 : 1);
      const int64_t count = random_between(1, 768 - begin);
      Blocks parts[2] = {{random_between(1, 150), 768}, {random_between(1, 150), 768}};
      Dense expected(0, count);
      for (Blocks& part : parts) {
        tw_weight_source& source = part.source;
        source.n_begin = random_between(0, source.n - 1);
        source.n_count = random_between(1, source.n - source.n_begin);
        source.k_begin = begin;
        source.k_count = count;
        expected = expected.above(part.weights.slice(source.n_begin, source.n_count, begin, count));
      }
      const Layer layer(concatenate({&parts[0].source, &parts[1].source}), expected);
      CHECK((dequantize(layer.weight.get()) == expected));
      if (count >= 32 && expected.rows >= 8 && has_kernels()) check_linear(layer, {.m = random_between(4, 40)});
    }
  }

  TEST_CASE("every kernel, with edges that cut every tile and K long enough to wrap every ring") {
    if (!has_kernels()) return;
    const Layer layer = Blocks(203, 4352).layer();
    check_kernels(layer, {.m = 67, .bias = Type::kF16});
    check_kernels(layer, {.m = 5, .x_type = Type::kBf16}, 3);
    check_kernels(layer, {.m = 270, .x_type = Type::kBf16, .attrs = {.flags = TW_LINEAR_BATCH_INVARIANT}});
    check_kernels(layer, {.m = 19, .x_type = Type::kF32});
  }

  TEST_CASE("the fused epilogue") {
    if (!has_kernels()) return;
    const Layer gated = Blocks(272, 1024).layer(TW_WEIGHT_GATED);
    for (const int64_t m : {3, 300}) {
      for (const float dropout : {0.0F, 0.1F}) {
        check_kernels(gated,
                      {.m = m,
                       .epilogue = {.flags = TW_EPILOGUE_GATED, .activation = TW_ACTIVATION_SILU, .dropout = dropout},
                       .bias = Type::kF16,
                       .residual = Type::kBf16},
                      7);
      }
    }
  }

  TEST_CASE("rows of very different sizes keep their precision in FP16") {
    if (!has_kernels()) return;
    const Layer layer = Blocks(128, 1024, [](int64_t row) { return row % 2 == 0 ? 1e-3 : 1e6; }).layer();
    Linear linear(layer, {.m = 64, .y_type = Type::kF32});
    const Dense got = transposed(linear.run());
    const Dense expected = transposed(multiply(linear.x_values, layer.values));
    for (int64_t row = 0; row < 128; ++row)
      CHECK(relative_error(got.slice(row, 1, 0, 64), expected.slice(row, 1, 0, 64)) < linear.tolerance());
  }

  TEST_CASE("dequantize gives the weights that a mode multiplies by") {
    if (!has_kernels()) return;
    const Layer layer = Blocks(70, 256).layer();
    Dense identity(256, 256);
    for (int64_t i = 0; i < 256; ++i) identity(i, i) = 1;
    for (const Type type : kHalfTypes) {
      Linear linear(layer, {.m = 256, .x_type = type, .y_type = Type::kF32});
      linear.set_x(identity);
      linear.enqueue();
      const Dense weights =
          dequantize(layer.weight.get(), type == Type::kF16 ? TW_COMPUTE_A16_F16 : TW_COMPUTE_A16_BF16);
      CHECK(relative_error(transposed(linear.y.read()), weights) < 3e-5);
    }
  }

  TEST_CASE("what the type lacks is refused by name") {
    Blocks blocks(64, 256);
    Layer layer = blocks.layer();
    const Layer int4({.n = 64, .k = 256});
    const Checkpoint other(*int4.base, TW_FORMAT_CODES);
    check_refused(TW_ERROR_UNSUPPORTED, "q4_k takes no Ortho", [&] { layer.correct(Sparse(64, 256, 0.02, 0.01)); });
    check_refused(TW_ERROR_UNSUPPORTED, "q4_k", [&] { blocks.layer(TW_WEIGHT_MEASURE_A8).weight.reset(); });
    check_refused(TW_ERROR_UNSUPPORTED, "q4_k and int4", [&] { concatenate({&blocks.source, &other.source}); });
    Linear linear(int4, {.m = 4});
    linear.tensors.weight = layer.weight.get();
    check_refused(TW_ERROR_INVALID, "q4_k", [&] { linear.enqueue(); });
    check_refused(TW_ERROR_UNSUPPORTED, "q4_k", [&] {
      tilewright::plan(tw_linear_plan, context(), sized<tw_linear_attrs>({.compute = TW_COMPUTE_A8}), linear.tensors);
    });
  }

  TEST_CASE("bad blocks are refused") {
    Blocks blocks(4, 512);
    tw_weight_source source = blocks.source;
    source.k = 384;
    check_refused(TW_ERROR_INVALID, "a multiple of 256", [&] { concatenate({&source}); });
    source.k = 256;
    check_refused(TW_ERROR_INVALID, "[N, K/256 x 144]", [&] { concatenate({&source}); });
    blocks.bytes[(2 * 2 + 1) * 144 + 3] = 0x7C;
    check_refused(TW_ERROR_INVALID, "row 2, group 8", [&] { concatenate({&blocks.source}); });
  }
}

}  // namespace
}  // namespace test
