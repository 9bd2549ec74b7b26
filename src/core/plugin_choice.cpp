#include "core/plugin_choice.h"

#include <algorithm>

#include "core/plugin_file.h"
#include "core/tensor.h"

namespace tw {
namespace {

constexpr int kNotAPlugin = -1;
constexpr int kOldestCapability = 75;
constexpr int kEveryCapability = 999;  // The max_capability of a plugin with PTX.
constexpr int kOrin = 87;              // Before CUDA 13.2, it loads no other architecture's machine code.

// The first driver for each CUDA.
constexpr std::pair<int, int> kDrivers[] = {{12000, 525}, {12080, 570}, {12090, 575}, {13000, 580}, {13010, 590}};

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

// Machine code runs on every driver of its Toolkit's major version. PTX needs one that is as new as the Toolkit.
void expect_driver(int toolkit, bool by_ptx, const tw_device_info& info) {
  const int needed = by_ptx ? toolkit : toolkit / 1000 * 1000;
  if (info.driver_version >= needed) return;
  const auto* first = std::ranges::find(kDrivers, needed, &std::pair<int, int>::first);
  fail(TW_ERROR_NO_PLUGIN, by_ptx ? "serves this GPU through PTX, and so " : "", "needs a driver for ",
       cuda_text(needed), first != std::end(kDrivers) ? text(" (driver ", first->second, " or newer)") : "",
       ", but this one supports ", cuda_text(info.driver_version));
}

const Plugin& try_plugin(const std::string& dir, const std::string& name, bool is_forced, const tw_device_info& info) {
  const int capability = info.compute_capability;
  const int architecture = architecture_of(name);
  if (architecture == kNotAPlugin) fail(TW_ERROR_NO_PLUGIN, "is not named like a plugin (cpu, or sm_ and a number)");
  if (architecture == 0 && capability != 0) fail(TW_ERROR_NO_PLUGIN, "serves only the CPU");
  const auto expect_capability = [&](int needed) {
    if (needed > capability)
      fail(TW_ERROR_NO_PLUGIN, "needs a GPU of compute capability ", capability_text(architecture));
  };
  // A build for tests lets a newer plugin run on an older GPU, but only on request.
  if (!is_forced || capability == 0) expect_capability(architecture);
  const Plugin& plugin = open_plugin(dir, name);
  expect_capability(plugin.min_capability);
  if (capability > plugin.max_capability) {
    fail(TW_ERROR_NO_PLUGIN, "has no code for compute capability ", capability_text(capability), ", only up to ",
         capability_text(plugin.max_capability));
  }
  const bool has_ptx = plugin.max_capability == kEveryCapability;
  const bool is_foreign_to_orin = capability == kOrin && architecture != kOrin;
  if (is_foreign_to_orin && !has_ptx) fail(TW_ERROR_NO_PLUGIN, "has no PTX, which compute capability 8.7 (Orin) needs");
  const bool by_ptx = has_ptx && (is_foreign_to_orin || capability / 10 != architecture / 10);
  expect_driver(plugin.toolkit_version, by_ptx, info);
  return plugin;
}

}  // namespace

const Plugin& choose_plugin(const std::string& dir, const std::string& forced, tw_device device,
                            const tw_device_info& info, const Log& log) {
  if (device.type == TW_DEVICE_CUDA && info.compute_capability < kOldestCapability) {
    fail(TW_ERROR_NO_PLUGIN, device_text(device), " (", info.name, ") has compute capability ",
         capability_text(info.compute_capability), ", but Tilewright needs ", capability_text(kOldestCapability),
         " or newer");
  }
  std::vector<std::string> names = forced.empty() ? list_plugins(dir) : std::vector{forced};
  std::ranges::sort(names, [](const std::string& a, const std::string& b) {
    return std::pair(architecture_of(a), a) > std::pair(architecture_of(b), b);
  });

  std::string refusals;
  for (const std::string& name : names) {
    try {
      const Plugin& plugin = try_plugin(dir, name, !forced.empty(), info);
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
