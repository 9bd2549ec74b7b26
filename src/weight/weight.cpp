// Weight import: from the caller's list of sources to packed memory on the device.
#include "weight/weight.h"

#include "common/ops/row_scales.h"
#include "core/size_limits.h"
#include "weight/packer.h"
#include "weight/transfer.h"
#include "weight/unpacker.h"

namespace tw {
namespace {

// Runs `step`, and names the source in what it throws.
template <typename Step>
void for_source(size_t index, const Step& step) {
  try {
    step();
  } catch (const Error& failure) {
    fail(failure.status(), "sources[", index, "]: ", failure.what());
  }
}

// An import whose arguments have all been checked.
class Import {
 public:
  Import(const Context& context, const tw_weight_attrs* given)
      : context_(context),
        attrs_(read_struct(given, "attrs")),
        sources_(read_sources()),
        pool_(transfer_threads(context.threads, rows())),
        packer_(read_shards(), gated()) {
    if (measures_a8()) expect_mode(layout(), {ComputeType::kInt8});
  }

  [[nodiscard]] const tw_weight_attrs& attrs() const { return attrs_; }
  [[nodiscard]] const WeightLayout& layout() const { return packer_.layout(); }

  [[nodiscard]] uint64_t order() const {
    const std::vector<int32_t>& map = packer_.column_map();
    const std::string_view bytes(reinterpret_cast<const char*>(map.data()), map.size() * sizeof(int32_t));
    return std::hash<std::string_view>{}(bytes) ^ (static_cast<uint64_t>(layout().n) << 1 | (gated() ? 1 : 0));
  }

  // Returns the error of mode a8, if that is asked for.
  double write(uint8_t* packed) {
    expect_apart_from_sources(byte_range(packed, packer_.layout().bytes(), "attrs.memory"));
    const WeightLayout& layout = packer_.layout();
    const int64_t block_bytes = layout.block_bytes();
    const bool direct = context_.device.type == TW_DEVICE_CPU;
    const int piece = direct ? layout.row_blocks() : blocks_per_piece(layout);
    const std::unique_ptr<uint8_t[]> staging(direct ? nullptr : new uint8_t[piece * block_bytes]);
    std::vector<float> bounds(int64_t{layout.row_blocks()} * kSlabRows);
    std::vector<SquaredError> errors(layout.row_blocks());
    for (int first = 0; first < layout.row_blocks(); first += piece) {
      const int blocks = std::min(piece, layout.row_blocks() - first);
      uint8_t* out = direct ? packed : staging.get();
      pool_.for_each(blocks, [&](int64_t i) {
        const int block = first + static_cast<int>(i);
        packer_.pack_block(block, out + i * block_bytes, &bounds[int64_t{block} * kSlabRows]);
        if (!measures_a8()) return;
        visit_packed(layout.type, [&]<typename Type>(Type /*traits*/) {
          errors[block] =
              Unpacker<Type>{layout, packer_.column_map(), bounds.data()}.measure_a8(block, out + i * block_bytes);
        });
      });
      if (!direct) context_.copy_now(packed + first * block_bytes, out, blocks * block_bytes, attrs_.stream);
    }
    context_.copy_now(packed + layout.bounds_offset(), bounds.data(), bounds.size() * sizeof(float), attrs_.stream);
    if (layout.gathered) {
      context_.copy_now(packed + layout.column_map_offset(), packer_.column_map().data(),
                        layout.bytes() - layout.column_map_offset(), attrs_.stream);
    }
    return relative_error(errors);
  }

 private:
  [[nodiscard]] bool gated() const { return (attrs_.flags & TW_WEIGHT_GATED) != 0; }
  [[nodiscard]] bool measures_a8() const { return (attrs_.flags & TW_WEIGHT_MEASURE_A8) != 0; }

  void expect_apart_from_sources(const Tensor& memory) const {
    for (const tw_weight_source& source : sources_) {
      for (const tw_tensor* tensor : {source.codes, source.scales, source.zeros, source.offsets, source.group_index,
                                      source.global_scale, source.levels, source.nested_levels, source.nested_scales}) {
        if (tensor != nullptr) memory.expect_apart(read_tensor(tensor, "a source's tensor"));
      }
    }
  }

  [[nodiscard]] int64_t rows() const {
    int64_t sum = 0;
    for (const tw_weight_source& source : sources_) sum += source.n_count;
    return sum;
  }

  [[nodiscard]] std::vector<tw_weight_source> read_sources() const {
    expect_flags(attrs_.flags, TW_WEIGHT_GATED | TW_WEIGHT_MEASURE_A8, "attrs.flags");
    expect_size(attrs_.source_count, 1, kMaxSources, "attrs.source_count");
    required(attrs_.sources, "attrs.sources");
    std::vector<tw_weight_source> sources(attrs_.source_count);
    for (size_t i = 0; i < sources.size(); ++i) {
      for_source(i, [&] {
        sources[i] = read_source(attrs_.sources[i]);
        if (sources[i].k_count != sources[0].k_count) {
          invalid("it has ", sources[i].k_count, " columns, but sources[0] has ", sources[0].k_count);
        }
      });
    }
    return sources;
  }

  Shards read_shards() {
    expect_size(rows(), 1, std::min(kMaxN, kMaxElements / sources_[0].k_count), "the sum of the sources' rows");
    if (gated() && rows() % 2 != 0) invalid("TW_WEIGHT_GATED needs an even number of rows, but there are ", rows());
    context_.expect_no_capture(attrs_.stream, "attrs.stream");
    Shards shards;
    for (size_t i = 0; i < sources_.size(); ++i) {
      for_source(i, [&] { shards.push_back(std::make_unique<Shard>(sources_[i], context_, attrs_.stream, pool_)); });
    }
    return shards;
  }

  const Context& context_;
  tw_weight_attrs attrs_;
  std::vector<tw_weight_source> sources_;
  ThreadPool pool_;
  Packer packer_;
};

void log_layout(const Log& log, const WeightLayout& layout) {
  log.write(TW_LOG_DEBUG, "weight ", layout.n, "x", layout.k, ": ", layout.bytes(), " bytes of ",
            info_of(layout.type).name, ", ", name_of(layout.scales.type), " scales for every ",
            layout.scales.by_rows ? "row" : text(layout.scales.span, " columns"),
            layout.gathered ? ", x is gathered" : "");
  if (layout.packed_k >= 2 * round_up(layout.k, kSlabColumns)) {
    log.write(TW_LOG_WARNING, "the groups of the ", layout.n, "x", layout.k, " weight pad it to ", layout.packed_k,
              " columns; sources with different act-orders are better kept as separate weights");
  }
}

}  // namespace

void expect_mode(const WeightLayout& weight, ComputeMode mode) {
  const WeightTypeInfo type = info_of(weight.type);
  if (mode.type == ComputeType::kInt8 && !type.has_mode_a8)
    unsupported("a weight of type ", type.name, " has no mode a8; use mode a16");
  if (mode.type == ComputeType::kFp8 && !type.has_mode_fp8)
    unsupported("a weight of type ", type.name, " takes no FP8 activations; use mode a16");
  if (mode.scales_blocks && (weight.lead != 0 || weight.gathered)) {
    unsupported(
        "TW_COMPUTE_FP8_BLOCKS needs the weight's blocks to line up with those of x, but a source's k_begin is "
        "no multiple of ",
        kScaleBlockColumns, "; use TW_COMPUTE_FP8");
  }
}

}  // namespace tw

std::vector<int32_t> tw_weight::column_map(void* stream) const {
  std::vector<int32_t> map(layout.packed_k);
  if (layout.gathered) {
    context->copy_now(map.data(), layout.column_map(memory.data()), map.size() * sizeof(int32_t), stream);
  } else {
    for (int column = 0; column < layout.packed_k; ++column) map[column] = layout.source_column(nullptr, column);
  }
  return map;
}

tw_status tw_weight_memory_size(const tw_context* context, const tw_weight_attrs* attrs, uint64_t* size,
                                tw_error* error) {
  return tw::guarded(error, [&] {
    uint64_t& result = tw::required(size, "size");
    result = tw::Import(*tw::read_handle(context, "context").shared, attrs).layout().bytes();
  });
}

tw_status tw_weight_create(const tw_context* context, const tw_weight_attrs* attrs, tw_weight** weight,
                           tw_error* error) {
  return tw::guarded(error, [&] {
    tw_weight*& result = tw::required(weight, "weight");
    auto made = std::make_unique<tw_weight>();
    made->context = tw::read_handle(context, "context").shared;
    tw::Import job(*made->context, attrs);
    made->layout = job.layout();
    made->order = job.order();
    made->flags = job.attrs().flags;
    made->memory.attach(*made->context, job.attrs().memory, job.attrs().memory_size, made->layout.bytes());
    made->a8_error = job.write(made->memory.data());
    tw::log_layout(made->context->log, made->layout);
    result = made.release();
  });
}

tw_status tw_weight_get_info(const tw_weight* weight, tw_weight_info* info, tw_error* error) {
  return tw::guarded(error, [&] {
    const tw_weight& self = tw::read_handle(weight, "weight");
    tw::write_info(info, tw_weight_info{.flags = self.flags,
                                        .device = self.context->device,
                                        .n = self.layout.n,
                                        .k = self.layout.k,
                                        .memory_size = static_cast<uint64_t>(self.layout.bytes()),
                                        .a8_error = self.a8_error});
  });
}

void tw_weight_destroy(tw_weight* weight) { delete weight; }
