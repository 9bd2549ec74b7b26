#include "support/linear.h"

#include <algorithm>

#include "support/a8_model.h"
#include "support/scaled_rows.h"

namespace test {
namespace {

int32_t compute_of(const Problem& problem) {
  return problem.quantized_x != 0 ? problem.quantized_x : problem.attrs.compute;
}

// The reference quantizes as the library does, so nothing coarser than FP32 is left but the sums of FP8 tensor cores.
Type compute_type(const Problem& problem) {
  switch (compute_of(problem)) {
    case TW_COMPUTE_FP8:
    case TW_COMPUTE_FP8_BLOCKS: return on_gpu() ? Type::kF16 : Type::kF32;
    case TW_COMPUTE_A8:
    case TW_COMPUTE_F32: return Type::kF32;
    case TW_COMPUTE_A16_F16: return Type::kF16;
    case TW_COMPUTE_A16_BF16: return Type::kBf16;
    default: return problem.x_type;
  }
}

double draw_code(int32_t compute) {
  if (compute == TW_COMPUTE_A8) return static_cast<double>(random_between(-128, 127));
  return decode_float8(random_between(0, 126) + 128 * random_between(0, 1), tilewright::kFloat8E4m3);
}

// Rows of different sizes, whose squares add up exactly in any order. A norm's last bit could else change a code.
void make_sums_exact(Dense& x) {
  for (int64_t row = 0; row < x.rows; ++row) {
    const double unit = std::exp2(static_cast<double>(random_between(-8, 0)));
    for (int64_t column = 0; column < x.columns; ++column) x(row, column) = std::round(16 * x(row, column)) * unit;
  }
}

std::vector<std::string> kernel_names(const Linear& linear) {
  const int64_t m = linear.problem.m;
  std::vector<std::string> names(tilewright::kernel_info(linear.plan.get(), m).candidates);
  for (int64_t rank = 0; rank < std::ssize(names); ++rank)
    names[rank] = tilewright::kernel_info(linear.plan.get(), m, rank).name;
  return names;
}

}  // namespace

Linear::Linear(const Layer& layer, const Problem& given)
    : EpilogueCase(layer.n, given),
      x(problem.quantized_x != 0 ? quantized_type(problem.quantized_x) : dtype_of(problem.x_type),
        batched(problem.batches, {problem.m, layer.values.columns}), problem.x_at),
      tensors(with_operands<tw_linear_tensors>({.x = x.tensor(),
                                                .weight = layer.weight.get(),
                                                .dense_weight = layer.dense ? layer.dense->tensor() : nullptr,
                                                .ortho = layer.ortho.get()})),
      launch(sized<tw_launch>({.stream = stream()})),
      layer_(layer) {
  const int64_t rows = problem.batches.value_or(1) * problem.m;
  add_scales();
  x_values = Dense(0, layer.values.columns);
  if (problem.ortho_alpha) set_ortho_alpha(*problem.ortho_alpha);
  Dense values = random_dense(rows, layer.values.columns, problem.x_type, problem.x_deviation);
  if (problem.quantized_x != 0) std::ranges::generate(values.values, [&] { return draw_code(problem.quantized_x); });
  if (problem.norm && compute_of(problem) >= TW_COMPUTE_A8) make_sums_exact(values);
  set_x(values);
  make_plan();
}

void Linear::set_x(const Dense& values) {
  x_values = values;
  x.write(values);
  update_products();
}

void Linear::set_ortho_alpha(float alpha) {
  ortho_alpha_ = alpha;
  tensors.ortho_alpha = place({alpha}, tilewright::kFloat32, 4);
  update_products();
}

void Linear::add_scales() {
  const auto draw = [](int64_t rows, int64_t columns, Type type, double typical) {
    Dense values(rows, columns);
    std::ranges::generate(values.values, [&] { return rounded(typical * random_real(0.5, 2), type); });
    return values;
  };
  if (problem.smoothing) {
    smoothing_values_ = draw(1, layer_.values.columns, *problem.smoothing, 1);
    smoothing_.emplace(dtype_of(*problem.smoothing), std::vector{layer_.values.columns}, problem.others_at)
        .write(smoothing_values_);
    tensors.smoothing = smoothing_.value().tensor();
  }
  if (problem.norm) {
    norm_values_ = draw(1, layer_.values.columns, *problem.norm, 1);
    norm_.emplace(dtype_of(*problem.norm), std::vector{layer_.values.columns}, problem.others_at).write(norm_values_);
    tensors.norm_weight = norm_.value().tensor();
  }
  const double typical =
      problem.x_deviation / (compute_of(problem) > TW_COMPUTE_A8 ? 200 : 64);  // Some static scales then clamp.
  if (problem.x_scales == Scales::kOne) {
    x_scale_values_ = draw(1, 1, Type::kF32, typical);
    tensors.x_scales = place({static_cast<float>(x_scale_values_(0, 0))}, tilewright::kFloat32, 5);
  } else if (problem.x_scales == Scales::kMatrix) {
    const int64_t blocks = scales_a_row(compute_of(problem), layer_.values.columns);
    x_scale_values_ = draw(problem.batches.value_or(1) * problem.m, blocks, Type::kF32, typical);
    x_scales_.emplace(tilewright::kFloat32, batched(problem.batches, {problem.m, blocks}), problem.others_at)
        .write(x_scale_values_);
    tensors.x_scales = x_scales_.value().tensor();
  } else if (problem.x_scales != Scales::kAbsent) {
    const std::optional<int64_t> batches = problem.x_scales == Scales::kByRow ? std::nullopt : problem.batches;
    x_scale_values_ = draw(batches.value_or(1), problem.m, Type::kF32, typical);
    x_scales_.emplace(tilewright::kFloat32, batched(batches, {problem.m}), problem.others_at).write(x_scale_values_);
    tensors.x_scales = x_scales_.value().tensor();
  }
}

void Linear::update_products() {
  if (problem.quantized_x != 0 && problem.x_scales == Scales::kAbsent) return;  // The plan is refused.
  const int32_t compute = compute_of(problem);
  Dense rows = smoothed(normalized(x_values, norm_values_, problem.attrs.norm_epsilon), smoothing_values_);
  if (compute >= TW_COMPUTE_A8) {
    rows = (problem.quantized_x != 0 ? ScaledRows{compute, rows, x_scale_values_}
                                     : quantize_rows(compute, rows, x_scale_values_))
               .dequantized();
  }
  if (compute == TW_COMPUTE_A8 && (layer_.base || layer_.a8_values.rows != 0)) {
    products_ =
        multiply(rows, layer_.base ? a8_weights(*layer_.base, layer_.correction, ortho_alpha_) : layer_.a8_values);
    return;
  }
  Dense weights = layer_.values;
  for (size_t i = 0; i < layer_.correction.values.size(); ++i)
    weights.values[i] += ortho_alpha_ * layer_.correction.values[i];
  products_ = multiply(rows, weights, layer_.values.rows / layer_.n);
}

void Linear::make_plan(const char* kernel) {
  tw_linear_attrs attrs = sized(problem.attrs);
  attrs.epilogue = &inputs.attrs;
  attrs.kernel = kernel;
  if (attrs.family == TW_FAMILY_DEFAULT) attrs.family = backend().family;
  plan = tilewright::plan(tw_linear_plan, context(), attrs, tensors);
  launch.workspace_size = tilewright::info(plan.get()).workspace_size;
  const std::vector shape{static_cast<int64_t>(launch.workspace_size)};
  launch.workspace = workspace_.emplace(tilewright::kUint8, shape, Placement{.offset = 1}).data();
}

double Linear::tolerance() const { return std::max(tolerance_of(compute_type(problem)), tolerance_of(y_type())); }

Dense Linear::check() {
  const std::string kernel = tilewright::kernel_info(plan.get(), problem.m).name;
  INFO(problem.batches.value_or(1), " of ", problem.m, "x", layer_.n, "x", layer_.values.columns, ", x type ",
       problem.x_type, ", ", kernel);
  Dense got = check_outputs(products_, tolerance());
  if (workspace_) workspace_->check_guards();
  CHECK(x.untouched());
  return got;
}

Dense Linear::run() {
  reset_outputs();
  enqueue();
  return check();
}

void check_rows_stay_apart(const Layer& layer, const Problem& problem) {
  Linear linear(layer, problem);
  const Dense clean = linear.run();
  Dense x = linear.x_values;
  x(0, x.columns - 1) = NAN;
  x(4, 0) = -HUGE_VAL;
  std::fill_n(&x(2, 0), x.columns, 0);
  linear.set_x(x);
  linear.enqueue();
  const Dense y = linear.y.read();
  const auto row_of = [&](const Dense& all, int64_t row) { return all.slice(row, 1, 0, layer.n); };
  for (const int64_t row : {1, 3}) CHECK((row_of(y, row) == row_of(clean, row)));
  CHECK((row_of(y, 2) == Dense(1, layer.n)));
  const bool quantizes = problem.attrs.compute != TW_COMPUTE_DEFAULT;
  const auto is_spoilt = [&](double value) { return quantizes ? std::isnan(value) : !std::isfinite(value); };
  for (const int64_t row : {0, 4}) CHECK(std::ranges::all_of(row_of(y, row).values, is_spoilt));
}

void check_kernels(const Layer& layer, const Problem& problem, int64_t stride) {
  Linear linear(layer, problem);
  const std::vector<std::string> names = kernel_names(linear);
  REQUIRE(!names.empty());
  if (names.size() < 16) stride = 1;
  for (int64_t i = random_between(0, std::min(stride, std::ssize(names)) - 1); i < std::ssize(names); i += stride) {
    linear.make_plan(names[i].c_str());
    CHECK(std::string(tilewright::kernel_info(linear.plan.get(), problem.m).name) == names[i]);
    const Dense first = linear.run();
    linear.reset_outputs();
    linear.enqueue();
    CHECK_MESSAGE((linear.y.read() == first), names[i], " gives other bits the second time");
  }
}

}  // namespace test
