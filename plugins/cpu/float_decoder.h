// Decodes weights of any packed type to FP32, exactly. A vector has weights of one row and one step, so they share
// their parameters.
#pragma once

#include "cpu/decoder.h"

namespace tw::cpu {

// A quick decoder takes zero x scale off the addend beforehand, so that product must be exact, as it is for every type
// with fixed scales. It reads float scales for two steps at a time. This tells whether it serves such a format.
inline bool is_quick(const ScaleFormat& format) {
  const bool has_zero = format.has_zeros || format.common_zero != 0;
  const bool is_exact = format.type != ValueType::kF32 && format.extra == Extra::kNone;
  return format.span > kStepColumns && (format.by_rows || is_exact || !has_zero);
}

template <PackedType Type, typename Isa, bool kQuick>
class FloatDecoder {
 public:
  using Kind = FloatKind<Isa>;
  using Params = SlabParams;

  explicit FloatDecoder(const ScaleFormat& format) : format_(format) {
    if constexpr (kHasTable) {
      for (int code = 0; code < std::ssize(table_); ++code) table_[code] = Type::level(code);
    }
  }

  void prepare(const uint8_t* slab, Params& params) const {
    load_params<Type, Isa>(format_, slab, params);
    if constexpr (!kIsInteger) return;
    if (kQuick && format_.extra != Extra::kNone) return;  // Then there are no zeros.
    for (int i = 0; i < format_.spans() * kSlabRows; i += Isa::kLanes) {
      const Ints<Isa> zeros = load_zeros<Isa>(format_, params, i);
      if (!kQuick) store_vector(params.zeros + i, zeros);
      if (kQuick) store_vector(params.addends + i, to_floats(-zeros) * load_vector<Floats<Isa>>(params.scales + i));
      if (!kQuick && format_.extra == Extra::kNone) store_vector(params.addends + i, Floats<Isa>{});
    }
  }

  template <typename Use>
  void decode(const uint8_t* slab, const Params& params, RowsOfPanel rows, const Use& use) const {
    Isa::template times<kDecodedRows / 2>([&](int pair) {
      std::array<UnsignedInts<Isa>, 2> codes[kPieces<Isa>];
      Isa::template times<kPieces<Isa>>(
          [&](int piece) { codes[piece] = load_codes<Type, Isa>(slab, rows, pair, piece); });
      Isa::template times<2 * kPanelSteps>([&](int i) {
        const int step = i / 2;
        const int row = i % 2;
        const int index = param_index<Type>(span(rows.panel, step), rows.first_pair + pair, row);
        Isa::template times<kPieces<Isa>>([&](int piece) {
          use(2 * pair + row, step * kPieces<Isa> + piece,
              weights(codes_of_step<Isa>(codes[piece][row], step), params, index));
        });
      });
    });
  }

 private:
  static constexpr bool kIsInteger = Type::kMiddleLevel != 0;
  static constexpr bool kHasTable = !kIsInteger && Type::kCodeBits == 4;

  [[nodiscard]] int span(int panel, int step) const {
    constexpr int kSteps = Type::kFinestSpan / kStepColumns;
    if (HasFixedScales<Type>) return panel * kPanelSteps / kSteps + step / kSteps;
    return span_of(format_, panel * kPanelSteps + (kQuick || kSteps > 1 ? step & 2 : step));
  }

  [[nodiscard]] Floats<Isa> weights(Ints<Isa> codes, const Params& params, int index) const {
    const auto scale = repeated<Isa, Floats<Isa>>(params.scales[index]);
    Floats<Isa> result;
    if constexpr (kIsInteger) {
      if (!kQuick) codes -= repeated<Isa, Ints<Isa>>(params.zeros[index]);
      result = repeated<Isa, Floats<Isa>>(params.addends[index]);
      Isa::add_products(to_floats(codes), scale, result);
      return result;
    } else if constexpr (kHasTable) {
      Isa::look_up(table_, codes, result);
    } else {
      result = from_f16_bits((codes + (codes & 0x80)) << 7) * 256;  // E4M3's fields, moved into FP16's, are too small.
    }
    return result * scale;
  }

  ScaleFormat format_;
  Table table_ = {};
};

}  // namespace tw::cpu
