// The layer of experts on a GPU. A pass has four launches: it sorts the routes with their rows of x, runs both grouped
// products, and adds up each token's results. An x or h that a product cannot read as it is takes one more, to stage
// it. A single token takes no sort, unless it needs staging.
#include <algorithm>

#include "cuda/ops/moe/kernels.h"
#include "cuda/ops/moe/product.h"
#include "cuda/runtime/planners.h"

namespace tw::gpu {
namespace {

// The layer's kernels have names such as "first+second".
GroupedProduct make_product(const GpuDevice& device, ExpertOptions options, const WeightLayout& weight,
                            bool is_second) {
  if (options.kernel == nullptr) return {device, options, weight};
  const std::string both = options.kernel;
  const std::string own = is_second ? both.substr(both.find('+') + 1) : both.substr(0, both.find('+'));
  options.kernel = own.c_str();
  return {device, options, weight};
}

class LayerPlan final : public PlanOf<MoeCall> {
 public:
  LayerPlan(const GpuDevice& device, const MoeSpec& spec)
      : device_(device),
        spec_(spec),
        processors_(device.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)),
        kernels_(device, {sort_kernel(), combine_kernel()}),
        up_(make_product(device, spec.options, spec.up, false)),
        down_(make_product(device, spec.options, spec.down, true)),
        inner_{nullptr, round_up(spec.down.k, kPanelColumns), 1, spec.inner_type(), true},
        results_{nullptr, round_up(spec.down.n, kPanelColumns), 1, spec.y_type, true} {
    const int64_t inner_bytes = inner_.row_stride * size_of(inner_.type);
    const int64_t result_bytes = results_.row_stride * size_of(results_.type);
    const int64_t row_bytes = std::max(up_.staged_row_bytes(), result_bytes) + inner_bytes + down_.staged_row_bytes();
    tokens_at_once_ = std::min(spec.options.max_m, rows_at_once(spec.options.experts, row_bytes) / spec.top_k);
    const int rows = tokens_at_once_ * spec.top_k;
    up_.reserve(workspace_, rows, result_bytes);  // The results take the place of the sorted x.
    down_.reserve(workspace_, rows);
    inner_offset_ = workspace_.take((rows + kSpareRows) * inner_bytes);
    places_offset_ = workspace_.take(rows * int64_t{sizeof(int32_t)});
    sorted_offset_ = workspace_.take(rows * int64_t{sizeof(SortedRow)});
  }

  [[nodiscard]] uint64_t workspace_size() const noexcept override { return workspace_.size(); }

  tw_status describe(int32_t m, int64_t rank, tw_kernel_info* info, tw_error* error) const noexcept override {
    return guarded(error, [&] { describe_kernels(up_.family(), kernel_names(m), rank, info); });
  }

  tw_status run(const MoeCall& call, tw_error* error) const noexcept override {
    return device_.enter(error, [&] {
      const int passes = ceil_div(call.tokens, tokens_at_once_);
      for_each_range(call.tokens, ceil_div(call.tokens, passes), [&](Range tokens) { run_pass(call, tokens); });
    });
  }

 private:
  [[nodiscard]] ExpertLoad load_of(int tokens) const {
    return expected_load(tokens, spec_.top_k, spec_.options.experts);
  }
  [[nodiscard]] bool overlaps() const { return device_.architecture().has(Feature::kDependentLaunch); }

  // The best pair, and then those that differ from it in one product.
  [[nodiscard]] std::vector<std::string> kernel_names(int tokens) const {
    const ExpertLoad load = load_of(std::min(tokens, tokens_at_once_));
    const std::vector<std::string> ups = up_.kernel_names(load);
    const std::vector<std::string> downs = down_.kernel_names(load);
    std::vector<std::string> names{text(ups.at(0), "+", downs.at(0))};
    for (size_t rank = 1; rank < std::max(ups.size(), downs.size()); ++rank) {
      if (rank < ups.size()) names.push_back(text(ups[rank], "+", downs[0]));
      if (rank < downs.size()) names.push_back(text(ups[0], "+", downs[rank]));
    }
    return names;
  }

  [[nodiscard]] Operand inner_of(const MoeCall& call, int rows) const {
    const WeightLayout& down = call.down.stack.layout;
    Operand h{.matrix = inner_, .rows = rows + kSpareRows, .columns = down.k, .lead = down.lead};
    h.matrix.data = part_of<uint8_t>(call.workspace, inner_offset_);
    return h;
  }

  void run_pass(const MoeCall& call, Range tokens) const {
    auto* sorted = part_of<SortedRow>(call.workspace, sorted_offset_);
    Pass pass{tokens.count * call.top_k, load_of(tokens.count), call.workspace, call.stream, sorted};
    const Stack& up = call.up.stack;
    const Stack& down = call.down.stack;
    const Operand x{.matrix = call.x, .rows = 1, .columns = up.layout.k, .lead = up.layout.lead};
    Operand h = inner_of(call, pass.rows);
    const bool stages_inner = !down_.reads_in_place(down, h);
    if (call.tokens == 1 && !stages_inner && up_.reads_in_place(up, x)) {
      pass.lone = {{call.ids.all.data, call.ids.choice_stride, call.ids.all.wide}, call.top_k, up.experts};
      up_.multiply_lone(call, x, h.matrix, pass);
    } else {
      sort_and_multiply(call, tokens.first, h.matrix, pass);
    }
    if (stages_inner) {
      down_.stage(down, h.matrix, true, pass);
      h = down_.staged(down, pass);
    }
    CombineParams combine{call, tokens.first, part_of<int32_t>(call.workspace, places_offset_), results_, pass.lone};
    combine.results.data = up_.staging_area(call.workspace);
    down_.multiply(call.down, h, combine.results, down_.list(down, pass), true, pass);
    kernels_.launch(combine_kernel(),
                    {.grid_x = tokens.count,
                     .grid_y = ceil_div(down.layout.n, kCombineThreads * kOctet),
                     .threads = kCombineThreads,
                     .overlap = overlaps(),
                     .stream = call.stream},
                    &combine);
  }

  // Through the first product.
  void sort_and_multiply(const MoeCall& call, int first_token, const Matrix& inner, const Pass& pass) const {
    const Stack& up = call.up.stack;
    const Operand x = up_.staged(up, pass);
    const bool copies = up_.takes_plain_copies(up, call.x);
    const SortParams sort{
        .ids = call.ids,
        .first_token = first_token,
        .routes = pass.rows,
        .routes_each = std::min(ceil_div(pass.rows, std::max(processors_ - SortParams::kLists, 1)), kMaxBlockThreads),
        .experts = up.experts,
        .top_k = call.top_k,
        .places = part_of<int32_t>(call.workspace, places_offset_),
        .sorted = part_of<SortedRow>(call.workspace, sorted_offset_),
        .lists = {up_.list(up, pass), down_.list(call.down.stack, pass)},
        .skipped = call.skipped,
        .x = call.x,
        .sorted_x = copies ? x.matrix : Matrix{},
        .x_octets = up.layout.k / kOctet,
        .sorted_octets = x.columns / kOctet};
    launch_sort(sort, call);
    if (!copies) up_.stage(up, call.x, false, pass);
    up_.multiply(call.up, x, inner, sort.lists[0], !copies, pass);
  }

  void launch_sort(const SortParams& sort, const MoeCall& call) const {
    constexpr int kFewestThreads = 256;  // They also copy the rows.
    kernels_.launch(sort_kernel(),
                    {.grid_x = SortParams::kLists + ceil_div(sort.routes, sort.routes_each),
                     .threads = threads_for(std::max({sort.experts, sort.routes, kFewestThreads})),
                     .overlap = overlaps() && (call.overlap || sort.first_token != 0),
                     .stream = call.stream},
                    &sort);
  }

  const GpuDevice& device_;
  MoeSpec spec_;
  int processors_;
  KernelSet kernels_;
  GroupedProduct up_;
  GroupedProduct down_;
  Matrix inner_;  // The header's h and z for each sorted route, without their addresses.
  Matrix results_;
  int tokens_at_once_ = 0;
  WorkspaceLayout workspace_;
  int64_t inner_offset_ = 0;
  int64_t places_offset_ = 0;
  int64_t sorted_offset_ = 0;
};

}  // namespace

std::unique_ptr<PlanOf<MoeCall>> make_plan(const MoeSpec& spec, const GpuDevice& device) {
  return std::make_unique<LayerPlan>(device, spec);
}

}  // namespace tw::gpu
