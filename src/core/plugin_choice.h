// Chooses the plugin for a device.
#pragma once

#include <string>

#include "common/interface/plugin.h"
#include "core/log.h"

namespace tw {

// The plugin of the newest architecture that serves the device, or the one that `forced` names if it is not empty.
// A failure lists each candidate and why it was refused.
const Plugin& choose_plugin(const std::string& dir, const std::string& forced, tw_device device,
                            const tw_device_info& info, const Log& log);

}  // namespace tw
