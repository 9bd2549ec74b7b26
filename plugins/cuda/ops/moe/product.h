// One grouped product of a plan: its kernels, and its parts of the workspace.
#pragma once

#include <utility>

#include "cuda/gemm/shared/grouped_gemm.h"
#include "cuda/ops/linear/stager.h"

namespace tw::gpu {

// A tile is wider than its tokens, and TMA is slow to make up rows past the end. So sorted rows have spare ones after.
inline constexpr int kSpareRows = 64;

// Hands out a workspace's parts, by their offsets.
class WorkspaceLayout {
 public:
  int64_t take(int64_t bytes) { return std::exchange(size_, round_up<int64_t>(size_ + bytes, kWorkspaceAlignment)); }
  [[nodiscard]] int64_t size() const { return size_; }

 private:
  int64_t size_ = 0;
};

template <typename T>
T* part_of(void* workspace, int64_t offset) {
  return reinterpret_cast<T*>(static_cast<uint8_t*>(workspace) + offset);
}

// The most sorted rows of a pass, if each takes so many bytes of workspace. Larger runs take several passes.
int rows_at_once(int experts, int64_t row_bytes);

// If each of the tokens picks `top_k` experts at random.
ExpertLoad expected_load(int tokens, int top_k, int experts);

// What both products of one pass have in common.
struct Pass {
  int rows;
  ExpertLoad load;
  void* workspace;
  void* stream;
  const SortedRow* sorted;
  LoneToken lone{};
};

// All calls are made inside the device's context. Its launches overlap where the architecture can.
class GroupedProduct {
 public:
  GroupedProduct(const GpuDevice& device, const ExpertOptions& options, const WeightLayout& planned);

  [[nodiscard]] int64_t staged_row_bytes() const { return int64_t{planned_.planned_k()} * size_of(area_.type); }
  // For passes of up to `rows`. Once the product has run, its staging area may hold `other_row_bytes` for each row.
  void reserve(WorkspaceLayout& workspace, int rows, int64_t other_row_bytes = 0);
  [[nodiscard]] void* staging_area(void* workspace) const { return part_of<uint8_t>(workspace, area_.offset); }

  [[nodiscard]] int32_t family() const { return gemm_->family(); }
  [[nodiscard]] std::vector<std::string> kernel_names(ExpertLoad load) const {
    return gemm_->kernel_names(planned_, load);
  }
  [[nodiscard]] TileList list(const Stack& stack, const Pass& pass) const;

  // For an x that is sorted already.
  [[nodiscard]] bool reads_in_place(const Stack& stack, const Operand& x) const;
  // Whether staging would leave the bytes of x's rows as they are.
  [[nodiscard]] bool takes_plain_copies(const Stack& stack, const Matrix& x) const;
  // Where the staged rows lie.
  [[nodiscard]] Operand staged(const Stack& stack, const Pass& pass) const;
  // With `in_order`, the source's rows are sorted already.
  void stage(const Stack& stack, const Matrix& from, bool in_order, const Pass& pass) const;
  void multiply(const ExpertProduct& product, const Operand& x, const Matrix& y, const TileList& list,
                bool list_is_ready, const Pass& pass) const;
  // A single token's first product, as the first launch of its run.
  void multiply_lone(const MoeCall& call, const Operand& x, const Matrix& y, const Pass& pass) const;

 private:
  [[nodiscard]] bool keeps_values(const Stack& stack, const Matrix& x) const;

  WeightLayout planned_;
  int experts_;
  bool overlaps_;
  std::unique_ptr<GroupedGemm> gemm_;
  Stager stager_;
  StagingArea area_;
  int64_t list_offset_ = 0;
};

}  // namespace tw::gpu
