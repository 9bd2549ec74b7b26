// The gated delta rule, against FP64.
#include <algorithm>

#include "support/delta_case.h"

namespace test {
namespace {

// Lengths on both sides of a GPU's chunk, and sequences that are to touch nothing.
SequenceCases mixed() {
  return {{1, 3},  {70, 0, true},      {0, 4, true}, {31, 6, true}, {33, -1},
          {32, 1}, {40, Delta::kPool}, {33, 2},      {0, 99},       {3, 5}};
}

// The outputs of `count` tokens from `first` on, and below them a slot's state.
Dense results(const Delta& delta, int64_t first, int64_t count, int64_t slot) {
  const DeltaCase& p = delta.problem;
  const int64_t rows = p.heads * p.key_size;
  return delta.y.read()
      .slice(first * p.heads, count * p.heads, 0, p.value_size)
      .above(delta.states.read().slice(slot * rows, rows, 0, p.value_size));
}

void check_any_delta() {
  DeltaCase p{.sequences = any_sequences(Delta::kPool, 100),
              .key_heads = any_count(2),
              .key_size = one_of<int64_t>({64, 128, any_count(256), random_between(1, 256)}),
              .type = any_type(),
              .y_type = any_type(),
              .attrs = {.flags = one_in(4) ? uint32_t{TW_DELTA_RULE_BATCH_INVARIANT} : 0,
                        .max_m = one_of({0, 1000}),
                        .scale = one_of({0.0, random_real(0.1, 1)})},
              .finished_gates = coin(),
              .odd = coin()};
  p.heads = p.key_heads * any_count(3);
  // Each sequence is judged alone, so even one token needs many outputs.
  p.value_size = std::max(any_extent(7), 16 / p.heads + 1);
  // From a state of zeros, the first outputs are multiples of a few dot products, which may cancel.
  for (SequenceCase& each : p.sequences) each.fresh = each.fresh && each.tokens >= 8;
  // So may a chunk's rounded terms, if the keys are short.
  if (p.type != Type::kF32 && p.attrs.flags == 0) p.key_size = std::max<int64_t>(p.key_size, 16);
  Delta(p).run_and_check();
}

TEST_SUITE("delta_rule") {
  TEST_CASE("a random delta rule matches FP64") { for_random_cases(check_any_delta, 4); }

  TEST_CASE("the delta rule mixes prefill and decode, in each type") {
    for (const Type type : kTypes) Delta({.sequences = mixed(), .type = type, .y_type = type}).run_and_check();
    Delta({.sequences = {{200, 1}, {1, 0}}, .key_heads = 2, .heads = 6, .value_size = 128}).run_and_check();
  }

  TEST_CASE("the delta rule takes any heads, sizes and strides") {
    for (const auto [heads, key_size, value_size] :
         {std::array<int64_t, 3>{1, 1, 9}, {5, 20, 7}, {1, 100, 70}, {2, 64, 32}, {1, 256, 33}, {1, 129, 3}}) {
      CAPTURE(key_size);
      for (const bool odd : {false, true}) {
        Delta({.sequences = mixed(),
               .key_heads = 2,
               .heads = 2 * heads,
               .key_size = key_size,
               .value_size = value_size,
               .type = kHalfTypes[random()() % 2],
               .attrs = {.scale = odd ? 0.5 : 0},
               .finished_gates = odd,
               .odd = odd})
            .run_and_check();
      }
    }
  }

  TEST_CASE("the delta rule takes more sequences than a grid has rows") {
    SequenceCases cases(70000, {0});
    cases.insert(cases.end(), {{40, 1}, {2, 2}});
    Delta({.sequences = cases, .heads = 1, .key_size = 8, .value_size = 8}).run_and_check();
  }

  TEST_CASE("the delta rule keeps the range of BF16, and states past that of FP16") {
    for (const double magnitude : {0x1p-80, 0x1p80})
      Delta({.sequences = {{70, 0}, {2, 1}}, .magnitude = magnitude}).run_and_check();
    Delta delta({.sequences = {{70, 0}}, .type = Type::kF16, .magnitude = 4096});
    for (double& element : delta.states.values.values) element *= 1024;
    delta.upload();
    delta.run_and_check();
  }

  TEST_CASE("the delta rule with keys that repeat or are zero, and gates that shut") {
    Delta delta({.sequences = {{100, 0}, {9, 1}}, .finished_gates = true});
    Dense& keys = delta.key.values;
    for (int64_t token = 1; token < keys.rows; ++token) {
      for (int64_t i = 0; i < keys.columns; ++i) {
        keys(token, i) = token % 17 == 0 ? 0 : keys(0, i);
        delta.query.values(token, i) = rounded(keys(0, i) + delta.query.values(token, i), delta.query.type);
      }
      delta.b.values(token, 0) = 1;
      if (token % 23 == 0) delta.a.values(token, 1) = token % 2 == 0 ? -HUGE_VAL : -4096;
    }
    delta.upload();
    delta.run_and_check();
  }

  TEST_CASE("the delta rule's graph serves any lengths, from run to run") {
    Delta delta({.sequences = mixed(), .key_size = 32, .value_size = 32});
    const auto replay = recorded([&] { delta.plan.enqueue(delta.tensors, TW_LAUNCH_OVERLAP); });
    for (int round = 0; round < 4; ++round) {
      SequenceCases cases = mixed();
      std::ranges::shuffle(cases, random());
      delta.batch.set(cases);
      delta.upload();
      replay();
      delta.check();
    }
  }

  TEST_CASE("the delta rule gives a sequence the same bits alone and among others") {
    for (const int64_t tokens : {1, 45}) {
      Delta batch({.sequences = {{37, 0}, {tokens, 1}, {1, 2}, {1, 3}, {1, 4}, {1, 5}}});
      Delta alone({.sequences = {{tokens, 1}}});
      // The same data at another place, with other alignments.
      const auto moved = [&](Operand& to, const Operand& from, int64_t rows_a_token) {
        to.values = from.values.slice(37 * rows_a_token, to.values.rows, 0, from.values.columns);
      };
      moved(alone.query, batch.query, 1);
      moved(alone.key, batch.key, 1);
      moved(alone.value, batch.value, 2);
      alone.states.values = batch.states.values;
      alone.upload();
      const auto later = [&](const Operand& gate) {
        const tw_tensor& whole = *gate.tensor();
        return tilewright::Tensor(static_cast<uint8_t*>(whole.data) + 37 * 2 * whole.dtype.bits / 8, whole.device,
                                  whole.dtype, {alone.batch.tokens, 2});
      };
      const tilewright::Tensor a = later(batch.a);
      const tilewright::Tensor b = later(batch.b);
      alone.tensors.a = a.get();
      alone.tensors.b = b.get();
      alone.tensors.a_log = batch.tensors.a_log;
      alone.tensors.dt_bias = batch.tensors.dt_bias;
      batch.run_and_check();
      alone.plan.run(alone.tensors);
      CHECK((results(alone, 2, tokens, 1) == results(batch, 39, tokens, 1)));
    }
  }

  TEST_CASE("the delta rule with batch invariance does not depend on how a sequence is cut") {
    Delta delta({.sequences = {{80, 1}}, .attrs = {.flags = TW_DELTA_RULE_BATCH_INVARIANT}});
    delta.tensors.seq_lens = nullptr;
    for (const Extents& part : {Extents{2, 3}, {3, 40}, {40, 82}}) {
      delta.batch.starts.write(row_of(part));
      delta.plan.run(delta.tensors);
    }
    const Dense in_parts = results(delta, 2, 80, 1);
    delta.batch.set(delta.problem.sequences);
    delta.upload();
    delta.run_and_check();
    CHECK((results(delta, 2, 80, 1) == in_parts));
  }

  TEST_CASE("the delta rule stays inside its tensors, whatever the indices hold" * doctest::skip(kRacesAreFaults)) {
    Delta delta({.sequences = mixed(), .heads = 1, .key_size = 20, .value_size = 9, .odd = true});
    for (int round = 0; round < 6; ++round) {
      delta.batch.scramble();
      delta.plan.run(delta.tensors);
      delta.y.check_guards();
      delta.states.check_guards();
    }
  }

  TEST_CASE("a bad delta rule is refused, and nothing is written") {
    const Delta delta({.sequences = {{3, 0}}, .key_heads = 2, .key_size = 4, .value_size = 4});
    using Tensors = tw_delta_rule_tensors;
    const auto refused = [&](tw_status status, const char* words, const tw_tensor* Tensors::* field,
                             const tw_tensor* value) {
      Tensors tensors = delta.tensors;
      tensors.*field = value;
      check_refused(status, words, [&] { delta.plan.run(tensors); });
    };
    refused(TW_ERROR_UNSUPPORTED, "K of query is 257", &Tensors::query, Operand(Type::kBf16, {7, 2, 257}).tensor());
    refused(TW_ERROR_INVALID, "key has type float16", &Tensors::key, Operand(Type::kF16, {7, 2, 4}).tensor());
    refused(TW_ERROR_INVALID, "a multiple of the query's 2 heads", &Tensors::value,
            Operand(Type::kBf16, {7, 3, 4}).tensor());
    refused(TW_ERROR_INVALID, "expected [slots, H, K, V]", &Tensors::states, delta.states.tensor());
    refused(TW_ERROR_INVALID, "b has shape [2]; expected [T, H]", &Tensors::b, delta.a_log.tensor());
    refused(TW_ERROR_INVALID, "dt_bias is given", &Tensors::a_log, nullptr);
    refused(TW_ERROR_INVALID, "y overlaps value", &Tensors::y, delta.value.tensor());
    const auto with = [&](const DeltaCase& other) { delta.plan.run(Delta(other).tensors); };
    check_refused(TW_ERROR_INVALID, "but the plan is for G = 2, H = 2, K = 4", [&] { with({.sequences = {{3, 0}}}); });
    check_refused(TW_ERROR_INVALID, "query has 8 rows, but the plan's max_m is 7",
                  [&] { with({.sequences = {{4, 0}}, .key_heads = 2, .key_size = 4, .value_size = 4}); });
    check_refused(TW_ERROR_INVALID, "attrs.scale is -1",
                  [&] { with({.sequences = {{3, 0}}, .attrs = {.scale = -1}}); });
    CHECK(delta.y.untouched());
    CHECK(delta.states.untouched());
  }
}

}  // namespace
}  // namespace test
