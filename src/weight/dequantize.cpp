// Reads a weight back from its device, as FP32.
#include <algorithm>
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
    const float patch = head * (ortho.alpha.get() * factor);
    if (rounding == ComputeType::kF32 || std::abs(patch) > patch_limit(unpacker.layout, rounding)) {
      return std::fma(ortho.alpha.get(), value, base(row, c));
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

// As a kernel gets it. Before it is rounded to FP16, a row is scaled to the top of that type's range.
void write_dense_row(const uint8_t* row, ValueType type, int columns, ComputeType rounding, float* out, int64_t step) {
  float largest = 0x1p-100F;
  for (int column = 0; column < columns; ++column) largest = std::max(largest, std::abs(load_float(row, column, type)));
  const bool is_scaled = rounding == ComputeType::kF16 && type != ValueType::kF16;
  const float factor = is_scaled ? std::ldexp(1.0F, 14 - std::ilogb(largest)) : 1;
  for (int column = 0; column < columns; ++column)
    out[column * step] = round_to(load_float(row, column, type) * factor, element_of(rounding)) / factor;
}

// One call, whose arguments have all been checked.
struct Job {
  const tw_weight& weight;
  ComputeType rounding;
  bool exact;
  OrthoStream correction;
  void* stream;
  ThreadPool& pool;

  void write_packed(const WeightPart& part, const Matrix& out) const {
    const Context& context = *weight.context;
    const WeightLayout& layout = part.layout;
    const uint8_t* packed = part.packed(weight.memory.data());
    const std::vector<int32_t> column_map = weight.column_map(part, stream);
    const auto bounds = download<float>(context, layout.row_bounds(packed),
                                        layout.column_map_offset() - layout.bounds_offset(), stream);
    const int piece = blocks_per_piece(layout);
    const int64_t block_bytes = layout.block_bytes();
    std::vector<uint8_t> staging(piece * block_bytes);
    for_each_range(layout.row_blocks(), piece, [&](Range blocks) {
      context.copy_now(staging.data(), packed + blocks.first * block_bytes, blocks.count * block_bytes, stream);
      visit_packed(layout.type, [&]<typename Type>(Type /*traits*/) {
        const Writer<Type> writer{
            {layout, column_map, bounds.data()}, correction, out, exact || layout.scales.by_rows, rounding};
        pool.for_each(blocks.count, [&](int64_t i) {
          writer.write_block(blocks.first + static_cast<int>(i), staging.data() + i * block_bytes);
        });
      });
    });
  }

  void write_dense(const WeightPart& part, const Matrix& out) const {
    const int64_t row_bytes = part.dense_row_bytes();
    for_each_range(part.layout.n, units_per_piece(row_bytes, part.layout.n), [&](Range rows) {
      const auto staging = download<uint8_t>(
          *weight.context, weight.memory.data() + part.offset + rows.first * row_bytes, rows.count * row_bytes, stream);
      pool.for_each(rows.count, [&](int64_t i) {
        write_dense_row(&staging[i * row_bytes], element_of(part.layout.type), part.layout.k, rounding,
                        static_cast<float*>(out.data) + (rows.first + i) * out.row_stride, out.column_stride);
      });
    });
  }
};

void dequantize(const tw_weight& weight, const tw_dequantize_attrs& attrs, const Tensor& out) {
  constexpr tw_device kHost{TW_DEVICE_CPU, 0};
  const Context& context = *weight.context;
  const ComputeMode mode = read_compute(attrs.compute, {});
  expect_mode(weight.parts, mode);
  if (!out.is(TW_TYPE_FLOAT, 32)) out.refuse_type("float32");
  out.expect_shape({weight.n(), weight.k()}, "[N, K]");
  out.expect_device(kHost);
  out.expect_data();
  out.expect_distinct_elements();
  out.expect_apart(weight.bytes());
  const Scalar<float> alpha = bind_ortho_alpha(read_ortho_alpha(attrs.ortho_alpha, attrs.ortho, kHost));

  const PrivateStream stream(context);
  OrthoStream correction;
  std::vector<uint32_t> entries;
  if (attrs.ortho != nullptr) {
    const tw_ortho& ortho = read_ortho(attrs.ortho, weight);
    out.expect_apart(byte_range(ortho.memory.data(), ortho.layout.bytes(), "ortho"));
    entries = download<uint32_t>(context, ortho.memory.data(), ortho.layout.bytes(), stream.get());
    correction = ortho.layout.stream(entries.data(), alpha);
  }

  ThreadPool pool(transfer_threads(context.threads, weight.n()));
  // With FP8 activations, as with scales by rows, the scales multiply sums and no weight is rounded.
  const bool exact = attrs.compute == TW_COMPUTE_DEFAULT || mode.type == ComputeType::kFp8;
  const Job job{weight, context.backend->weight_rounding(mode.type), exact, correction, stream.get(), pool};
  for (const WeightPart& part : weight.parts) {
    const Matrix rows = starting_at(out.matrix(), part.first_row, 0);
    if (part.layout.dense()) {
      job.write_dense(part, rows);
    } else {
      job.write_packed(part, rows);
    }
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
