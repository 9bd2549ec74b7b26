// `tw info`: the library's own log tells how each device gets its plugin.
#include <iostream>
#include <string_view>
#include <tilewright/tilewright.hpp>

#include "commands.h"
#include "text.h"

namespace tw::cli {
namespace {

using tilewright::sized;

// Prints a log line without the device's name, under which it stands anyway.
void print_log(void* prefix, int32_t /*level*/, const char* message) {
  std::string_view line = message;
  const std::string& name = *static_cast<const std::string*>(prefix);
  if (line.starts_with(name)) line.remove_prefix(name.size());
  std::cout << "  " << line << '\n';
}

bool describe(tw_device device) {
  std::string prefix = device_name(device) + ": ";
  std::cout << prefix << device_text(device) << '\n';
  try {
    tilewright::create_context(sized<tw_context_attrs>(
        {.device = device, .log_level = TW_LOG_INFO, .log_callback = print_log, .log_user_data = &prefix}));
    return true;
  } catch (const tilewright::Error& error) {
    std::cout << "  unusable: " << error.what() << '\n';
    return false;
  }
}

}  // namespace

std::string version_text() {
  const uint32_t version = tw_version();
  return text("Tilewright ", version / 1000000, ".", version / 1000 % 1000, ".", version % 1000);
}

std::string device_name(tw_device device) { return device.type == TW_DEVICE_CUDA ? text("cuda:", device.id) : "cpu"; }

std::string device_text(tw_device device) {
  const tw_device_info info = tilewright::info(device);
  if (device.type != TW_DEVICE_CUDA)
    return text(info.name, ", ", info.processors, " threads, ", info.memory_size >> 20, " MiB");
  return text(info.name, ", ", info.processors, " SMs, ", info.memory_size >> 20, " MiB, compute capability ",
              info.compute_capability / 10, ".", info.compute_capability % 10, ", driver for CUDA ",
              info.driver_version / 1000, ".", info.driver_version % 1000 / 10);
}

bool run_info() {
  int32_t gpus = 0;
  bool served = tw_device_count(TW_DEVICE_CUDA, &gpus, nullptr) == TW_OK;
  if (gpus == 0) {
    const tw_device first{TW_DEVICE_CUDA, 0};
    auto unused = sized<tw_device_info>();
    tw_error reason;
    if (tw_device_get_info(&first, &unused, &reason) != TW_OK) std::cout << "cuda: " << reason.message << '\n';
  }
  for (int32_t id = 0; id < gpus; ++id) served = describe({TW_DEVICE_CUDA, id}) && served;
  return describe(tilewright::kCpu) && served;
}

}  // namespace tw::cli
