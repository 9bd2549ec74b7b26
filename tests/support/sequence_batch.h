// The index tensors of a batch of sequences that have states.
#pragma once

#include <numeric>

#include "support/operand.h"
#include "support/random_cases.h"
#include "support/reference.h"

namespace test {

// Scrambled indices give two sequences the same rows and states, which is a race by intent.
#ifdef __SANITIZE_THREAD__
inline constexpr bool kRacesAreFaults = true;
#else
inline constexpr bool kRacesAreFaults = false;
#endif

struct SequenceCase {
  int64_t tokens = 1;
  int64_t slot = 0;
  bool fresh = false;
};

using SequenceCases = std::vector<SequenceCase>;

// Prefills, decodes and idle sequences. No two share a slot, and a slot may lie just outside the pool.
inline SequenceCases any_sequences(int64_t pool, int64_t most_tokens) {
  Extents slots(pool + 2);
  std::iota(slots.begin(), slots.end(), -1);
  std::ranges::shuffle(slots, random());
  slots.resize(any_count(pool + 2));
  SequenceCases cases;
  for (const int64_t slot : slots)
    cases.push_back({one_of<int64_t>({1, random_between(0, 5), random_between(1, most_tokens)}), slot, one_in(3)});
  return cases;
}

inline Dense row_of(const Extents& values) {
  Dense row(1, std::ssize(values));
  row.values.assign(values.begin(), values.end());
  return row;
}

// The relative error that rounding an output may add.
inline double rounding_of(Type type) {
  if (type == Type::kF32) return 0;
  return type == Type::kF16 ? 5e-4 : 4e-3;
}

// Like `check_close`, but where NaN is wanted, the poison must still be there.
inline void check_written(Dense got, Dense wanted, double tolerance) {
  int64_t wrongly_written = 0;
  for (size_t i = 0; i < wanted.values.size(); ++i) {
    if (!std::isnan(wanted.values[i])) continue;
    wrongly_written += std::isnan(got.values[i]) ? 0 : 1;
    got.values[i] = wanted.values[i] = 0;
  }
  CHECK(wrongly_written == 0);
  check_close(got, wanted, tolerance);
}

struct SequenceBatch {
  static constexpr int64_t kSpareTokens = 2;  // Before the first sequence and after the last.

  SequenceBatch(const SequenceCases& cases, int64_t pool_slots, bool odd)
      : pool(pool_slots),
        starts(tilewright::kInt32, {std::ssize(cases) + 1}, any_placement(odd)),
        slots(odd ? tilewright::kInt64 : tilewright::kInt32, {std::ssize(cases)}, any_placement(odd)),
        lengths(tilewright::kInt32, {std::ssize(cases)}, any_placement(odd)),
        skipped(tilewright::kInt32, {1}) {
    set(cases);
    tokens = firsts.back() + kSpareTokens;
  }

  void set(const SequenceCases& cases) {
    sequences = cases;
    firsts = {kSpareTokens};
    Extents own_slots;
    Extents totals;
    for (const SequenceCase& each : cases) {
      firsts.push_back(firsts.back() + each.tokens);
      own_slots.push_back(each.slot);
      totals.push_back(each.tokens + (each.fresh ? 0 : random_between(1, 3)));
    }
    starts.write(row_of(firsts));
    slots.write(row_of(own_slots));
    lengths.write(row_of(totals));
    skipped.write(row_of({kCountedBefore}));
  }

  template <typename Tensors>
  [[nodiscard]] Tensors added_to(Tensors tensors) const {
    tensors.query_starts = starts.tensor();
    tensors.slots = slots.tensor();
    tensors.seq_lens = lengths.tensor();
    tensors.skipped = skipped.tensor();
    return tensors;
  }

  // Calls `visit(sequence, its first token)` for those that are to run.
  template <typename Visit>
  void for_each(const Visit& visit) const {
    for (size_t i = 0; i < sequences.size(); ++i) {
      if (sequences[i].tokens > 0 && sequences[i].slot >= 0 && sequences[i].slot < pool) visit(sequences[i], firsts[i]);
    }
  }

  void check_skipped() const {
    int64_t wanted = kCountedBefore;
    for (const SequenceCase& each : sequences) wanted += each.tokens > 0 && each.slot >= pool ? 1 : 0;
    CHECK((skipped.read() == row_of({wanted})));
  }

  // Starts in any order, and slots that repeat.
  void scramble() {
    const auto any = [](size_t count, int64_t high) {
      Extents values(count);
      for (int64_t& value : values)
        value = random()() % 4 == 0 ? static_cast<int32_t>(random()()) : random_between(-1, high);
      return row_of(values);
    };
    starts.write(any(firsts.size(), tokens + 1));
    slots.write(any(sequences.size(), pool));
    lengths.write(any(sequences.size(), tokens));
  }

  static constexpr int64_t kCountedBefore = 5;
  int64_t pool;
  int64_t tokens = 0;
  SequenceCases sequences;
  Extents firsts;
  Array starts;
  Array slots;
  Array lengths;
  Array skipped;
};

}  // namespace test
