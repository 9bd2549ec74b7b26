// Sampling: each draw against the header's definition in FP64, and many draws against the exact distribution.
#include <algorithm>
#include <numeric>

#include "support/random_cases.h"
#include "support/sample_case.h"

namespace test {
namespace {

using tilewright::kFloat32;
using tilewright::kInt32;
using tilewright::kInt64;
using tilewright::Tensor;

// A GPU takes the first in one block, and cuts the second into slices.
constexpr int64_t kShort = 203;
constexpr int64_t kLong = 17011;

constexpr Settings kEachFilter[] = {{},
                                    {.temperature = 0.6F},
                                    {.top_k = 9},
                                    {.top_p = 0.7F},
                                    {.min_p = 0.15F},
                                    {.penalty = 1.8F},
                                    {.temperature = 1.7F, .top_k = 25, .top_p = 0.8F, .min_p = 0.05F, .penalty = 1.3F}};

SampleRow row_with(const Settings& settings, int64_t vocabulary, double deviation = 1) {
  return {.logits = random_dense(1, vocabulary, Type::kF32, deviation).values, .settings = settings};
}

SampleRow any_row(int64_t vocabulary) {
  SampleRow row =
      row_with({.temperature = one_of({0.0F, 0.2F, 0.7F, 1.0F, 3.0F, 1000.0F}),
                .top_k = static_cast<int32_t>(one_of<int64_t>({-1, 0, 0, 1, 5, 40, vocabulary / 2, vocabulary})),
                .top_p = one_of({0.0F, 0.1F, 0.5F, 0.9F, 0.9F, 1.0F, 1.0F}),
                .min_p = one_of({0.0F, 0.0F, 0.0F, 0.02F, 1.0F}),
                .penalty = one_of({0.5F, 1.0F, 1.3F})},
               vocabulary, one_of({0.1, 1.0, 4.0}));
  // The best tokens, since nothing that happens to the others would show.
  Extents order(vocabulary);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](int64_t token) { return row.logits[token]; });
  const auto good = [&] { return order[random_between(0, std::min<int64_t>(vocabulary - 1, 12))]; };
  row.history = {good(), -7, vocabulary, good(), INT32_MAX, good()};
  while (std::ssize(row.history) < Sampler::kHistory - 1)
    row.history.push_back(random_between(-9 * vocabulary, vocabulary));
  row.history.push_back(good());
  row.forbidden = {good(), good()};
  row.logits[good()] = one_of<double>({NAN, -HUGE_VAL, 0});
  return row;
}

void check_rows(const std::vector<SampleRow>& rows, Type type, bool odd = false) {
  const Sampler sampler(rows, type, odd);
  sampler.plan.run(sampler.tensors);
  sampler.check();
}

void check_any_batch() {
  const int64_t vocabulary = one_in(4) ? random_between(8000, 40000) : any_extent(13);
  std::vector<SampleRow> rows(any_count(std::min<int64_t>(80000 / vocabulary, 150)));
  for (SampleRow& row : rows) row = any_row(vocabulary);
  Sampler sampler(rows, any_type(), coin());
  tw_sample_tensors t = sampler.tensors;
  // What is left out takes its default, in the reference too.
  const auto maybe_omit = [&](const tw_tensor*& tensor, void (*reset)(SampleRow&)) {
    if (!one_in(3)) return;
    tensor = nullptr;
    std::ranges::for_each(sampler.rows, reset);
  };
  maybe_omit(t.temperature, [](SampleRow& row) { row.settings.temperature = 1; });
  maybe_omit(t.top_k, [](SampleRow& row) { row.settings.top_k = 0; });
  maybe_omit(t.top_p, [](SampleRow& row) { row.settings.top_p = 1; });
  maybe_omit(t.min_p, [](SampleRow& row) { row.settings.min_p = 0; });
  maybe_omit(t.repetition_penalty, [](SampleRow& row) { row.settings.penalty = 1; });
  maybe_omit(t.allowed, [](SampleRow& row) { row.forbidden.clear(); });
  maybe_omit(t.offset, [](SampleRow& row) { row.offset = 0; });
  if (t.repetition_penalty == nullptr) t.history = nullptr;
  const tw_sample_attrs attrs{.max_m = one_in(4) ? std::ssize(rows) + any_extent(7) : 0};
  GuardedPlan(tw_sample_plan, tw_sample_run, attrs, t).run(t);
  sampler.check();
}

// A view in which every row is the first one.
Tensor repeated(const tw_tensor* tensor, int64_t rows) {
  if (tensor->ndim == 1) return {tensor->data, tensor->device, tensor->dtype, {rows}, {0}};
  return {tensor->data, tensor->device, tensor->dtype, {rows, tensor->shape[1]}, {0, tensor->strides[1]}};
}

// Draws from one row again and again. The seed is a scalar, so each draw has its row's index in its counter.
Extents draws_of(const Sampler& one, int64_t count) {
  std::deque<Tensor> views;
  tw_sample_tensors t = one.tensors;
  for (const tw_tensor** each : {&t.logits, &t.temperature, &t.top_k, &t.top_p, &t.min_p, &t.repetition_penalty,
                                 &t.history, &t.allowed, &t.offset})
    *each = views.emplace_back(repeated(*each, count)).get();
  const int64_t seed = one.rows[0].seed;
  const Array tokens(kInt32, {count});
  t.seed = views.emplace_back(&seed, tilewright::kCpu, kInt64, Extents{}).get();
  t.tokens = tokens.tensor();
  t.log_probabilities = nullptr;
  GuardedPlan(tw_sample_plan, tw_sample_run, tw_sample_attrs{}, t).run(t);
  const std::vector<double> values = tokens.read().values;
  return {values.begin(), values.end()};
}

// Pearson's test. Tokens are pooled until each pool expects 25 draws. A right sampler fails once in about 10^8 tests.
void check_distribution(const Extents& draws, const std::vector<double>& shares) {
  std::vector<double> counts(shares.size());
  for (const int64_t token : draws) ++counts.at(token);
  std::vector<std::pair<double, double>> pools(1);  // Found and expected.
  double impossible = 0;
  for (size_t i = 0; i < shares.size(); ++i) {
    if (pools.back().second >= 25) pools.emplace_back();
    pools.back().first += counts[i];
    pools.back().second += shares[i] * static_cast<double>(draws.size());
    impossible += shares[i] == 0 ? counts[i] : 0;
  }
  CHECK(impossible == 0);
  if (pools.size() > 1 && pools.back().second < 25) {
    pools[0] = {pools[0].first + pools.back().first, pools[0].second + pools.back().second};
    pools.pop_back();
  }
  REQUIRE(pools.size() > 1);
  double statistic = 0;
  for (const auto& [found, expected] : pools) statistic += std::pow(found - expected, 2) / expected;
  // By Wilson and Hilferty's cube root, at six deviations.
  const auto freedom = static_cast<double>(pools.size() - 1);
  CHECK(statistic < freedom * std::pow(1 - 2 / (9 * freedom) + 6 * std::sqrt(2 / (9 * freedom)), 3));
}

void check_each_filter(int64_t vocabulary, int64_t draws) {
  for (const Settings& settings : kEachFilter) {
    SampleRow row{.logits = std::vector<double>(vocabulary, -9), .settings = settings};
    // Forty likely tokens, none of which dominates, spread over the row.
    for (int64_t i = 0; i < 40; ++i) {
      const int64_t token = i * (vocabulary / 40);
      row.logits[token] = random_real(-1.5, 1.5);
      if (i % 3 == 0) row.history.push_back(token);
      if (i % 11 == 0) row.forbidden.push_back(token);
    }
    const Sampler one({row}, Type::kF32);
    const Extents tokens = draws_of(one, draws);
    check_distribution(tokens, one.rows[0].distribution(1e-5));
    CHECK(tokens.back() == one.rows[0].token(static_cast<uint32_t>(draws - 1)));
  }
}

TEST_SUITE("sample") {
  TEST_CASE("each row is drawn as the header says, with its own settings") {
    for (const int64_t vocabulary : {int64_t{1}, int64_t{2}, kShort, int64_t{8192}, int64_t{8193}, kLong}) {
      CAPTURE(vocabulary);
      for (const Type type : kTypes) {
        std::vector<SampleRow> rows(12);
        for (SampleRow& row : rows) row = any_row(vocabulary);
        check_rows(rows, type, random()() % 2 == 0);
      }
    }
  }

  TEST_CASE("a random batch is drawn as the header says") { for_random_cases(check_any_batch, 4); }

  TEST_CASE("each filter passes a chi-squared test") { check_each_filter(kShort, 20000); }
  TEST_CASE("each filter passes it on long rows too") { check_each_filter(kLong, 400); }

  TEST_CASE("top-k and top-p cut exactly, between logits that are equal or a bit apart") {
    for (const int64_t vocabulary : {kShort, kLong}) {
      std::vector<SampleRow> rows;
      for (const Settings& settings :
           {Settings{.top_k = 3}, {.top_k = 100}, {.top_p = 0.02F}, {.top_k = 100, .top_p = 0.035F}}) {
        for (const int64_t levels : {int64_t{1}, int64_t{7}, 4 * vocabulary}) {
          SampleRow& row = rows.emplace_back(row_with(settings, vocabulary));
          for (double& logit : row.logits) logit = -1 - 0x1p-23 * static_cast<double>(random()() % levels);
          // With so many seeds, a token too many or too few among three wins or is missed.
          for (int more = 0; more < 9; ++more) rows.emplace_back(rows.back()).seed += 1;
        }
      }
      check_rows(rows, Type::kF32);
    }
  }

  TEST_CASE("rows that cannot be drawn from are reported, and extremes are not") {
    for (const int64_t vocabulary : {kShort, kLong}) {
      std::vector<SampleRow> rows;
      for (const Settings& settings : {Settings{.temperature = -1},
                                       {.temperature = NAN},
                                       {.temperature = INFINITY},
                                       {.top_p = 1.5F},
                                       {.min_p = -0.1F},
                                       {.penalty = 0},
                                       {.temperature = 1e-42F},
                                       {.temperature = 3e38F, .top_k = 2}})
        rows.push_back(row_with(settings, vocabulary));
      for (const float temperature : {0.0F, 1.0F}) {
        for (const double filling : std::initializer_list<double>{NAN, -HUGE_VAL, HUGE_VAL}) {
          SampleRow row{.logits = std::vector<double>(vocabulary, filling), .settings = {temperature, 0, 0.9F}};
          rows.push_back(row);
          row.logits.back() = -3e38;
          rows.push_back(row);
          row.forbidden = {vocabulary - 1};
          rows.push_back(row);
        }
      }
      const Sampler sampler(rows, Type::kF32);
      sampler.plan.run(sampler.tensors);
      CHECK(std::ranges::count(sampler.drawn(), -1) == 18);
      sampler.check();
    }
  }

  TEST_CASE("a sampling graph serves new settings, and a row's bits do not depend on its batch") {
    std::vector<SampleRow> rows(5);
    for (SampleRow& row : rows) row = any_row(kLong);
    Sampler sampler(rows, Type::kBf16);
    const auto replay = recorded([&] { sampler.plan.enqueue(sampler.tensors, TW_LAUNCH_OVERLAP); });
    for (int round = 0; round < 3; ++round) {
      for (SampleRow& row : rows) row = any_row(kLong);
      sampler.upload(rows);
      replay();
      sampler.check();
      const Sampler alone({rows[3]}, Type::kBf16, true);
      alone.plan.run(alone.tensors);
      CHECK(alone.drawn()[0] == sampler.drawn()[3]);
      CHECK(alone.log_probabilities().values[0] == sampler.log_probabilities().values[3]);
    }
  }

  TEST_CASE("settings in host memory, and greedy rows without a seed") {
    for (const int64_t vocabulary : {kShort, kLong}) {
      const Sampler sampler({row_with({.temperature = 0}, vocabulary), row_with({.temperature = 0}, vocabulary)},
                            Type::kF16);
      const float zero = 0;
      const Tensor greedy(&zero, tilewright::kCpu, kFloat32, {});
      tw_sample_tensors tensors{
          .logits = sampler.tensors.logits, .tokens = sampler.tensors.tokens, .temperature = greedy.get()};
      sampler.plan.run(tensors);
      CHECK((sampler.drawn() == Extents{sampler.rows[0].token(0), sampler.rows[1].token(0)}));
      tensors.log_probabilities = sampler.tensors.log_probabilities;
      sampler.plan.run(tensors);
      sampler.check();
    }
  }

  TEST_CASE("bad sampling is refused, and nothing is written") {
    const Sampler sampler({any_row(40), any_row(40)}, Type::kF32);
    using Tensors = tw_sample_tensors;
    const auto refused = [&](const char* words, const tw_tensor* Tensors::* field, const tw_tensor* value) {
      Tensors tensors = sampler.tensors;
      tensors.*field = value;
      check_refused(TW_ERROR_INVALID, words, [&] { sampler.plan.run(tensors); });
    };
    const float negative = -2;
    const Tensor in_host(&negative, tilewright::kCpu, kFloat32, {});
    refused("temperature is -2", &Tensors::temperature, in_host.get());
    refused("top_p is -2", &Tensors::top_p, in_host.get());
    refused("min_p is -2", &Tensors::min_p, in_host.get());
    refused("repetition_penalty is -2", &Tensors::repetition_penalty, in_host.get());
    refused("top_k has type float32", &Tensors::top_k, in_host.get());
    refused("top_p has shape [3]", &Tensors::top_p, Array(kFloat32, {3}).tensor());
    refused("[M, V / 32] = [2, 2]", &Tensors::allowed, Array(kInt32, {2, 1}).tensor());
    refused("the plan is for V = 40", &Tensors::logits, Array(kFloat32, {2, 41}).tensor());
    refused("seed is NULL", &Tensors::seed, nullptr);
    refused("history is NULL", &Tensors::history, nullptr);
    refused("no repetition_penalty", &Tensors::repetition_penalty, nullptr);
    refused("tokens overlaps top_k", &Tensors::top_k, sampler.tensors.tokens);
    check_refused(TW_ERROR_INVALID, "logits has 3 rows, but the plan's max_m is 2",
                  [&] { sampler.plan.run(Sampler({3, any_row(40)}, Type::kF32).tensors); });
    for (const Array& array : sampler.arrays) CHECK(array.untouched());
  }
}

}  // namespace
}  // namespace test
