#include "bench/batches.h"

#include <random>

#include "text.h"

namespace tw::cli {
namespace {

constexpr int kMixes = 50;

std::vector<Sequence> after(Sequence first, size_t count, Sequence other) {
  std::vector<Sequence> all(count + 1, other);
  all.front() = first;
  return all;
}

// Appends a random batch, its decodes with their tokens shared out evenly, and its prefills if it has any.
void add_mix(int seed, std::vector<Batch>& batches) {
  // The standard fixes this generator's numbers, but not its distributions'.
  std::mt19937 random(seed);
  const auto log_uniform = [&](double low, double high) {
    return static_cast<int64_t>(low * std::pow(high / low, static_cast<double>(random()) * 0x1p-32));
  };
  // Pareto's distribution, in which a length is over n times the least in one case of n.
  const auto heavy_tailed = [&](int64_t least) {
    return std::min<int64_t>((least << 32) / (static_cast<int64_t>(random()) + 1), 65536);
  };
  const int64_t least = log_uniform(32, 1024);
  std::vector<Sequence> all(log_uniform(2, 129));
  int64_t tokens = 0;
  for (Sequence& own : all) {
    own = {1, heavy_tailed(least)};
    tokens += own.length;
  }
  const std::vector<Sequence> even(all.size(), {1, ceil_div(tokens, std::ssize(all))});
  std::vector<Sequence> prefills(random() % 4);
  for (Sequence& own : prefills) {
    own.queries = log_uniform(8, 2048);
    own.length = own.queries + (random() % 2 == 0 ? 0 : heavy_tailed(least));
    all.insert(all.begin() + static_cast<int64_t>(random() % (all.size() + 1)), own);
  }
  batches.push_back({text(seed), all});
  batches.push_back({text(seed, "_decodes"), even});
  if (!prefills.empty()) batches.push_back({text(seed, "_prefills"), prefills});
}

}  // namespace

std::vector<Batch> named_batches(const Op& op) {
  if (op.kind == Op::Kind::kRaggedAttention) {
    return {{"long_and_short", after({1, 65536}, 63, {1, 512})},
            {"prefill_and_long", after({512, 512}, 2, {1, 32768})},
            {"padded", after({1, 16384}, 63, {1, 0})},
            {"wide_table", {{1, 512}}, 131072}};
  }
  std::vector<Batch> batches;
  for (int seed = 0; seed < kMixes; ++seed) add_mix(seed, batches);
  return batches;
}

}  // namespace tw::cli
