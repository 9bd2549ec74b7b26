#include "support/experts.h"

#include <numeric>

#include "support/a8_model.h"

namespace test {
namespace {

Dense every_other_row(const Dense& whole, int64_t first) {
  Dense side_by_side = whole;
  side_by_side.rows /= 2;
  side_by_side.columns *= 2;
  return side_by_side.slice(0, side_by_side.rows, first * whole.columns, whole.columns);
}

}  // namespace

Experts::Experts(const StackSpec& spec) {
  const auto shard = [&](const Dense& whole, int64_t first_row = 0) {
    return whole.slice(first_row + spec.rows.begin, spec.rows.count != 0 ? spec.rows.count : spec.outputs,
                       spec.columns.begin, spec.columns.count != 0 ? spec.columns.count : spec.k);
  };
  for (int64_t expert = 0; expert < spec.experts; ++expert) {
    const bool is_fused = spec.form == Form::kHalved || spec.form == Form::kInterleaved;
    const Dense& first = add_source(spec, is_fused ? 2 * spec.outputs : spec.outputs, sources_);
    switch (spec.form) {
      case Form::kUngated: values.push_back(shard(first)); break;
      case Form::kApart:
        values.push_back(shard(first).above(shard(add_source(spec, spec.outputs, up_sources_))));
        break;
      case Form::kHalved: values.push_back(shard(first).above(shard(first, spec.outputs))); break;
      case Form::kInterleaved:
        values.push_back(shard(every_other_row(first, 0)).above(shard(every_other_row(first, 1))));
        break;
    }
  }
  if (spec.form != Form::kUngated) attrs.flags |= TW_STACK_GATED;
  if (spec.form == Form::kInterleaved) attrs.flags |= TW_STACK_INTERLEAVED;
  if (spec.one_source) {
    attrs.flags |= TW_STACK_ONE_SOURCE;
    join(sources_);
    if (!up_sources_.empty()) join(up_sources_);
  }
  import();
}

Experts::Experts(const std::vector<QuantizedSpec>& specs, bool gated) {
  for (const QuantizedSpec& spec : specs) {
    const Quantized q(spec);
    sources_.push_back(&checkpoints_.emplace_back(q, TW_FORMAT_CODES).source);
    values.push_back(q.weights());
    a8_values.push_back(a8_weights(q));
  }
  if (gated) attrs.flags = TW_STACK_GATED;
  import();
}

const Dense& Experts::add_source(const StackSpec& spec, int64_t rows, Sources& list) {
  // Experts differ in size, so that one with another's scales or bounds would show.
  Encoded& own =
      encoded_.emplace_back(spec.kind, rows, spec.k, [gain = random_real(0.7, 1.4)](int64_t) { return gain; });
  if (own.source.group_index != nullptr && &list == &up_sources_) {
    // It needs its gate's act-order. The `formats` and `gather` suites vouch for a single weight's values.
    own.source.group_index = sources_.back()->group_index;
    own.weights = dequantize(concatenate({&own.source}).get());
  }
  own.source.n_begin = spec.rows.begin;
  own.source.n_count = spec.rows.count;
  own.source.k_begin = spec.columns.begin;
  own.source.k_count = spec.columns.count;
  list.push_back(&own.source);
  return own.weights;
}

// NF4's table stays as it is, to serve every expert.
void Experts::join(Sources& list) {
  tw_weight_source& all = joined_.emplace_back(*list.front());
  using Source = tw_weight_source;
  for (const auto field : {&Source::codes, &Source::scales, &Source::zeros, &Source::offsets, &Source::group_index,
                           &Source::global_scale}) {
    if (all.*field == nullptr) continue;
    const tw_tensor& first = *(all.*field);
    REQUIRE(first.strides == nullptr);
    std::vector<int64_t> shape(first.shape, first.shape + first.ndim);
    const int64_t size = std::reduce(shape.begin(), shape.end(), int64_t{first.dtype.bits / 8}, std::multiplies());
    std::vector<uint8_t>& bytes = arrays_.emplace_back();
    for (const Source* source : list) {
      const auto* own = static_cast<const uint8_t*>((source->*field)->data);
      bytes.insert(bytes.end(), own, own + size);
    }
    shape.insert(shape.begin(), std::ssize(list));
    all.*field = tensors_.emplace_back(bytes.data(), tilewright::kCpu, first.dtype, shape).get();
  }
  list = {&all};
}

void Experts::import() {
  attrs.experts = count();
  attrs.sources = sources_.data();
  attrs.up_sources = up_sources_.empty() ? nullptr : up_sources_.data();
  attrs.stream = stream();
  stack = tilewright::create_stack(context(), attrs);
}

}  // namespace test
