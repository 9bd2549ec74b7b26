// One run of a sample on one device. It owns the operands, whose random values are the same in every trial.
#pragma once

#include <functional>
#include <memory>
#include <random>
#include <span>
#include <string>
#include <tilewright/tilewright.hpp>

namespace tw::cli {

using Shape = std::vector<int64_t>;

// What a run left in one tensor. Values that are not floats of 16 bits or more are read as integers.
struct Output {
  std::vector<double> values;
  int64_t columns = 1;
  double limit = 0;  // Of `difference`.
};

// The largest |value - reference| / (|reference| + the RMS of its row or, if that is larger, of the whole reference).
// It is infinite if a value is not finite, or if the reference is all zeros and so shows nothing.
double difference(const Output& output, const Output& reference);

class Trial {
 public:
  // A replayed trial runs from a graph, with overlapped launch.
  Trial(const tw_context* context, bool replayed);

  // Tensors in the device's memory, which live as long as the trial.
  const tw_tensor* raw(tw_dtype type, Shape shape, std::span<const uint8_t> bytes);
  const tw_tensor* generated(tw_dtype type, Shape shape, const std::function<double(int64_t index)>& value);
  const tw_tensor* normal(tw_dtype type, Shape shape, double deviation = 1);
  // Integers stay below `high`.
  const tw_tensor* uniform(tw_dtype type, Shape shape, double low, double high);
  const tw_tensor* list(tw_dtype type, const std::vector<double>& values);
  // 0, step, 2 x step and so on, modulo the number of elements: a permutation, if the two have no common factor.
  const tw_tensor* scattered(Shape shape, int64_t step);
  const tw_tensor* transposed(const tw_tensor* matrix);

  // These two are compared afterwards. An output starts as NaN, or as -1.
  const tw_tensor* output(tw_dtype type, Shape shape);
  const tw_tensor* updated(const tw_tensor* tensor);
  // Multiplies the limit, which otherwise follows from the coarsest float type of the outputs. 0 asks for equality.
  void scale_limit(double factor) { factor_ = factor; }

  template <typename T, typename Deleter>
  T* keep(std::unique_ptr<T, Deleter> object) {
    return static_cast<T*>(kept_.emplace_back(std::move(object)).get());
  }
  [[nodiscard]] const tw_context* context() const { return context_; }
  [[nodiscard]] std::mt19937& random() { return random_; }

  void run(const tw_plan* plan, const std::function<void(const tw_launch*)>& enqueue);
  // The one that ran, taking the first tensor's first extent for M.
  [[nodiscard]] const std::string& kernel() const { return kernel_; }
  [[nodiscard]] std::vector<Output> outputs() const;

 private:
  void* poisoned(uint64_t size);
  const tw_tensor* view(const void* data, tw_dtype type, Shape shape, Shape strides = {});
  void copy(void* to, const void* from, uint64_t size) const;

  const tw_context* context_;
  bool replayed_;
  tilewright::Stream stream_;
  std::mt19937 random_{1};  // NOLINT(bugprone-random-generator-seed): a report must be repeatable.
  std::vector<std::shared_ptr<void>> kept_;
  std::vector<const tw_tensor*> compared_;
  int64_t rows_ = 0;
  double factor_ = 1;
  std::string kernel_;
};

}  // namespace tw::cli
