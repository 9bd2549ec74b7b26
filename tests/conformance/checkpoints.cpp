// Slices of real checkpoints, from the folder that TW_CHECKPOINTS names. docs/testing.md describes the files.
#include <bit>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>

#include "support/linear.h"

namespace test {
namespace {

using tilewright::kCpu;
using tilewright::Tensor;

// A magic word, 32-bit fields, the blobs' lengths, perhaps more fields, then the blobs. The last blob holds the FP32
// weights.
class Slice {
 public:
  Slice(const char* name, const char* magic, size_t field_count, size_t blob_count, size_t later_fields = 0)
      : fields(field_count + blob_count + later_fields) {
    const char* folder = std::getenv("TW_CHECKPOINTS");
    std::ifstream file(std::string(folder != nullptr ? folder : "") + "/" + name, std::ios::binary);
    std::string found(4, ' ');
    file.read(found.data(), 4);
    REQUIRE(found == magic);
    file.read(reinterpret_cast<char*>(fields.data()), std::ssize(fields) * 4);
    for (size_t i = 0; i < blob_count; ++i) {
      std::vector<char>& blob = blobs.emplace_back(fields[field_count + i]);
      file.read(blob.data(), std::ssize(blob));
    }
    REQUIRE(file.good());
  }

  [[nodiscard]] Dense weights(int64_t rows, int64_t columns) const {
    Dense result(rows, columns);
    REQUIRE(blobs.back().size() == result.values.size() * sizeof(float));
    for (size_t i = 0; i < result.values.size(); ++i) {
      float value = 0;
      std::memcpy(&value, &blobs.back()[i * sizeof value], sizeof value);
      result.values[i] = value;
    }
    return result;
  }

  std::vector<uint32_t> fields;
  std::vector<std::vector<char>> blobs;
};

void check_slice(const tw_weight_source& source, const Dense& expected) {
  const Layer layer(tilewright::create_weight(context(), sized(source)), expected);
  const Dense got = dequantize(layer.weight.get());
  REQUIRE(got.values.size() == expected.values.size());
  const auto same_bits = [](double a, double b) { return encode(a, Type::kF32) == encode(b, Type::kF32); };
  CHECK(std::equal(got.values.begin(), got.values.end(), expected.values.begin(), same_bits));
  for (const Type type : kHalfTypes) {
    for (const int64_t m : {1, 16, 300}) check_linear(layer, {.m = m, .x_type = type});
  }
}

void check_a8_is_close(const tw_weight_source& source, const Dense& expected) {
  const tw_weight_source given = sized(source);
  const Layer layer(concatenate({&given}, TW_WEIGHT_MEASURE_A8), expected);
  Linear linear(layer, {.m = 64});
  const Dense a16 = linear.run();
  linear.plan =
      tilewright::plan(tw_linear_plan, context(), sized<tw_linear_attrs>({.compute = TW_COMPUTE_A8}), linear.tensors);
  linear.reset_outputs();
  linear.enqueue();
  const double error = relative_error(linear.y.read(), a16);
  MESSAGE("a8 is ", error, " from a16, and its weights ", tilewright::info(layer.weight.get()).a8_error);
  CHECK((error > 0.001 && error < 0.035));
}

void check_grouped_slice(const Slice& slice, int32_t format) {
  const bool gptq = format == TW_FORMAT_GPTQ_V1;
  const int64_t group_size = slice.fields[2];
  const int64_t k = slice.fields[3];
  const int64_t n = slice.fields[4];
  const int64_t in_word = 32 / slice.fields[1];
  const Tensor codes(slice.blobs[0].data(), kCpu, tilewright::kInt32, {gptq ? k / in_word : k, gptq ? n : n / 8});
  const Tensor scales(slice.blobs[1].data(), kCpu, tilewright::kFloat16, {k / group_size, n});
  const Tensor zeros(slice.blobs[2].data(), kCpu, tilewright::kInt32, {k / group_size, n / in_word});
  const Tensor index(slice.blobs[3].data(), kCpu, tilewright::kInt32, {k});
  const tw_weight_source source{.format = format,
                                .n = n,
                                .k = k,
                                .group_size = group_size,
                                .codes = codes.get(),
                                .scales = scales.get(),
                                .zeros = zeros.get(),
                                .group_index = gptq && slice.fields[6] != 0 ? index.get() : nullptr,
                                .bits = gptq ? slice.fields[1] : 0};
  check_slice(source, transposed(slice.weights(k, n)));
  if (in_word == 8) check_a8_is_close(source, transposed(slice.weights(k, n)));
}

TEST_SUITE("checkpoints") {
  TEST_CASE("Falcon3 in GPTQ v1") { check_grouped_slice({"falcon3_1b_int4.bin", "AMNQ", 7, 6}, TW_FORMAT_GPTQ_V1); }

  TEST_CASE("Falcon3 in AWQ") { check_grouped_slice({"falcon3_1b_awq.bin", "AMNA", 6, 5}, TW_FORMAT_AWQ); }

  TEST_CASE("SmolLM2 in GGUF Q4_0") {
    const Slice slice("smollm2_q4_0.bin", "AMNG", 3, 3);
    const Tensor blocks(slice.blobs[0].data(), kCpu, tilewright::kUint8, {std::ssize(slice.blobs[0])});
    check_slice({.format = TW_FORMAT_GGUF_Q4_0, .n = 128, .k = 512, .codes = blocks.get()}, slice.weights(128, 512));
    check_a8_is_close({.format = TW_FORMAT_GGUF_Q4_0, .n = 256, .k = 256, .codes = blocks.get()},
                      slice.weights(256, 256));
  }

  TEST_CASE("Falcon3 in GPTQ of eight bits") {
    check_grouped_slice({"falcon3_1b_int8.bin", "AMNQ", 7, 6}, TW_FORMAT_GPTQ_V1);
  }

  TEST_CASE("GGUF's other types") {
    for (const auto& [name, format] : {std::pair("smollm2_q4_k.bin", TW_FORMAT_GGUF_Q4_K),
                                       {"smollm2_q3_k.bin", TW_FORMAT_GGUF_Q3_K},
                                       {"smollm2_q6_k.bin", TW_FORMAT_GGUF_Q6_K},
                                       {"smollm2_q8_0.bin", TW_FORMAT_GGUF_Q8_0},
                                       {"smollm2_iq4_nl.bin", TW_FORMAT_GGUF_IQ4_NL},
                                       {"tinyllama_q5_0.bin", TW_FORMAT_GGUF_Q5_0},
                                       {"synthetic_mxfp4.bin", TW_FORMAT_GGUF_MXFP4}}) {
      INFO(std::string(name));
      const Slice slice(name, "AMNG", 3, 3);
      const Tensor blocks(slice.blobs[0].data(), kCpu, tilewright::kUint8, {std::ssize(slice.blobs[0])});
      check_slice({.format = format, .n = 128, .k = 512, .codes = blocks.get()}, slice.weights(128, 512));
    }
  }

  TEST_CASE("FP8 with a scale for each block, each row, and the whole") {
    for (const std::string name :
         {"qwen3_1_7b_fine_grained.bin", "llama_dynamic_per_channel.bin", "ministral_per_tensor.bin"}) {
      INFO(name);
      const Slice slice(name.c_str(), "AMNF", 5, 4);
      const int64_t n = slice.fields[3];
      const int64_t k = slice.fields[4];
      const tw_dtype type = slice.fields[2] == 1 ? tilewright::kBfloat16 : tilewright::kFloat32;
      const int64_t count = std::ssize(slice.blobs[1]) * 8 / type.bits;
      const Tensor codes(slice.blobs[0].data(), kCpu, tilewright::kFloat8E4m3, {n, k});
      const Tensor scales(slice.blobs[1].data(), kCpu, type,
                          count == 1 || count == n ? std::vector{count} : std::vector{n / 128, k / 128});
      check_slice({.format = TW_FORMAT_FP8, .n = n, .k = k, .codes = codes.get(), .scales = scales.get()},
                  slice.weights(n, k));
    }
  }

  TEST_CASE("Llama in NF4, with and without double quantization") {
    for (const bool is_nested : {false, true}) {
      const Slice slice(is_nested ? "llama_1b_nf4_double_quant.bin" : "llama_1b_nf4.bin", "AMNB", 4, 7, 1);
      const auto flat = [&](size_t blob, tw_dtype type) {
        return Tensor(slice.blobs[blob].data(), kCpu, type, {std::ssize(slice.blobs[blob]) * 8 / type.bits});
      };
      const Tensor tensors[] = {
          flat(0, tilewright::kUint8), flat(1, is_nested ? tilewright::kUint8 : tilewright::kFloat32),
          flat(2, tilewright::kFloat32), flat(3, tilewright::kFloat32), flat(4, tilewright::kFloat32)};
      check_slice({.format = TW_FORMAT_NF4,
                   .n = 32,
                   .k = 128,
                   .group_size = slice.fields[3],
                   .codes = tensors[0].get(),
                   .scales = tensors[1].get(),
                   .levels = tensors[2].get(),
                   .nested_levels = is_nested ? tensors[4].get() : nullptr,
                   .nested_scales = is_nested ? tensors[3].get() : nullptr,
                   .nested_offset = is_nested ? std::bit_cast<float>(slice.fields.back()) : 0},
                  slice.weights(32, 128));
    }
  }
}

}  // namespace
}  // namespace test
