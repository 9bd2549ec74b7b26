#include "bench/report.h"

#include <cerrno>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <sstream>

#include "bench/batches.h"
#include "bench/experts.h"
#include "commands.h"
#include "text.h"

namespace tw::cli {
namespace {

std::string fixed(double value, int decimals, int width = 0) {
  std::ostringstream out;
  out << std::fixed << std::setprecision(decimals) << std::setw(width) << value;
  return out.str();
}

std::string padded(std::string word, size_t width) {
  word.resize(std::max(word.size(), width), ' ');
  return word;
}

void write_file(const std::string& path, const std::string& content, std::ios::openmode mode) {
  std::ofstream file(path, mode);
  file << content << std::flush;
  if (!file) throw std::runtime_error(text("cannot write ", path, ": ", std::generic_category().message(errno)));
}

}  // namespace

Report::Report(const Station& station, const BenchOptions& options) : csv_path_(options.csv) {
  if (!csv_path_.empty()) {
    const bool existed = std::filesystem::exists(std::filesystem::symlink_status(csv_path_));
    write_file(csv_path_, "", std::ios::app);
    if (!existed) std::filesystem::remove(csv_path_);
  }
  for (const Op& op : options.ops) {
    if (op.has_own_cases()) {
      const size_t models = op.kind == Op::Kind::kExperts ? options.chosen(op, expert_models(op)).size() : 1;
      cases_ +=
          op.has_named_cases() ? options.chosen(op, named_batches(op)).size() : options.own_cases(op).size() * models;
      continue;
    }
    for (const LayerShape& layer : options.layers)
      cases_ += op.kind == Op::Kind::kImport ? 1 : options.cases(op, layer).rows.size();
  }
  const tw_device_info device = tilewright::info(station.device());
  const tw_context_info context = tilewright::info(station.context());
  std::string title =
      text(version_text(), ", plugin ", context.plugin, ", ", device.name, ", ", context.threads, " host threads");
  if (device.driver_version != 0) {
    title += text(", driver for CUDA ", device.driver_version / 1000, ".", device.driver_version % 1000 / 10);
  }
  if (options.idle != 1) title += text(", pauses scaled by ", options.idle);
  std::cout << title << '\n';
  csv_ = text("# ", title, "\nop,case,us\n");
}

void Report::start_row(const std::string& op, const std::string& shape, double microseconds) {
  csv_ += text(op, ",", shape, ",", fixed(microseconds, 2), "\n");
  std::cout << padded(text("[", case_, "/", cases_, "]"), 10) << padded(op.substr(0, op.find('/')), 19)
            << padded(shape, 18) << fixed(microseconds, 2, 10) << " us";
}

void Report::add_linear(const Op& op, int64_t m, const LayerShape& layer, const Measurement& result, bool by_name) {
  const std::string shape = text(m, "x", layer.n, "x", layer.k);
  const double time = result.microseconds;
  start_row(by_name ? text(op.name, "/", result.kernel) : op.name, shape, time);
  std::cout << fixed(2e-3 * static_cast<double>(m * layer.n * layer.k) / time, 1, 10) << " GFLOP/s";
  if (result.floor) std::cout << fixed(100 * *result.floor / time, 0, 5) << "% of floor";
  if (op.kind == Op::Kind::kBaseline) {
    baselines_[shape] = time;
  } else if (const auto baseline = baselines_.find(shape); baseline != baselines_.end()) {
    std::cout << fixed(baseline->second / time, 2, 6) << "x cuBLAS";
    if (!by_name) {
      Mean& mean = means_[{op.name, m}];
      mean.log_speed_up += std::log(baseline->second / time);
      mean.log_share += std::log(result.floor.value_or(0) / time);
      ++mean.cases;
    }
  }
  std::cout << "  " << result.kernel << '\n' << std::flush;
}

void Report::add_import(const Op& op, const LayerShape& layer, double microseconds) {
  start_row(op.name, text(layer.n, "x", layer.k), microseconds);
  std::cout << fixed(static_cast<double>(layer.n * layer.k) / 2e3 / microseconds, 2, 10) << " GB/s of codes\n"
            << std::flush;
}

void Report::add_own_case(const Op& op, const std::string& shape, const Measurement& result, bool by_name) {
  start_row(by_name ? text(op.name, "/", result.kernel) : op.name, shape, result.microseconds);
  std::cout << fixed(result.bytes / 1e3 / result.microseconds, 1, 10) << " GB/s   ";
  if (result.floor) std::cout << fixed(100 * *result.floor / result.microseconds, 0, 5) << "% of floor";
  std::cout << (result.kernel.empty() ? "" : "  ") << result.kernel << '\n' << std::flush;
}

void Report::finish() const {
  if (!means_.empty()) std::cout << "\nGeometric means over the layers:\n";
  for (const auto& [key, mean] : means_) {
    std::cout << padded(key.first, 19) << padded(text("M = ", key.second), 9)
              << fixed(std::exp(mean.log_speed_up / mean.cases), 2, 6) << "x cuBLAS";
    const double share = std::exp(mean.log_share / mean.cases);
    if (share > 0) std::cout << fixed(100 * share, 0, 5) << "% of floor";
    std::cout << '\n';
  }
  if (!csv_path_.empty()) write_file(csv_path_, csv_, std::ios::trunc);
}

}  // namespace tw::cli
