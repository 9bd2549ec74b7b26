#include "support/attention_case.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kLeadingQuery = 8;

int64_t pages_of(int64_t length, int64_t block_size) { return (length + block_size - 1) / block_size; }

template <typename Value>
int64_t sum_over(const std::vector<Sequence>& sequences, const Value& value) {
  return std::transform_reduce(sequences.begin(), sequences.end(), int64_t{0}, std::plus(), value);
}

int64_t most_pages(const AttentionProblem& p) {
  int64_t most = 0;
  for (const Sequence& sequence : p.sequences) most = std::max(most, pages_of(sequence.length, p.block_size));
  return most + p.spare_pages;
}

CacheShape cache_shape(const AttentionProblem& p) {
  const int64_t used = sum_over(p.sequences, [&](const Sequence& own) { return pages_of(own.length, p.block_size); });
  return {p.layout, p.cache.value_or(dtype_of(p.query)), (p.shares_pages ? most_pages(p) : used) + 2, p.block_size,
          p.heads,  {p.size_of(0), p.size_of(1)}};
}

Placement place(const AttentionProblem& p) {
  // Usually as a slice of a fused QKV output.
  return p.odd_strides ? kOddPlacements[random()() % std::size(kOddPlacements)] : Placement{.batch_padding = 128};
}

double unit_roundoff(Type type) {
  if (type == Type::kF32) return 0x1p-24;
  return type == Type::kF16 ? 0x1p-11 : 0x1p-8;
}

}  // namespace

AttentionCase::AttentionCase(AttentionProblem given)
    : problem(std::move(given)),
      attrs(sized<tw_attention_attrs>({.flags = problem.flags,
                                       .layout = problem.layout,
                                       .window = problem.window,
                                       .scale = problem.scale,
                                       .softcap = problem.softcap})),
      tokens_(sum_over(problem.sequences, [](const Sequence& own) { return own.queries; }) + problem.spare_queries),
      pages_(most_pages(problem)),
      shape_(cache_shape(problem)),
      query_(dtype_of(problem.query), {tokens_, problem.heads * problem.group, problem.head_size}, place(problem)),
      y_(dtype_of(problem.y.value_or(problem.query)), {tokens_, problem.heads * problem.group, problem.size_of(1)},
         place(problem)),
      log_sum_exp_(tilewright::kFloat32, {tokens_, problem.heads * problem.group}, place(problem)),
      table_(make(tilewright::kInt32, {std::ssize(problem.sequences), pages_})),
      lengths_(make(tilewright::kInt32, {std::ssize(problem.sequences)})),
      starts_(make(tilewright::kInt32, {std::ssize(problem.sequences) + 1})) {
  tensors = sized<tw_attention_tensors>({.query = query_.tensor(),
                                         .key_cache = caches_[0].tensor.get(),
                                         .value_cache = caches_[1].tensor.get(),
                                         .block_table = table_.tensor.get(),
                                         .seq_lens = lengths_.tensor.get(),
                                         .query_starts = starts_.tensor.get(),
                                         .y = y_.tensor(),
                                         .log_sum_exp = log_sum_exp_.tensor()});
  if (problem.values_in_keys)
    tensors.value_cache = value_view_.emplace(caches_[0].buffer.view(shape_.extents(1), caches_[0].strides)).get();
  add_scales();
  add_variant();
  plan = tilewright::plan(tw_attention_plan, context(), attrs, tensors);
  const uint64_t size = tilewright::info(plan.get()).workspace_size;
  workspace_ = std::make_unique<Array>(tilewright::kUint8, Extents{static_cast<int64_t>(size)}, Placement{.offset = 1});
  launch = sized<tw_launch>({.flags = problem.overlap ? uint32_t{TW_LAUNCH_OVERLAP} : 0,
                             .stream = stream(),
                             .workspace = workspace_->data(),
                             .workspace_size = size});
  draw(problem.sequences);
}

void AttentionCase::add_scales() {
  for (const int side : {0, 1}) {
    scales_[side].assign(problem.heads, 1);
    if (shape_.dtype.bits != 8 || problem.fp8_scales == 0) continue;
    Dense values(1, problem.fp8_scales);
    for (double& value : values.values) value = rounded(random_real(0.25, 1.5), Type::kF32);
    for (int64_t head = 0; head < problem.heads; ++head) scales_[side][head] = values.values[head % values.columns];
    Array& scale = small_tensors_.emplace_back(tilewright::kFloat32, Extents{values.columns}, Placement{.step = 2});
    scale.write(values);
    (side == 0 ? tensors.key_scale : tensors.value_scale) = scale.tensor();
  }
}

void AttentionCase::add_variant() {
  if (problem.sinks) {
    sinks_ = random_dense(1, problem.heads * problem.group, *problem.sinks, 6);
    Array& sinks = small_tensors_.emplace_back(dtype_of(*problem.sinks), Extents{sinks_.columns}, Placement{.step = 3});
    sinks.write(sinks_);
    tensors.sinks = sinks.tensor();
  }
  if (problem.mask_columns > 0) {
    mask_ = Dense(tokens_, problem.mask_columns);
    for (double& value : mask_.values) value = one_of({0, 0, 1, 255});
    Array& mask =
        small_tensors_.emplace_back(tilewright::kUint8, Extents{tokens_, problem.mask_columns}, place(problem));
    mask.write(mask_);
    tensors.mask = mask.tensor();
  }
  skipped_.write(Dense(1, 1));
  if (random_between(0, 1) == 0) count_skipped();
}

Strided AttentionCase::make(tw_dtype dtype, const Extents& shape) const {
  return {dtype, shape, problem.odd_strides ? Strides::random(shape) : Strides::packed(shape)};
}

int64_t AttentionCase::first_key(int64_t position) const {
  return problem.window == 0 ? 0 : std::max<int64_t>(position - problem.window + 1, 0);
}

// The lead comes from each head's first element, which is the same in every query.
double AttentionCase::draw_element(int side, int64_t key, int64_t element) const {
  const double noise = random_real(-2, 2);
  if (problem.first_key_lead == 0) return noise * (side == 0 ? problem.key_size : problem.value_magnitude);
  if (side == 1) return key == 0 ? std::ldexp(noise, -static_cast<int>(element % 8)) : 4 + noise;
  if (element > 0) return noise / 16;
  return key == 0 ? problem.first_key_lead * std::sqrt(problem.head_size) / kLeadingQuery : 0;
}

void AttentionCase::draw_token(int64_t slot, Dense (&own)[2], int64_t key) {
  const tw_dtype dtype = shape_.dtype;
  const Type half = dtype.code == TW_TYPE_BFLOAT ? Type::kBf16 : Type::kF16;
  const Type type = dtype.bits == 16 ? half : Type::kF32;
  for (int side = 0; side < 2; ++side) {
    for (int64_t i = 0; i < own[side].columns; ++i) {
      const int64_t head = i / problem.size_of(side);
      const int64_t element = i % problem.size_of(side);
      const double value = draw_element(side, key, element);
      uint32_t bits = dtype.bits == 8 ? encode_float8(value, dtype) : encode(value, type);
      if (side == 1 && problem.values_in_keys) bits = caches_[0].get(shape_.index(0, slot, head, element));
      own[side](key, i) = scales_[side][head] * (dtype.bits == 8 ? decode_float8(bits, dtype) : decode(bits, type));
      caches_[side].set(shape_.index(side, slot, head, element), bits);
    }
  }
}

void AttentionCase::draw(const std::vector<Sequence>& sequences) {
  problem.sequences = sequences;
  queries_ =
      random_dense(tokens_ * problem.heads * problem.group, problem.head_size, problem.query, 2 / problem.key_size);
  for (int64_t row = 0; problem.first_key_lead != 0 && row < queries_.rows; ++row) queries_(row, 0) = kLeadingQuery;
  query_.write(queries_);
  for (Strided& cache : caches_) {
    for (int64_t i = 0; i < cache.strides.size; ++i) cache.buffer.set(i, ~uint64_t{0});
  }
  table_.fill([] { return INT32_MAX - random()() % 1000; });
  Extents blocks(shape_.blocks);
  std::iota(blocks.begin(), blocks.end(), 0);
  std::ranges::shuffle(blocks, random());
  contexts_.clear();
  for (int64_t s = 0; s < std::ssize(sequences); ++s) {
    const auto [queries, length] = sequences[s];
    if (problem.shares_pages && s > 0) {
      for (int64_t page = 0; page < pages_of(length, problem.block_size); ++page)
        table_.set({s, page}, table_.get({0, page}));
      continue;
    }
    Context& own = contexts_.emplace_back(
        Context{{{length, problem.heads * problem.size_of(0)}, {length, problem.heads * problem.size_of(1)}}});
    const int64_t first = queries == 0 ? length : first_key(length - queries);
    for (int64_t key = first; key < length; ++key) {
      if (key > first && key % problem.block_size == 0) blocks.pop_back();
      table_.set({s, key / problem.block_size}, blocks.back());
      draw_token(blocks.back() * problem.block_size + key % problem.block_size, own.sides, key);
    }
    if (first < length) blocks.pop_back();
  }
  for (const Strided* tensor : {&caches_[0], &caches_[1], &table_}) tensor->buffer.upload();
  write_lengths();
}

void AttentionCase::write_lengths() {
  y_.poison();
  log_sum_exp_.poison();
  starts_.set({0}, 0);
  for (int64_t s = 0; s < std::ssize(problem.sequences); ++s) {
    lengths_.set({s}, problem.sequences[s].length);
    starts_.set({s + 1}, starts_.get({s}) + problem.sequences[s].queries);
  }
  for (const Strided* tensor : {&lengths_, &starts_}) tensor->buffer.upload();
}

void AttentionCase::regroup(const std::vector<Sequence>& sequences, const std::vector<int64_t>& rows) {
  problem.sequences = sequences;
  const int64_t size = problem.heads * problem.group * problem.head_size;
  const Dense before = queries_;
  for (int64_t row = 0; row < std::ssize(rows); ++row)
    std::copy_n(&before.values[rows[row] * size], size, &queries_.values[row * size]);
  query_.write(queries_);
  write_lengths();
}

void AttentionCase::overstate(int64_t sequence, int32_t length) {
  lengths_.set({sequence}, length);
  lengths_.buffer.upload();
}

void AttentionCase::misdirect(int64_t sequence, int64_t page, int32_t block) {
  table_.set({sequence, page}, block);
  table_.buffer.upload();
  for (Dense& side : contexts_[sequence].sides)
    std::fill_n(&side(page * problem.block_size, 0), problem.block_size * side.columns, 0);
}

void AttentionCase::enqueue() const { tilewright::call(tw_attention_run, plan.get(), &tensors, &launch); }

// From the first key of the window on. Those that the caller's mask hides have minus infinity.
std::vector<double> AttentionCase::scores(size_t sequence, int64_t position, int64_t row) const {
  const int64_t size = problem.head_size;
  const auto [queries, length] = problem.sequences[sequence];
  const Dense& keys = context_of(sequence).sides[0];
  const double* query = &queries_.values[row * size];
  const double scale = problem.scale != 0 ? problem.scale : 1 / std::sqrt(size);
  int64_t end = position + 1;
  if ((problem.flags & TW_ATTENTION_NON_CAUSAL) != 0)
    end = problem.window == 0 ? length : std::min(length, position + problem.window);
  std::vector<double> all;
  for (int64_t key = first_key(position); key < end; ++key) {
    const double* own = &keys.values[key * keys.columns + row / problem.group % problem.heads * size];
    double score = scale * std::inner_product(query, query + size, own, 0.0);
    if (problem.softcap != 0) score = problem.softcap * std::tanh(score / problem.softcap);
    const int64_t column = key - (length - queries);
    const bool is_hidden =
        column >= 0 && column < mask_.columns && mask_(row / problem.group / problem.heads, column) == 0;
    all.push_back(is_hidden ? -kInfinity : score);
  }
  return all;
}

AttentionCase::Row AttentionCase::reference(size_t sequence, int64_t position, int64_t row) const {
  const int64_t size = problem.size_of(1);
  const int64_t column = row / problem.group % problem.heads * size;
  const Dense& values = context_of(sequence).sides[1];
  std::vector<double> all = scores(sequence, position, row);
  all.push_back(problem.sinks ? sinks_(0, row % sinks_.columns) : -kInfinity);
  const double largest = std::ranges::max(all);
  Row own{std::vector<double>(size), std::vector<double>(size), largest};
  if (largest == -kInfinity) return own;
  double total = 0;
  for (const double score : all) total += std::exp(score - largest);
  own.log_sum = largest + std::log(total);
  for (int64_t key = 0; key + 1 < std::ssize(all); ++key) {
    const double weight = std::exp(all[key] - own.log_sum);
    for (int64_t i = 0; i < size; ++i) {
      const double value = values(first_key(position) + key, column + i);
      own.values[i] += weight * value;
      own.magnitudes[i] += weight * std::abs(value);
    }
  }
  return own;
}

void AttentionCase::check() const {
  synchronize();
  INFO("D ", problem.head_size, ", V ", problem.size_of(1), ", view ", problem.values_in_keys, ", flags ",
       problem.flags, ", cap ", problem.softcap, ", mask ", problem.mask_columns, ", sinks ", problem.sinks.has_value(),
       ", sequences ", problem.sequences.size(), ", heads ", problem.heads, " x ", problem.group, ", pages of ",
       problem.block_size, ", layout ", problem.layout, ", query ", problem.query, ", cache ", int{shape_.dtype.code},
       ", window ", problem.window, ", tokens ", tokens_, ", odd ", problem.odd_strides);
  const Dense y = y_.read();
  const Dense log_sums = log_sum_exp_.read();
  const int64_t query_heads = problem.heads * problem.group;
  // The tensor cores take the softmax's weights in the query's type.
  const double weight_error = unit_roundoff(problem.query) + 1e-4;
  const double y_error = unit_roundoff(problem.y.value_or(problem.query));
  int64_t wrong_values = 0;
  int64_t wrong_log_sums = 0;
  int64_t row = 0;
  for (size_t s = 0; s < problem.sequences.size(); ++s) {
    const auto [queries, length] = problem.sequences[s];
    for (int64_t i = 0; i < queries * query_heads; ++i, ++row) {
      const Row own = reference(s, length - queries + i / query_heads, row);
      for (int64_t d = 0; d < y.columns; ++d) {
        const double bound = (weight_error + y_error) * own.magnitudes[d] +
                             (own.magnitudes[d] > 0 ? 0x1p-24 * problem.value_magnitude : 0);
        wrong_values += std::abs(y(row, d) - own.values[d]) <= bound ? 0 : 1;
      }
      const double found = log_sums.values[row];
      wrong_log_sums += found == own.log_sum || std::abs(found - own.log_sum) <= 1e-4 + 1e-5 * std::abs(found) ? 0 : 1;
    }
  }
  const auto is_written = [](double value) { return !std::isnan(value); };
  const int64_t written_for_no_sequence =
      std::count_if(y.values.begin() + row * y.columns, y.values.end(), is_written) +
      std::count_if(log_sums.values.begin() + row, log_sums.values.end(), is_written);
  CHECK(wrong_values == 0);
  CHECK(wrong_log_sums == 0);
  CHECK(written_for_no_sequence == 0);
  workspace_->check_guards();
  for (const Strided& cache : caches_) cache.buffer.check();
}

void check_attention(const AttentionProblem& problem) {
  const AttentionCase own(problem);
  own.enqueue();
  own.check();
  CHECK(own.skipped() == 0);
}

void for_each_mix(AttentionProblem problem, const std::function<void(const AttentionProblem&)>& check) {
  for (const std::vector<Sequence>& sequences : {std::vector<Sequence>{{1, 70}, {0, 3}, {2, 200}, {1, 129}, {1, 16}},
                                                 {{70, 150}},
                                                 {{150, 150}, {1, 300}, {37, 290}, {3, 5}}}) {
    problem.sequences = sequences;
    check(problem);
  }
}

}  // namespace test
