#include "support/epilogue_case.h"

#include <algorithm>

namespace test {
namespace {

int64_t output_columns(int64_t n, const Problem& problem) {
  return n / ((problem.epilogue.flags & TW_EPILOGUE_GATED) != 0 ? 2 : 1);
}

int64_t bias_size(int64_t n, const Problem& problem) {
  return problem.epilogue.bias_kind == TW_BIAS_PER_ROW ? problem.m
                                                       : n / std::max<int64_t>(problem.epilogue.head_size, 1);
}

}  // namespace

double tolerance_of(Type type) { return std::array{1e-3, 6e-3, 1e-5}.at(static_cast<size_t>(type)); }

EpilogueCase::EpilogueCase(int64_t n, const Problem& given)
    : problem(given),
      inputs{.attrs = sized(problem.epilogue),
             .batch_rows = problem.m,
             .beta = problem.beta.value_or(0),
             .seed = random()()},
      y(dtype_of(y_type()), batched(problem.batches, {problem.m, output_columns(n, problem)}), problem.y_at) {
  const int64_t columns = output_columns(n, problem);
  const int64_t rows = problem.batches.value_or(1) * problem.m;
  if (problem.bias) {
    const std::optional<int64_t> batches = problem.bias_per_batch ? problem.batches : std::nullopt;
    inputs.bias = random_dense(batches.value_or(1), bias_size(n, problem), *problem.bias);
    bias_.emplace(dtype_of(*problem.bias), batched(batches, {inputs.bias.columns}), problem.others_at)
        .write(inputs.bias);
  }
  if (problem.residual) {
    inputs.residual = random_dense(rows, columns, *problem.residual);
    residual_.emplace(dtype_of(*problem.residual), batched(problem.batches, {problem.m, columns}), problem.others_at)
        .write(inputs.residual);
  }
  if (problem.mask) {
    const int64_t bytes = (problem.epilogue.flags & TW_EPILOGUE_BIT_MASK) != 0 ? (columns + 7) / 8 : columns;
    mask = std::make_unique<Array>(tilewright::kUint8, batched(problem.batches, {problem.m, bytes}), problem.others_at);
  }
  if (inputs.beta != 0) inputs.old_y = random_dense(rows, columns, y_type());
  set_scalars(problem.alpha.value_or(1), random()());
}

void EpilogueCase::set_scalars(float alpha, uint64_t offset) {
  inputs.alpha = alpha;
  inputs.offset = offset;
  if (problem.alpha) place({alpha}, tilewright::kFloat32, 0);
  if (problem.beta) place({*problem.beta}, tilewright::kFloat32, 1);
  if (problem.epilogue.dropout > 0) place({inputs.seed, offset}, tilewright::kInt64, 2);
}

void EpilogueCase::reset_outputs() {
  y.poison();
  if (inputs.beta != 0) y.write(inputs.old_y);
  if (mask) mask->poison();
}

Dense EpilogueCase::check_outputs(const Dense& products, double tolerance) const {
  const EpilogueOutputs expected = apply_epilogue(products, inputs);
  Dense got = y.read();
  check_close(got, expected.y, tolerance);
  if (mask) CHECK((mask->read() == expected.mask));
  return got;
}

Alone::Alone(int64_t n, const Problem& given)
    : EpilogueCase(n, given),
      x_values(random_dense(problem.batches.value_or(1) * problem.m, n, problem.x_type, problem.x_deviation)),
      x(dtype_of(problem.x_type), batched(problem.batches, {problem.m, n}), problem.x_at) {
  x.write(x_values);
}

void Alone::run() {
  INFO(problem.batches.value_or(1), " of ", problem.m, "x", x_values.columns, ", ", problem.x_type, " to ", y_type());
  reset_outputs();
  enqueue();
  check();
  CHECK(x.untouched());
}

}  // namespace test
