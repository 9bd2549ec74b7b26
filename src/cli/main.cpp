#include <algorithm>
#include <iostream>
#include <vector>

#include "commands.h"

namespace tw::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kMisused = 2;

int run(const std::vector<std::string>& arguments) {
  const auto given = [&](const char* word) { return std::ranges::find(arguments, word) != arguments.end(); };
  if (given("--help") || given("-h")) {
    std::cout << "Usage: tw info       lists the devices, their plugins, and why others were refused\n"
                 "       tw check      compares every operation on the GPU with the CPU, and prints a report\n"
                 "                     [--device cuda:N | cpu] [OPERATION...]\n"
                 "       tw bench      times the linear layer\n"
                 "       tw --version\n\n"
              << bench_usage();
    return 0;
  }
  if (arguments.empty()) throw UsageError("a command is needed: info, check or bench");
  const std::string& command = arguments.front();
  if (command == "check") return run_check(std::span(arguments).subspan(1)) ? 0 : kFailed;
  if (command == "bench") {
    run_bench(std::span(arguments).subspan(1));
    return 0;
  }
  if (command != "info" && command != "--version") throw UsageError("there is no command \"" + command + "\"");
  if (arguments.size() > 1) throw UsageError(command + " takes no argument, but got \"" + arguments[1] + "\"");
  std::cout << version_text() << '\n';
  return command == "--version" || run_info() ? 0 : kFailed;
}

}  // namespace
}  // namespace tw::cli

int main(int argc, char** argv) {
  try {
    return tw::cli::run({argv + 1, argv + argc});
  } catch (const tw::cli::UsageError& error) {
    std::cerr << "tw: " << error.what() << "; see tw --help\n";
    return tw::cli::kMisused;
  } catch (const std::exception& error) {
    std::cerr << "tw: " << error.what() << '\n';
    return tw::cli::kFailed;
  }
}
