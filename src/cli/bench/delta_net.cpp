// Times the gated delta rule, from a state to a state.
#include "bench/own_cases.h"

namespace tw::cli {
namespace {

constexpr int64_t kKeyHeads = 16;
constexpr int64_t kHeads = 32;
constexpr int64_t kSize = 128;
constexpr int64_t kState = kHeads * kSize * kSize;
// A token's query, key, value, a and b follow each other, as one projection gives them.
constexpr int64_t kKey = kKeyHeads * kSize;
constexpr int64_t kValue = 2 * kKey;
constexpr int64_t kA = kValue + kHeads * kSize;
constexpr int64_t kB = kA + kHeads;
constexpr int64_t kRow = kB + kHeads;
constexpr float kALog = -4;

class DeltaNet : Harness {
 public:
  DeltaNet(const Harness& harness, int64_t batch, int64_t length) : Harness(harness), batch_(batch), length_(length) {}

  Measurement measure() {
    std::vector<int32_t> starts;
    for (int64_t s = 0; s <= batch_; ++s) starts.push_back(static_cast<int32_t>(s * length_));
    const tilewright::Memory indices[] = {upload(slots_), upload(starts)};
    const tilewright::Memory a_log = upload(std::vector(kHeads, kALog));
    const auto on_device = [&](const void* data, tw_dtype dtype, std::vector<int64_t> shape) {
      return tilewright::Tensor(data, station_.device(), dtype, std::move(shape));
    };
    const auto tensors = [&](int copy, const auto& use) {
      const auto heads = [&](int64_t first, int64_t count) {
        return view(inputs_, copy * tokens_ * kRow + first, {tokens_, count, kSize}, {kRow, kSize, 1});
      };
      const auto gates = [&](int64_t first) {
        return view(inputs_, copy * tokens_ * kRow + first, {tokens_, kHeads}, {kRow, 1});
      };
      use(tw_delta_rule_tensors{
          .query = heads(0, kKeyHeads).get(),
          .key = heads(kKey, kKeyHeads).get(),
          .value = heads(kValue, kHeads).get(),
          .a = gates(kA).get(),
          .b = gates(kB).get(),
          .states = on_device(state(copy * batch_), tilewright::kFloat32, {batch_, kHeads, kSize, kSize}).get(),
          .slots = on_device(indices[0].get(), tilewright::kInt32, {batch_}).get(),
          .query_starts = on_device(indices[1].get(), tilewright::kInt32, {batch_ + 1}).get(),
          .y = view(y_, copy * tokens_ * kHeads * kSize, {tokens_, kHeads, kSize}).get(),
          .a_log = on_device(a_log.get(), tilewright::kFloat32, {kHeads}).get()});
    };
    reset_states(copies_);
    const int64_t moved = tokens_ * (kRow + kHeads * kSize) + 2 * batch_ * kState * 4 / kElementBytes;
    Measurement result = time(tw_delta_rule_plan, tw_delta_rule_run, tw_delta_rule_attrs{}, tensors, copies_, moved,
                              6 * static_cast<double>(tokens_ * kState));
    // The timed calls have moved the states on, so one more is checked.
    reset_states(1);
    tensors(0, [&](const tw_delta_rule_tensors& first) { run_once(tilewright::sized(first)); });
    for (const int64_t i : sample(tokens_ * kHeads * kSize, kChecked / 4))
      check(y_.data(), i, expected(i / kSize / kHeads, i / kSize % kHeads, i % kSize), 2e-3);
    return result;
  }

 private:
  [[nodiscard]] float* state(int64_t slot) const { return static_cast<float*>(states_.get()) + slot * kState; }

  void reset_states(int copies) const {
    station_.copy(state(0), initial_.data(), kState * sizeof(float));
    for (int64_t slot = 1; slot < copies * batch_; ++slot) station_.copy(state(slot), state(0), kState * sizeof(float));
  }

  void run_once(const tw_delta_rule_tensors& tensors) const {
    using tilewright::sized;
    const tilewright::Plan plan =
        tilewright::plan(tw_delta_rule_plan, station_.context(), sized<tw_delta_rule_attrs>(), tensors);
    const uint64_t size = tilewright::info(plan.get()).workspace_size;
    const tilewright::Memory scratch = tilewright::allocate(station_.context(), size);
    const auto once =
        sized<tw_launch>({.stream = station_.stream(), .workspace = scratch.get(), .workspace_size = size});
    tilewright::call(tw_delta_rule_run, plan.get(), &tensors, &once);
    tilewright::call(tw_stream_synchronize, station_.context(), station_.stream());
  }

  [[nodiscard]] std::vector<double> unit_vector(int64_t first) const {
    std::vector<double> vector(kSize);
    for (int64_t i = 0; i < kSize; ++i) vector[i] = inputs_.at(first + i);
    const double length = std::sqrt(std::inner_product(vector.begin(), vector.end(), vector.begin(), 1e-6));
    for (double& value : vector) value /= length;
    return vector;
  }

  // An output needs only one column of one state.
  [[nodiscard]] double expected(int64_t last, int64_t head, int64_t column) const {
    const int64_t key_offset = head / (kHeads / kKeyHeads) * kSize;
    std::vector<double> own(kSize);
    for (int64_t i = 0; i < kSize; ++i) own[i] = initial_[(head * kSize + i) * kSize + column];
    const auto dot = [&](const std::vector<double>& other) {
      return std::inner_product(own.begin(), own.end(), other.begin(), 0.0);
    };
    for (int64_t row = last / length_ * length_ * kRow; row <= last * kRow; row += kRow) {
      const std::vector<double> k = unit_vector(row + kKey + key_offset);
      const double alpha = std::exp(-std::exp(kALog) * std::log1p(std::exp(inputs_.at(row + kA + head))));
      const double error = inputs_.at(row + kValue + head * kSize + column) - alpha * dot(k);
      const double update = error / (1 + std::exp(-inputs_.at(row + kB + head)));
      for (int64_t i = 0; i < kSize; ++i) own[i] = alpha * own[i] + k[i] * update;
    }
    return dot(unit_vector(last * kRow + key_offset)) / std::sqrt(kSize);
  }

  int64_t batch_;
  int64_t length_;
  int64_t tokens_ = batch_ * length_;
  int copies_ = station_.copies(std::max(batch_ * kState * 4, tokens_ * kRow * kElementBytes));
  std::vector<int32_t> slots_ = shuffled<int32_t>(batch_);
  std::vector<float> initial_ = normal_floats(kState);
  RandomArray inputs_ = random(copies_ * tokens_ * kRow);
  RandomArray y_ = random(copies_ * tokens_ * kHeads * kSize);
  tilewright::Memory states_ = tilewright::allocate(station_.context(), copies_ * batch_ * kState * sizeof(float));
};

}  // namespace

Measurement time_delta_net(const Harness& harness, int64_t batch, int64_t tokens) {
  return DeltaNet(harness, batch, tokens).measure();
}

}  // namespace tw::cli
