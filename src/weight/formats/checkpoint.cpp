// The table of formats.
#include "weight/formats/readers.h"

namespace tw {
namespace {

// The fields of a source that only some formats have.
enum Options : uint8_t { kOffsets = 1, kBits = 2, kGlobalScale = 4, kTables = 8, kOwnGroups = 16 };
constexpr int kIntegerOptions = kOwnGroups | kBits;

struct Format {  // NOLINT(*Padding)
  int32_t id;
  FormatReader* read;
  int options = 0;
};

constexpr Format kFormats[] = {
    {TW_FORMAT_CODES, read_plain, kOwnGroups | kOffsets},
    {TW_FORMAT_GPTQ_V1, read_gptq, kIntegerOptions},
    {TW_FORMAT_GPTQ_V2, read_gptq, kIntegerOptions},
    {TW_FORMAT_AWQ, read_awq, kOwnGroups},
    {TW_FORMAT_COMPRESSED_TENSORS, read_compressed_tensors, kIntegerOptions},
    {TW_FORMAT_ONNX, read_onnx, kOwnGroups},
    {TW_FORMAT_GGUF_Q4_0, read_gguf_q4_0},
    {TW_FORMAT_GGUF_Q4_1, read_gguf_q4_1},
    {TW_FORMAT_GGUF_Q4_K, read_gguf_q4_k},
    {TW_FORMAT_GGUF_Q5_0, read_gguf_q5_0},
    {TW_FORMAT_GGUF_Q5_1, read_gguf_q5_1},
    {TW_FORMAT_GGUF_Q8_0, read_gguf_q8_0},
    {TW_FORMAT_GGUF_Q2_K, read_gguf_q2_k},
    {TW_FORMAT_GGUF_Q3_K, read_gguf_q3_k},
    {TW_FORMAT_GGUF_Q5_K, read_gguf_q5_k},
    {TW_FORMAT_GGUF_Q6_K, read_gguf_q6_k},
    {TW_FORMAT_GGUF_IQ4_NL, read_gguf_iq4_nl},
    {TW_FORMAT_GGUF_IQ4_XS, read_gguf_iq4_xs},
    {TW_FORMAT_GGUF_MXFP4, read_gguf_mxfp4},
    {TW_FORMAT_MXFP4, read_mxfp4},
    {TW_FORMAT_NVFP4, read_nvfp4, kGlobalScale},
    {TW_FORMAT_NVFP4_COMPRESSED_TENSORS, read_nvfp4, kGlobalScale},
    {TW_FORMAT_NF4, read_nf4, kTables},
    {TW_FORMAT_FP8, read_fp8},
    {TW_FORMAT_DENSE, read_dense},
};

const Format& find_format(int32_t id) {
  for (const Format& format : kFormats) {
    if (format.id == id) return format;
  }
  refuse_enumerator(id, "format", "TW_FORMAT_*");
}

}  // namespace

void expect_format(int32_t format) { find_format(format); }

Checkpoint read_checkpoint(const tw_weight_source& source, const SourceTensors& tensors) {
  const Format& format = find_format(source.format);
  const auto expect_option = [&](bool is_set, int option, const char* name, const char* owners) {
    if (is_set && (format.options & option) == 0) invalid(name, " is set, but only ", owners);
  };
  expect_option(tensors.offsets.has_value(), kOffsets, "offsets", "TW_FORMAT_CODES has them");
  expect_option(tensors.zeros.has_value(), kOwnGroups, "zeros",
                "formats of integer codes with separate scales have them");
  expect_option(tensors.group_index.has_value(), kOwnGroups, "group_index",
                "formats of integer codes with separate scales have one");
  expect_option(tensors.global_scale.has_value(), kGlobalScale, "global_scale", "NVFP4 has one");
  expect_option(tensors.levels.has_value(), kTables, "levels", "TW_FORMAT_NF4 has them");
  expect_option(tensors.nested_levels || tensors.nested_scales || source.nested_offset != 0, kTables,
                "a nested_* field", "TW_FORMAT_NF4 has those");
  expect_option(source.bits != 0, kBits, "bits", "GPTQ and compressed-tensors have a choice");
  if (source.bits != 0 && source.bits != 4 && source.bits != 8)
    unsupported("bits is ", source.bits, "; expected 4 or 8");
  return format.read(source, tensors);
}

}  // namespace tw
