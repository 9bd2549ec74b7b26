// The causal convolution with a state, against FP64.
#include <algorithm>

#include "support/guarded_plan.h"
#include "support/sequence_batch.h"

namespace test {
namespace {

struct ConvCase {
  SequenceCases sequences;
  int64_t channels = 72;
  int64_t taps = 4;
  Type type = Type::kBf16;
  int32_t activation = TW_ACTIVATION_SILU;
  bool odd = false;  // With a bias, mixed types and any strides.
};

struct Conv {
  static constexpr int64_t kPool = 9;

  explicit Conv(const ConvCase& given)
      : problem(given),
        batch(given.sequences, kPool, given.odd),
        x(given.type, {batch.tokens, given.channels}, any_placement(given.odd)),
        weight(any_type(), {given.channels, given.taps}, any_placement(given.odd)),
        bias(any_type(), {given.channels}, any_placement(given.odd)),
        states(given.odd ? Type::kF32 : given.type, {kPool, given.taps - 1, given.channels}, any_placement(given.odd)),
        y(any_type(), {batch.tokens, given.channels}, any_placement(given.odd)),
        tensors(batch.added_to(tw_causal_conv_tensors{.x = x.tensor(),
                                                      .weight = weight.tensor(),
                                                      .states = states.tensor(),
                                                      .y = y.tensor(),
                                                      .bias = given.odd ? bias.tensor() : nullptr})),
        plan(tw_causal_conv_plan, tw_causal_conv_run, tw_causal_conv_attrs{.activation = given.activation}, tensors) {
    y.poison();
  }

  [[nodiscard]] Type any_type() const { return problem.odd ? kTypes[random()() % 3] : problem.type; }

  void convolve(const SequenceCase& sequence, int64_t first, int64_t c, Dense& wanted) {
    const int64_t past = problem.taps - 1;
    std::vector<double> inputs(past + sequence.tokens);
    for (int64_t i = 0; !sequence.fresh && i < past; ++i) inputs[i] = states.values(sequence.slot * past + i, c);
    for (int64_t t = 0; t < sequence.tokens; ++t) {
      inputs[past + t] = x.values(first + t, c);
      double sum = problem.odd ? bias.values(0, c) : 0;
      for (int64_t j = 0; j < problem.taps; ++j) sum += weight.values(c, j) * inputs[t + j];
      wanted(first + t, c) = activate(sum, {.activation = problem.activation});
    }
    for (int64_t i = 0; i < past; ++i) states.values(sequence.slot * past + i, c) = inputs[sequence.tokens + i];
  }

  // After a run. The states go on.
  void check() {
    Dense wanted(batch.tokens, problem.channels);
    std::ranges::fill(wanted.values, NAN);
    batch.for_each([&](const SequenceCase& sequence, int64_t first) {
      for (int64_t c = 0; c < problem.channels; ++c) convolve(sequence, first, c, wanted);
    });
    check_written(y.read(), wanted, 1e-5 + rounding_of(y.type));
    CHECK((states.read() == states.values));
    batch.check_skipped();
    y.poison();
  }

  ConvCase problem;
  SequenceBatch batch;
  Operand x;
  Operand weight;
  Operand bias;
  Operand states;
  Operand y;
  tw_causal_conv_tensors tensors;
  GuardedPlan<tw_causal_conv_tensors> plan;
};

SequenceCases mixed() {
  return {{1, 3}, {37, 0, true}, {0, 4, true}, {2, 8}, {5, -1}, {3, 1, true}, {20, Conv::kPool},
          {4, 2}, {0, 99},       {1, 5, true}, {18, 6}};
}

void check_any_convolution() {
  const SequenceCases sequences = any_sequences(Conv::kPool, 150);
  int64_t tokens = 0;
  for (const SequenceCase& each : sequences) tokens += each.slot >= 0 && each.slot < Conv::kPool ? each.tokens : 0;
  const int64_t channels = any_width(10, std::max<int64_t>(tokens, 1));
  // With few channels, an activation may leave nothing but values near 0.
  const int32_t activation = channels < 32 ? int32_t{TW_ACTIVATION_NONE} : any_plain_activation();
  Conv conv({sequences, channels, random_between(2, 4), any_type(), activation, coin()});
  conv.plan.run(conv.tensors);
  conv.check();
}

TEST_SUITE("causal_conv") {
  TEST_CASE("a random convolution matches FP64") { for_random_cases(check_any_convolution); }

  TEST_CASE("a convolution of prefill and decode, with every width, type and stride") {
    for (int64_t taps = 2; taps <= 4; ++taps) {
      for (const Type type : kTypes) {
        for (const bool odd : {false, true}) {
          Conv conv({mixed(), odd ? random_between(1, 45) : 520, taps, type,
                     odd ? TW_ACTIVATION_NONE : TW_ACTIVATION_SILU, odd});
          conv.plan.run(conv.tensors);
          conv.check();
        }
      }
    }
  }

  TEST_CASE("a convolution's graph serves any lengths, and a fresh sequence ignores its slot") {
    Conv conv({mixed()});
    const auto replay = recorded([&] { conv.plan.enqueue(conv.tensors, TW_LAUNCH_OVERLAP); });
    for (int round = 0; round < 4; ++round) {
      SequenceCases cases = mixed();
      std::ranges::shuffle(cases, random());
      conv.batch.set(cases);
      conv.states.values(0, 0) = NAN;  // Slot 0's sequence is fresh.
      conv.states.write(conv.states.values);
      replay();
      conv.check();
    }
  }

  TEST_CASE("a convolution's bits do not depend on how a sequence is cut") {
    Conv conv({{{40, 1}}});
    conv.tensors.seq_lens = nullptr;
    conv.plan.run(conv.tensors);
    const Dense whole = conv.y.read().slice(2, 40, 0, 72);
    conv.y.poison();
    conv.states.write(conv.states.values);
    for (const Extents& part : {Extents{2, 3}, {3, 5}, {5, 23}, {23, 42}}) {
      conv.batch.starts.write(row_of(part));
      conv.plan.run(conv.tensors);
    }
    CHECK((conv.y.read().slice(2, 40, 0, 72) == whole));
  }

  TEST_CASE("a convolution stays inside its tensors, whatever the indices hold" * doctest::skip(kRacesAreFaults)) {
    Conv conv({.sequences = mixed(), .odd = true});
    for (int round = 0; round < 10; ++round) {
      conv.batch.scramble();
      conv.plan.run(conv.tensors);
      conv.y.check_guards();
      conv.states.check_guards();
    }
  }

  TEST_CASE("a bad convolution is refused, and nothing is written") {
    const Conv conv({{{3, 0}}});
    const Operand wide(Type::kBf16, {72, 5});
    const Operand halves(Type::kF16, {Conv::kPool, 3, 72});
    const Operand short_states(Type::kF32, {Conv::kPool, 2, 72});
    using Tensors = tw_causal_conv_tensors;
    const auto refused = [&](tw_status status, const char* words, const tw_tensor* Tensors::* field,
                             const tw_tensor* value) {
      Tensors tensors = conv.tensors;
      tensors.*field = value;
      check_refused(status, words, [&] { conv.plan.run(tensors); });
    };
    refused(TW_ERROR_UNSUPPORTED, "W of weight is 5", &Tensors::weight, wide.tensor());
    refused(TW_ERROR_INVALID, "states has type float16", &Tensors::states, halves.tensor());
    refused(TW_ERROR_INVALID, "[slots, W - 1, C] = [9, 3, 72]", &Tensors::states, short_states.tensor());
    refused(TW_ERROR_INVALID, "y overlaps x", &Tensors::x, conv.y.tensor());
    refused(TW_ERROR_INVALID, "expected [S + 1] = [2]", &Tensors::query_starts, conv.batch.lengths.tensor());
    refused(TW_ERROR_INVALID, "slots is NULL", &Tensors::slots, nullptr);
    CHECK(conv.y.untouched());
    CHECK(conv.states.untouched());
  }
}

}  // namespace
}  // namespace test
