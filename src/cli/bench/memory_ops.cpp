// The ops that only move memory.
#include <array>

#include "bench/own_cases.h"

namespace tw::cli {
namespace {

using tilewright::Tensor;

class Bench : Harness {
 public:
  explicit Bench(const Harness& harness) : Harness(harness) {}

  Measurement measure(const std::vector<int64_t>& extents) {
    if (op_.kind == Op::Kind::kKvWrite) return kv_write(extents[0]);
    return op_.kind == Op::Kind::kTranspose ? transpose(extents[0], extents[1]) : epilogue(extents[0], extents[1]);
  }

 private:
  Measurement epilogue(int64_t rows, int64_t columns);
  Measurement transpose(int64_t rows, int64_t columns);
  Measurement kv_write(int64_t tokens);
};

// Backward, the third matrix is y's gradient where it is the residual forward.
Measurement Bench::epilogue(int64_t rows, int64_t columns) {
  const int64_t size = rows * columns;
  const auto pitch = round_up(size, 128);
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
    check(out.data(), at, is_forward ? value(0) + third.at(at) : third.at(at) * (value(kStep) - value(0)) / kStep,
          1e-3);
  }
  return result;
}

Measurement Bench::transpose(int64_t rows, int64_t columns) {
  const int64_t size = rows * columns;
  const auto pitch = round_up(size, 128);
  const int copies = station_.copies(size * kElementBytes);
  const RandomArray x = random(copies * pitch);
  const RandomArray y = random(copies * pitch);
  const auto tensors = [&](int copy, const auto& use) {
    use(tw_copy_tensors{.x = view(x, copy * pitch, {columns, rows}, {1, columns}).get(),
                        .y = view(y, copy * pitch, {columns, rows}).get()});
  };
  const Measurement result = time(tw_copy_plan, tw_copy_run, tw_copy_attrs{}, tensors, copies, 2 * size);
  const int64_t last = (copies - 1) * pitch;
  for (const int64_t i : sample(size, kChecked))
    check(y.data(), last + i, x.at(last + i % rows * columns + i / rows), 0);
  return result;
}

// A prompt fills whole blocks, in any order. Fewer tokens, as in decoding, are scattered.
std::vector<int64_t> draw_slots(int64_t count, int64_t together) {
  const std::vector order = shuffled<int64_t>(count / together);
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
  const tilewright::Memory device_slots = upload(slots);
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
      check(caches[side].data(), at, sources[side].at((sets - 1) * tokens * kRow + i), 0);
    }
  }
  return result;
}

}  // namespace

Measurement time_memory_op(const Harness& harness, const std::vector<int64_t>& extents) {
  return Bench(harness).measure(extents);
}

}  // namespace tw::cli
