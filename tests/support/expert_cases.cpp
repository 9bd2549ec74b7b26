#include "support/expert_cases.h"

#include <algorithm>
#include <span>

#include "support/scaled_rows.h"

namespace test {
namespace {

Dense activate(Dense v, bool gated, const tw_expert_attrs& attrs) {
  const bool swiglu = attrs.activation == TW_ACTIVATION_CLAMPED_SWIGLU;
  const double by_default = swiglu ? 7 : HUGE_VAL;
  const double limit = attrs.limit != 0 ? attrs.limit : by_default;
  const int64_t width = gated ? v.columns / 2 : 0;
  for (int64_t i = 0; i < width; ++i) {
    double& gate = v(0, i);
    double& up = v(0, width + i);
    gate = std::min(gate, limit);
    up = std::clamp(up, -limit, limit);
    if (!swiglu) continue;
    gate /= 1 + std::exp(-1.702 * gate);
    up += 1;
  }
  return apply_epilogue(v, {.attrs = {.flags = gated ? uint32_t{TW_EPILOGUE_GATED} : 0,
                                      .activation = swiglu ? TW_ACTIVATION_NONE : attrs.activation,
                                      .leaky_slope = attrs.leaky_slope}})
      .y;
}

}  // namespace

ExpertCase::Bias::Bias(const Experts& experts, const ExpertProblem& problem) : values(experts.count(), experts.n()) {
  if (!problem.bias) return;
  values = random_dense(values.rows, values.columns, *problem.bias, 0.5);
  array.emplace(*problem.bias, values, problem.at);
}

ExpertCase::ExpertCase(const ExpertProblem& given, int64_t x_columns, int64_t y_columns)
    : problem(given),
      x_values(random_dense(problem.m, x_columns, problem.x_type)),
      x(problem.x_type, x_values, problem.at),
      y(dtype_of(problem.y_type.value_or(problem.x_type)), {problem.m, y_columns}, problem.at) {}

void ExpertCase::set_x(const Dense& values) {
  x_values = values;
  x.write(values);
}

tw_expert_attrs ExpertCase::attrs() const {
  tw_expert_attrs own = sized(problem.attrs);
  if (own.family == TW_FAMILY_DEFAULT) own.family = backend().family;
  return own;
}

void ExpertCase::adopt(tilewright::Plan made) {
  plan = std::move(made);
  launch.workspace_size = tilewright::info(plan.get()).workspace_size;
  const std::vector shape{static_cast<int64_t>(launch.workspace_size)};
  launch.workspace = workspace_.emplace(tilewright::kUint8, shape, Placement{.offset = 1}).data();
}

void ExpertCase::for_each_kernel(const std::function<void()>& action) {
  std::vector<std::string> names(tilewright::kernel_info(plan.get(), problem.m).candidates);
  for (int64_t rank = 0; rank < std::ssize(names); ++rank)
    names[rank] = tilewright::kernel_info(plan.get(), problem.m, rank).name;
  REQUIRE(!names.empty());
  for (const std::string& name : names) {
    INFO(name);
    tw_expert_attrs named = attrs();
    named.kernel = name.c_str();
    adopt(make_plan(named));
    CHECK(std::string(tilewright::kernel_info(plan.get(), problem.m).name) == name);
    action();
  }
}

// The reference quantizes as the library does, which leaves mode a8 the errors of FP32.
Type ExpertCase::compute_type() const {
  switch (problem.attrs.compute) {
    case TW_COMPUTE_DEFAULT: return problem.x_type;
    case TW_COMPUTE_A16_F16: return Type::kF16;
    case TW_COMPUTE_A16_BF16: return Type::kBf16;
    default: return Type::kF32;
  }
}

Dense ExpertCase::product(const Dense& row, const Experts& experts, const Bias& bias, int64_t expert,
                          const tw_expert_attrs& activation) const {
  const bool is_a8 = problem.attrs.compute == TW_COMPUTE_A8;
  Dense a = row;
  if (rounds_inputs) {
    for (double& value : a.values) value = rounded(value, compute_type());
    if (is_a8) a = quantize_rows(TW_COMPUTE_A8, a, {}).dequantized();
  }
  Dense v = multiply(a, (is_a8 ? experts.a8_values : experts.values).at(expert));
  for (int64_t i = 0; i < v.columns; ++i) v(0, i) += bias.values(expert, i);
  return activate(v, experts.gated(), activation);
}

double ExpertCase::tolerance() const {
  const auto of = [](Type type) { return std::array{1e-3, 6e-3, 1e-5}.at(static_cast<size_t>(type)); };
  return std::max(of(compute_type()), of(problem.y_type.value_or(problem.x_type)));
}

Dense ExpertCase::take_y() {
  Dense got = y.read();
  y.poison();
  if (workspace_) workspace_->check_guards();
  return got;
}

Moe::Moe(const Experts& up, const Experts& down, const ExpertProblem& given)
    : ExpertCase(given, up.k(), up.k()),
      residual_values(problem.m, up.k()),
      ids(problem.index_type, {problem.m, problem.top_k}, problem.at),
      weights(dtype_of(problem.bias.value_or(Type::kF32)), {problem.m, problem.top_k}, problem.at),
      skipped(problem.index_type, {1}),
      up_(up),
      down_(down),
      up_bias_(up, problem),
      down_bias_(down, problem) {
  set_ids([&](int64_t, int64_t) { return random_between(0, up.count() - 1); });
  Dense shares(problem.m, problem.top_k);
  std::ranges::generate(shares.values, [&] { return rounded(random_real(0.3, 1), problem.bias.value_or(Type::kF32)); });
  set_weights(shares);
  skipped.write(Dense(1, 1));
  if (problem.residual) {
    residual_values = random_dense(problem.m, up.k(), *problem.residual);
    residual_.emplace(*problem.residual, residual_values, problem.at);
  }
  tensors = sized<tw_moe_tensors>({.x = x.tensor(),
                                   .ids = ids.tensor(),
                                   .weights = weights.tensor(),
                                   .up = up.stack.get(),
                                   .down = down.stack.get(),
                                   .y = y.tensor(),
                                   .up_bias = up_bias_.tensor(),
                                   .down_bias = down_bias_.tensor(),
                                   .residual = residual_ ? residual_->tensor() : nullptr,
                                   .skipped = skipped.tensor()});
  adopt(Moe::make_plan(attrs()));
}

tilewright::Plan Moe::make_plan(const tw_expert_attrs& with) const {
  return tilewright::plan(tw_moe_plan, context(), with, tensors);
}

void Moe::set_ids(const std::function<int64_t(int64_t, int64_t)>& draw) {
  id_values = Dense(problem.m, problem.top_k);
  for (int64_t i = 0; i < std::ssize(id_values.values); ++i)
    id_values.values[i] = static_cast<double>(draw(i / problem.top_k, i % problem.top_k));
  ids.write(id_values);
}

void Moe::set_weights(const Dense& values) {
  weight_values = values;
  weights.write(values);
}

Dense Moe::expected() const {
  Dense sums = residual_values;
  for (int64_t token = 0; token < problem.m; ++token) {
    for (int64_t choice = 0; choice < problem.top_k; ++choice) {
      const auto expert = static_cast<int64_t>(id_values(token, choice));
      if (expert < 0 || expert >= up_.count()) continue;
      Dense h = product(x_values.slice(token, 1, 0, up_.k()), up_, up_bias_, expert, problem.attrs);
      if (rounds_inputs && problem.attrs.compute == TW_COMPUTE_A8) {
        for (double& value : h.values) value = rounded(value, Type::kBf16);
      }
      const Dense z = product(h, down_, down_bias_, expert, {});
      for (int64_t i = 0; i < z.columns; ++i) sums(token, i) += weight_values(token, choice) * z(0, i);
    }
  }
  return sums;
}

Dense Moe::check() {
  const Dense got = take_y();
  // Two products. In mode a8, an inner activation near a tie may round the other way, by a whole step.
  // A gated MLP squares its rows' sizes, so a few are many times the RMS. The weights' rounding scales with them.
  check_close(got, expected(), std::max(2 * tolerance(), problem.attrs.compute == TW_COMPUTE_A8 ? 6e-3 : 0),
              Rows::kUneven);
  const auto is_past = [&](double id) { return id >= static_cast<double>(up_.count()); };
  CHECK(skipped.read().values[0] == std::ranges::count_if(id_values.values, is_past));
  skipped.write(Dense(1, 1));
  return got;
}

Grouped::Grouped(const Experts& experts, const ExpertProblem& given)
    : ExpertCase(given, experts.k(), experts.outputs()),
      offsets(problem.index_type, {experts.count() + 1}, problem.at),
      experts_(experts),
      bias_(experts, problem) {
  shuffle_offsets();
  tensors = sized<tw_grouped_linear_tensors>({.x = x.tensor(),
                                              .offsets = offsets.tensor(),
                                              .stack = experts.stack.get(),
                                              .y = y.tensor(),
                                              .bias = bias_.tensor()});
  adopt(Grouped::make_plan(attrs()));
}

tilewright::Plan Grouped::make_plan(const tw_expert_attrs& with) const {
  return tilewright::plan(tw_grouped_linear_plan, context(), with, tensors);
}

void Grouped::set_offsets(const std::vector<int64_t>& values) {
  offset_values_ = values;
  Dense row(1, std::ssize(values));
  std::ranges::transform(values, row.values.begin(), [](int64_t value) { return static_cast<double>(value); });
  offsets.write(row);
}

void Grouped::shuffle_offsets() {
  std::vector<int64_t> values{0, problem.m};
  while (std::ssize(values) <= experts_.count()) values.push_back(random_between(0, problem.m));
  std::ranges::sort(values);
  set_offsets(values);
}

Dense Grouped::check() {
  Dense got = take_y();
  Dense wanted(got.rows, got.columns);
  for (int64_t row = 0; row < got.rows; ++row) {
    // The first offset past a row ends its expert, whatever the others are.
    const auto end = std::ranges::find_if(offset_values_, [&](int64_t offset) { return offset > row; });
    const std::span own(&got(row, 0), got.columns);
    if (end == offset_values_.begin() || end == offset_values_.end()) {
      CHECK(std::ranges::all_of(own, [](double value) { return std::isnan(value); }));
      std::ranges::fill(own, 0);
      continue;
    }
    const int64_t expert = end - offset_values_.begin() - 1;
    const Dense v = product(x_values.slice(row, 1, 0, experts_.k()), experts_, bias_, expert, problem.attrs);
    std::ranges::copy(v.values, &wanted(row, 0));
  }
  check_close(got, wanted, (experts_.gated() ? 2 : 1) * tolerance());
  return got;
}

}  // namespace test
