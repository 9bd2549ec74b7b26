#include "support/sample_case.h"

#include <algorithm>
#include <cfloat>
#include <numeric>
#include <set>

#include "support/reference.h"

namespace test {
namespace {

double finite_or_none(double logit) { return std::isnan(logit) ? -HUGE_VAL : std::min<double>(logit, FLT_MAX); }

bool is_in_range(const Settings& s) {
  return std::isfinite(s.temperature) && s.temperature >= 0 && s.top_p >= 0 && s.top_p <= 1 && s.min_p >= 0 &&
         s.min_p <= 1 && std::isfinite(s.penalty) && s.penalty > 0;
}

// Empty if there is nothing to draw from.
std::vector<double> candidates(const SampleRow& row) {
  std::vector<double> z = row.logits;
  for (const int64_t token : row.forbidden) z[token] = NAN;
  if (!is_in_range(row.settings) || std::ranges::none_of(z, [](double each) { return std::isfinite(each); })) return {};
  std::ranges::transform(z, z.begin(), finite_or_none);
  for (const int64_t token : std::set(row.history.begin(), row.history.end())) {
    if (token < 0 || token >= std::ssize(z)) continue;
    z[token] = rounded(z[token] > 0 ? z[token] / row.settings.penalty : z[token] * row.settings.penalty, Type::kF32);
  }
  return z;
}

}  // namespace

std::vector<double> SampleRow::distribution(double slack) const {
  const std::vector<double> z = candidates(*this);
  std::vector<double> shares(z.size());
  if (z.empty()) return shares;
  if (settings.temperature == 0) {
    shares[std::ranges::max_element(z) - z.begin()] = 1;
    return shares;
  }
  std::vector<double> sorted = z;
  std::ranges::sort(sorted, std::greater());
  const double best = sorted[0];
  const auto weight = [&](double each) { return std::exp((each - best) / settings.temperature); };
  if (settings.top_k > 0 && settings.top_k < std::ssize(z)) {
    const double kth = sorted[settings.top_k - 1];
    std::erase_if(sorted, [&](double each) { return each < kth; });
  }
  double left =
      std::transform_reduce(sorted.begin(), sorted.end(), 0.0, std::plus(), weight) * settings.top_p * (1 + slack);
  double least = settings.top_p < 1 ? best : sorted.back();
  for (const double each : sorted) {
    if (left > 0) least = std::min(least, each);
    left -= weight(each);
  }
  for (size_t i = 0; i < z.size(); ++i) {
    const bool stays =
        z[i] >= least && weight(z[i]) > 0x1p-32 && (z[i] == best || weight(z[i]) >= settings.min_p * (1 - slack));
    shares[i] = stays ? weight(z[i]) : 0;
  }
  const double total = std::reduce(shares.begin(), shares.end());
  for (double& share : shares) share /= total;
  return shares;
}

int64_t SampleRow::token(uint32_t stream, double slack) const {
  const std::vector<double> shares = distribution(slack);
  int64_t winner = -1;
  double earliest = HUGE_VAL;
  for (uint32_t t = 0; t < shares.size(); ++t) {
    if (shares[t] == 0) continue;
    const auto words =
        philox({t / 4, stream, static_cast<uint32_t>(offset), static_cast<uint32_t>(offset >> 32)}, {seed, 0});
    const double time = -std::log1p(-(words[t % 4] + 0.5) / 0x1p32) / shares[t];
    if (time < earliest) winner = t;
    earliest = std::min(earliest, time);
  }
  return winner;
}

double SampleRow::log_probability(int64_t chosen) const {
  double largest = -HUGE_VAL;
  double total = 0;
  for (const double logit : logits) largest = std::max(largest, finite_or_none(logit));
  for (const double logit : logits) total += std::exp(finite_or_none(logit) - largest);
  return finite_or_none(logits[chosen]) - largest - std::log(total);
}

Sampler::Sampler(const std::vector<SampleRow>& given, Type logit_type, bool odd)
    : rows(given),
      type(logit_type),
      tensors(make_tensors(odd)),
      plan(tw_sample_plan, tw_sample_run, tw_sample_attrs{}, tensors) {
  upload(given);
}

tw_sample_tensors Sampler::make_tensors(bool odd) {
  const int64_t m = std::ssize(rows);
  const int64_t v = std::ssize(rows[0].logits);
  const auto make = [&](tw_dtype dtype, const Extents& shape) {
    return arrays.emplace_back(dtype, shape, any_placement(odd)).tensor();
  };
  const tw_dtype integers = odd ? tilewright::kInt64 : tilewright::kInt32;
  return {.logits = make(dtype_of(type), {m, v}),
          .tokens = make(integers, {m}),
          .temperature = make(tilewright::kFloat32, {m}),
          .top_k = make(integers, {m}),
          .top_p = make(tilewright::kFloat32, {m}),
          .min_p = make(tilewright::kFloat32, {m}),
          .repetition_penalty = make(tilewright::kFloat32, {m}),
          .history = make(integers, {m, kHistory}),
          .allowed = make(tilewright::kInt32, {m, (v + 31) / 32}),
          .seed = make(tilewright::kInt64, {m}),
          .offset = make(tilewright::kInt64, {m}),
          .log_probabilities = make(tilewright::kFloat32, {m}),
          .skipped = make(integers, {1})};
}

size_t Sampler::index_of(const tw_tensor* tensor) const {
  return std::ranges::find(arrays, tensor, &Array::tensor) - arrays.begin();
}

void Sampler::upload(const std::vector<SampleRow>& given) {
  rows = given;
  for (SampleRow& row : rows) {
    for (double& logit : row.logits) logit = rounded(logit, type);
  }
  const auto write = [&](const tw_tensor* tensor, const auto& element) {
    const int64_t width = tensor->ndim > 1 ? tensor->shape[1] : 1;
    Dense values = tensor->ndim > 1 ? Dense(std::ssize(rows), width) : Dense(1, std::ssize(rows));
    for (int64_t i = 0; i < std::ssize(values.values); ++i)
      values.values[i] = static_cast<double>(element(rows[i / width], i % width));
    arrays[index_of(tensor)].write(values);
  };
  const auto write_each = [&](const tw_tensor* tensor, const auto& value) {
    write(tensor, [&](const SampleRow& row, int64_t /*i*/) { return value(row); });
  };
  write(tensors.logits, [](const SampleRow& row, int64_t i) { return row.logits[i]; });
  write_each(tensors.temperature, [](const SampleRow& row) { return row.settings.temperature; });
  write_each(tensors.top_k, [](const SampleRow& row) { return row.settings.top_k; });
  write_each(tensors.top_p, [](const SampleRow& row) { return row.settings.top_p; });
  write_each(tensors.min_p, [](const SampleRow& row) { return row.settings.min_p; });
  write_each(tensors.repetition_penalty, [](const SampleRow& row) { return row.settings.penalty; });
  write_each(tensors.seed, [](const SampleRow& row) { return row.seed; });
  write_each(tensors.offset, [](const SampleRow& row) { return row.offset; });
  write(tensors.history,
        [](const SampleRow& row, int64_t i) { return i < std::ssize(row.history) ? row.history[i] : -1; });
  write(tensors.allowed, [](const SampleRow& row, int64_t word) {
    uint32_t bits = ~0U;
    for (const int64_t token : row.forbidden) bits &= token / 32 == word ? ~(1U << token % 32) : ~0U;
    return bits;
  });
  arrays[index_of(tensors.tokens)].write([&] {
    Dense impossible(1, std::ssize(rows));
    std::ranges::fill(impossible.values, INT32_MAX);
    return impossible;
  }());
  arrays[index_of(tensors.log_probabilities)].poison();
  arrays[index_of(tensors.skipped)].write(Dense(1, 1));
}

Extents Sampler::drawn() const {
  Extents tokens;
  for (const double bits : arrays[index_of(tensors.tokens)].read().values)
    tokens.push_back(bits == 0xFFFFFFFF || bits == 0x1p64 ? -1 : static_cast<int64_t>(bits));
  return tokens;
}

void Sampler::check() const {
  constexpr double kSlack = 1e-5;
  const Extents tokens = drawn();
  const Dense logs = log_probabilities();
  for (size_t i = 0; i < rows.size(); ++i) {
    CAPTURE(i);
    const int64_t wanted = rows[i].token(0, -kSlack);
    if (tokens[i] != wanted) REQUIRE(tokens[i] == rows[i].token(0, kSlack));
    if (wanted < 0) {
      CHECK(std::isnan(logs.values[i]));
    } else {
      CHECK(logs.values[i] == doctest::Approx(rows[i].log_probability(tokens[i])).epsilon(1e-5));
    }
  }
  CHECK(arrays[index_of(tensors.skipped)].read().values[0] == static_cast<double>(std::ranges::count(tokens, -1)));
}

}  // namespace test
