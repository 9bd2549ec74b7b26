// Every packed type but INT4. Each is a layout of codes, the levels that they stand for, and an encoding of scales, and
// keeps what its checkpoints have. One GPU decoder serves them all.
#pragma once

#include "common/weight_types/byte_scales.h"
#include "common/weight_types/float_scales.h"
#include "common/weight_types/k_scales.h"
#include "common/weight_types/levels.h"
#include "common/weight_types/wide_codes.h"

namespace tw {

template <typename CodeLayout, typename CodeLevels, typename Scales>
struct BlockType : CodeLayout, CodeLevels, Scales {
  using Codes = CodeLayout;
  using Levels = CodeLevels;
  static constexpr bool kTakesOrtho = false;
  static constexpr bool kHasModeA8 = false;
  static constexpr bool kHasModeFp8 = false;
  static constexpr bool kHasRowScales = false;

  TW_HOST_DEVICE static int slab_bytes(const ScaleFormat& format) {
    return Codes::kCodeBytes + Scales::param_bytes(format);
  }

  TW_HOST_DEVICE static SpanParams params(const ScaleFormat& format, const uint8_t* slab, int span, int row) {
    const PairParams both = Scales::pair_params(format, slab + Codes::kCodeBytes, span, row >> 1);
    return (row & 1) == 0 ? both.rows[0] : both.rows[1];
  }

  template <typename Stored>
  static void pack_params(const ScaleFormat& format, const Stored& own, int span, int row, uint8_t* slab) {
    Scales::pack(format, own, span, row, slab + Codes::kCodeBytes);
  }

  TW_HOST_DEVICE static float exact(const ScaleFormat& format, int code, const SpanParams& p) {
    return format.weight(Levels::level(code), p);
  }

  // A 16-bit kernel rounds the level, the scale and the weight of the middle level, and counts steps from there.
  // Counted from code 0, the last two roundings would cost most weights several times as much.
  TW_HOST_DEVICE static float middle(const SpanParams& p) {
    return Scales::kIsShifted ? fmaf(static_cast<float>(Levels::kMiddleLevel - p.zero), p.scale, p.extra) : 0;
  }

  TW_HOST_DEVICE static float rounded(const ScaleFormat& format, int code, const SpanParams& p, float factor,
                                      ValueType type) {
    if (type == ValueType::kF32) return format.weight(Levels::level(code), p) * factor;
    const float steps = round_to(Levels::level(code) - Levels::kMiddleLevel, type);
    return round_to(fmaf(steps, round_to(p.scale * factor, type), round_to(middle(p) * factor, type)), type);
  }
};

// Bytes often come with one scale a row. For such a weight these give the codes' steps from the middle level, which
// every float type holds exactly.
template <typename CodeLevels, typename Scales>
struct ByteType : BlockType<Bytes, CodeLevels, Scales> {
  using Block = BlockType<Bytes, CodeLevels, Scales>;
  static constexpr bool kHasRowScales = true;

  TW_HOST_DEVICE static int slab_bytes(const ScaleFormat& format) {
    return format.by_rows ? Bytes::kCodeBytes : Block::slab_bytes(format);
  }

  TW_HOST_DEVICE static SpanParams params(const ScaleFormat& format, const uint8_t* slab, int span, int row) {
    return format.by_rows ? SpanParams{1, CodeLevels::kMiddleLevel} : Block::params(format, slab, span, row);
  }

  static void pack_params(const ScaleFormat& format, const SpanParams& own, int span, int row, uint8_t* slab) {
    if (!format.by_rows) Block::pack_params(format, own, span, row, slab);
  }
};

// Widened to four bits.
struct Q2K : BlockType<Nibbles, Integers<2>, KScalesAndMinimums<16, 4>> {
  static constexpr const char* kName = "q2_k";
  static constexpr double kDecodeCost = 1.6;
};

// Likewise.
struct Q3K : BlockType<Nibbles, Integers<3>, KScales<16, 4>> {
  static constexpr const char* kName = "q3_k";
  static constexpr double kDecodeCost = 1.3;
};

struct Q4K : BlockType<Nibbles, Integers<4>, KScalesAndMinimums<32, 6>> {
  static constexpr const char* kName = "q4_k";
  static constexpr double kDecodeCost = 1.3;
};

struct Q5K : BlockType<NibblesAndBits<1>, Integers<5>, KScalesAndMinimums<32, 6>> {
  static constexpr const char* kName = "q5_k";
  static constexpr double kDecodeCost = 1.8;
};

struct Q6K : BlockType<NibblesAndBits<2>, Integers<6>, KScales<16, 32>> {
  static constexpr const char* kName = "q6_k";
  static constexpr double kDecodeCost = 1.8;
};

// GGUF's Q5_0 and Q5_1.
struct Int5 : BlockType<NibblesAndBits<1>, Integers<5>, FloatScales<32, true, true>> {
  static constexpr const char* kName = "int5";
  static constexpr double kDecodeCost = 1.8;
};

// GGUF's Q8_0, and the eight bits of GPTQ and compressed-tensors. Signed codes are stored plus 128.
struct Int8 : ByteType<Integers<8>, FloatScales<32, true>> {
  static constexpr const char* kName = "int8";
  static constexpr bool kHasModeA8 = true;
  static constexpr double kDecodeCost = 1.4;
};

struct Iq4Nl : BlockType<Nibbles, Iq4Levels, FloatScales<32>> {
  static constexpr const char* kName = "iq4_nl";
  static constexpr double kDecodeCost = 2;
};

struct Iq4Xs : BlockType<Nibbles, Iq4Levels, KScales<32, 0>> {
  static constexpr const char* kName = "iq4_xs";
  static constexpr double kDecodeCost = 2;
};

struct Nf4 : BlockType<Nibbles, Nf4Levels, FloatScales<16>> {
  static constexpr const char* kName = "nf4";
  static constexpr double kDecodeCost = 2;
};

struct Mxfp4 : BlockType<Nibbles, E2m1Levels, E8m0Scales> {
  static constexpr const char* kName = "mxfp4";
  static constexpr double kDecodeCost = 1.5;
};

struct Nvfp4 : BlockType<Nibbles, E2m1Levels, E4m3Scales> {
  static constexpr const char* kName = "nvfp4";
  static constexpr double kDecodeCost = 1.7;

  TW_HOST_DEVICE static float exact(const ScaleFormat& /*format*/, int code, const SpanParams& p) {
    return level(code) * p.exact_scale;
  }
};

struct Fp8 : ByteType<E4m3Levels, FloatScales<kSlabColumns>> {
  static constexpr const char* kName = "fp8";
  static constexpr bool kHasModeFp8 = true;
  static constexpr double kDecodeCost = 1.5;
};

}  // namespace tw
