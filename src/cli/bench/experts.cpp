#include "bench/experts.h"

#include <set>

namespace tw::cli {
namespace {

using tilewright::sized;

constexpr ExpertModel kModels[] = {{"qwen3_30b", 128, 8, 2048, 768},
                                   {"mixtral_8x7b", 8, 2, 4096, 14336},
                                   {"gpt_oss_20b", 32, 4, 2880, 2880, TW_FORMAT_MXFP4}};

// A token's experts are distinct. Under Zipf's law the chance of the nth falls as 1 / n.
std::vector<int32_t> draw_routes(const ExpertModel& model, int64_t tokens, bool zipf) {
  std::mt19937 random(std::random_device{}());
  const std::vector<int32_t> ranks = shuffled<int32_t>(model.experts);
  std::vector<double> chances(model.experts);
  std::ranges::transform(ranks, chances.begin(), [&](int32_t rank) { return zipf ? 1.0 / (rank + 1) : 1; });
  std::discrete_distribution<int32_t> draw(chances.begin(), chances.end());
  std::vector<int32_t> ids;
  while (std::ssize(ids) < tokens * model.top_k) {
    const int32_t id = draw(random);
    if (std::find(ids.end() - std::ssize(ids) % model.top_k, ids.end(), id) == ids.end()) ids.push_back(id);
  }
  return ids;
}

}  // namespace

std::span<const ExpertModel> expert_models(const Op& op) {
  return std::span(kModels).first(op.mode == Op::Mode::kA16 ? 3 : 2);
}

RandomStack::RandomStack(const Station& station, const Op& op, const ExpertModel& model, bool gated)
    : experts_(model.experts) {
  const int64_t n = gated ? model.width : model.hidden;
  const int64_t k = gated ? model.hidden : model.width;
  const int64_t all_rows = n + 2 * experts_ * kShift;
  const auto import = [&](const tw_weight_source& whole) {
    values_.resize(all_rows * k);
    const tilewright::Tensor values(values_.data(), tilewright::kCpu, tilewright::kFloat32, {all_rows, k});
    tilewright::call(tw_weight_dequantize, tilewright::create_weight(station.context(), whole).get(), nullptr,
                     values.get());
    std::vector sources(2 * experts_, whole);
    std::vector<const tw_weight_source*> list;
    for (tw_weight_source& source : sources) {
      source.n_begin = std::ssize(list) * kShift;
      source.n_count = n;
      list.push_back(&source);
    }
    const auto attrs = sized<tw_stack_attrs>({.flags = gated ? uint32_t{TW_STACK_GATED} : 0,
                                              .experts = experts_,
                                              .sources = list.data(),
                                              .up_sources = gated ? &list[experts_] : nullptr});
    do {
      copies_.push_back(tilewright::create_stack(station.context(), attrs));
    } while (std::ssize(copies_) < station.copies(experts_ * expert_bytes()));
  };
  Op own = op;
  own.format = model.format;
  if (model.format != 0) {
    RandomBlocks(own, all_rows, k).with_source(import);
  } else {
    RandomCheckpoint(own, all_rows, k).with_source(import);
  }
}

double RandomStack::dot(int64_t expert, int64_t row, bool up, std::span<const double> x) const {
  const float* weights = &values_[((expert + (up ? experts_ : 0)) * kShift + row) * x.size()];
  return std::transform_reduce(x.begin(), x.end(), weights, 0.0);
}

// A plan for one number of tokens, and what its runs need. Routes rotate until the weights that they read fill as much
// memory as another op's copies.
class ExpertWorkload::Case {
 public:
  Case(const ExpertWorkload& owner, int64_t tokens, const std::string& kernel)
      : owner_(owner),
        model_(owner.model_),
        tokens_(tokens),
        x_(owner.random(tokens * model_.hidden)),
        y_(owner.random(tokens * model_.hidden)),
        weights_(owner.random(tokens * model_.top_k, 1 / std::sqrt(model_.top_k))) {
    do {
      last_ids_ = draw_routes(model_, tokens, owner.op_.has_zipf_routes);
      ids_.push_back(owner.upload(last_ids_));
      busy_experts_ += static_cast<double>(std::set(last_ids_.begin(), last_ids_.end()).size());
    } while (copies() < owner.station_.copies(static_cast<uint64_t>(weight_bytes())));
    const auto attrs = sized<tw_expert_attrs>({.compute = is_a8() ? TW_COMPUTE_A8 : TW_COMPUTE_DEFAULT,
                                               .activation = TW_ACTIVATION_SILU,
                                               .kernel = kernel.empty() ? nullptr : kernel.c_str()});
    with_tensors(0, [&](const auto& tensors) {
      plan_ = tilewright::plan(tw_moe_plan, owner.station_.context(), attrs, tensors);
    });
    workspace_ = tilewright::allocate(owner.station_.context(), tilewright::info(plan()).workspace_size);
  }

  [[nodiscard]] const tw_plan* plan() const { return plan_.get(); }
  [[nodiscard]] int copies() const { return static_cast<int>(ids_.size()); }
  [[nodiscard]] bool is_a8() const { return owner_.op_.mode != Op::Mode::kA16; }
  // That a call reads, on average.
  [[nodiscard]] double weight_bytes() const {
    return busy_experts_ / copies() * static_cast<double>(owner_.up_.expert_bytes() + owner_.down_.expert_bytes());
  }

  void run(int copy) const {
    const auto launch = sized<tw_launch>({.stream = owner_.station_.stream(),
                                          .workspace = workspace_.get(),
                                          .workspace_size = tilewright::info(plan()).workspace_size});
    with_tensors(copy, [&](const auto& tensors) { tilewright::call(tw_moe_run, plan(), &tensors, &launch); });
  }

  // Of the last copy's routes.
  void check(int64_t token) const {
    const std::vector<int64_t> columns = sample(model_.hidden, kChecked / 4);
    std::vector<double> x(model_.hidden);
    for (int64_t i = 0; i < model_.hidden; ++i) x[i] = x_.at(token * model_.hidden + i);
    std::vector<double> y(columns.size());
    std::vector<double> h(model_.width);
    for (int64_t route = token * model_.top_k; route < (token + 1) * model_.top_k; ++route) {
      const int32_t expert = last_ids_[route];
      for (int64_t i = 0; i < model_.width; ++i) {
        const double gate = owner_.up_.dot(expert, i, false, x);
        h[i] = gate / (1 + std::exp(-gate)) * owner_.up_.dot(expert, i, true, x);
      }
      for (size_t i = 0; i < y.size(); ++i) y[i] += weights_.at(route) * owner_.down_.dot(expert, columns[i], false, h);
    }
    for (size_t i = 0; i < y.size(); ++i)
      owner_.check(y_.data(), token * model_.hidden + columns[i], y[i], is_a8() ? 0.2 : 0.04);
  }

 private:
  template <typename Use>
  void with_tensors(int copy, const Use& use) const {
    const tilewright::Tensor ids(ids_[copy].get(), owner_.station_.device(), tilewright::kInt32,
                                 {tokens_, model_.top_k});
    use(sized<tw_moe_tensors>({.x = owner_.view(x_, 0, {tokens_, model_.hidden}).get(),
                               .ids = ids.get(),
                               .weights = owner_.view(weights_, 0, {tokens_, model_.top_k}).get(),
                               .up = owner_.up_.copy(copy),
                               .down = owner_.down_.copy(copy),
                               .y = owner_.view(y_, 0, {tokens_, model_.hidden}).get()}));
  }

  const ExpertWorkload& owner_;
  const ExpertModel& model_;
  int64_t tokens_;
  RandomArray x_;
  RandomArray y_;
  RandomArray weights_;
  std::vector<tilewright::Memory> ids_;
  std::vector<int32_t> last_ids_;
  double busy_experts_ = 0;  // In all copies' routes.
  tilewright::Plan plan_;
  tilewright::Memory workspace_;
};

ExpertWorkload::ExpertWorkload(const Harness& harness, const ExpertModel& model)
    : Harness(harness), model_(model), up_(station_, op_, model, true), down_(station_, op_, model, false) {}

std::vector<std::string> ExpertWorkload::candidates(int64_t tokens, int64_t count) const {
  return kernel_names(Case(*this, tokens, "").plan(), tokens, count);
}

Measurement ExpertWorkload::measure(int64_t tokens, const std::string& kernel, std::optional<double> enough) {
  const Case own(*this, tokens, kernel);
  const double microseconds =
      station_.time([&](int copy) { own.run(copy); }, own.copies(), idle_ * idle_seconds(tokens), enough);
  for (const int64_t token : std::set{int64_t{0}, tokens - 1}) own.check(token);
  const double bytes = own.weight_bytes() + static_cast<double>(2 * tokens * model_.hidden * kElementBytes);
  // Three matrices. Tensor cores multiply bytes at twice the rate.
  const auto operations =
      static_cast<double>((own.is_a8() ? 3 : 6) * tokens * model_.top_k * model_.hidden * model_.width);
  return {microseconds, station_.floor(bytes, operations, false), tilewright::kernel_info(own.plan(), tokens).name,
          bytes};
}

}  // namespace tw::cli
