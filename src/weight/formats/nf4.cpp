// bitsandbytes' NF4. Its blocks run through the flattened matrix, so a row's groups are as long as every row can have
// them. Doubly quantized scales are expanded, since they are few.
#include <bit>
#include <numeric>

#include "weight/formats/readers.h"

namespace tw {
namespace {

constexpr int64_t kUsualBlock = 64;
constexpr int64_t kNestedBlock = 256;

FloatGrid floats_of(const HostTensor& tensor, int64_t count, const char* meaning) {
  tensor.expect_shape({count}, meaning);
  return {tensor.vector(), tensor.float_type()};
}

void expect_nf4_levels(const HostTensor& tensor) {
  const FloatGrid levels = floats_of(tensor, 16, "[16]");
  for (int code = 0; code < 16; ++code) {
    if (levels.at(0, code) != Nf4::level(code))
      unsupported("levels[", code, "] is ", levels.at(0, code), ", not NF4's ", Nf4::level(code),
                  "; other tables, such as FP4's, are not supported");
  }
}

// By a block's number.
std::function<float(int64_t)> read_scales(const tw_weight_source& source, const SourceTensors& tensors,
                                          int64_t blocks) {
  const HostTensor& scales = scales_of(tensors);
  if (!scales.is(TW_TYPE_UINT, 8)) {
    if (tensors.nested_levels || tensors.nested_scales || source.nested_offset != 0)
      scales.refuse_type("uint8, since a nested_* field is set");
    return [floats = floats_of(scales, blocks, "[NK/g]")](int64_t block) { return floats.at(0, block); };
  }
  if (!tensors.nested_levels || !tensors.nested_scales)
    invalid("scales has type uint8, which needs nested_levels and nested_scales");
  scales.expect_shape({blocks}, "[NK/g]");
  return [codes = scales.vector(), levels = floats_of(*tensors.nested_levels, 256, "[256]"),
          nested = floats_of(*tensors.nested_scales, ceil_div(blocks, kNestedBlock), "[NK/g/256]"),
          offset = static_cast<float>(source.nested_offset)](int64_t block) {
    return levels.at(0, codes.at<uint8_t>(0, block)) * nested.at(0, block / kNestedBlock) + offset;
  };
}

}  // namespace

Checkpoint read_nf4(const tw_weight_source& source, const SourceTensors& tensors) {
  constexpr int kUnit = Nf4::kFinestSpan;
  const int64_t block = source.group_size == 0 ? kUsualBlock : source.group_size;
  if (block < kUnit || !std::has_single_bit(static_cast<uint64_t>(block)))
    invalid("group_size is ", block, "; NF4's blocks are a power of two, from ", kUnit, " on");
  if (source.k % kUnit != 0) unsupported("k is ", source.k, "; NF4 needs a multiple of ", kUnit);
  if (tensors.levels) expect_nf4_levels(*tensors.levels);
  tensors.codes.expect_bytes();
  const Grid bytes = tensors.codes.grid_or_flat(source.n * source.k / 2, 1, "[NK/2, 1]");
  const std::function<float(int64_t)> scale = read_scales(source, tensors, ceil_div(source.n * source.k, block));

  Checkpoint c{.type = WeightType::kNf4,
               .own_group_size = std::gcd(source.k, block),
               .reads_group_size = true,
               .common_zero = 0};
  c.read_codes = [bytes, k = source.k](const CodeWindow& window) {
    read_units<kUnit>(window, [&](int64_t row, int64_t unit) {
      return [first = bytes.address((row * k + unit * kUnit) / 2, 0), step = bytes.row_step](int i) {
        return first[i / 2 * step] >> (i % 2 == 0 ? 4 : 0) & 15;
      };
    });
  };
  c.groups = source.k / c.own_group_size;
  c.own_scales = std::make_shared<std::vector<float>>(source.n * c.groups);
  for (int64_t i = source.n_begin * c.groups; i < (source.n_begin + source.n_count) * c.groups; ++i)
    (*c.own_scales)[i] = scale(i * c.own_group_size / block);
  c.scales = {{reinterpret_cast<const uint8_t*>(c.own_scales->data()), c.groups * 4, 4}, ValueType::kF32};
  return c;
}

}  // namespace tw
