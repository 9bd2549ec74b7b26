// `tw bench`. docs/performance.md describes the method.
#include <algorithm>
#include <cmath>

#include "bench/experts.h"
#include "bench/own_cases.h"
#include "bench/report.h"
#include "commands.h"

namespace tw::cli {
namespace {

void time_import(const Station& station, const Op& op, const LayerShape& layer, Report& report) {
  report.begin_case();
  const RandomCheckpoint checkpoint(op, layer.n, layer.k);
  const double microseconds = median_of_runs([&] {
    tilewright::Weight weight;
    return host_microseconds([&] { weight = checkpoint.import(station); });
  });
  report.add_import(op, layer, microseconds);
}

// Times the default kernel or, by name, the best `count`. Most are far behind the best, and need no exact figure.
template <typename Work, typename Add>
void time_kernels(Work& workload, int64_t m, int64_t count, const Add& add) {
  constexpr double kFarBehind = 1.2;
  if (count == 0) {
    add(workload.measure(m), false);
    return;
  }
  std::optional<double> enough;
  for (const std::string& kernel : workload.candidates(m, count)) {
    const Measurement result = workload.measure(m, kernel, enough);
    add(result, true);
    enough = std::min(enough.value_or(INFINITY), kFarBehind * result.microseconds);
  }
}

void time_linear(Station& station, const Op& op, const LayerShape& layer, const BenchOptions& options, Report& report) {
  Workload workload(station, op, layer, options.idle);
  for (const int64_t m : layer.rows) {
    report.begin_case();
    time_kernels(workload, m, op.kind == Op::Kind::kLinear ? options.kernels : 0,
                 [&](const Measurement& result, bool by_name) { report.add_linear(op, m, layer, result, by_name); });
  }
}

void time_experts(const Harness& harness, const Op& op, const BenchOptions& options, Report& report) {
  for (const ExpertModel& model : options.chosen(op, expert_models(op))) {
    ExpertWorkload workload(harness, model);
    for (const std::vector<int64_t>& tokens : options.own_cases(op)) {
      report.begin_case();
      time_kernels(workload, tokens[0], options.kernels, [&](const Measurement& result, bool by_name) {
        report.add_own_case(op, text(model.name, "/", tokens[0]), result, by_name);
      });
    }
  }
}

Measurement time_own_case(const Harness& harness, const Op& op, const std::vector<int64_t>& extents) {
  if (op.kind == Op::Kind::kDeltaNet) return time_delta_net(harness, extents[0], extents[1]);
  if (op.kind == Op::Kind::kSample) return time_sample(harness, extents[0], extents[1]);
  if (op.kind == Op::Kind::kAttention)
    return time_attention(harness, {"", std::vector<Sequence>(extents[0], {extents[1], extents[2]})});
  return op.kind == Op::Kind::kDecoder ? time_decoder(harness, extents[0], extents[1])
                                       : time_memory_op(harness, extents);
}

void time_own_cases(const Harness& harness, const Op& op, const BenchOptions& options, Report& report) {
  if (op.kind == Op::Kind::kExperts) {
    time_experts(harness, op, options, report);
    return;
  }
  if (op.has_named_cases()) {
    for (const Batch& batch : options.chosen(op, named_batches(op))) {
      report.begin_case();
      report.add_own_case(op, batch.name, time_attention(harness, batch));
    }
    return;
  }
  for (const std::vector<int64_t>& extents : options.own_cases(op)) {
    std::string shape;
    for (const int64_t extent : extents) shape += text(shape.empty() ? "" : "x", extent);
    report.begin_case();
    report.add_own_case(op, shape, time_own_case(harness, op, extents));
  }
}

}  // namespace

void run_bench(std::span<const std::string> arguments) {
  const std::unique_ptr<Station> station = open_station();
  const BenchOptions options = parse_options(arguments, station->device().type == TW_DEVICE_CUDA);
  Report report(*station, options);
  for (const LayerShape& layer : options.layers) {
    for (const Op& op : options.ops) {
      if (op.kind == Op::Kind::kImport) {
        time_import(*station, op, layer, report);
      } else if (!op.has_own_cases()) {
        time_linear(*station, op, options.cases(op, layer), options, report);
      }
    }
  }
  for (const Op& op : options.ops) {
    if (op.has_own_cases()) time_own_cases({*station, op, options.idle}, op, options, report);
  }
  report.finish();
}

}  // namespace tw::cli
