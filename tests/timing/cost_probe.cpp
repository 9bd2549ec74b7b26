// Lets fit_cost_model.py evaluate the sm_90 plugin's own cost model, with constants of its choice.
#include <cstring>

#include "cuda/gemm/hopper/cost.h"
#include "cuda/gemm/hopper/selector.h"
#include "sm_90/tiles.h"
#include "support/h100.h"

namespace tw::gpu {
namespace {

struct Candidate {
  WgmmaSelection selection;
  WgmmaProblem problem;
  std::string name;
};

std::vector<Candidate> candidates;

// For an op of `tw bench`.
WgmmaProblem problem_of(std::string_view op, int m, int n, int k) {
  WgmmaProblem problem{.weight = {.n = n, .k = k, .packed_k = round_up(k, kSlabColumns)},
                       .compute = op.starts_with("w4a8") ? ComputeType::kInt8 : ComputeType::kF16,
                       .m = round_up(m, kChunkTokens),
                       .counts_patches = op.ends_with("_ortho")};
  problem.weight.scales = {.span = kSlabColumns, .type = ValueType::kF16};
  if (op == "dense") problem.weight = WeightLayout::of_dense(n, k, ValueType::kF16);
  if (op == "w4a16_general") {
    problem.weight.scales = {.span = 32, .type = ValueType::kBf16, .has_zeros = true};
    problem.compute = ComputeType::kBf16;
  }
  return problem;
}

}  // namespace

extern "C" {

// Appends every kernel that could be chosen for this case.
void add_candidates(const char* op, int m, int n, int k) {
  const WgmmaProblem problem = problem_of(op, m, n, k);
  const WgmmaSelector selector({.weight = problem.weight, .max_m = 1, .compute = problem.compute},
                               sm_90::hopper_tiles(), kH100);
  for (const WgmmaSelection& selection : selector.ranked(m)) {
    if (!problem.counts_patches || !selector.starves(selection, problem.weight))
      candidates.push_back({selection, problem, selection.choice.name()});
  }
}

int candidate_count() { return static_cast<int>(candidates.size()); }
const char* candidate_name(int index) { return candidates.at(index).name.c_str(); }

int constant_count() { return sizeof(CostModel) / sizeof(double); }

void estimate(const double* constants, const int64_t* indices, int64_t count, double* times) {
  CostModel model;
  std::memcpy(static_cast<void*>(&model), constants, sizeof model);
  for (int64_t i = 0; i < count; ++i) {
    const Candidate& own = candidates.at(indices[i]);
    times[i] = estimate_time(own.selection.choice, own.selection.schedule, own.problem, kH100, model);
  }
}
}

}  // namespace tw::gpu
