// Where it can, each part's product finishes its own columns of y. A gate, dropout and a mask of bits need to see the
// whole row, so for them the products leave FP32 sums in the workspace, and the epilogue follows as a launch of its
// own.
#include "ops/linear/parts_plan.h"

#include <algorithm>
#include <vector>

#include "common/ops/epilogue_alone.h"
#include "common/util/range.h"

namespace tw {
namespace {

constexpr int64_t kSumBytes = int64_t{32} << 20;  // At once, about.

bool needs_whole_rows(Parts parts, const tw_epilogue_attrs& epilogue) {
  const auto splits_a_head = [&](const WeightPart& part) { return part.first_row % epilogue.head_size != 0; };
  return (epilogue.flags & (TW_EPILOGUE_GATED | TW_EPILOGUE_BIT_MASK)) != 0 || epilogue.dropout > 0 ||
         std::ranges::any_of(parts, splits_a_head);
}

// For an epilogue that does not need whole rows.
Epilogue columns_of(Epilogue e, const WeightPart& part) {
  e.y = starting_at(e.y, 0, part.first_row);
  e.columns = part.layout.n;
  e.bias = starting_at(e.bias, 0, part.first_row / e.head_size);
  e.residual = starting_at(e.residual, 0, part.first_row);
  if (e.mask.data != nullptr) e.mask.data += part.first_row * e.mask.column_stride;
  return e;
}

Epilogue rows_of(Epilogue e, Range rows) {
  for (Matrix* matrix : {&e.y, &e.bias, &e.residual}) *matrix = starting_at(*matrix, rows.first, 0);
  if (e.mask.data != nullptr) e.mask.data += rows.first * e.mask.row_stride;
  e.first_element += static_cast<uint64_t>(rows.first) * e.columns;
  e.rows = rows.count;
  return e;
}

class PartsPlan final : public PlanOf<PartsCall> {
 public:
  PartsPlan(const tw_plan& owner, Parts parts, LinearSpec spec, const tw_epilogue_attrs& epilogue)
      : largest_(std::ranges::max_element(parts, {}, [](const WeightPart& part) { return part.layout.n; }) -
                 parts.begin()),
        n_(parts.back().first_row + parts.back().layout.n) {
    if (needs_whole_rows(parts, epilogue)) {
      const int64_t fitting = std::max<int64_t>(kSumBytes / sum_row_bytes() / kPieceRows, 1) * kPieceRows;
      spec.max_m = static_cast<int32_t>(std::min<int64_t>(spec.max_m, fitting));
      epilogue_ = owner.ask_plugin(EpilogueSpec{});
    }
    most_rows_ = spec.max_m;
    const char* kernel = spec.kernel;
    for (const WeightPart& part : parts) {
      spec.weight = part.layout;
      spec.kernel = products_.size() == largest_ ? kernel : nullptr;
      const uint64_t own = products_.emplace_back(owner.ask_plugin(spec))->workspace_size();
      sums_offset_ = std::max(sums_offset_, round_up(own, kWorkspaceAlignment));
    }
  }

  [[nodiscard]] uint64_t workspace_size() const noexcept override {
    return sums_offset_ + (epilogue_ ? most_rows_ * sum_row_bytes() : 0);
  }

  tw_status describe(int32_t m, int64_t rank, tw_kernel_info* info, tw_error* error) const noexcept override {
    return products_[largest_]->describe(std::min(m, std::max(most_rows_, 1)), rank, info, error);
  }

  tw_status run(const PartsCall& call, tw_error* error) const noexcept override {
    return guarded(error, [&] {
      if (!epilogue_) {
        multiply(call);
        return;
      }
      const int rows = call.epilogue.rows;
      for_each_range(call.batches, std::max(most_rows_ / rows, 1), [&](Range batches) {
        for_each_range(rows, most_rows_, [&](Range tokens) { run_in_two_steps(call, batches, tokens); });
      });
    });
  }

 private:
  [[nodiscard]] int64_t sum_pitch() const { return round_up(n_, kOctet); }
  [[nodiscard]] int64_t sum_row_bytes() const { return sum_pitch() * int64_t{sizeof(float)}; }

  // The largest part goes first, since only a named kernel can refuse a run, and nothing may be written before that.
  void multiply(const PartsCall& whole) const {
    LinearCall call = whole;  // NOLINT(*slicing)
    for (size_t i = 0; i < products_.size(); ++i) {
      const size_t index = (largest_ + i) % products_.size();
      const WeightPart& part = whole.parts[index];
      call.weight = part.layout;
      call.packed = part.packed(whole.memory);
      call.dense = part.dense(whole.memory);
      call.epilogue = columns_of(whole.epilogue, part);
      run_plan(*products_[index], call);
      call.overlap = true;  // A product writes no weights.
    }
  }

  void run_in_two_steps(const PartsCall& whole, Range batches, Range tokens) const {
    const Matrix sums{.data = static_cast<uint8_t*>(whole.workspace) + sums_offset_,
                      .row_stride = sum_pitch(),
                      .column_stride = 1,
                      .vectorizable = true,
                      .batch_bytes = batches.count > 1 ? tokens.count * sum_row_bytes() : 0};
    PartsCall call = whole;
    call.x = starting_at(whole.x.of_batch(batches.first), tokens.first, 0);
    call.x_scales = whole.x_scales.from(batches.first, tokens.first);
    call.batches = batches.count;
    call.epilogue = {.y = sums, .rows = tokens.count};
    multiply(call);
    run_plan(*epilogue_, EpilogueCall{.x = sums,
                                      .epilogue = rows_of(whole.epilogue.of_batch(batches.first), tokens),
                                      .batches = batches.count,
                                      .stream = whole.stream,
                                      .overlap = true});
  }

  size_t largest_;
  int32_t n_;
  int32_t most_rows_ = 0;  // Of all batches, at once.
  std::vector<std::unique_ptr<Plan>> products_;
  std::unique_ptr<Plan> epilogue_;  // If it needs whole rows.
  uint64_t sums_offset_ = 0;        // In the workspace, after what the products use in turn.
};

}  // namespace

std::unique_ptr<Plan> plan_parts(const tw_plan& owner, Parts parts, const LinearSpec& spec,
                                 const tw_epilogue_attrs& epilogue) {
  return std::make_unique<PartsPlan>(owner, parts, spec, epilogue);
}

}  // namespace tw
