// A weight on the device, packed or dense, and its values.
#pragma once

#include <cmath>
#include <optional>

#include "support/epilogue_case.h"
#include "support/quantized.h"
#include "support/sparse.h"

namespace test {

struct DenseSpec {
  int64_t n = 0;
  int64_t k = 0;
  Type type = Type::kF16;
  std::optional<int64_t> batches;
  Placement at;
  double gain = 1;  // About the size of an output over that of an input.
};

struct Layer {
  Layer(tilewright::Weight imported, Dense exact)
      : weight(std::move(imported)), values(std::move(exact)), n(values.rows) {}
  explicit Layer(const Quantized& q, uint32_t flags = 0)
      : Layer(import(Checkpoint(q, TW_FORMAT_CODES), flags), q.weights()) {
    base = std::make_unique<Quantized>(q);
  }
  explicit Layer(const QuantizedSpec& spec) : Layer(Quantized(spec)) {}

  void correct(const Sparse& sparse) {
    ortho = tilewright::create_ortho(weight.get(), CsrTensors(sparse).attrs());
    correction = sparse.values;
  }

  tilewright::Weight weight;
  Dense values;  // Batches lie one above the other.
  int64_t n;
  std::unique_ptr<Array> dense;
  std::unique_ptr<Quantized> base;  // Mode a8's reference needs it, or else the next.
  Dense a8_values;
  tilewright::Ortho ortho;
  Dense correction;

 private:
  static tilewright::Weight import(const Checkpoint& checkpoint, uint32_t flags) {
    return concatenate({&checkpoint.source}, flags);
  }
};

inline Layer dense_layer(const DenseSpec& spec) {
  Layer layer({}, random_dense(spec.batches.value_or(1) * spec.n, spec.k, spec.type, spec.gain / std::sqrt(spec.k)));
  layer.n = spec.n;
  layer.dense = std::make_unique<Array>(dtype_of(spec.type), batched(spec.batches, {spec.n, spec.k}), spec.at);
  layer.dense->write(layer.values);
  return layer;
}

}  // namespace test
