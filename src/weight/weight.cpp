// Weight import: from the caller's list of sources to packed memory on the device.
#include "weight/weight.h"

#include "size_limits.h"
#include "weight/packer.h"
#include "weight/transfer.h"

namespace tw {
namespace {

constexpr uintptr_t kMemoryAlignment = 16;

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
        packer_(read_shards(), gated()) {}

  [[nodiscard]] const tw_weight_attrs& attrs() const { return attrs_; }
  [[nodiscard]] const WeightLayout& layout() const { return packer_.layout(); }

  void write(uint8_t* packed) {
    expect_apart_from_sources(byte_range(packed, packer_.layout().bytes(), "attrs.memory"));
    const WeightLayout& layout = packer_.layout();
    const int64_t block_bytes = layout.block_bytes();
    const bool direct = context_.device.type == TW_DEVICE_CPU;
    const int piece = direct ? layout.row_blocks() : blocks_per_piece(layout);
    const std::unique_ptr<uint8_t[]> staging(direct ? nullptr : new uint8_t[piece * block_bytes]);
    for (int first = 0; first < layout.row_blocks(); first += piece) {
      const int blocks = std::min(piece, layout.row_blocks() - first);
      uint8_t* out = direct ? packed : staging.get();
      pool_.for_each(blocks,
                     [&](int64_t i) { packer_.pack_block(first + static_cast<int>(i), out + i * block_bytes); });
      if (!direct) context_.copy_now(packed + first * block_bytes, out, blocks * block_bytes, attrs_.stream);
    }
    if (layout.gathered) {
      context_.copy_now(packed + layout.column_map_offset(), packer_.column_map().data(),
                        layout.bytes() - layout.column_map_offset(), attrs_.stream);
    }
  }

 private:
  [[nodiscard]] bool gated() const { return (attrs_.flags & TW_WEIGHT_GATED) != 0; }

  void expect_apart_from_sources(const Tensor& memory) const {
    for (const tw_weight_source& source : sources_) {
      for (const tw_tensor* tensor : {source.codes, source.scales, source.zeros, source.offsets, source.group_index}) {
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
    expect_flags(attrs_.flags, TW_WEIGHT_GATED, "attrs.flags");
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
    context_.expect_stream(attrs_.stream, "attrs.stream");
    bool capturing = false;
    checked([&](tw_error* error) { return context_.backend->is_capturing(attrs_.stream, &capturing, error); });
    if (capturing) invalid("attrs.stream is capturing a graph; import weights before the capture begins");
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

void attach_memory(tw_weight& weight, const tw_weight_attrs& attrs) {
  const auto needed = static_cast<uint64_t>(weight.layout.bytes());
  void* memory = attrs.memory;
  if (memory == nullptr) {
    if (attrs.memory_size != 0) invalid("attrs.memory is NULL, but attrs.memory_size is ", attrs.memory_size);
    checked([&](tw_error* error) { return weight.context->backend->allocate(needed, &memory, error); });
    weight.owns_memory = true;
  } else if (attrs.memory_size < needed) {
    invalid("attrs.memory_size is ", attrs.memory_size, ", but this weight needs ", needed, " bytes");
  } else if (reinterpret_cast<uintptr_t>(memory) % kMemoryAlignment != 0) {
    invalid("attrs.memory is not aligned to ", kMemoryAlignment, " bytes");
  }
  weight.packed = static_cast<uint8_t*>(memory);
}

void log_layout(const Log& log, const WeightLayout& layout) {
  log.write(TW_LOG_DEBUG, "weight ", layout.n, "x", layout.k, ": ", layout.bytes(), " bytes, ",
            name_of(layout.param_type), " scales for every ", layout.span, " columns",
            layout.gathered ? ", x is gathered" : "");
  if (layout.packed_k >= 2 * round_up(layout.k, kSlabColumns)) {
    log.write(TW_LOG_WARNING, "the groups of the ", layout.n, "x", layout.k, " weight pad it to ", layout.packed_k,
              " columns; sources with different act-orders are better kept as separate weights");
  }
}

}  // namespace
}  // namespace tw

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
    tw::attach_memory(*made, job.attrs());
    job.write(made->packed);
    tw::log_layout(made->context->log, made->layout);
    result = made.release();
  });
}

tw_status tw_weight_get_info(const tw_weight* weight, tw_weight_info* info, tw_error* error) {
  return tw::guarded(error, [&] {
    const tw_weight& self = tw::read_handle(weight, "weight");
    tw::write_info(info, tw_weight_info{.flags = self.layout.gated ? uint32_t{TW_WEIGHT_GATED} : 0,
                                        .device = self.context->device,
                                        .n = self.layout.n,
                                        .k = self.layout.k,
                                        .memory_size = static_cast<uint64_t>(self.layout.bytes())});
  });
}

void tw_weight_destroy(tw_weight* weight) { delete weight; }
