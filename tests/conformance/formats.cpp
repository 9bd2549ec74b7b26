// Every format imports exactly, whole, in shards and concatenated.
#include <algorithm>

#include "support/linear.h"

namespace test {
namespace {

struct Variant {
  int32_t format;
  Zeros zeros;
  bool act_order = false;
};

constexpr Variant kVariants[] = {
    {TW_FORMAT_CODES, Zeros::kSymmetric},
    {TW_FORMAT_CODES, Zeros::kInteger, true},
    {TW_FORMAT_CODES, Zeros::kFloat},
    {TW_FORMAT_CODES, Zeros::kOffset},
    {TW_FORMAT_GPTQ_V1, Zeros::kSymmetric},
    {TW_FORMAT_GPTQ_V1, Zeros::kInteger, true},
    {TW_FORMAT_GPTQ_V2, Zeros::kSymmetric, true},
    {TW_FORMAT_GPTQ_V2, Zeros::kInteger},
    {TW_FORMAT_AWQ, Zeros::kInteger},
    {TW_FORMAT_COMPRESSED_TENSORS, Zeros::kSymmetric},
    {TW_FORMAT_COMPRESSED_TENSORS, Zeros::kInteger, true},
    {TW_FORMAT_ONNX, Zeros::kSymmetric},
    {TW_FORMAT_ONNX, Zeros::kInteger},
    {TW_FORMAT_ONNX, Zeros::kFloat, true},
    {TW_FORMAT_GGUF_Q4_0, Zeros::kSymmetric},
    {TW_FORMAT_GGUF_Q4_1, Zeros::kOffset},
};

QuantizedSpec random_spec(const Variant& variant) {
  const int64_t n = random_between(1, 200);
  if (variant.format >= TW_FORMAT_GGUF_Q4_0) return {n, 32 * random_between(1, 20), 32, Type::kF16, variant.zeros};
  constexpr int64_t kGroupSizes[] = {16, 18, 32, 48, 64, 128, 256};
  return {n,
          random_between(1, 700),
          kGroupSizes[random_between(0, 6)],
          kTypes[random_between(0, 2)],
          variant.zeros,
          variant.act_order};
}

Dense row_of(std::initializer_list<double> values) {
  Dense row(1, std::ssize(values));
  row.values = values;
  return row;
}

// One group of scale 1 in an 8 x 8 matrix: its weights are its codes minus its zeros.
Quantized unit_square(double zero) {
  Quantized q({.n = 8, .k = 8, .group_size = -1});
  std::ranges::fill(q.scales.values, 1);
  std::ranges::fill(q.codes.values, 0);
  std::ranges::fill(q.zero_points.values, zero);
  return q;
}

Dense zeros_read_from(uint32_t word, int32_t writer, uint32_t flags = 0) {
  Checkpoint checkpoint(unit_square(0), TW_FORMAT_GPTQ_V1);
  checkpoint.source.gptq_writer = writer;
  checkpoint.source.flags = flags;
  checkpoint.source.zeros = checkpoint.integers(row_of({static_cast<double>(word)}), tilewright::kInt32);
  Dense zeros = transposed(dequantize(checkpoint.import().get())).slice(0, 1, 0, 8);
  for (double& zero : zeros.values) zero = -zero;
  return zeros;
}

TEST_SUITE("formats") {
  TEST_CASE("whole matrices and shards that start anywhere") {
    for (int round = 0; round < 12; ++round) {
      for (const Variant& variant : kVariants) {
        const Quantized q(random_spec(variant));
        Checkpoint checkpoint(q, variant.format);
        tw_weight_source& s = checkpoint.source;
        INFO("format ", s.format, ", ", q.n, "x", q.k, ", groups of ", q.group_size);
        CHECK((dequantize(checkpoint.import().get()) == q.weights()));

        s.n_begin = random_between(0, q.n - 1);
        s.n_count = random_between(1, q.n - s.n_begin);
        s.k_begin = random_between(0, q.k - 1);
        s.k_count = random_between(1, q.k - s.k_begin);
        INFO("shard of ", s.n_count, "x", s.k_count, " at ", s.n_begin, ", ", s.k_begin);
        CHECK((dequantize(checkpoint.import().get()) == q.weights().slice(s.n_begin, s.n_count, s.k_begin, s.k_count)));
      }
    }
  }

  TEST_CASE("every format multiplies") {
    for (const Variant& variant : kVariants) {
      const Quantized q(random_spec(variant));
      CAPTURE(variant.format);
      const Layer layer(Checkpoint(q, variant.format).import(), q.weights());
      for (const Type type : kHalfTypes) check_linear(layer, {.m = 70, .x_type = type});
    }
  }

  TEST_CASE("the producers' own words") {
    const auto import_words = [](int32_t format, double zero, double word) {
      Checkpoint checkpoint(unit_square(zero), format);
      const Dense words = row_of({word, word, word, word, word, word, word, word});
      checkpoint.source.codes =
          checkpoint.integers(format == TW_FORMAT_GPTQ_V2 ? words : transposed(words), tilewright::kInt32);
      return dequantize(checkpoint.import().get());
    };
    const Dense codes = row_of({1, 2, 3, 4, 5, 6, 7, 15});
    CHECK((import_words(TW_FORMAT_GPTQ_V2, 0, 0xF7654321).slice(0, 1, 0, 8) == codes));
    CHECK((transposed(import_words(TW_FORMAT_AWQ, 0, 0xF6427531)).slice(0, 1, 0, 8) == codes));
    CHECK((import_words(TW_FORMAT_COMPRESSED_TENSORS, 8, 0xFDA98750).slice(0, 1, 0, 8) ==
           row_of({-8, -3, -1, 0, 1, 2, 5, 7})));
  }

  TEST_CASE("a true zero of 0 in GPTQ v1") {
    CHECK((zeros_read_from(0x0E577F67, TW_GPTQ_WRITER_GPTQMODEL) == row_of({8, 7, 0, 9, 8, 6, 15, 1})));
    check_refused(TW_ERROR_INVALID, "AutoGPTQ overwrote 5 of the zero points, the first after group 0, row 2",
                  [] { zeros_read_from(0xFFFFFF67, TW_GPTQ_WRITER_AUTOGPTQ); });
    CHECK((zeros_read_from(0xFFFFFF67, TW_GPTQ_WRITER_AUTOGPTQ, TW_SOURCE_TRUST_ZEROS) ==
           row_of({8, 7, 0, 0, 0, 0, 0, 0})));
    CHECK((zeros_read_from(0xF7777767, TW_GPTQ_WRITER_AUTOGPTQ) == row_of({8, 7, 8, 8, 8, 8, 8, 0})));
    CHECK((zeros_read_from(0xF7777767, TW_GPTQ_WRITER_UNKNOWN) == row_of({8, 7, 8, 8, 8, 8, 8, 0})));
    check_refused(TW_ERROR_INVALID, "gptq_writer", [] { zeros_read_from(0x0E577F67, TW_GPTQ_WRITER_UNKNOWN); });
  }

  TEST_CASE("a mislabelled symmetric GPTQ checkpoint") {
    Quantized q({.n = 64, .k = 256});
    Checkpoint v2(q, TW_FORMAT_GPTQ_V2);
    v2.source.format = TW_FORMAT_GPTQ_V1;
    check_refused(TW_ERROR_INVALID, "use TW_FORMAT_GPTQ_V2", [&] { return v2.import(); });
    Checkpoint v1(q, TW_FORMAT_GPTQ_V1);
    v1.source.format = TW_FORMAT_GPTQ_V2;
    v1.source.gptq_writer = 0;
    check_refused(TW_ERROR_INVALID, "use TW_FORMAT_GPTQ_V1", [&] { return v1.import(); });
    v1.source.flags = TW_SOURCE_TRUST_ZEROS;
    std::ranges::fill(q.zero_points.values, 7);
    CHECK((dequantize(v1.import().get()) == q.weights()));
  }

  TEST_CASE("compressed-tensors: one scale, unpacked zeros and an unset index") {
    Quantized q({.n = 20, .k = 100, .group_size = -1, .zeros = Zeros::kInteger});
    std::ranges::fill(q.scales.values, 0.25);
    std::ranges::fill(q.zero_points.values, 5);
    Checkpoint checkpoint(q, TW_FORMAT_COMPRESSED_TENSORS);
    checkpoint.source.scales = checkpoint.floats(row_of({0.25}), Type::kBf16, {1});
    checkpoint.source.zeros = checkpoint.integers(row_of({-3}), {TW_TYPE_INT, 8, 1}, {1});
    Dense unset(1, q.k);
    std::ranges::fill(unset.values, -1);
    checkpoint.source.group_index = checkpoint.integers(unset, tilewright::kInt32, {q.k});
    CHECK((dequantize(checkpoint.import().get()) == q.weights()));
  }

  TEST_CASE("sources of different formats and groups are concatenated") {
    const Quantized a({.n = 100, .k = 512, .zeros = Zeros::kInteger, .act_order = true});
    const Quantized b({.n = 37, .k = 512, .group_size = 64, .scale_type = Type::kBf16, .zeros = Zeros::kInteger});
    const Quantized c({.n = 50, .k = 512, .group_size = 32, .zeros = Zeros::kOffset});
    const Checkpoint q(a, TW_FORMAT_GPTQ_V2);
    const Checkpoint k(b, TW_FORMAT_AWQ);
    const Checkpoint v(c, TW_FORMAT_GGUF_Q4_1);
    const Layer layer(concatenate({&q.source, &k.source, &v.source}),
                      a.weights().above(b.weights()).above(c.weights()));
    CHECK((dequantize(layer.weight.get()) == layer.values));
    check_linear(layer, {.m = 9});
  }

  TEST_CASE("strided sources on the device") {
    const Quantized q({.n = 70, .k = 300, .group_size = 32, .zeros = Zeros::kFloat});
    Array codes(tilewright::kUint8, {q.n, q.k}, {.offset = 3, .padding = 5, .transposed = true});
    codes.write(q.codes);
    const Array scales(q.scale_type, q.scales, {.step = 2, .rows_reversed = true});
    Checkpoint checkpoint(q, TW_FORMAT_CODES);
    checkpoint.source.codes = codes.tensor();
    checkpoint.source.scales = scales.tensor();
    CHECK((dequantize(checkpoint.import().get()) == q.weights()));
  }

  TEST_CASE("a weight takes at most 4.4 bits, in the caller's memory too") {
    const Quantized q({.n = 256, .k = 2048, .zeros = Zeros::kInteger, .act_order = true});
    const Checkpoint checkpoint(q, TW_FORMAT_GPTQ_V2);
    const tw_weight_source* source = &checkpoint.source;
    auto attrs = sized<tw_weight_attrs>({.sources = &source, .source_count = 1, .stream = stream()});
    tilewright::call(tw_weight_memory_size, context(), &attrs, &attrs.memory_size);
    CHECK(8.0 * static_cast<double>(attrs.memory_size) <= 4.4 * static_cast<double>(q.n * q.k));

    const Array memory(tilewright::kUint8, {static_cast<int64_t>(attrs.memory_size)}, {.offset = 16});
    attrs.memory = memory.data();
    --attrs.memory_size;
    check_refused(TW_ERROR_INVALID, "attrs.memory_size", [&] { tilewright::create_weight(context(), attrs); });
    CHECK(memory.untouched());
    ++attrs.memory_size;
    const Layer layer(tilewright::create_weight(context(), attrs), q.weights());
    CHECK(tilewright::info(layer.weight.get()).memory_size == attrs.memory_size);
    check_linear(layer, {.m = 5});
    memory.check_guards();
  }

  TEST_CASE("a weight that passes through the host in several pieces") {
    const Quantized q({.n = 128, .k = 4096, .zeros = Zeros::kInteger});
    const Checkpoint checkpoint(q, TW_FORMAT_AWQ);
    constexpr int64_t kRepeats = 70;
    const Dense all = dequantize(concatenate(std::vector(kRepeats, &checkpoint.source)).get());
    const Dense one = q.weights();
    for (int64_t i = 0; i < kRepeats; ++i) CHECK((all.slice(i * q.n, q.n, 0, q.k) == one));
  }
}

}  // namespace
}  // namespace test
