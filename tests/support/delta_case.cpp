#include "support/delta_case.h"

#include <algorithm>

namespace test {
namespace {

tilewright::Tensor as_pool(const tw_tensor& heads, int64_t per_slot) {
  return {heads.data,
          heads.device,
          heads.dtype,
          {Delta::kPool, per_slot, heads.shape[1], heads.shape[2]},
          {per_slot * heads.strides[0], heads.strides[0], heads.strides[1], heads.strides[2]}};
}

std::vector<double> unit_row(const Dense& rows, int64_t row) {
  std::vector<double> vector = rows.slice(row, 1, 0, rows.columns).values;
  double squares = 1e-6;
  for (const double value : vector) squares += value * value;
  for (double& value : vector) value /= std::sqrt(squares);
  return vector;
}

void redraw(Operand& operand, double low, double high) {
  for (double& value : operand.values.values) value = rounded(random_real(low, high), operand.type);
}

}  // namespace

Delta::Delta(const DeltaCase& given)
    : problem(given),
      batch(given.sequences, kPool, given.odd),
      query(given.type, {batch.tokens, given.key_heads, given.key_size}, any_placement(given.odd)),
      key(given.type, {batch.tokens, given.key_heads, given.key_size}, any_placement(given.odd)),
      value(given.type, {batch.tokens, given.heads, given.value_size}, any_placement(given.odd)),
      a(kTypes[random()() % 3], {batch.tokens, given.heads}, any_placement(given.odd)),
      b(kTypes[random()() % 3], {batch.tokens, given.heads}, any_placement(given.odd)),
      a_log(kTypes[random()() % 3], {given.heads}, any_placement(given.odd)),
      dt_bias(kTypes[random()() % 3], {given.heads}, any_placement(given.odd)),
      y(given.y_type, {batch.tokens, given.heads, given.value_size}, any_placement(given.odd)),
      states(Type::kF32, {kPool * given.heads, given.key_size, given.value_size}, any_placement(given.odd)),
      pool(as_pool(*states.tensor(), given.heads)),
      tensors(batch.added_to(tw_delta_rule_tensors{.query = query.tensor(),
                                                   .key = key.tensor(),
                                                   .value = value.tensor(),
                                                   .a = a.tensor(),
                                                   .b = b.tensor(),
                                                   .states = pool.get(),
                                                   .y = y.tensor(),
                                                   .a_log = given.finished_gates ? nullptr : a_log.tensor(),
                                                   .dt_bias = given.finished_gates ? nullptr : dt_bias.tensor()})),
      plan(tw_delta_rule_plan, tw_delta_rule_run, given.attrs, tensors) {
  // A memory of some chunks, so that a fault in carrying the state shows.
  redraw(a_log, -6, -3);
  if (given.finished_gates) {
    redraw(a, -0.05, 0);
    redraw(b, 0, 1.5);
  }
  for (Operand* scaled : {&value, &states}) {
    for (double& element : scaled->values.values) element = rounded(element * given.magnitude, scaled->type);
  }
  upload();
}

void Delta::upload() {
  const int64_t size = problem.heads * problem.key_size * problem.value_size;
  batch.for_each([&](const SequenceCase& sequence, int64_t /*first*/) {
    if (sequence.fresh) std::fill_n(&states.values.values[sequence.slot * size], size, NAN);
  });
  for (Operand* each : {&query, &key, &value, &a, &b, &a_log, &states}) each->write(each->values);
  y.poison();
}

void Delta::take_token(int64_t token, int64_t head, double* state, Dense& outputs) const {
  const int64_t key_row = token * problem.key_heads + head / (problem.heads / problem.key_heads);
  const std::vector<double> q = unit_row(query.values, key_row);
  const std::vector<double> k = unit_row(key.values, key_row);
  double log_alpha = a.values(token, head);
  double beta = b.values(token, head);
  if (!problem.finished_gates) {
    log_alpha = -std::exp(a_log.values(0, head)) * std::log1p(std::exp(log_alpha + dt_bias.values(0, head)));
    beta = 1 / (1 + std::exp(-beta));
  }
  const double alpha = std::exp(log_alpha);
  const double scale = problem.attrs.scale != 0 ? problem.attrs.scale : 1 / std::sqrt(problem.key_size);
  const int64_t row = token * problem.heads + head;
  for (int64_t j = 0; j < problem.value_size; ++j) {
    const auto element = [&](int64_t i) -> double& { return state[i * problem.value_size + j]; };
    double error = value.values(row, j);
    for (int64_t i = 0; i < problem.key_size; ++i) error -= k[i] * (element(i) *= alpha);
    outputs(row, j) = 0;
    for (int64_t i = 0; i < problem.key_size; ++i)
      outputs(row, j) += scale * q[i] * (element(i) += beta * k[i] * error);
  }
}

void Delta::check() {
  const int64_t size = problem.key_size;
  const Dense got_y = y.read();
  const Dense got_states = states.read();
  Dense wanted(got_y.rows, got_y.columns);
  std::ranges::fill(wanted.values, NAN);
  batch.for_each([&](const SequenceCase& sequence, int64_t first) {
    CAPTURE(sequence.tokens);
    const bool rounds =
        on_gpu() && problem.attrs.flags == 0 && problem.type != Type::kF32 && sequence.tokens >= 32 && size <= 128;
    // With tiny keys each token overwrites the whole state, so a chunk's terms nearly cancel.
    const double tolerance = (rounds ? 3e-3 : 2e-5) * (size < 8 ? 6 : 1);
    const int64_t top = sequence.slot * problem.heads * size;
    if (sequence.fresh) std::fill_n(&states.values(top, 0), problem.heads * size * problem.value_size, 0);
    for (int64_t i = 0; i < sequence.tokens * problem.heads; ++i)
      take_token(first + i / problem.heads, i % problem.heads, &states.values(top + i % problem.heads * size, 0),
                 wanted);
    const auto compare = [&](const Dense& got, const Dense& reference, int64_t first_row, int64_t count, double more) {
      check_close(got.slice(first_row, count, 0, got.columns), reference.slice(first_row, count, 0, got.columns),
                  tolerance + more);
    };
    compare(got_y, wanted, first * problem.heads, sequence.tokens * problem.heads, rounding_of(y.type));
    compare(got_states, states.values, top, problem.heads * size, 0);
    std::copy_n(&got_states.values[top * problem.value_size], problem.heads * size * problem.value_size,
                &states.values(top, 0));
  });
  CHECK((got_states == states.values));
  CHECK(std::ranges::equal(got_y.values, wanted.values,
                           [](double got, double own) { return std::isnan(got) == std::isnan(own); }));
  batch.check_skipped();
}

}  // namespace test
