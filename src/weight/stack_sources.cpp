#include "weight/stack_sources.h"

#include <algorithm>

#include "common/ops/route.h"
#include "core/size_limits.h"

namespace tw {

StackSources::StackSources(const tw_stack_attrs& attrs)
    : attrs_(attrs), gated_((attrs.flags & TW_STACK_GATED) != 0), fused_(gated_ && attrs.up_sources == nullptr) {
  expect_flags(attrs.flags, TW_STACK_GATED | TW_STACK_INTERLEAVED | TW_STACK_ONE_SOURCE, "attrs.flags");
  expect_size(attrs.experts, 1, kMaxExperts, "attrs.experts");
  required(attrs.sources, "attrs.sources");
  if (attrs.up_sources != nullptr && !gated_) invalid("attrs.up_sources is set, but attrs.flags lacks TW_STACK_GATED");
  if ((attrs.flags & TW_STACK_INTERLEAVED) != 0 && !fused_)
    invalid("attrs.flags has TW_STACK_INTERLEAVED, which needs TW_STACK_GATED and no attrs.up_sources");

  for (int64_t expert = 0; expert < attrs.experts; ++expert) {
    std::vector own{read(attrs.sources, "sources", expert)};
    if (attrs.up_sources != nullptr) own.push_back(read(attrs.up_sources, "up_sources", expert));
    const int64_t rows = own.front().source.n_count * (gated_ ? 2 : 1);
    const int64_t columns = own.front().source.k_count;
    expect_size(rows, 1, kMaxN, "an expert's N");
    expect_size(attrs.experts * rows * columns, 1, kMaxElements, "E x N x K");
    if (fused_) own = split(own.front());
    experts_.push_back(own);
    // Dense and packed sources split differently, so the rows are counted for a whole expert.
    for (const auto& [source, name] : own) {
      const ExpertSource& first = of(0).front();
      if (source.n_count * std::ssize(own) != this->rows() || source.k_count != first.source.k_count) {
        invalid(name, ": its shard has shape [", source.n_count, ", ", source.k_count, "], but that of ", first.name,
                " has [", first.source.n_count, ", ", first.source.k_count, "]");
      }
    }
  }
}

// The rows of a fused source's shard still count within the gate.
ExpertSource StackSources::read(const tw_weight_source* const* list, const char* list_name, int64_t expert) {
  const bool holds_all = (attrs_.flags & TW_STACK_ONE_SOURCE) != 0;
  ExpertSource own{{}, holds_all ? text(list_name, "[0], expert ", expert) : text(list_name, "[", expert, "]")};
  naming(own.name, [&] {
    own.source = read_source(list[holds_all ? 0 : expert], fused_);
    if (!holds_all) return;
    for (const SourceField& field : kSourceFields)
      own.source.*field.member = slice(own.source.*field.member, field, expert);
  });
  return own;
}

const tw_tensor* StackSources::slice(const tw_tensor* given, const SourceField& field, int64_t expert) {
  if (given == nullptr) return nullptr;
  Tensor own = read_tensor(given, field.name);
  const bool has_experts = own.ndim > 0 && own.shape[0] == attrs_.experts;
  if ((field.is_table && own.ndim == 1) || (own.elements == 1 && !has_experts)) return given;
  if (!has_experts) {
    invalid(field.name, " has shape ", own.shape_text(),
            "; with TW_STACK_ONE_SOURCE its first extent is E = ", attrs_.experts);
  }
  const int64_t first = expert * own.strides[0];
  std::ranges::rotate(own.shape, own.shape.begin() + 1);
  std::ranges::rotate(own.strides, own.strides.begin() + 1);
  --own.ndim;
  return keep(*given, own, first);
}

const tw_tensor* StackSources::keep(const tw_tensor& whole, const Tensor& extents, int64_t first_element) {
  View& view = views_.emplace_back(View{extents, whole});
  view.tensor.data = extents.data == nullptr ? nullptr : extents.data + first_element * extents.element_size();
  view.tensor.byte_offset = 0;
  view.tensor.ndim = extents.ndim;
  view.tensor.shape = view.extents.shape.data();
  view.tensor.strides = view.extents.strides.data();
  return &view.tensor;
}

std::vector<ExpertSource> StackSources::split(ExpertSource fused) {
  tw_weight_source& source = fused.source;
  std::vector halves(2, fused);
  if ((attrs_.flags & TW_STACK_INTERLEAVED) == 0) {
    halves[1].source.n_begin += source.n / 2;
    return halves;
  }
  if (source.format != TW_FORMAT_DENSE) {
    source.n_begin *= 2;
    source.n_count *= 2;
    return {fused};
  }
  // A dense weight keeps its gate before its up projection, so each is a view of every other row.
  naming(fused.name, [&] {
    Tensor half = read_tensor(source.codes, "codes");
    half.expect_shape({source.n, source.k}, "[N, K]");
    const int64_t row = half.strides[0];
    half.shape[0] /= 2;
    half.strides[0] *= 2;
    for (int i = 0; i < 2; ++i) {
      halves[i].source.n /= 2;
      halves[i].source.codes = keep(*source.codes, half, i * row);
    }
  });
  return halves;
}

}  // namespace tw
