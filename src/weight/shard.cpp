#include "weight/shard.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/size_limits.h"

namespace tw {
namespace {

void resolve_range(int64_t begin, int64_t& count, int64_t extent, const char* begin_name, const char* count_name) {
  expect_range(begin, 0, extent - 1, begin_name);
  expect_range(count, 0, extent - begin, count_name);
  if (count == 0 && begin != 0)
    invalid(count_name, " is 0, but ", begin_name, " is ", begin, "; a shard cannot be empty");
  if (count == 0) count = extent;
}

SourceTensors read_tensors(const tw_weight_source& source, const Context& context, void* stream) {
  const auto optional = [&](const tw_tensor* given, const char* name) -> std::optional<HostTensor> {
    if (given == nullptr) return std::nullopt;
    return HostTensor(read_tensor(given, name), context, stream);
  };
  return {HostTensor(read_tensor(source.codes, "codes"), context, stream),
          optional(source.scales, "scales"),
          optional(source.zeros, "zeros"),
          optional(source.offsets, "offsets"),
          optional(source.group_index, "group_index"),
          optional(source.global_scale, "global_scale"),
          optional(source.levels, "levels"),
          optional(source.nested_levels, "nested_levels"),
          optional(source.nested_scales, "nested_scales")};
}

int64_t resolve_group_size(const tw_weight_source& source, const Checkpoint& checkpoint) {
  if (checkpoint.reads_group_size) return checkpoint.own_group_size;
  int64_t size = source.group_size == -1 ? source.k : source.group_size;
  if (checkpoint.own_group_size != 0) {
    if (size != 0 && std::min(size, source.k) != std::min(checkpoint.own_group_size, source.k)) {
      invalid("group_size is ", source.group_size, ", but the codes are in groups of ", checkpoint.own_group_size);
    }
    size = checkpoint.own_group_size;
  } else if (size == 0) {
    // 960 columns in 8 groups are more likely seven of 128 and a short one than eight of 120.
    size = source.k / checkpoint.groups;
    if (checkpoint.groups > 1 &&
        (source.k % checkpoint.groups != 0 || !std::has_single_bit(static_cast<uint64_t>(size)))) {
      invalid("group_size is 0, but k = ", source.k, " over the ", checkpoint.groups,
              " groups of scales is no power of two; set it");
    }
  }
  size = std::min(size, source.k);
  if (size < std::min(kMinGroupSize, source.k)) {
    unsupported("group_size is ", size, "; groups need ", kMinGroupSize, " columns or more");
  }
  if (ceil_div(source.k, size) != checkpoint.groups) {
    invalid("group_size is ", source.group_size, ", which cuts k = ", source.k, " into ", ceil_div(source.k, size),
            " groups, but scales has ", checkpoint.groups);
  }
  return size;
}

}  // namespace

void ParamSummary::merge(const ParamSummary& other) {
  fits_f16 = fits_f16 && other.fits_f16;
  fits_bf16 = fits_bf16 && other.fits_bf16;
  whole_extras = whole_extras && other.whole_extras;
  least_zero = std::min(least_zero, other.least_zero);
  largest_zero = std::max(largest_zero, other.largest_zero);
  bound = std::max(bound, other.bound);
}

tw_weight_source read_source(const tw_weight_source* given, bool fused) {
  tw_weight_source source = read_struct(given, "source");
  expect_flags(source.flags, TW_SOURCE_TRUST_ZEROS, "flags");
  // First, since the other fields mean nothing without it.
  expect_format(source.format);
  expect_enumerator(source.gptq_writer, TW_GPTQ_WRITER_AUTOGPTQ, "gptq_writer", "TW_GPTQ_WRITER_*");
  if (source.gptq_writer != TW_GPTQ_WRITER_UNKNOWN && source.format != TW_FORMAT_GPTQ_V1) {
    invalid("gptq_writer is ", source.gptq_writer, ", but it applies only to TW_FORMAT_GPTQ_V1");
  }
  expect_size(source.n, 1, kMaxN, "n");
  expect_size(source.k, 1, kMaxK, "k");
  expect_size(source.n * source.k, 1, kMaxElements, "n x k");
  if (source.group_size < -1) invalid("group_size is ", source.group_size, "; expected 16 or more, -1 or 0");
  if (fused && source.n % 2 != 0) invalid("n is ", source.n, ", but a gate and its up projection need an even number");
  resolve_range(source.n_begin, source.n_count, fused ? source.n / 2 : source.n, "n_begin", "n_count");
  resolve_range(source.k_begin, source.k_count, source.k, "k_begin", "k_count");
  return source;
}

void expect_apart_from(const tw_weight_source& source, const Tensor& memory) {
  for (const SourceField& field : kSourceFields) {
    if (source.*field.member != nullptr) memory.expect_apart(read_tensor(source.*field.member, "a source's tensor"));
  }
}

Shard::Shard(const tw_weight_source& source, const Context& context, void* stream, ThreadPool& pool)
    : source_(source), tensors_(read_tensors(source, context, stream)), checkpoint_(read_checkpoint(source, tensors_)) {
  if (is_dense(type())) return;
  assign_groups();
  summarize(pool);
  // ONNX's float zeros often hold integers, which have a smaller layout and a faster kernel.
  if (checkpoint_.extra == Extra::kFloatZero && summary_.whole_extras) {
    checkpoint_.zero = [zeros = checkpoint_.extras](int64_t row, int64_t group) {
      return static_cast<int64_t>(zeros.at(row, group));
    };
    checkpoint_.extra = Extra::kNone;
    summarize(pool);
  }
}

// Returns false if the index is unset.
bool Shard::read_group_index() {
  if (!tensors_.group_index) return false;
  const HostTensor& index = *tensors_.group_index;
  index.expect_indices();
  index.expect_shape({source_.k}, "[K]");
  const Grid grid = index.grid_or_flat(1, source_.k, "[K]");
  bool unset = source_.format == TW_FORMAT_COMPRESSED_TENSORS;
  for (int64_t column = 0; unset && column < source_.k; ++column) unset = index.integer(grid, 0, column) == -1;
  if (unset) return false;
  for (int64_t column = source_.k_begin; column < source_.k_begin + source_.k_count; ++column) {
    const int64_t group = index.integer(grid, 0, column);
    if (group < 0 || group >= checkpoint_.groups) {
      invalid("group_index[", column, "] is ", group, "; expected 0 to ", checkpoint_.groups - 1,
              ", a group of scales");
    }
    column_groups_.push_back(static_cast<int32_t>(group));
  }
  return true;
}

void Shard::assign_groups() {
  if (read_group_index()) return;
  const int64_t size = resolve_group_size(source_, checkpoint_);
  for (int64_t column = source_.k_begin; column < source_.k_begin + source_.k_count; ++column) {
    column_groups_.push_back(static_cast<int32_t>(column / size));
  }
}

SpanParams Shard::params(int64_t row, int64_t group) const {
  const int64_t source_row = source_.n_begin + row;
  if (checkpoint_.blocks) return checkpoint_.blocks->decode(source_row, group);
  const int64_t zero = checkpoint_.zero ? checkpoint_.zero(source_row, group) : checkpoint_.common_zero;
  const int largest = (1 << info_.code_bits) - 1;
  if (zero < 0 || zero > largest)
    invalid("zeros[", source_row, ", ", group, "] is ", zero, "; expected 0 to ", largest);
  return {checkpoint_.scales.at(scale_row(row), group), static_cast<int>(zero),
          checkpoint_.extra == Extra::kNone ? 0.0F : checkpoint_.extras.at(source_row, group)};
}

void Shard::inspect(int64_t row, int64_t group, ParamSummary& summary) const {
  const SpanParams p = params(row, group);
  const bool float_zero = checkpoint_.extra == Extra::kFloatZero;
  const float bound = info_.largest_level * std::abs(p.scale) + std::abs(float_zero ? p.extra * p.scale : p.extra);
  if (!std::isfinite(bound)) {
    const std::string extra = checkpoint_.extra == Extra::kNone && p.extra == 0
                                  ? ""
                                  : text(float_zero ? ", its zero " : ", its offset ", p.extra);
    invalid("the scale of row ", source_.n_begin + row, ", group ", group, " is ", p.scale, extra,
            "; weights must be finite in float32");
  }
  const auto fits = [&](ValueType type) {
    return (scale_type() == type || round_to(p.scale, type) == p.scale) &&
           (p.extra == 0 || round_to(p.extra, type) == p.extra);
  };
  summary.fits_f16 = summary.fits_f16 && fits(ValueType::kF16);
  summary.fits_bf16 = summary.fits_bf16 && fits(ValueType::kBf16);
  summary.whole_extras =
      summary.whole_extras && p.extra >= 0 && p.extra <= 15 && static_cast<float>(static_cast<int>(p.extra)) == p.extra;
  summary.least_zero = std::min(summary.least_zero, p.zero);
  summary.largest_zero = std::max(summary.largest_zero, p.zero);
  summary.bound = std::max(summary.bound, bound);
}

// Groups that no column of the shard uses may hold anything.
void Shard::summarize(ThreadPool& pool) {
  std::vector<int32_t> used = column_groups_;
  std::ranges::sort(used);
  used.erase(std::ranges::unique(used).begin(), used.end());

  std::vector<ParamSummary> blocks(ceil_div<int64_t>(rows(), kSlabRows));
  pool.for_each(std::ssize(blocks), [&](int64_t block) {
    ParamSummary summary;
    const int64_t end = std::min(rows(), (block + 1) * kSlabRows);
    for (const int32_t group : used) {
      for (int64_t row = block * kSlabRows; row < end; ++row) inspect(row, group, summary);
    }
    blocks[block] = summary;
  });
  summary_ = {};
  for (const ParamSummary& block : blocks) summary_.merge(block);
}

bool Shard::has_row_scales() const {
  const int middle = type() == WeightType::kInt8 ? Int8::kMiddleLevel : 0;
  return info_.has_row_scales && extra() == Extra::kNone && summary_.least_zero == middle &&
         summary_.largest_zero == middle && std::ranges::min(column_groups_) == std::ranges::max(column_groups_);
}

void Shard::read_codes(int64_t first_row, int64_t rows, uint8_t* out, int64_t pitch) const {
  checkpoint_.read_codes({source_.n_begin + first_row, rows, source_.k_begin, source_.k_count, out, pitch});
}

}  // namespace tw
