// Reads a packed weight back from its device, as FP32.
#include <vector>

#include "common/util/thread_pool.h"
#include "weight/ortho.h"
#include "weight/transfer.h"
#include "weight/unpacker.h"

namespace tw {
namespace {

// Writes the weights that one mode multiplies by.
template <PackedType Type>
struct Writer {
  Unpacker<Type> unpacker;
  OrthoStream ortho;
  Matrix out;
  bool exact;            // As the format defines them; else as kernels compute them.
  ComputeType rounding;  // What the kernels then round to.

  [[nodiscard]] float& at(int row, int column) const {
    return static_cast<float*>(out.data)[unpacker.layout.source_row(row) * out.row_stride + column * out.column_stride];
  }

  [[nodiscard]] float range_factor(int row) const {
    const WeightLayout& layout = unpacker.layout;
    return layout.scales_rows(rounding) ? row_range_factor(unpacker.row_bounds[row], layout.range_factor(rounding)) : 1;
  }

  [[nodiscard]] Int8Grid grid(int row) const { return ortho.grid(unpacker.row_bounds, row); }

  [[nodiscard]] float base(int row, const PackedCode& c) const {
    if (exact) return unpacker.exact(row, c);
    if (rounding == ComputeType::kInt8) return unpacker.on_grid(c, grid(row));
    const float factor = range_factor(row);
    return Type::rounded(unpacker.layout.scales, c.code, c.params, factor, element_of(rounding)) / factor;
  }

  [[nodiscard]] float corrected(int row, const PackedCode& c, float head, float value) const {
    if (rounding == ComputeType::kInt8) return base(row, c) + ortho.on_grid(grid(row), head, value);
    const float factor = range_factor(row);
    const float patch = head * (ortho.alpha.value * factor);
    if (rounding == ComputeType::kF32 || std::abs(patch) > patch_limit(unpacker.layout, rounding)) {
      return std::fma(ortho.alpha.value, value, base(row, c));
    }
    const ValueType type = element_of(rounding);
    return round_to(unpacker.layout.scales.weight(Type::level(c.code), c.params) * factor + round_to(patch, type),
                    type) /
           factor;
  }

  void write_block(int block, const uint8_t* slabs) const {
    unpacker.for_each(block, slabs, [&](int row, int column, const PackedCode& c) { at(row, column) = base(row, c); });
    if (ortho.cells == nullptr) return;
    ortho.for_each_entry(block, [&](int own_row, int column, float head, float value) {
      const int row = block * kSlabRows + own_row;
      at(row, unpacker.column_map[column]) = corrected(row, unpacker.at(slabs, own_row, column), head, value);
    });
  }
};

template <typename T>
std::vector<T> download(const Context& context, const void* from, int64_t bytes, void* stream) {
  std::vector<T> values(ceil_div<int64_t>(bytes, sizeof(T)));
  context.copy_now(values.data(), from, bytes, stream);
  return values;
}

void dequantize(const tw_weight& weight, const tw_dequantize_attrs& attrs, const Tensor& out) {
  constexpr tw_device kHost{TW_DEVICE_CPU, 0};
  const Context& context = *weight.context;
  const WeightLayout& layout = weight.layout;
  const ComputeMode mode = read_compute(attrs.compute, {});
  expect_mode(layout, mode);
  const ComputeType rounding = context.backend->weight_rounding(mode.type);
  // Scales that multiply sums, and not weights, leave nothing to round.
  const bool exact = attrs.compute == TW_COMPUTE_DEFAULT || layout.scales.by_rows || mode.type == ComputeType::kFp8;
  if (!out.is(TW_TYPE_FLOAT, 32)) out.refuse_type("float32");
  out.expect_shape({layout.n, layout.k}, "[N, K]");
  out.expect_device(kHost);
  out.expect_data();
  out.expect_distinct_elements();
  out.expect_apart(byte_range(weight.memory.data(), layout.bytes(), "weight"));
  const Scalar<float> alpha = bind_ortho_alpha(read_ortho_alpha(attrs.ortho_alpha, attrs.ortho, kHost));

  const PrivateStream stream(context);
  const uint8_t* packed = weight.memory.data();
  const std::vector<int32_t> column_map = weight.column_map(stream.get());
  const auto bounds = download<float>(context, layout.row_bounds(packed),
                                      layout.column_map_offset() - layout.bounds_offset(), stream.get());
  OrthoStream correction;
  std::vector<uint32_t> entries;
  if (attrs.ortho != nullptr) {
    const tw_ortho& ortho = read_ortho(attrs.ortho, weight);
    out.expect_apart(byte_range(ortho.memory.data(), ortho.layout.bytes(), "ortho"));
    entries = download<uint32_t>(context, ortho.memory.data(), ortho.layout.bytes(), stream.get());
    correction = ortho.layout.stream(entries.data(), alpha);
  }

  ThreadPool pool(transfer_threads(context.threads, layout.n));
  const int piece = blocks_per_piece(layout);
  const int64_t block_bytes = layout.block_bytes();
  std::vector<uint8_t> staging(piece * block_bytes);
  for_each_range(layout.row_blocks(), piece, [&](Range blocks) {
    context.copy_now(staging.data(), packed + blocks.first * block_bytes, blocks.count * block_bytes, stream.get());
    visit_packed(layout.type, [&]<typename Type>(Type /*traits*/) {
      const Writer<Type> writer{{layout, column_map, bounds.data()}, correction, out.matrix(), exact, rounding};
      pool.for_each(blocks.count, [&](int64_t i) {
        writer.write_block(blocks.first + static_cast<int>(i), staging.data() + i * block_bytes);
      });
    });
  });
}

}  // namespace
}  // namespace tw

tw_status tw_weight_dequantize(const tw_weight* weight, const tw_dequantize_attrs* attrs, const tw_tensor* out,
                               tw_error* error) {
  return tw::guarded(error, [&] {
    tw::dequantize(tw::read_handle(weight, "weight"), tw::read_optional_struct(attrs, "attrs"),
                   tw::read_tensor(out, "out"));
  });
}
