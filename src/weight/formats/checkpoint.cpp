// The table of formats.
#include "weight/formats/readers.h"

namespace tw {
namespace {

struct Format {
  int32_t id;
  FormatReader* read;
};

constexpr Format kFormats[] = {
    {TW_FORMAT_CODES, read_plain},
    {TW_FORMAT_GPTQ_V1, read_gptq},
    {TW_FORMAT_GPTQ_V2, read_gptq},
    {TW_FORMAT_AWQ, read_awq},
    {TW_FORMAT_COMPRESSED_TENSORS, read_compressed_tensors},
    {TW_FORMAT_ONNX, read_onnx},
    {TW_FORMAT_GGUF_Q4_0, read_gguf_q4_0},
    {TW_FORMAT_GGUF_Q4_1, read_gguf_q4_1},
    {TW_FORMAT_GGUF_Q4_K, read_gguf_q4_k},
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
  if (tensors.offsets && source.format != TW_FORMAT_CODES) invalid("offsets is set, but only TW_FORMAT_CODES has them");
  return find_format(source.format).read(source, tensors);
}

}  // namespace tw
