// A list of planned operations, which is enqueued as a whole.
#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <tilewright/tilewright.hpp>
#include <vector>

namespace batching {

class Operations {
 public:
  explicit Operations(const tw_context* context) : context_(context), device_(tilewright::info(context).device) {}

  // Memory on the device, and views of any such memory. Both live as long as this list.
  void* zeros(int64_t bytes) {
    void* memory = memories_.emplace_back(tilewright::allocate(context_, bytes)).get();
    const uint8_t zero = 0;
    tilewright::call(tw_memory_fill, context_, memory, &zero, sizeof zero, bytes, nullptr);
    tilewright::call(tw_stream_synchronize, context_, nullptr);
    return memory;
  }
  const tw_tensor* view(const void* data, tw_dtype type, std::vector<int64_t> shape,
                        std::vector<int64_t> strides = {}) {
    return tensors_.emplace_back(data, device_, type, std::move(shape), std::move(strides)).get();
  }

  // Takes an operation's tw_*_plan and tw_*_run. The structs need no sizes.
  template <typename Plan, typename Run, typename Attrs, typename Tensors>
  void add(Plan make, Run run, const Attrs& attrs, Tensors tensors) {
    tensors = tilewright::sized(tensors);
    const tw_plan* plan =
        plans_.emplace_back(tilewright::plan(make, context_, tilewright::sized(attrs), tensors)).get();
    runs_.emplace_back(
        [run, plan, tensors](const tw_launch& launch) { tilewright::call(run, plan, &tensors, &launch); });
    workspace_size_ = std::max(workspace_size_, tilewright::info(plan).workspace_size);
  }

  // The operations run in order, so one workspace serves them all.
  [[nodiscard]] tilewright::Memory allocate_workspace() const {
    return tilewright::allocate(context_, workspace_size_);
  }

  // `flags` are TW_LAUNCH_*.
  void enqueue(void* stream, const tilewright::Memory& workspace, uint32_t flags = 0) const {
    const auto launch = tilewright::sized<tw_launch>(
        {.flags = flags, .stream = stream, .workspace = workspace.get(), .workspace_size = workspace_size_});
    for (const auto& run : runs_) run(launch);
  }

 private:
  const tw_context* context_;
  tw_device device_;
  std::vector<tilewright::Memory> memories_;
  std::deque<tilewright::Tensor> tensors_;  // A deque never moves them.
  std::vector<tilewright::Plan> plans_;
  std::vector<std::function<void(const tw_launch&)>> runs_;
  uint64_t workspace_size_ = 0;
};

}  // namespace batching
