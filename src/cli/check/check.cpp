// `tw check`: runs each sample on a device and on the CPU plugin, and prints a report that can be made public.
#include <gnu/libc-version.h>
#include <sys/utsname.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <optional>
#include <set>

#include "check/samples.h"
#include "commands.h"
#include "text.h"

namespace tw::cli {
namespace {

using tilewright::sized;

struct Request {
  tw_device device{};  // By default the library's choice.
  std::vector<Sample> samples;
};

enum class Verdict : uint8_t { kPassed, kFailed, kSkipped };

tw_device device_named(const std::string& name) {
  if (name == "cpu") return tilewright::kCpu;
  tw_device gpu{TW_DEVICE_CUDA, 0};
  const char* end = name.data() + name.size();
  if (name.starts_with("cuda:") && std::from_chars(name.data() + 5, end, gpu.id) == std::from_chars_result{end, {}})
    return gpu;
  throw UsageError(text("--device is \"", name, "\"; expected cpu, or a GPU such as cuda:0"));
}

Request read_request(std::span<const std::string> arguments) {
  Samples samples;
  add_row_operations(samples);
  add_sequence_layers(samples);
  add_products(samples);
  Request request{.samples = samples.all()};
  std::set<std::string> operations;
  for (auto next = arguments.begin(); next != arguments.end(); ++next) {
    if (*next == "--device") {
      if (++next == arguments.end()) throw UsageError("--device needs a value");
      request.device = device_named(*next);
    } else if (next->starts_with("--device=")) {
      request.device = device_named(next->substr(next->find('=') + 1));
    } else if (std::ranges::count(request.samples, *next, &Sample::operation) != 0) {
      operations.insert(*next);
    } else {
      throw UsageError(text("check has no option or operation \"", *next, "\""));
    }
  }
  if (!operations.empty())
    std::erase_if(request.samples, [&](const Sample& sample) { return !operations.contains(sample.operation); });
  return request;
}

// Folders may name the user. A path starts with a word, and may hold spaces but no colon.
std::string without_folders(std::string message) {
  for (size_t at = 0; (at = message.find(" /", at)) != std::string::npos; ++at) {
    const size_t last = message.rfind('/', message.find_first_of(":\n", at));
    message.replace(at + 1, last - at - 1, "...");
  }
  return message;
}

void print_system() {
  utsname system{};
  uname(&system);
  std::cout << version_text() << ", built with " << TW_TOOLCHAIN << '\n'
            << system.sysname << ' ' << system.release << ' ' << system.machine << ", glibc " << gnu_get_libc_version();
  std::string driver;
  if (std::ifstream("/sys/module/nvidia/version") >> driver) std::cout << ", NVIDIA driver " << driver;
  std::cout << '\n';
}

tilewright::Context open(const char* role, tw_device device) {
  auto context = tilewright::create_context(
      sized<tw_context_attrs>({.flags = TW_CONTEXT_CPU_STREAMS, .device = device, .log_level = TW_LOG_OFF}));
  const tw_context_info info = tilewright::info(context.get());
  if (device.type == 0 && info.device.type == TW_DEVICE_CPU) {
    throw std::runtime_error(
        "no GPU is in use, so nothing was checked. `tw info` lists the devices and plugins, and "
        "`tw check --device cpu` checks the CPU against itself");
  }
  std::cout << role << device_name(info.device) << ": " << device_text(info.device) << ", plugin " << info.plugin
            << '\n';
  return context;
}

// The output that comes nearest to its limit, or is farthest past it.
struct Worst {
  double error = 0;
  double limit = 0;

  void take(const std::vector<Output>& outputs, const std::vector<Output>& references) {
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Worst own{difference(outputs[i], references[i]), references[i].limit};
      if (own.excess() > excess() || (excess() == 0 && own.limit > limit)) *this = own;
    }
  }
  [[nodiscard]] double excess() const { return error == 0 ? 0 : error / limit; }
};

Verdict check(const Sample& sample, const tw_context* tested, const tw_context* cpu) {
  // Flushed, so that a report that hangs or crashes ends with the sample's name.
  std::cout << std::left << std::setw(18) << sample.operation << ' ' << std::setw(32) << sample.variant << std::flush;
  std::optional<Trial> trial;
  try {
    Trial reference(cpu, false);
    sample.run(reference);
    const std::vector<Output> wanted = reference.outputs();
    Worst worst;
    const char* fault = nullptr;
    for (const bool replayed : {false, true}) {
      sample.run(trial.emplace(tested, replayed));
      worst.take(trial->outputs(), wanted);
      if (worst.excess() > 1 && fault == nullptr) fault = replayed ? "FAILED from a graph" : "FAILED";
    }
    std::cout << std::scientific << std::setprecision(1) << std::setw(9) << worst.error << worst.limit << "  "
              << (fault != nullptr ? fault : "ok") << "  " << trial->kernel() << '\n';
    return fault != nullptr ? Verdict::kFailed : Verdict::kPassed;
  } catch (const tilewright::Error& error) {
    const bool skipped = sample.is_optional && error.status() == TW_ERROR_UNSUPPORTED;
    std::cout << (skipped ? "skipped  " : "FAILED  ") << (trial ? trial->kernel() : "") << ' '
              << tw_status_name(error.status()) << ": " << without_folders(error.what()) << '\n';
    return skipped ? Verdict::kSkipped : Verdict::kFailed;
  }
}

bool check_all(const Request& request) {
  const tilewright::Context tested = open("Checking ", request.device);
  const tilewright::Context cpu = open("against  ", tilewright::kCpu);
  std::cout << "\noperation          sample                          error    limit    result and kernel\n";
  std::vector<Verdict> verdicts;
  for (const Sample& sample : request.samples) {
    verdicts.push_back(check(sample, tested.get(), cpu.get()));
    // A fault in a kernel makes every later call on its GPU fail.
    if (tw_stream_synchronize(tested.get(), nullptr, nullptr) != TW_OK) {
      std::cout << "The device has stopped, so " << request.samples.size() - verdicts.size()
                << " samples were not run. Name the other operations to check those.\n";
      return false;
    }
  }
  const auto count = [&](Verdict verdict) { return std::ranges::count(verdicts, verdict); };
  std::cout << '\n'
            << count(Verdict::kPassed) << " passed, " << count(Verdict::kFailed) << " failed, "
            << count(Verdict::kSkipped) << " skipped\n";
  return count(Verdict::kFailed) == 0;
}

}  // namespace

bool run_check(std::span<const std::string> arguments) {
  const Request request = read_request(arguments);
  print_system();
  try {
    return check_all(request);
  } catch (const std::runtime_error& error) {
    std::cout << without_folders(error.what()) << '\n';
    return false;
  }
}

}  // namespace tw::cli
