// Checkpoints of the block types, and dense matrices.
#include <bit>

#include "fuzz/sources.h"
#include "support/nf4_levels.h"

namespace fuzz {
namespace {

struct GgufType {
  int32_t format;
  int64_t columns;
  int64_t bytes;
};

// Without the exponent's top bit, any float is finite.
Contents finite_bytes(Scene& s) {
  return [&s](int64_t /*index*/) { return s.noise() & 0xBF; };
}

tw_dtype e4m3_or_bytes(Scene& s) { return s.pick({tilewright::kFloat8E4m3, kUint8}); }

void round_k(tw_weight_source& source, int64_t unit) { source.k = times(pieces(source.k, unit), unit); }

void describe_gguf(Scene& s, tw_weight_source& source) {
  const auto type = s.pick<GgufType>({{TW_FORMAT_GGUF_Q5_0, 32, 22},
                                      {TW_FORMAT_GGUF_Q5_1, 32, 24},
                                      {TW_FORMAT_GGUF_Q8_0, 32, 34},
                                      {TW_FORMAT_GGUF_IQ4_NL, 32, 18},
                                      {TW_FORMAT_GGUF_MXFP4, 32, 17},
                                      {TW_FORMAT_GGUF_Q2_K, 256, 84},
                                      {TW_FORMAT_GGUF_Q3_K, 256, 110},
                                      {TW_FORMAT_GGUF_Q4_K, 256, 144},
                                      {TW_FORMAT_GGUF_Q5_K, 256, 176},
                                      {TW_FORMAT_GGUF_Q6_K, 256, 210},
                                      {TW_FORMAT_GGUF_IQ4_XS, 256, 136}});
  source.format = type.format;
  round_k(source, type.columns);
  const Extents shape{source.n, times(source.k / type.columns, type.bytes)};
  source.codes = s.fault() ? s.input(kUint8, shape, s.any_bits()) : s.compact_input(kUint8, shape, finite_bytes(s));
}

void describe_fp4(Scene& s, tw_weight_source& source) {
  source.format = s.pick({TW_FORMAT_MXFP4, TW_FORMAT_NVFP4, TW_FORMAT_NVFP4_COMPRESSED_TENSORS});
  const int64_t span = source.format == TW_FORMAT_MXFP4 ? 32 : 16;
  round_k(source, span);
  source.codes =
      s.input(kUint8, s.one_in(2) ? Extents{source.n, source.k / 2} : Extents{source.n, source.k / span, span / 2},
              s.any_bits());
  source.scales = s.input(span == 16 ? e4m3_or_bytes(s) : kUint8, {source.n, source.k / span}, finite_bytes(s));
  if (span == 16) source.global_scale = s.scalar();
}

void describe_nf4(Scene& s, tw_weight_source& source) {
  source.format = TW_FORMAT_NF4;
  source.group_size = 16 << s.below(5);
  round_k(source, 16);
  const int64_t blocks = pieces(times(source.n, source.k), source.group_size);
  source.codes = s.input(kUint8, {times(source.n, source.k) / 2, 1}, s.any_bits());
  if (s.one_in(2))
    source.levels =
        s.input(kFloat32, {16}, [](int64_t code) { return std::bit_cast<uint32_t>(test::kNf4[code % 16]); });
  if (s.one_in(2)) {
    source.scales = s.float_input({blocks});
    return;
  }
  source.scales = s.input(kUint8, {blocks}, s.any_bits());
  source.nested_levels = s.float_input({256});
  source.nested_scales = s.float_input({pieces(blocks, 256)});
  source.nested_offset = s.fault() ? 1e300 : 0.25;
}

void describe_fp8(Scene& s, tw_weight_source& source) {
  source.format = TW_FORMAT_FP8;
  source.codes = s.input(e4m3_or_bytes(s), {source.n, source.k}, finite_bytes(s));
  source.scales =
      s.float_input(s.pick<Extents>({{}, {source.n}, {source.n, 1}, {pieces(source.n, 128), pieces(source.k, 128)}}));
}

void describe_int8(Scene& s, tw_weight_source& source) {
  source.bits = 8;
  source.group_size = s.one_in(3) ? -1 : s.between(16, 150);
  const int64_t groups = pieces(source.k, source.group_size);
  if (s.one_in(2)) {
    source.format = s.pick({TW_FORMAT_GPTQ_V2, TW_FORMAT_GPTQ_V1});
    if (source.format == TW_FORMAT_GPTQ_V1)
      source.gptq_writer = s.pick({TW_GPTQ_WRITER_GPTQMODEL, TW_GPTQ_WRITER_AUTOGPTQ});
    source.codes = s.input(kInt32, {pieces(source.k, 4), source.n}, s.any_bits());
    source.scales = s.float_input({groups, source.n});
    source.flags = TW_SOURCE_TRUST_ZEROS;
    if (s.one_in(2)) source.zeros = s.input(kInt32, {groups, pieces(source.n, 4)}, s.any_bits());
  } else {
    source.format = TW_FORMAT_COMPRESSED_TENSORS;
    source.codes = s.one_in(2) ? s.input(tilewright::kInt8, {source.n, source.k}, s.any_bits())
                               : s.input(kInt32, {source.n, pieces(source.k, 4)}, s.any_bits());
    source.scales = s.float_input({source.n, groups});
    if (s.one_in(2)) source.zeros = s.input(kInt32, {pieces(source.n, 4), groups}, s.any_bits());
  }
  if (s.one_in(3)) source.group_index = s.input(kInt32, {source.k}, s.integers(0, std::max<int64_t>(groups, 1) - 1));
}

void describe_dense(Scene& s, tw_weight_source& source) {
  source.format = TW_FORMAT_DENSE;
  source.codes = s.float_input({source.n, source.k});
}

}  // namespace

tw_weight_source describe_any(Scene& s, int64_t n, int64_t k, int32_t compute) {
  if (compute <= TW_COMPUTE_A8 && s.one_in(3)) return describe_source(s, n, k);
  tw_weight_source source{.n = n, .k = k};
  if (compute < TW_COMPUTE_A8) {
    s.pick({describe_gguf, describe_gguf, describe_fp4, describe_nf4, describe_fp8, describe_int8, describe_dense})(
        s, source);
  } else {
    (compute == TW_COMPUTE_A8 ? describe_int8 : describe_fp8)(s, source);
  }
  source.bits = s.field(source.bits);
  if (s.fault())
    *s.pick({&source.global_scale, &source.levels, &source.nested_levels, &source.nested_scales}) = source.scales;
  return source;
}

}  // namespace fuzz
