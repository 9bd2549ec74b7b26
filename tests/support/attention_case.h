// A batch for paged attention, and its FP64 reference. All of the cache that no query attends to is NaN, and the
// table's unused entries point far outside it.
#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "support/array.h"
#include "support/paged_cache.h"
#include "support/random_cases.h"

namespace test {

struct Sequence {
  int64_t queries;
  int64_t length;
};

struct AttentionProblem {
  std::vector<Sequence> sequences = {{1, 70}, {19, 19}, {5, 133}, {1, 1}};
  int64_t head_size = 64;
  std::optional<int64_t> value_size;  // By default the same.
  bool values_in_keys = false;
  int64_t heads = 2;
  int64_t group = 3;
  int64_t block_size = 16;
  int64_t layout = TW_KV_NHD;
  Type query = Type::kF16;
  std::optional<tw_dtype> cache;  // These two are the query's by default.
  std::optional<Type> y;
  int64_t window = 0;
  double scale = 0;
  double softcap = 0;
  uint32_t flags = 0;
  std::optional<Type> sinks;
  int64_t mask_columns = 0;
  bool shares_pages = false;  // All sequences are the start of the first one.
  double key_size = 1;        // The queries are divided by it.
  double value_magnitude = 1;
  int64_t spare_pages = 0;    // In each row of the table.
  int64_t spare_queries = 0;  // After the last sequence's.
  int64_t fp8_scales = 1;     // 0, 1 or `heads`.
  double first_key_lead = 0;  // In nats, over the others, whose values then have a mean.
  bool odd_strides = false;
  bool overlap = false;

  [[nodiscard]] int64_t size_of(int side) const { return side == 0 ? head_size : value_size.value_or(head_size); }
};

class AttentionCase {
 public:
  explicit AttentionCase(AttentionProblem given);

  // Poisons the outputs, and gives the same tensors new sequences: as many, and no larger in sum.
  void draw(const std::vector<Sequence>& sequences);
  // Makes the table name this block, which is outside the cache.
  void misdirect(int64_t sequence, int64_t page, int32_t block);
  // Gives the sequences other lengths and numbers of queries, and keeps the rest. `rows` has each new query's old row.
  void regroup(const std::vector<Sequence>& sequences, const std::vector<int64_t>& rows);
  // Makes `seq_lens` say more than the table has room for. The sequence must fill it.
  void overstate(int64_t sequence, int32_t length);
  void count_skipped() { tensors.skipped = skipped_.tensor(); }
  void enqueue() const;
  void check() const;
  [[nodiscard]] Dense result() const { return y_.read(); }
  [[nodiscard]] Dense log_sums() const { return log_sum_exp_.read(); }
  [[nodiscard]] int64_t skipped() const { return static_cast<int64_t>(skipped_.read()(0, 0)); }
  [[nodiscard]] bool untouched() const { return y_.untouched() && log_sum_exp_.untouched(); }

  AttentionProblem problem;
  tw_attention_attrs attrs;
  tw_attention_tensors tensors{};
  tilewright::Plan plan;
  tw_launch launch{};

 private:
  struct Row {
    std::vector<double> values;
    std::vector<double> magnitudes;  // The same sums of the values' magnitudes.
    double log_sum;
  };

  [[nodiscard]] Strided make(tw_dtype dtype, const Extents& shape) const;
  [[nodiscard]] int64_t first_key(int64_t position) const;
  [[nodiscard]] std::vector<double> scores(size_t sequence, int64_t position, int64_t row) const;
  void add_scales();
  void add_variant();
  void write_lengths();
  [[nodiscard]] double draw_element(int side, int64_t key, int64_t element) const;
  void draw_token(int64_t slot, Dense (&own)[2], int64_t key);
  [[nodiscard]] Row reference(size_t sequence, int64_t position, int64_t row) const;

  int64_t tokens_;
  int64_t pages_;
  CacheShape shape_;
  Dense queries_;
  Dense sinks_;
  Dense mask_;
  std::vector<double> scales_[2];
  struct Context {
    Dense sides[2];  // [length, heads x D], times their scales.
  };
  [[nodiscard]] const Context& context_of(size_t sequence) const {
    return contexts_[problem.shares_pages ? 0 : sequence];
  }
  std::vector<Context> contexts_;
  Array query_;
  Array y_;
  Array log_sum_exp_;
  Strided caches_[2]{make(shape_.dtype, shape_.extents(0)), make(shape_.dtype, shape_.extents(1))};
  Strided table_;
  Strided lengths_;
  Strided starts_;
  std::optional<tilewright::Tensor> value_view_;
  Array skipped_{tilewright::kInt32, {1}};
  std::deque<Array> small_tensors_;
  std::unique_ptr<Array> workspace_;
};

void check_attention(const AttentionProblem& problem);

// A GPU has one kernel for sequences of few rows, and one for many. This gives each a batch, and then both one.
void for_each_mix(AttentionProblem problem, const std::function<void(const AttentionProblem&)>& check);
inline void check_mixes(const AttentionProblem& problem) { for_each_mix(problem, check_attention); }

}  // namespace test
