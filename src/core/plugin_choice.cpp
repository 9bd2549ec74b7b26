#include "core/plugin_choice.h"

#include <algorithm>

#include "core/plugin_file.h"
#include "core/tensor.h"

namespace tw {
namespace {

constexpr int kNotAPlugin = -1;
constexpr int kOldestCapability = 75;

// The compute capability in a plugin's name; 0 for "cpu". It spares loading plugins that cannot serve.
int architecture_of(std::string_view name) {
  if (name == "cpu") return 0;
  if (!name.starts_with("sm_")) return kNotAPlugin;
  int capability = 0;
  const char* end = name.data() + name.size();
  return std::from_chars(name.data() + 3, end, capability).ptr == end && capability > 0 ? capability : kNotAPlugin;
}

std::string capability_text(int capability) { return text(capability / 10, ".", capability % 10); }
std::string cuda_text(int version) { return text("CUDA ", version / 1000, ".", version % 1000 / 10); }

const Plugin& try_plugin(const std::string& dir, const std::string& name, const tw_device_info& info) {
  const int capability = info.compute_capability;
  const int architecture = architecture_of(name);
  if (architecture == kNotAPlugin) fail(TW_ERROR_NO_PLUGIN, "is not named like a plugin (cpu, or sm_ and a number)");
  if (architecture == 0 && capability != 0) fail(TW_ERROR_NO_PLUGIN, "serves only the CPU");
  if (architecture > capability) {
    fail(TW_ERROR_NO_PLUGIN, "needs a GPU of compute capability ", capability_text(architecture));
  }
  const Plugin& plugin = open_plugin(dir, name);
  if (capability > plugin.max_capability) {
    fail(TW_ERROR_NO_PLUGIN, "has no code for compute capability ", capability_text(capability), ", only up to ",
         capability_text(plugin.max_capability));
  }
  if (info.driver_version < plugin.min_driver_version) {
    fail(TW_ERROR_NO_PLUGIN, "needs a driver for ", cuda_text(plugin.min_driver_version),
         " (CUDA 13 takes driver 580 or newer), but this one supports ", cuda_text(info.driver_version));
  }
  return plugin;
}

}  // namespace

const Plugin& choose_plugin(const std::string& dir, const std::string& forced, tw_device device,
                            const tw_device_info& info, const Log& log) {
  if (device.type == TW_DEVICE_CUDA && info.compute_capability < kOldestCapability) {
    fail(TW_ERROR_NO_PLUGIN, device_text(device), " (", info.name, ") has compute capability ",
         capability_text(info.compute_capability), ", but CUDA 13 needs ", capability_text(kOldestCapability),
         " or newer");
  }
  std::vector<std::string> names = forced.empty() ? list_plugins(dir) : std::vector{forced};
  std::ranges::sort(names, [](const std::string& a, const std::string& b) {
    return std::pair(architecture_of(a), a) > std::pair(architecture_of(b), b);
  });

  std::string refusals;
  for (const std::string& name : names) {
    try {
      const Plugin& plugin = try_plugin(dir, name, info);
      log.write(TW_LOG_INFO, device_text(device), ": using the plugin ", dir, "/", name, ".so");
      return plugin;
    } catch (const Error& refusal) {
      log.write(TW_LOG_INFO, device_text(device), ": refused ", name, ", which ", refusal.what());
      refusals += text("\n  ", name, " ", refusal.what());
    }
  }
  const std::string capability =
      device.type == TW_DEVICE_CPU ? "" : text(", compute capability ", capability_text(info.compute_capability));
  fail(TW_ERROR_NO_PLUGIN, "no plugin in ", dir, " serves ", device_text(device), " (", info.name, capability, ")",
       forced.empty() ? "" : " as forced by attrs.plugin or TW_PLUGIN", ":",
       names.empty() ? " the folder holds none" : refusals);
}

}  // namespace tw
