// Times sampling with top-p. Normal logits are a hard case, since about half of the tokens stay.
#include "bench/own_cases.h"

namespace tw::cli {
namespace {

constexpr float kTemperature = 0.7F;
constexpr float kTopP = 0.9F;

class Sampling : Harness {
 public:
  Sampling(const Harness& harness, int64_t rows, int64_t vocabulary)
      : Harness(harness), rows_(rows), vocabulary_(vocabulary), logits_(normal_floats(rows * vocabulary)) {}

  Measurement measure() {
    using tilewright::Tensor;
    const auto bytes = static_cast<int64_t>(logits_.size() * sizeof(float));
    const int copies = station_.copies(bytes);
    std::vector<tilewright::Memory> inputs(copies);
    for (tilewright::Memory& input : inputs) input = upload(logits_);
    std::vector<int32_t> tokens(rows_, -1);
    const tilewright::Memory output = upload(tokens);
    // Settings are on the device, as an engine has them.
    const tilewright::Memory settings[] = {upload(std::vector(rows_, kTemperature)), upload(std::vector(rows_, kTopP)),
                                           upload(seeds_)};
    const auto by_rows = [&](const tilewright::Memory& memory, tw_dtype dtype) {
      return Tensor(memory.get(), station_.device(), dtype, {rows_});
    };
    const auto tensors = [&](int copy, const auto& use) {
      use(tw_sample_tensors{
          .logits = Tensor(inputs[copy].get(), station_.device(), tilewright::kFloat32, {rows_, vocabulary_}).get(),
          .tokens = by_rows(output, tilewright::kInt32).get(),
          .temperature = by_rows(settings[0], tilewright::kFloat32).get(),
          .top_p = by_rows(settings[1], tilewright::kFloat32).get(),
          .seed = by_rows(settings[2], tilewright::kInt32).get()});
    };
    Measurement result = time(tw_sample_plan, tw_sample_run, tw_sample_attrs{}, tensors, copies, bytes / kElementBytes);
    station_.copy(tokens.data(), output.get(), tokens.size() * sizeof(int32_t));
    for (const int64_t row : sample(rows_, 4)) {
      // FP32 may put the nucleus's edge a token either way.
      if (tokens[row] != expected(row, kTopP - 1e-5) && tokens[row] != expected(row, kTopP + 1e-5))
        throw std::runtime_error(
            text("sample is wrong: row ", row, " gives ", tokens[row], ", not ", expected(row, kTopP)));
    }
    return result;
  }

 private:
  [[nodiscard]] int64_t expected(int64_t row, double top_p) const {
    const auto weight = [&](int64_t token) {
      return std::exp(double{logits_[row * vocabulary_ + token]} / kTemperature);
    };
    std::vector<int64_t> order(vocabulary_);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, std::greater(), [&](int64_t token) { return logits_[row * vocabulary_ + token]; });
    double left = top_p * std::transform_reduce(order.begin(), order.end(), 0.0, std::plus(), weight);
    std::pair<double, int64_t> winner{INFINITY, -1};
    for (const int64_t token : order) {
      if (left <= 0) break;
      left -= weight(token);
      const double uniform = (random_block(seeds_[row], 0, token / 4)[token % 4] + 0.5) / 0x1p32;
      winner = std::min(winner, {-std::log1p(-uniform) / weight(token), token});
    }
    return winner.second;
  }

  int64_t rows_;
  int64_t vocabulary_;
  std::vector<float> logits_;
  std::vector<int32_t> seeds_ = shuffled<int32_t>(rows_);
};

}  // namespace

Measurement time_sample(const Harness& harness, int64_t rows, int64_t vocabulary) {
  return Sampling(harness, rows, vocabulary).measure();
}

}  // namespace tw::cli
