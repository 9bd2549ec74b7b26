// Runs doctest on the plugin that --plugin=NAME names, and the --family=NAME if given. What cannot run here exits with
// CTest's code for a skip.
#define DOCTEST_CONFIG_IMPLEMENT
#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <map>
#include <span>
#include <string_view>

#include "support/backend.h"

namespace test {
namespace {

constexpr int kSkipped = 77;

int cases_run = 0;

// Counts the cases, so that a filter that matches none does not pass.
struct Counter : doctest::ConsoleReporter {
  using ConsoleReporter::ConsoleReporter;
  void test_case_start(const doctest::TestCaseData& data) override {
    ++cases_run;
    ConsoleReporter::test_case_start(data);
  }
};
REGISTER_REPORTER("counted", 1, Counter);

std::string option(std::span<char*> arguments, std::string_view prefix, std::string value) {
  for (const std::string_view argument : arguments) {
    if (argument.starts_with(prefix)) value = argument.substr(prefix.size());
  }
  return value;
}

// The first GPU that the plugin serves; its type is 0 if there is none. One of its own architecture must be served.
tw_device find_gpu(const std::string& plugin) {
  int32_t count = 0;
  tilewright::call(tw_device_count, TW_DEVICE_CUDA, &count);
  for (tw_device gpu{TW_DEVICE_CUDA, 0}; gpu.id < count; ++gpu.id) {
    if (plugin == "sm_" + std::to_string(tilewright::info(gpu).compute_capability)) return gpu;
    try {
      tilewright::create_context(sized<tw_context_attrs>({.device = gpu, .plugin = plugin.c_str()}));
      return gpu;
    } catch (const tilewright::Error& error) {
      if (error.status() != TW_ERROR_NO_PLUGIN) throw;
      std::cout << error.what() << '\n';
    }
  }
  return {};
}

int run(std::span<char*> arguments) {
  const std::string plugin = option(arguments, "--plugin=", "cpu");
  const tw_device device = plugin == "cpu" ? tilewright::kCpu : find_gpu(plugin);
  if (device.type == 0) {
    std::cout << "skipped: this machine has no GPU for " << plugin << '\n';
    return kSkipped;
  }
  if (option(arguments, "--test-suite=", "") == "checkpoints" && std::getenv("TW_CHECKPOINTS") == nullptr) {
    std::cout << "skipped: TW_CHECKPOINTS is not set\n";
    return kSkipped;
  }
  if (option(arguments, "--test-suite=", "") == "large" && tilewright::info(device).memory_size < uint64_t{12} << 30) {
    std::cout << "skipped: the device has less than 12 GiB\n";
    return kSkipped;
  }
  backend().family =
      std::map<std::string, int32_t>{
          {"", TW_FAMILY_DEFAULT}, {"wmma", TW_FAMILY_WMMA}, {"standard", TW_FAMILY_STANDARD}}
          .at(option(arguments, "--family=", ""));
  backend().device = device;
  backend().context = tilewright::create_context(
      sized<tw_context_attrs>({.flags = TW_CONTEXT_CPU_STREAMS, .device = device, .plugin = plugin.c_str()}));
  backend().stream = tilewright::create_stream(context());
  doctest::Context runner;
  runner.addFilter("reporters", "counted");
  runner.applyCommandLine(static_cast<int>(arguments.size()), arguments.data());
  const int failed = runner.run();
  backend().stream.reset();
  backend().context.reset();
  return cases_run == 0 ? EXIT_FAILURE : failed;
}

}  // namespace

Backend& backend() {
  static Backend instance;
  return instance;
}

}  // namespace test

int main(int argc, char** argv) {
  try {
    return test::run({argv, static_cast<size_t>(argc)});
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return EXIT_FAILURE;
  }
}
