#include "bench/workload.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "bench/checks.h"
#include "text.h"

namespace tw::cli {
namespace {

using tilewright::sized;

constexpr int kCheckedRows = 4;
constexpr int kCheckedColumns = 16;
constexpr float kZero = 0;
constexpr float kCodeDeviation = 32;  // About what quantizing a normally distributed row to INT8 gives.

bool has_blocks(const Op& op) { return op.mode == Op::Mode::kFp8Blocks; }
bool is_fp8(const Op& op) { return op.mode == Op::Mode::kFp8 || has_blocks(op); }
bool has_scales(const Op& op) { return op.mode == Op::Mode::kA8 || is_fp8(op); }

Element x_type(const Op& op) {
  if (is_fp8(op)) return Element::kE4m3;
  return op.mode == Op::Mode::kA8 ? Element::kInt8 : op.type;
}

}  // namespace

double idle_seconds(int64_t m) {
  if (m <= 128) return 0.04;
  if (m <= 256) return 0.15;
  return m <= 1024 ? 0.4 : 0.7;
}

std::vector<std::string> kernel_names(const tw_plan* plan, int64_t m, int64_t count) {
  std::vector<std::string> names(std::min(count, tilewright::kernel_info(plan, m).candidates));
  for (int64_t rank = 0; rank < std::ssize(names); ++rank) names[rank] = tilewright::kernel_info(plan, m, rank).name;
  return names;
}

// A plan for one M, and what its runs need.
class Workload::LinearCase {
 public:
  LinearCase(const Workload& owner, int64_t m, const std::string& kernel)
      : owner_(owner),
        x_(owner.x_.data(), owner.station_.device(), dtype_of(x_type(owner.op_)), {m, owner.k_}),
        x_scales_(owner.device_scales_.get(), owner.station_.device(), tilewright::kFloat32,
                  has_blocks(owner.op_) ? std::vector{m, owner.scales_each()} : std::vector{m}),
        y_(tensor(owner.y_.get(), {m, owner.n_})),
        bias_(tensor(owner.addends_ ? owner.addends_->data() : nullptr, {owner.n_})),
        residual_(tensor(bias_.get()->data, {m, owner.n_})),
        rng_(kRng, tilewright::kCpu, tilewright::kInt64, {2}) {
    for (int copy = 0; owner.op_.dense && copy < owner.copies_; ++copy)
      dense_.push_back(tensor(owner.dense_copy(copy), {owner.n_, owner.k_}));
    const auto epilogue =
        sized<tw_epilogue_attrs>({.activation = TW_ACTIVATION_GELU_TANH, .dropout = owner.op_.dropout});
    const auto attrs = sized<tw_linear_attrs>(
        {.compute = owner.op_.mode == Op::Mode::kA8FromFloats ? TW_COMPUTE_A8 : TW_COMPUTE_DEFAULT,
         .family = owner.op_.family,
         .epilogue = owner.op_.fused ? &epilogue : nullptr,
         .kernel = kernel.empty() ? nullptr : kernel.c_str()});
    plan_ = tilewright::plan(tw_linear_plan, owner.station_.context(owner.op_.plugin), attrs, tensors(0));
    workspace_ = tilewright::allocate(owner.station_.context(), tilewright::info(plan()).workspace_size);
  }

  [[nodiscard]] const tw_plan* plan() const { return plan_.get(); }

  void run(int copy) const {
    const tw_linear_tensors operands = tensors(copy);
    const auto launch = sized<tw_launch>({.flags = owner_.op_.overlap ? uint32_t{TW_LAUNCH_OVERLAP} : 0,
                                          .stream = owner_.station_.stream(),
                                          .workspace = workspace_.get(),
                                          .workspace_size = tilewright::info(plan()).workspace_size});
    tilewright::call(tw_linear_run, plan(), &operands, &launch);
  }

 private:
  [[nodiscard]] tilewright::Tensor tensor(const void* data, std::vector<int64_t> shape) const {
    return {data, owner_.station_.device(), dtype_of(owner_.op_.type), std::move(shape)};
  }

  [[nodiscard]] tw_linear_tensors tensors(int copy) const {
    const bool fused = owner_.op_.fused;
    return sized<tw_linear_tensors>({.x = x_.get(),
                                     .weight = dense_.empty() ? owner_.weights_[copy].get() : nullptr,
                                     .dense_weight = dense_.empty() ? nullptr : dense_[copy].get(),
                                     .y = y_.get(),
                                     .bias = fused ? bias_.get() : nullptr,
                                     .residual = fused ? residual_.get() : nullptr,
                                     .rng = rng_.get(),
                                     .ortho = owner_.streams_.empty() ? nullptr : owner_.streams_[copy].get(),
                                     .ortho_alpha = owner_.op_.ortho == Op::Ortho::kOff ? zero_.get() : nullptr,
                                     .x_scales = owner_.device_scales_ ? x_scales_.get() : nullptr});
  }

  const Workload& owner_;
  tilewright::Tensor x_;
  tilewright::Tensor x_scales_;
  tilewright::Tensor y_;
  tilewright::Tensor bias_;
  tilewright::Tensor residual_;
  tilewright::Tensor rng_;
  tilewright::Tensor zero_{&kZero, tilewright::kCpu, tilewright::kFloat32, {1}};
  std::vector<tilewright::Tensor> dense_;
  tilewright::Plan plan_;
  tilewright::Memory workspace_;
};

Workload::Workload(Station& station, const Op& op, const LayerShape& layer, double idle)
    : station_(station),
      op_(op),
      n_(layer.n),
      k_(layer.k),
      idle_(idle),
      x_(station, layer.rows.back() * k_, x_type(op), has_scales(op) ? kCodeDeviation : 1),
      y_(tilewright::allocate(station.context(), layer.rows.back() * n_ * sizeof(uint16_t))) {
  if (op.fused) addends_.emplace(station, layer.rows.back() * n_, op.type, 1);
  if (has_scales(op)) {
    std::mt19937 random(std::random_device{}());
    x_scales_.resize(layer.rows.back() * scales_each());
    for (float& scale : x_scales_) scale = std::uniform_real_distribution<float>(0.8F, 1.2F)(random) / kCodeDeviation;
    device_scales_ = tilewright::allocate(station.context(), x_scales_.size() * sizeof(float));
    station.copy(device_scales_.get(), x_scales_.data(), x_scales_.size() * sizeof(float));
  }
  if (op.dense) {
    dense_pitch_ = round_up(n_ * k_, 128);
    copies_ = station.copies(dense_pitch_ * sizeof(uint16_t));
    dense_.emplace(station, copies_ * dense_pitch_, op.type, 1 / std::sqrt(k_));
    return;
  }
  const auto import_copies = [&](const auto& matrix) {
    weights_.push_back(matrix.import(station));
    copies_ = station.copies(weight_bytes());
    while (std::ssize(weights_) < copies_) weights_.push_back(matrix.import(station));
  };
  if (op.format != 0) {
    import_copies(blocks_.emplace(op, n_, k_));
    return;
  }
  const RandomCheckpoint& checkpoint = checkpoint_.emplace(op, n_, k_);
  import_copies(checkpoint);
  if (op.ortho == Op::Ortho::kNone) return;
  const RandomOrtho& correction = correction_.emplace(checkpoint, n_, k_, op.ortho == Op::Ortho::kSkewed);
  for (const tilewright::Weight& weight : weights_) streams_.push_back(correction.import(weight.get()));
}

std::vector<std::string> Workload::candidates(int64_t m, int64_t count) const {
  return kernel_names(LinearCase(*this, m, "").plan(), m, count);
}

// The last call, whose output stays, is on the last copy.
double Workload::expected(int64_t row, int64_t column) const {
  const std::vector<float> of_blocks = blocks_ ? blocks_->row(station_, column) : std::vector<float>();
  double sum = 0;
  for (int64_t i = 0; i < k_; ++i) {
    const double block_scale = has_blocks(op_) ? x_scales_[row * scales_each() + i / kFp8Block] : 1;
    if (blocks_) sum += x_.at(row * k_ + i) * block_scale * of_blocks[i];
    if (dense_) sum += x_.at(row * k_ + i) * dense_->at((copies_ - 1) * dense_pitch_ + column * k_ + i);
    if (checkpoint_) sum += x_.at(row * k_ + i) * checkpoint_->at(column, i);
  }
  if (correction_ && op_.ortho != Op::Ortho::kOff) sum += correction_->dot(column, x_, row * k_);
  if (has_scales(op_) && !has_blocks(op_)) sum *= x_scales_[row];
  if (!addends_) return sum;
  const int64_t index = row * n_ + column;
  return activated(sum + addends_->at(column), op_.dropout, index) + addends_->at(index);
}

const Workload::Samples& Workload::samples(int64_t m) {
  Samples& found = samples_[m];
  if (!found.empty()) return found;
  for (const int64_t row : sample(m, kCheckedRows)) {
    for (const int64_t column : sample(n_, kCheckedColumns)) found[row][column] = expected(row, column);
  }
  return found;
}

int64_t Workload::scales_each() const { return has_blocks(op_) ? ceil_div(k_, kFp8Block) : 1; }

const void* Workload::dense_copy(int copy) const {
  return dense_ ? static_cast<const uint16_t*>(dense_->data()) + copy * dense_pitch_ : nullptr;
}

// Against the unrounded operands, so mode a8's includes its quantization.
double Workload::tolerance() const {
  if (op_.mode == Op::Mode::kA8 || op_.mode == Op::Mode::kA8FromFloats) return 0.08;
  return (op_.ortho == Op::Ortho::kSkewed ? 8 : 4) * (op_.type == Element::kF16 ? 1e-3 : 6e-3);
}

uint64_t Workload::weight_bytes() const {
  if (op_.dense) return n_ * k_ * sizeof(uint16_t);
  const bool corrects = !streams_.empty() && op_.ortho != Op::Ortho::kOff;
  return tilewright::info(weights_.front().get()).memory_size +
         (corrects ? tilewright::info(streams_.front().get()).memory_size : 0);
}

double Workload::time_and_check(int64_t m, const Call& call, std::optional<double> enough) {
  const Samples& rows = samples(m);
  const auto row_address = [&](int64_t row) { return static_cast<uint16_t*>(y_.get()) + row * n_; };
  std::vector<uint16_t> values(n_, 0xFFFF);
  for (const auto& [row, columns] : rows) station_.copy(row_address(row), values.data(), n_ * sizeof(uint16_t));

  const double microseconds = station_.time(call, copies_, idle_ * idle_seconds(m), enough);

  for (const auto& [row, columns] : rows) {
    station_.copy(values.data(), row_address(row), n_ * sizeof(uint16_t));
    for (const auto& [column, wanted] : columns) {
      const double got = decode(values[column], op_.type);
      if (std::abs(got - wanted) <= tolerance() * (std::abs(wanted) + 1)) continue;  // The outputs' RMS is about 1.
      throw std::runtime_error(
          text(op_.name, " ", m, "x", n_, "x", k_, " is wrong: y[", row, ", ", column, "] is ", got, ", not ", wanted));
    }
  }
  return microseconds;
}

Measurement Workload::measure(int64_t m, const std::string& kernel, std::optional<double> enough) {
  const uint64_t bytes = weight_bytes() + m * (k_ * size_of(x_type(op_)) + n_ * (op_.fused ? 2 : 1) * sizeof(uint16_t));
  // Tensor cores multiply bytes at twice the rate.
  const double operations = (op_.mode == Op::Mode::kA16 ? 2 : 1) * static_cast<double>(m * n_ * k_);
  const std::optional<double> floor = station_.floor(static_cast<double>(bytes), operations, op_.overlap);
  if (op_.kind == Op::Kind::kBaseline) {
    const auto baseline = station_.prepare_baseline({m, n_, k_, x_.data(), y_.get()});
    const Call call = [&](int copy) { baseline(dense_copy(copy)); };
    call(0);  // cuBLAS loads its kernel in the first call.
    return {time_and_check(m, call, enough), floor, ""};
  }
  const LinearCase linear(*this, m, kernel);
  const Call call = [&](int copy) { linear.run(copy); };
  return {time_and_check(m, call, enough), floor, tilewright::kernel_info(linear.plan(), m).name};
}

}  // namespace tw::cli
