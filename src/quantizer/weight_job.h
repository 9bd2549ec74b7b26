// The arguments of tw_quantize_weight, checked: nothing can fail after this.
#pragma once

#include "common/util/thread_pool.h"
#include "quantizer/group_fit.h"
#include "quantizer/host_matrix.h"

namespace tw {

class WeightJob {
 public:
  WeightJob(const Context& context, const tw_quantize_weight_args& args);

  // After smoothing.
  [[nodiscard]] std::vector<float> row(int64_t index) const;

  int64_t n;
  int64_t k;
  int64_t group_size;
  bool removes_outliers;
  FitOptions options;
  std::vector<float> importance;  // Of each column: above 0, and 1 at most.
  // An absent one has no elements.
  Tensor codes;
  Tensor scales;
  Tensor zeros;
  Tensor row_starts;
  Tensor columns;
  Tensor values;
  std::unique_ptr<ThreadPool> pool;

 private:
  void read_outputs(const tw_quantize_weight_args& args);
  Tensor read_smoothing(const tw_tensor* given);
  Tensor read_importance(const tw_tensor* given);
  void check_range() const;

  std::vector<float> smoothing_;
  std::unique_ptr<HostMatrix> matrix_;
};

}  // namespace tw
