// Prints results as they come, and then their means and the CSV file.
#pragma once

#include <map>

#include "bench/workload.h"

namespace tw::cli {

class Report {
 public:
  // Fails at once if the CSV file cannot be written, but leaves an existing one whole until `finish`.
  Report(const Station& station, const BenchOptions& options);

  // Moves the progress counter on.
  void begin_case() { ++case_; }
  void add_linear(const Op& op, int64_t m, const LayerShape& layer, const Measurement& result, bool by_name);
  void add_import(const Op& op, const LayerShape& layer, double microseconds);
  void add_own_case(const Op& op, const std::string& shape, const Measurement& result, bool by_name = false);
  void finish() const;

 private:
  struct Mean {
    double log_speed_up = 0;
    double log_share = 0;
    int cases = 0;
  };

  void start_row(const std::string& op, const std::string& shape, double microseconds);

  std::string csv_path_;
  std::string csv_;
  size_t case_ = 0;
  size_t cases_ = 0;
  std::map<std::string, double> baselines_;
  std::map<std::pair<std::string, int64_t>, Mean> means_;
};

}  // namespace tw::cli
