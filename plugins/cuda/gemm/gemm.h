// One family's kernels for one plan.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "cuda/runtime/device.h"

namespace tw::gpu {

// Some rows of x, where a kernel can read them.
struct Activations {
  Matrix matrix;
  int first_token;
  int rows;
  int columns;
  int lead;                            // Packed column c multiplies column c - lead.
  const float* row_factors = nullptr;  // By which the rows were divided, if they were.
};

// All calls are made inside the device's context.
class Gemm : public Interface {
 public:
  [[nodiscard]] virtual int32_t family() const = 0;
  // The type in which its kernels read x.
  [[nodiscard]] virtual FloatType x_type() const = 0;
  // Whether its kernels wait for their predecessor themselves.
  [[nodiscard]] virtual bool can_overlap() const = 0;
  // Given an x of that type, in the weight's order of columns.
  [[nodiscard]] virtual bool reads_in_place(const Activations& x) const = 0;
  // The best first.
  [[nodiscard]] virtual std::vector<std::string> kernel_names(int m) const = 0;
  virtual void multiply(const LinearCall& call, const Activations& x, bool overlap) const = 0;
};

// Whether the epilogue adds a bias per column at most, and y has this 16-bit type and can be stored in words.
inline bool is_plain(const Epilogue& e, FloatType type) {
  const auto is_constant = [](const Scalar<float>& s, float value) { return s.address == nullptr && s.value == value; };
  return e.y.type == type && e.y.vectorizable && e.columns % 2 == 0 && e.bias.row_stride == 0 && e.head_size == 1 &&
         !e.gated && e.activation == TW_ACTIVATION_NONE && !e.has_dropout && e.mask.data == nullptr &&
         e.residual.data == nullptr && is_constant(e.alpha, 1) && is_constant(e.beta, 0);
}

template <typename Entry>
auto tiles_of(std::span<const Entry> entries) {
  std::vector<decltype(Entry::tile)> tiles;
  for (const Entry& entry : entries) tiles.push_back(entry.tile);
  return tiles;
}

// The plan that stages x where `gemm` cannot read it in place.
std::unique_ptr<LinearPlan> make_linear_plan(const GpuDevice& device, const LinearSpec& spec,
                                             std::unique_ptr<Gemm> gemm);

}  // namespace tw::gpu
