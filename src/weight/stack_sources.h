// From a stack's attrs to plain sources for each expert, however the checkpoint lays gate, up and the experts out.
#pragma once

#include <deque>
#include <vector>

#include "core/tensor.h"
#include "weight/shard.h"

namespace tw {

struct ExpertSource {
  tw_weight_source source;
  std::string name;  // For messages, such as "up_sources[3]".
};

// It reads no tensor's data.
class StackSources {
 public:
  explicit StackSources(const tw_stack_attrs& attrs);

  // The rows of an expert: its gate and then its up projection, or one source.
  [[nodiscard]] const std::vector<ExpertSource>& of(int64_t expert) const { return experts_[expert]; }
  [[nodiscard]] int64_t rows() const { return of(0).front().source.n_count * std::ssize(of(0)); }
  // Whether an expert's one source has gate and up in alternate rows already, as packing wants them.
  [[nodiscard]] bool alternates() const { return gated_ && of(0).size() == 1; }

 private:
  // A tensor of our own making.
  struct View {
    Tensor extents;
    tw_tensor tensor;
  };

  ExpertSource read(const tw_weight_source* const* list, const char* list_name, int64_t expert);
  const tw_tensor* slice(const tw_tensor* given, const SourceField& field, int64_t expert);
  const tw_tensor* keep(const tw_tensor& whole, const Tensor& extents, int64_t first_element);
  std::vector<ExpertSource> split(ExpertSource fused);

  tw_stack_attrs attrs_;
  bool gated_;
  bool fused_;  // Gate and up come from one source.
  std::deque<View> views_;
  std::vector<std::vector<ExpertSource>> experts_;
};

}  // namespace tw
