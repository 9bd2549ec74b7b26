// `tw bench`. docs/performance.md describes the method.
#include "bench/memory_ops.h"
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

void time_linear(Station& station, const Op& op, const LayerShape& layer, const BenchOptions& options, Report& report) {
  Workload workload(station, op, layer, options.idle);
  const bool by_name = options.kernels > 0 && op.kind == Op::Kind::kLinear;
  for (const int64_t m : layer.rows) {
    report.begin_case();
    for (const std::string& kernel : by_name ? workload.candidates(m, options.kernels) : std::vector<std::string>(1)) {
      report.add_linear(op, m, layer, workload.measure(m, kernel), by_name);
    }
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
      } else if (!op.only_moves()) {
        time_linear(*station, op, options.cases(op, layer), options, report);
      }
    }
  }
  for (const Op& op : options.ops) {
    if (!op.only_moves()) continue;
    for (const std::vector<int64_t>& extents : options.own_cases(op)) {
      report.begin_case();
      report.add_memory_op(op, extents, time_memory_op(*station, op, extents, options.idle));
    }
  }
  report.finish();
}

}  // namespace tw::cli
