// MXFP4 and NVFP4 as safetensors files have them: E2M1 codes, and a tensor of one-byte scales.
#include "weight/formats/readers.h"

namespace tw {
namespace {

Checkpoint with_codes(const tw_weight_source& source, const HostTensor& codes, WeightType type, int64_t span) {
  if (source.k % span != 0) invalid("k is ", source.k, "; ", info_of(type).name, " needs a multiple of ", span);
  codes.expect_bytes();
  const bool is_grouped = codes.ndim == 3;
  if (is_grouped) codes.expect_shape({source.n, source.k / span, span / 2}, "[N, G, g/2]");
  const int64_t byte_step = is_grouped ? codes.strides[2] : codes.grid(source.n, source.k / 2, "[N, K/2]").column_step;
  const Grid groups{codes.data, codes.strides[0], is_grouped ? codes.strides[1] : byte_step * span / 2};
  return {type, [=](const CodeWindow& window) { read_grouped_nibbles(groups, span, byte_step, window); }};
}

}  // namespace

Checkpoint read_mxfp4(const tw_weight_source& source, const SourceTensors& tensors) {
  Checkpoint c = with_codes(source, tensors.codes, WeightType::kMxfp4, Mxfp4::kFormat.span);
  scales_of(tensors).expect_bytes();
  const Grid scales = scales_of(tensors).grid(source.n, source.k / Mxfp4::kFormat.span, "[N, K/32]");
  take_blocks<Mxfp4>(c, source, [scales](int64_t row, int64_t span) { return scales.at<uint8_t>(row, span); });
  return c;
}

Checkpoint read_nvfp4(const tw_weight_source& source, const SourceTensors& tensors) {
  Checkpoint c = with_codes(source, tensors.codes, WeightType::kNvfp4, Nvfp4::kFormat.span);
  expect_e4m3(scales_of(tensors));
  const Grid scales = scales_of(tensors).grid(source.n, source.k / Nvfp4::kFormat.span, "[N, K/16]");
  if (!tensors.global_scale) invalid("global_scale is NULL, but NVFP4 needs it");
  const HostTensor& given = *tensors.global_scale;
  if (given.elements != 1) invalid("global_scale has shape ", given.shape_text(), "; expected one element");
  const float value = FloatGrid{{given.data}, given.float_type()}.at(0, 0);
  if (!std::isnormal(value) || value < 0) invalid("global_scale is ", value, "; expected a positive, finite number");
  const auto global = source.format == TW_FORMAT_NVFP4 ? Nvfp4::Global{value, 0} : Nvfp4::Global{1 / value, value};
  c.rows_a_scale = source.n;
  take_blocks<Nvfp4>(c, source,
                     [=](int64_t row, int64_t span) { return Nvfp4::Stored{scales.at<uint8_t>(row, span), global}; });
  return c;
}

}  // namespace tw
