// Validates the rotary embedding's tensors.
#pragma once

#include "common/ops/rotary.h"
#include "core/operand_list.h"
#include "core/size_limits.h"
#include "core/structs.h"

namespace tw {

struct RotaryOperands {
  RotaryOperands(const tw_rotary_tensors& t, tw_device device, bool updates_key = true)
      : query(read_tensor(t.query, "query")),
        key(read_optional_tensor(t.key, "key")),
        positions(read_tensor(t.positions, "positions")),
        cosines(read_tensor(t.cosines, "cosines")),
        sines(read_tensor(t.sines, "sines")),
        skipped(read_optional_tensor(t.skipped, "skipped")),
        indices(positions.indices()),
        counter(skipped ? skipped->counter() : Counter{}) {
    expect_flags(t.flags, 0, "tensors.flags");
    for_each_operand({query, key, cosines, sines},
                     [](const Tensor& tensor) { static_cast<void>(tensor.float_type()); });
    if (positions.ndim != 1) invalid("positions has shape ", positions.shape_text(), "; expected [T]");
    expect_size(positions.elements, 0, kMaxM, "T of positions");
    if (cosines.ndim != 2 || cosines.shape[1] < 1)
      invalid("cosines has shape ", cosines.shape_text(), "; expected [P, R], with R at least 1");
    sines.expect_shape_of(cosines);
    for_each_operand({query, key}, [&](const Tensor& heads) { check_heads(heads); });
    query.expect_distinct_elements();
    if (key && updates_key) key->expect_distinct_elements();
    expect_on_device({query, key, positions, cosines, sines, skipped}, device);
  }

  void check_heads(const Tensor& heads) const {
    if (heads.ndim != 3 || heads.shape[0] != positions.elements || heads.shape[1] < 1 ||
        heads.shape[2] / 2 < cosines.shape[1]) {
      invalid(heads.name, " has shape ", heads.shape_text(), "; expected [T, heads, D], with T = ", positions.elements,
              ", one head at least, and D at least twice the ", cosines.shape[1], " columns of cosines");
    }
    if (heads.shape[1] > kMaxN / heads.shape[2])
      unsupported(heads.name, " has shape ", heads.shape_text(), "; the limit is 2^24 for heads x D");
  }

  [[nodiscard]] std::optional<RotaryCall> bind(bool interleaved) const {
    expect_addresses({query, key, skipped}, {positions, cosines, sines});
    if (positions.elements == 0) return std::nullopt;
    return RotaryCall{.query = query.by_heads(),
                      .key = key ? key->by_heads() : Matrix{},
                      .cosines = cosines.matrix(),
                      .sines = sines.matrix(),
                      .positions = indices,
                      .position_count = cosines.shape[0],
                      .skipped = counter,
                      .tokens = static_cast<int32_t>(positions.elements),
                      .query_heads = static_cast<int32_t>(query.shape[1]),
                      .key_heads = key ? static_cast<int32_t>(key->shape[1]) : 0,
                      .pairs = static_cast<int32_t>(cosines.shape[1]),
                      .interleaved = interleaved};
  }

  Tensor query;
  std::optional<Tensor> key;
  Tensor positions;
  Tensor cosines;
  Tensor sines;
  std::optional<Tensor> skipped;
  Indices indices;
  Counter counter;
};

}  // namespace tw
