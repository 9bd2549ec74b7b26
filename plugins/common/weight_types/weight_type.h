// The table of weight types. A weight type says how weights are stored, and nothing of the type that they are
// multiplied in. docs/extending.md tells how to add one.
#pragma once

#include <concepts>

#include "common/weight_types/block_types.h"
#include "common/weight_types/int4.h"

// Each row is a struct of traits, and gives a WeightType of its name.
#define TW_BLOCK_TYPES(X) \
  X(Q2K) X(Q3K) X(Q4K) X(Q5K) X(Q6K) X(Int5) X(Int8) X(Iq4Nl) X(Iq4Xs) X(Nf4) X(Mxfp4) X(Nvfp4) X(Fp8)
#define TW_PACKED_TYPES(X) X(Int4) TW_BLOCK_TYPES(X)

namespace tw {

template <typename T>
concept PackedType = requires(ScaleFormat format, const uint8_t* slab, int index, SpanParams params, float factor) {
  { T::kName } -> std::convertible_to<const char*>;
  { T::kCodeBits } -> std::convertible_to<int>;
  { T::kTakesOrtho } -> std::convertible_to<bool>;
  { T::kHasModeA8 } -> std::convertible_to<bool>;
  { T::kHasModeFp8 } -> std::convertible_to<bool>;
  // Whether its format may be `by_rows`.
  { T::kHasRowScales } -> std::convertible_to<bool>;
  // The instructions that a GPU takes to decode a slab, relative to INT4 in groups of 128. The heuristics need it.
  { T::kDecodeCost } -> std::convertible_to<double>;
  // The fewest columns for which it can keep parameters.
  { T::kFinestSpan } -> std::convertible_to<int>;
  { T::kLargestLevel } -> std::convertible_to<float>;
  // A multiple of 16.
  { T::slab_bytes(format) } -> std::same_as<int>;
  &T::pack_codes;
  // The exact decoding: a code as in Nibbles, the parameters by their span and row, and then the weight.
  { T::code(slab, index, index, index, index) } -> std::same_as<int>;
  { T::params(format, slab, index, index) } -> std::same_as<SpanParams>;
  { T::exact(format, index, params) } -> std::same_as<float>;
  // A weight times a power of two, as the GPU's decoder rounds it to a float type.
  { T::rounded(format, index, params, factor, ValueType{}) } -> std::same_as<float>;
};

// `row` and `column` count within the slab.
template <PackedType Type>
TW_HOST_DEVICE int code_at(const uint8_t* slab, int row, int column) {
  return Type::code(slab, row / 2, column / kPanelColumns, byte_of_column(column % kPanelColumns), row % 2);
}

// It keeps its checkpoints' own encoding of scales, and so their spans. The others' are plain floats.
template <typename T>
concept HasFixedScales = requires { T::kFormat; };

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type.

// A dense weight is an ordinary tensor, which stays where it is.
#define TW_ENUMERATE(Type) k##Type,
enum class WeightType : uint8_t { kDenseF16, kDenseBf16, kDenseF32, TW_PACKED_TYPES(TW_ENUMERATE) };
#undef TW_ENUMERATE

TW_HOST_DEVICE constexpr bool is_dense(WeightType type) { return type <= WeightType::kDenseF32; }
TW_HOST_DEVICE constexpr WeightType dense_of(ValueType element) { return static_cast<WeightType>(element); }
TW_HOST_DEVICE constexpr ValueType element_of(WeightType dense) {
  return static_cast<ValueType>(dense);  // NOLINT(*EnumCastOutOfRange): the analyzer does not see that it is dense.
}

// What code that is not compiled for each type needs to know.
struct WeightTypeInfo {
  const char* name;
  int code_bits;
  bool takes_ortho = false;
  bool has_mode_a8 = false;
  bool has_mode_fp8 = false;
  bool has_row_scales = false;
  double decode_cost = 0;
  int finest_span = 0;
  float largest_level = 0;
};

TW_HOST_DEVICE constexpr WeightTypeInfo info_of(WeightType type) {
#define TW_DESCRIBE(Type)                                                                                     \
  static_assert(PackedType<Type>);                                                                            \
  if (type == WeightType::k##Type)                                                                            \
    return {Type::kName,         Type::kCodeBits,   Type::kTakesOrtho, Type::kHasModeA8,   Type::kHasModeFp8, \
            Type::kHasRowScales, Type::kDecodeCost, Type::kFinestSpan, Type::kLargestLevel};
  TW_PACKED_TYPES(TW_DESCRIBE)
#undef TW_DESCRIBE
  return {"dense", 8 * size_of_float(element_of(type))};
}

// Calls `visit` with an object of a packed type's traits.
template <typename Visit>
void visit_packed(WeightType type, const Visit& visit) {
#define TW_VISIT(Type) \
  if (type == WeightType::k##Type) visit(Type{});
  TW_PACKED_TYPES(TW_VISIT)
#undef TW_VISIT
}

// NOLINTEND(bugprone-macro-parentheses)

// A dense weight's slabs are only units of work, and half as wide.
TW_HOST_DEVICE constexpr int slab_columns(WeightType type) { return is_dense(type) ? kPanelColumns : kSlabColumns; }
TW_HOST_DEVICE constexpr int band_code_bytes(WeightType type) {
  return kBandRows * slab_columns(type) * info_of(type).code_bits / 8;
}
TW_HOST_DEVICE constexpr int slab_code_bytes(WeightType type) { return kSlabBands * band_code_bytes(type); }

}  // namespace tw
