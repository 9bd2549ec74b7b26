// The commands of `tw`. Each throws what goes wrong.
#pragma once

#include <tilewright/tilewright.h>

#include <span>
#include <stdexcept>
#include <string>

namespace tw::cli {

class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// False if some device has no plugin.
bool run_info();
// False if a sample failed, or none could run.
bool run_check(std::span<const std::string> arguments);
void run_bench(std::span<const std::string> arguments);

std::string version_text();
std::string device_name(tw_device device);
std::string device_text(tw_device device);
std::string bench_usage();

}  // namespace tw::cli
