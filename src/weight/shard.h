// The rows and columns of one source that go into a weight.
#pragma once

#include <algorithm>
#include <vector>

#include "common/util/thread_pool.h"
#include "weight/formats/checkpoint.h"

namespace tw {

// What the choice of a layout needs to know of the scales, zeros and extras.
struct ParamSummary {
  bool fits_f16 = true;  // Every scale and extra is exact in that type.
  bool fits_bf16 = true;
  bool whole_extras = true;  // Every extra is one of the integers 0 to 15.
  int least_zero = INT32_MAX;
  int largest_zero = 0;
  float bound = 0;

  void merge(const ParamSummary& other);
};

// A source with its defaults filled in, once its numbers are known to be within their limits. If it is `fused`,
// it holds a gate and an up projection, and its shard's rows count within one of them.
tw_weight_source read_source(const tw_weight_source* given, bool fused = false);

struct SourceField {
  const tw_tensor* tw_weight_source::* member;
  const char* name;
  bool is_table = false;  // It does not depend on the rows.
};

inline constexpr SourceField kSourceFields[] = {{&tw_weight_source::codes, "codes"},
                                                {&tw_weight_source::scales, "scales"},
                                                {&tw_weight_source::zeros, "zeros"},
                                                {&tw_weight_source::offsets, "offsets"},
                                                {&tw_weight_source::group_index, "group_index", true},
                                                {&tw_weight_source::global_scale, "global_scale"},
                                                {&tw_weight_source::levels, "levels", true},
                                                {&tw_weight_source::nested_levels, "nested_levels", true},
                                                {&tw_weight_source::nested_scales, "nested_scales"}};

// Refuses memory that overlaps one of the source's tensors.
void expect_apart_from(const tw_weight_source& source, const Tensor& memory);

// Runs `step`, and names a source in what it throws.
template <typename Step>
void naming(const std::string& name, const Step& step) {
  try {
    step();
  } catch (const Error& failure) {
    fail(failure.status(), name, ": ", failure.what());
  }
}

class Shard {
 public:
  // Checks everything, so that packing cannot fail.
  Shard(const tw_weight_source& source, const Context& context, void* stream, ThreadPool& pool);
  Shard(const Shard&) = delete;
  Shard& operator=(const Shard&) = delete;
  ~Shard() = default;

  [[nodiscard]] int64_t rows() const { return source_.n_count; }
  [[nodiscard]] int64_t columns() const { return source_.k_count; }
  [[nodiscard]] const std::vector<int32_t>& column_groups() const { return column_groups_; }
  [[nodiscard]] bool has_act_order() const { return !std::ranges::is_sorted(column_groups_); }
  [[nodiscard]] const ParamSummary& summary() const { return summary_; }
  [[nodiscard]] const std::optional<BlockScales>& blocks() const { return checkpoint_.blocks; }
  [[nodiscard]] WeightType type() const { return checkpoint_.type; }
  // Of its first column, if the whole matrix were packed.
  [[nodiscard]] int32_t place_in_slab() const { return static_cast<int32_t>(source_.k_begin % kSlabColumns); }
  // Whether it has the other's type and, where that fixes them, its places in a slab.
  [[nodiscard]] bool lines_up_with(const Shard& other) const {
    return type() == other.type() && (!blocks() || place_in_slab() == other.place_in_slab());
  }
  [[nodiscard]] ValueType scale_type() const { return checkpoint_.scales.type; }
  [[nodiscard]] Extra extra() const { return checkpoint_.extra; }

  // Rows and columns count from the shard's first. Rows with the same number share their float scales, or their global
  // one.
  [[nodiscard]] int64_t scale_row(int64_t row) const {
    return checkpoint_.rows_a_scale == 1 ? source_.n_begin + row : (source_.n_begin + row) / checkpoint_.rows_a_scale;
  }
  // Whether each row has one scale, and counts its steps from the middle code.
  [[nodiscard]] bool has_row_scales() const;
  [[nodiscard]] float row_scale(int64_t row) const { return params(row, column_groups_.front()).scale; }
  // Those of the column's group.
  template <PackedType Type>
  void pack_params(int64_t row, int32_t column, const ParamPlace& to) const {
    if constexpr (HasFixedScales<Type>) {
      checkpoint_.blocks->pack(source_.n_begin + row, column_groups_[column], to);  // NOLINT(*optional-access)
    } else {
      Type::pack_params(to.format, params(row, column_groups_[column]), to.span, to.row, to.slab);
    }
  }
  // A byte for each, or a dense source's own elements.
  void read_codes(int64_t first_row, int64_t rows, uint8_t* out, int64_t pitch) const;

 private:
  [[nodiscard]] SpanParams params(int64_t row, int64_t group) const;
  void assign_groups();
  bool read_group_index();
  void summarize(ThreadPool& pool);
  void inspect(int64_t row, int64_t group, ParamSummary& summary) const;

  tw_weight_source source_;
  SourceTensors tensors_;
  Checkpoint checkpoint_;
  WeightTypeInfo info_ = info_of(checkpoint_.type);
  std::vector<int32_t> column_groups_;
  ParamSummary summary_;
};

}  // namespace tw
