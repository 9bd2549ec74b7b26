#include "bench/memory_ops.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "bench/checks.h"
#include "common/error.h"

namespace tw::cli {
namespace {

using tilewright::sized;
using tilewright::Tensor;

constexpr double kIdleSeconds = 0.04;
constexpr int kChecked = 64;
constexpr int64_t kElementBytes = 2;

// What every such op needs. All values are FP16, and the last call, whose output is checked, is on the last copy.
class Bench {
 public:
  Bench(Station& station, const Op& op, double idle) : station_(station), op_(op), idle_(idle) {}

  Measurement epilogue(int64_t rows, int64_t columns);
  Measurement transpose(int64_t rows, int64_t columns);
  Measurement kv_write(int64_t tokens);

 private:
  [[nodiscard]] RandomArray random(int64_t size) const { return {station_, size, ValueType::kF16, 1}; }

  [[nodiscard]] Tensor view(const RandomArray& array, int64_t first, std::vector<int64_t> shape,
                            std::vector<int64_t> strides = {}) const {
    return {static_cast<const uint16_t*>(array.data()) + first, station_.device(), tilewright::kFloat16,
            std::move(shape), std::move(strides)};
  }

  // `with_tensors(copy, use)` calls `use` with that copy's tensors.
  template <typename Plan, typename Run, typename Attrs, typename WithTensors>
  Measurement time(Plan make, Run run, const Attrs& attrs, const WithTensors& with_tensors, int copies, int64_t moved) {
    tilewright::Plan plan;
    with_tensors(
        0, [&](auto tensors) { plan = tilewright::plan(make, station_.context(), sized(attrs), sized(tensors)); });
    const uint64_t size = tilewright::info(plan.get()).workspace_size;
    const tilewright::Memory workspace = tilewright::allocate(station_.context(), size);
    const auto launch =
        sized<tw_launch>({.stream = station_.stream(), .workspace = workspace.get(), .workspace_size = size});
    const Call call = [&](int copy) {
      with_tensors(copy, [&](auto tensors) {
        tensors = sized(tensors);
        tilewright::call(run, plan.get(), &tensors, &launch);
      });
    };
    const auto bytes = static_cast<double>(moved * kElementBytes);
    return {station_.time(call, copies, idle_ * kIdleSeconds), station_.floor(bytes, 0, false), "", bytes};
  }

  void check(const RandomArray& output, int64_t index, double wanted, double tolerance) const {
    uint16_t bits = 0;
    station_.copy(&bits, static_cast<const uint16_t*>(output.data()) + index, sizeof bits);
    if (std::abs(from_f16(bits) - wanted) <= tolerance * (std::abs(wanted) + 1)) return;
    throw std::runtime_error(text(op_.name, " is wrong: element ", index, " is ", from_f16(bits), ", not ", wanted));
  }

  Station& station_;
  const Op& op_;
  double idle_;
};

// Backward, the third matrix is y's gradient where it is the residual forward.
Measurement Bench::epilogue(int64_t rows, int64_t columns) {
  const int64_t size = rows * columns;
  const auto pitch = round_up<int64_t>(size, 128);
  const int copies = station_.copies(size * kElementBytes);
  const RandomArray x = random(copies * pitch);
  const RandomArray third = random(copies * pitch);
  const RandomArray out = random(copies * pitch);
  const RandomArray bias = random(columns);
  const RandomArray bias_gradient = random(columns);
  const Tensor rng(kRng, tilewright::kCpu, tilewright::kInt64, {2});
  const tw_epilogue_attrs attrs{.activation = TW_ACTIVATION_GELU_TANH, .dropout = op_.dropout};
  const auto matrix = [&](const RandomArray& array, int copy) { return view(array, copy * pitch, {rows, columns}); };
  const auto forward = [&](int copy, const auto& use) {
    use(tw_epilogue_tensors{.x = matrix(x, copy).get(),
                            .y = matrix(out, copy).get(),
                            .bias = view(bias, 0, {columns}).get(),
                            .residual = matrix(third, copy).get(),
                            .rng = rng.get()});
  };
  const auto backward = [&](int copy, const auto& use) {
    use(tw_epilogue_backward_tensors{.y_gradient = matrix(third, copy).get(),
                                     .x = matrix(x, copy).get(),
                                     .bias = view(bias, 0, {columns}).get(),
                                     .rng = rng.get(),
                                     .x_gradient = matrix(out, copy).get(),
                                     .bias_gradient = view(bias_gradient, 0, {columns}).get()});
  };
  const bool is_forward = op_.kind == Op::Kind::kEpilogue;
  const Measurement result =
      is_forward ? time(tw_epilogue_plan, tw_epilogue_run, attrs, forward, copies, 3 * size)
                 : time(tw_epilogue_backward_plan, tw_epilogue_backward_run, attrs, backward, copies, 3 * size);
  for (const int64_t i : sample(size, kChecked)) {
    constexpr double kStep = 1e-6;
    const int64_t at = (copies - 1) * pitch + i;
    const auto value = [&](double step) { return activated(x.at(at) + bias.at(i % columns) + step, op_.dropout, i); };
    check(out, at, is_forward ? value(0) + third.at(at) : third.at(at) * (value(kStep) - value(0)) / kStep, 1e-3);
  }
  return result;
}

Measurement Bench::transpose(int64_t rows, int64_t columns) {
  const int64_t size = rows * columns;
  const auto pitch = round_up<int64_t>(size, 128);
  const int copies = station_.copies(size * kElementBytes);
  const RandomArray x = random(copies * pitch);
  const RandomArray y = random(copies * pitch);
  const auto tensors = [&](int copy, const auto& use) {
    use(tw_copy_tensors{.x = view(x, copy * pitch, {columns, rows}, {1, columns}).get(),
                        .y = view(y, copy * pitch, {columns, rows}).get()});
  };
  const Measurement result = time(tw_copy_plan, tw_copy_run, tw_copy_attrs{}, tensors, copies, 2 * size);
  const int64_t last = (copies - 1) * pitch;
  for (const int64_t i : sample(size, kChecked)) check(y, last + i, x.at(last + i % rows * columns + i / rows), 0);
  return result;
}

// A prompt fills whole blocks, in any order. Fewer tokens, as in decoding, are scattered.
std::vector<int64_t> draw_slots(int64_t count, int64_t together) {
  std::vector<int64_t> order(count / together);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937(std::random_device{}()));
  std::vector<int64_t> slots(count);
  for (int64_t i = 0; i < count; ++i) slots[i] = order[i / together] * together + i % together;
  return slots;
}

Measurement Bench::kv_write(int64_t tokens) {
  constexpr int64_t kHeads = 8;
  constexpr int64_t kHeadSize = 128;
  constexpr int64_t kBlock = 16;
  constexpr int64_t kRow = kHeads * kHeadSize;
  constexpr int64_t kPromptTokens = 1024;
  constexpr int kMostSets = 256;
  const int sets = std::min(station_.copies(2 * tokens * kRow * kElementBytes), kMostSets);
  const int64_t pitch = round_up(std::max<int64_t>(tokens, 256), kBlock);
  const int64_t blocks = sets * pitch / kBlock;
  const std::vector<int64_t> slots = draw_slots(blocks * kBlock, tokens >= kPromptTokens ? kBlock : 1);
  const tilewright::Memory device_slots = tilewright::allocate(station_.context(), slots.size() * sizeof(int64_t));
  station_.copy(device_slots.get(), slots.data(), slots.size() * sizeof(int64_t));
  const RandomArray sources[2] = {random(sets * tokens * kRow), random(sets * tokens * kRow)};
  const RandomArray caches[2] = {random(blocks * kBlock * kRow), random(blocks * kBlock * kRow)};

  const bool split = op_.kv_layout == TW_KV_SPLIT;
  const std::vector nhd{blocks, kBlock, kHeads, kHeadSize};
  const Tensor key_cache =
      view(caches[0], 0, split ? std::vector<int64_t>{blocks, kHeads, kHeadSize / 8, kBlock, 8} : nhd);
  const Tensor value_cache = view(caches[1], 0, split ? std::vector{blocks, kHeads, kHeadSize, kBlock} : nhd);
  const auto tensors = [&](int set, const auto& use) {
    const Tensor own(static_cast<int64_t*>(device_slots.get()) + set * pitch, station_.device(), tilewright::kInt64,
                     {tokens});
    use(tw_kv_write_tensors{.key = view(sources[0], set * tokens * kRow, {tokens, kHeads, kHeadSize}).get(),
                            .value = view(sources[1], set * tokens * kRow, {tokens, kHeads, kHeadSize}).get(),
                            .key_cache = key_cache.get(),
                            .value_cache = value_cache.get(),
                            .slots = own.get()});
  };
  const Measurement result = time(tw_kv_write_plan, tw_kv_write_run, tw_kv_write_attrs{.layout = op_.kv_layout},
                                  tensors, sets, 4 * tokens * kRow);
  for (const int64_t i : sample(tokens * kRow, kChecked)) {
    const int64_t slot = slots[(sets - 1) * pitch + i / kRow];
    for (const int side : {0, 1}) {
      const int64_t chunk = split ? std::array{8, 1}[side] : kRow;
      const int64_t at =
          slot / kBlock * kBlock * kRow + (i % kRow / chunk * kBlock + slot % kBlock) * chunk + i % chunk;
      check(caches[side], at, sources[side].at((sets - 1) * tokens * kRow + i), 0);
    }
  }
  return result;
}

}  // namespace

Measurement time_memory_op(Station& station, const Op& op, const std::vector<int64_t>& extents, double idle) {
  Bench bench(station, op, idle);
  if (op.kind == Op::Kind::kKvWrite) return bench.kv_write(extents[0]);
  return op.kind == Op::Kind::kTranspose ? bench.transpose(extents[0], extents[1])
                                         : bench.epilogue(extents[0], extents[1]);
}

}  // namespace tw::cli
