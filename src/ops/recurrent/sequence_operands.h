// The tensors that the layers with a state have in common: the pool, and the batch's indices.
#pragma once

#include "common/ops/sequences.h"
#include "core/operation.h"

namespace tw {

struct SequenceOperands {
  template <typename Tensors>
  SequenceOperands(const Tensors& t, tw_device device)
      : states(read_tensor(t.states, "states")),
        slots(read_tensor(t.slots, "slots")),
        starts(read_tensor(t.query_starts, "query_starts")),
        lengths(read_optional_tensor(t.seq_lens, "seq_lens")),
        skipped(read_optional_tensor(t.skipped, "skipped")) {
    expect_flags(t.flags, 0, "tensors.flags");
    static_cast<void>(slots.indices());
    if (slots.ndim != 1) invalid("slots has shape ", slots.shape_text(), "; expected [S]");
    expect_size(slots.elements, 0, kMaxM, "S of slots");
    for_each_operand({starts, lengths}, [](const Tensor& indices) {
      if (!indices.is(TW_TYPE_INT, 32)) indices.refuse_type("int32");
    });
    starts.expect_shape({slots.elements + 1}, "[S + 1]");
    if (lengths) lengths->expect_shape({slots.elements}, "[S]");
    if (skipped) static_cast<void>(skipped->counter());
    states.expect_distinct_elements();
    expect_on_device({states, slots, starts, lengths, skipped}, device);
  }

  void check_addresses(const Tensor& y, const Tensor& workspace, OperandList inputs) const {
    for (const OperandList read : {inputs, OperandList{slots, starts, lengths}})
      expect_addresses({y, states, skipped, workspace}, read);
  }

  [[nodiscard]] Sequences sequences(int64_t tokens) const {
    return {.starts = starts.indices(),
            .slots = slots.indices(),
            .lengths = lengths ? lengths->indices() : Indices{},
            .count = static_cast<int32_t>(slots.elements),
            .tokens = static_cast<int32_t>(tokens),
            .pool_slots = states.shape[0],
            .skipped = skipped ? skipped->counter() : Counter{}};
  }

  [[nodiscard]] StatePool pool() const {
    StatePool pool{states.matrix(), states.strides[0] * states.element_size()};
    pool.first.batch_bytes = states.ndim > 3 ? states.strides[1] * states.element_size() : 0;
    pool.first.vectorizable = pool.first.vectorizable && pool.first.batch_bytes % 16 == 0;
    return pool;
  }

  Tensor states;
  Tensor slots;
  Tensor starts;
  std::optional<Tensor> lengths;
  std::optional<Tensor> skipped;
};

}  // namespace tw
