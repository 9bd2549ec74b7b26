// Reads a packed weight back from its device, as FP32.
#include <vector>

#include "common/thread_pool.h"
#include "compute_mode.h"
#include "tensor.h"
#include "weight/transfer.h"
#include "weight/weight.h"

namespace tw {
namespace {

struct Unpacker {
  WeightLayout layout;
  std::vector<int32_t> column_map;
  Matrix out;
  bool exact;          // As the format defines it; else as kernels compute it.
  ValueType rounding;  // What the kernels then round to.
  float range_factor;

  [[nodiscard]] float weight(int code, const SpanParams& p) const {
    const auto steps = static_cast<float>(code - p.zero);
    if (layout.extra == Extra::kNone) return steps * p.scale;
    if (exact && layout.extra == Extra::kFloatZero) return (steps - p.extra) * p.scale;
    return std::fma(steps, p.scale, layout.addend(p));
  }

  void unpack_panel(const uint8_t* slab, int first_column, int row, int64_t out_row) const {
    const int panel = first_column / kPanelColumns % 2;
    SpanParams params[kPanelColumns / kStepColumns];
    for (int step = 0; step < kPanelColumns / kStepColumns; ++step) {
      params[step] = layout.params(slab, (panel * kPanelColumns + step * kStepColumns) / layout.span, row);
    }
    const uint8_t* bytes = slab + pair_offset(row / 2, panel);
    for (int byte = 0; byte < kPanelColumns; ++byte) {
      const int column = layout.source_column(column_map.data(), first_column + column_of_byte(byte));
      if (column < 0) continue;
      const float value = weight((bytes[byte] >> (row % 2 * 4)) & 15, params[column_of_byte(byte) / kStepColumns]);
      static_cast<float*>(out.data)[out_row * out.row_stride + column * out.column_stride] =
          round_to(value * range_factor, rounding) / range_factor;
    }
  }

  void unpack_block(int block, const uint8_t* slabs) const {
    for (int row = 0; row < std::min(kSlabRows, layout.n - block * kSlabRows); ++row) {
      for (int column = 0; column < layout.packed_k; column += kPanelColumns) {
        unpack_panel(slabs + int64_t{column / kSlabColumns} * layout.slab_bytes(), column, row,
                     layout.source_row(block * kSlabRows + row));
      }
    }
  }
};

void dequantize(const tw_weight& weight, const tw_dequantize_attrs& attrs, const Tensor& out) {
  const Context& context = *weight.context;
  const WeightLayout& layout = weight.layout;
  const ValueType compute = read_compute(attrs.compute, ValueType::kF32);
  if (!out.is(TW_TYPE_FLOAT, 32)) out.refuse_type("float32");
  out.expect_shape({layout.n, layout.k}, "[N, K]");
  out.expect_device({TW_DEVICE_CPU, 0});
  out.expect_data();
  out.expect_distinct_elements();

  const ValueType rounding = context.backend->weight_rounding(compute);
  Unpacker unpacker{
      layout, {}, out.matrix(), attrs.compute == TW_COMPUTE_DEFAULT, rounding, layout.range_factor(rounding)};
  const PrivateStream stream(context);
  if (layout.gathered) {
    unpacker.column_map.resize(layout.packed_k);
    context.copy_now(unpacker.column_map.data(), weight.packed + layout.column_map_offset(),
                     layout.bytes() - layout.column_map_offset(), stream.get());
  }
  ThreadPool pool(transfer_threads(context.threads, layout.n));
  const int piece = blocks_per_piece(layout);
  const int64_t block_bytes = layout.block_bytes();
  std::vector<uint8_t> staging(piece * block_bytes);
  for (int first = 0; first < layout.row_blocks(); first += piece) {
    const int blocks = std::min(piece, layout.row_blocks() - first);
    context.copy_now(staging.data(), weight.packed + first * block_bytes, blocks * block_bytes, stream.get());
    pool.for_each(blocks, [&](int64_t i) {
      unpacker.unpack_block(first + static_cast<int>(i), staging.data() + i * block_bytes);
    });
  }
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
