// Weight import: from the caller's list of sources to packed memory on the device.
#include "weight/weight.h"

#include "core/size_limits.h"
#include "weight/part_writer.h"
#include "weight/transfer.h"

namespace tw {
namespace {

// Cuts the shards into runs that can share a layout.
std::vector<Shards> group_alike(Shards shards) {
  std::vector<Shards> runs;
  Extra extra = Extra::kNone;  // Of the last run. It holds offsets or float zeros, but not both.
  for (auto& shard : shards) {
    const bool extras_fit = extra == Extra::kNone || shard->extra() == Extra::kNone || shard->extra() == extra;
    if (runs.empty() || !extras_fit || !shard->lines_up_with(*runs.back().front())) {
      runs.emplace_back();
      extra = Extra::kNone;
    }
    if (shard->extra() != Extra::kNone) extra = shard->extra();
    runs.back().push_back(std::move(shard));
  }
  return runs;
}

// An import whose arguments have all been checked.
class Import {
 public:
  Import(const Context& context, const tw_weight_attrs* given)
      : context_(context),
        attrs_(read_struct(given, "attrs")),
        sources_(read_sources()),
        pool_(transfer_threads(context.threads, rows())) {
    std::vector<Shards> runs = group_alike(read_shards());
    int32_t first_row = 0;
    for (Shards& run : runs) {
      std::vector<Shards> alone(1);
      alone.front() = std::move(run);
      writers_.push_back(std::move(PartWriter::alike(std::move(alone), gated() && runs.size() == 1).front()));
      WeightPart& part = writers_.back().part;
      part.first_row = first_row;
      part.offset = round_up(bytes_, kPartAlignment);
      first_row += part.layout.n;
      bytes_ = part.offset + part.bytes();
      if (measures_a8()) expect_mode({&part, 1}, {ComputeType::kInt8});
    }
  }

  [[nodiscard]] int64_t bytes() const { return bytes_; }

  void fill(tw_weight& weight) {
    weight.order = writers_.front().order();
    weight.flags = attrs_.flags;
    weight.memory.attach(context_, attrs_.memory, attrs_.memory_size, bytes_);
    for (const tw_weight_source& source : sources_)
      expect_apart_from(source, byte_range(weight.memory.data(), bytes_, "attrs.memory"));
    std::vector<SquaredError> errors;
    for (const PartWriter& writer : writers_) {
      weight.parts.push_back(writer.part);
      writer.write({context_, weight.memory.data(), attrs_.stream, pool_}, measures_a8() ? &errors : nullptr);
    }
    weight.a8_error = relative_error(errors);
  }

 private:
  [[nodiscard]] bool gated() const { return (attrs_.flags & TW_WEIGHT_GATED) != 0; }
  [[nodiscard]] bool measures_a8() const { return (attrs_.flags & TW_WEIGHT_MEASURE_A8) != 0; }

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
      naming(text("sources[", i, "]"), [&] {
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
      naming(text("sources[", i, "]"),
             [&] { shards.push_back(std::make_unique<Shard>(sources_[i], context_, attrs_.stream, pool_)); });
    }
    return shards;
  }

  const Context& context_;
  tw_weight_attrs attrs_;
  std::vector<tw_weight_source> sources_;
  ThreadPool pool_;
  std::vector<PartWriter> writers_;
  int64_t bytes_ = 0;
};

void log_part(const Log& log, const WeightPart& part) {
  const WeightLayout& layout = part.layout;
  const std::string scales = text(", ", name_of(layout.scales.type), " scales for every ",
                                  layout.scales.by_rows ? "row" : text(layout.scales.span, " columns"));
  log.write(TW_LOG_DEBUG, "weight ", layout.n, "x", layout.k, ": ", part.bytes(), " bytes of ", type_text(layout),
            layout.dense() ? "" : scales, layout.gathered ? ", x is gathered" : "");
  if (layout.packed_k >= 2 * round_up(layout.k, kSlabColumns)) {
    log.write(TW_LOG_WARNING, "the groups of the ", layout.n, "x", layout.k, " weight pad it to ", layout.packed_k,
              " columns; sources with different act-orders are better kept as separate weights");
  }
}

}  // namespace

const tw_weight& read_weight(const tw_weight* given, tw_device device, const char* name) {
  const tw_weight& weight = read_handle(given, name);
  if (!same_device(weight.context->device, device))
    invalid(name, " is on the device ", device_text(weight.context->device), "; expected ", device_text(device));
  return weight;
}

}  // namespace tw

std::vector<int32_t> tw_weight::column_map(const tw::WeightPart& part, void* stream) const {
  const tw::WeightLayout& layout = part.layout;
  std::vector<int32_t> map(layout.packed_k);
  if (layout.gathered) {
    context->copy_now(map.data(), layout.column_map(part.packed(memory.data())), map.size() * sizeof(int32_t), stream);
  } else {
    for (int column = 0; column < layout.packed_k; ++column) map[column] = layout.source_column(nullptr, column);
  }
  return map;
}

tw_status tw_weight_memory_size(const tw_context* context, const tw_weight_attrs* attrs, uint64_t* size,
                                tw_error* error) {
  return tw::guarded(error, [&] {
    uint64_t& result = tw::required(size, "size");
    result = tw::Import(*tw::read_handle(context, "context").shared, attrs).bytes();
  });
}

tw_status tw_weight_create(const tw_context* context, const tw_weight_attrs* attrs, tw_weight** weight,
                           tw_error* error) {
  return tw::guarded(error, [&] {
    tw_weight*& result = tw::required(weight, "weight");
    auto made = std::make_unique<tw_weight>();
    made->context = tw::read_handle(context, "context").shared;
    tw::Import(*made->context, attrs).fill(*made);
    for (const tw::WeightPart& part : made->parts) tw::log_part(made->context->log, part);
    result = made.release();
  });
}

tw_status tw_weight_get_info(const tw_weight* weight, tw_weight_info* info, tw_error* error) {
  return tw::guarded(error, [&] {
    const tw_weight& self = tw::read_handle(weight, "weight");
    tw::write_info(info, tw_weight_info{.flags = self.flags,
                                        .device = self.context->device,
                                        .n = self.n(),
                                        .k = self.k(),
                                        .memory_size = static_cast<uint64_t>(self.bytes().elements),
                                        .a8_error = self.a8_error});
  });
}

void tw_weight_destroy(tw_weight* weight) { delete weight; }
