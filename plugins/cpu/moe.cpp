// The layer of experts. A pass sorts some tokens' routes by expert, runs both grouped products, and adds up each
// token's results.
#include <algorithm>
#include <numeric>

#include "cpu/grouped.h"
#include "cpu/planners.h"

namespace tw::cpu {
namespace {

// A pass should fill a tile for each expert, which repays the decoding of its weights. The limit bounds the workspace.
int tokens_per_pass(const MoeSpec& spec) {
  constexpr int kMostRoutes = 8192;
  return std::min(spec.options.max_m, std::min(spec.options.experts * kTileTokens, kMostRoutes) / spec.top_k);
}

// The workspace. A route is one choice of one token.
struct Scratch {
  float* staged;
  Matrix inner;      // The header's h, for each sorted route.
  Matrix results;    // Its z.
  int32_t* sources;  // Each sorted route's token.
  int32_t* places;   // Where each route has been sorted to, or -1.
};

// A stable counting sort.
ExpertStarts sort_routes(const MoeCall& call, Range tokens, const Scratch& scratch) {
  const int routes = tokens.count * call.top_k;
  const int experts = call.up.stack.experts;
  ExpertStarts starts{};
  for (int route = 0; route < routes; ++route) {
    const int64_t id = call.ids.at(tokens.first + route / call.top_k, route % call.top_k);
    scratch.places[route] = call.is_expert(id) ? static_cast<int32_t>(id) : -1;
    if (call.is_expert(id)) ++starts[id + 1];
    if (id >= experts) call.skipped.increment();
  }
  std::partial_sum(starts.begin(), starts.begin() + experts + 1, starts.begin());
  ExpertStarts next = starts;
  for (int route = 0; route < routes; ++route) {
    int32_t& place = scratch.places[route];
    if (place < 0) continue;
    place = next[place]++;
    scratch.sources[place] = tokens.first + route / call.top_k;
  }
  return starts;
}

void add_results(const MoeCall& call, int64_t token, const int32_t* places, const Matrix& results) {
  float weights[kMaxTopK] = {};
  for (int choice = 0; choice < call.top_k; ++choice) weights[choice] = call.weight(token, choice);
  for_each_range(call.down.stack.outputs(), kOctet, [&](Range columns) {
    Octet sum{};
    const auto add = [&](float weight, const Matrix& from, int64_t row) {
      const Octet term = load_octet(from, row, columns.first, columns.count);
      for (int i = 0; i < kOctet; ++i) sum.at[i] = multiply_add(weight, term.at[i], sum.at[i]);
    };
    for (int choice = 0; choice < call.top_k; ++choice) {
      if (places[choice] >= 0) add(weights[choice], results, places[choice]);
    }
    if (call.residual.data != nullptr) add(1, call.residual, token);
    store_octet(call.y, token, columns.first, columns.count, sum);
  });
}

class Layer {
 public:
  Layer(const MoeSpec& spec, ThreadPool& pool)
      : tokens_(tokens_per_pass(spec)),
        routes_(int64_t{tokens_} * spec.top_k),
        grouped_(spec.options, routes_, pool),
        staging_size_(std::max(grouped_.staging_size(spec.up), grouped_.staging_size(spec.down))),
        inner_pitch_(round_up(spec.down.k, kOctet)),
        result_pitch_(round_up(spec.down.n, kOctet)),
        inner_type_(spec.inner_type()),
        result_type_(spec.y_type),
        pool_(pool) {}

  [[nodiscard]] const char* name() const { return grouped_.name(); }
  [[nodiscard]] uint64_t workspace_size() const {
    return staging_size_ + routes_ * ((inner_pitch_ + result_pitch_) * sizeof(float) + 2 * sizeof(int32_t));
  }

  tw_status operator()(const MoeCall& call, tw_error* error) const {
    return guarded(error, [&] {
      const Scratch scratch = divide(call.workspace);
      for_each_range(call.tokens, tokens_, [&](Range tokens) {
        const ExpertStarts starts = sort_routes(call, tokens, scratch);
        grouped_.run(call.up, {starts, call.x, scratch.sources}, scratch.inner, scratch.staged);
        grouped_.run(call.down, {starts, scratch.inner}, scratch.results, scratch.staged);
        pool_.for_each(tokens.count, [&](int64_t i) {
          add_results(call, tokens.first + i, scratch.places + i * call.top_k, scratch.results);
        });
      });
    });
  }

 private:
  [[nodiscard]] Scratch divide(void* workspace) const {
    auto* staged = static_cast<float*>(workspace);
    auto* inner = reinterpret_cast<float*>(static_cast<uint8_t*>(workspace) + staging_size_);
    float* results = inner + routes_ * inner_pitch_;
    auto* sources = reinterpret_cast<int32_t*>(results + routes_ * result_pitch_);
    return {staged,
            {inner, inner_pitch_, 1, inner_type_, true},
            {results, result_pitch_, 1, result_type_, true},
            sources,
            sources + routes_};
  }

  int tokens_;  // These two are of one pass.
  int64_t routes_;
  GroupedProduct grouped_;
  int64_t staging_size_;
  int64_t inner_pitch_;
  int64_t result_pitch_;
  ValueType inner_type_;
  ValueType result_type_;
  ThreadPool& pool_;
};

}  // namespace

std::unique_ptr<PlanOf<MoeCall>> make_plan(const MoeSpec& spec, ThreadPool& pool) {
  const Layer layer(spec, pool);
  return make_simple_plan<MoeCall>(layer.name(), layer, layer.workspace_size());
}

}  // namespace tw::cpu
