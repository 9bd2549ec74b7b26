// Sampling. A task takes whole rows, and finds each filter's least logit by selection.
#include "common/ops/sample.h"

#include <algorithm>
#include <functional>
#include <span>

#include "cpu/planners.h"

namespace tw::cpu {
namespace {

constexpr int kMostTasks = 16;  // Each has two floats of workspace for every token.

// Writes the logits after the mask and the penalty. Returns whether an allowed one was finite.
bool read_candidates(const SampleCall& call, const SampleRule& rule, int row, std::span<float> z) {
  const auto is_allowed = [&](int token) { return (call.allowed_from(row, token) & 1) != 0; };
  bool any_finite = false;
  for (int token = 0; token < call.vocabulary; ++token) {
    const float logit = is_allowed(token) ? call.logit(row, token) : kNoCandidate;
    any_finite = any_finite || std::isfinite(logit);
    z[token] = candidate_of(logit);
  }
  for (int i = 0; i < call.history_length; ++i) {
    const int64_t entry = call.history.at(row, i);
    const auto token = static_cast<int>(entry);
    if (entry >= 0 && entry < call.vocabulary && is_allowed(token))
      z[token] = rule.penalized(candidate_of(call.logit(row, token)));
  }
  return any_finite;
}

uint64_t weight_of(std::span<const float> logits, const Tempering& tempering) {
  uint64_t total = 0;
  for (const float z : logits) total += weight_at(tempering.distance(z));
  return total;
}

// The least logit that top-k and top-p keep. It reorders `logits`, which are all near enough to have a weight.
float least_kept(std::span<float> logits, const SampleRule& rule, const Tempering& tempering) {
  float least = kNoCandidate;
  if (rule.has_top_k() && static_cast<size_t>(rule.top_k) < logits.size()) {
    std::ranges::nth_element(logits, logits.begin() + (rule.top_k - 1), std::greater{});
    least = logits[rule.top_k - 1];
    logits = {logits.begin(), std::ranges::partition(logits, [&](float z) { return z >= least; }).begin()};
  }
  if (!rule.has_top_p()) return least;
  uint64_t wanted = rule.nucleus(weight_of(logits, tempering));
  while (logits.size() > 1) {
    const size_t half = logits.size() / 2;
    std::ranges::nth_element(logits, logits.begin() + static_cast<ptrdiff_t>(half), std::greater{});
    const uint64_t upper = weight_of(logits.first(half), tempering);
    logits = upper >= wanted ? logits.first(half) : logits.subspan(half);
    wanted -= upper >= wanted ? 0 : upper;
  }
  return logits[0];
}

int draw(std::span<const float> z, std::span<float> scratch, const SampleRule& rule, float largest) {
  const Tempering tempering(rule, largest);
  const auto has_weight = [&](float value) { return tempering.distance(value) < kFarthest; };
  const float least =
      least_kept({scratch.begin(), std::ranges::copy_if(z, scratch.begin(), has_weight).out}, rule, tempering);
  uint64_t winner = 0;
  for (int token = 0; token < static_cast<int>(z.size()); ++token) {
    const float distance = tempering.distance(z[token]);
    if (z[token] >= least && distance < tempering.reach)
      winner = std::max(winner, race_entry(arrival(rule.random(token).at[token % 4], distance), token));
  }
  return column_of(winner);
}

void sample_row(const SampleCall& call, int row, std::span<float> z, std::span<float> scratch) {
  const SampleRule rule = call.rule(row);
  if (!rule.is_valid() || !read_candidates(call, rule, row, z)) {
    call.report(row);
    return;
  }
  const auto best = std::ranges::max_element(z);
  const int token = rule.draws() ? draw(z, scratch, rule, *best) : static_cast<int>(best - z.begin());
  float largest = kNoCandidate;
  uint64_t total = 0;
  if (call.wants_probabilities()) {
    for (int i = 0; i < call.vocabulary; ++i) largest = std::max(largest, candidate_of(call.logit(row, i)));
    for (int i = 0; i < call.vocabulary; ++i) total += plain_weight(call.logit(row, i), largest);
  }
  call.store(row, token, largest, total);
}

void run_sample(const SampleCall& call, ThreadPool& pool) {
  const size_t size = call.vocabulary;
  pool.for_each(std::min(call.rows, kMostTasks), [&](int64_t task) {
    const std::span own(static_cast<float*>(call.workspace) + task * 2 * size, 2 * size);
    for (auto row = static_cast<int>(task); row < call.rows; row += kMostTasks)
      sample_row(call, row, own.first(size), own.last(size));
  });
}

}  // namespace

std::unique_ptr<PlanOf<SampleCall>> make_plan(const SampleSpec& spec, ThreadPool& pool) {
  return plan_function("sample", run_sample, pool,
                       2 * sizeof(float) * spec.vocabulary * std::min(spec.max_rows, kMostTasks));
}

}  // namespace tw::cpu
