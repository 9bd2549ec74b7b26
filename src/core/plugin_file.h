// Finds and opens plugin files.
#pragma once

#include <string>
#include <vector>

#include "common/interface/plugin.h"

namespace tw {

// The folder `tilewright` beside this library.
std::string default_plugin_dir();

// The names of the `.so` files in a folder, without that ending.
std::vector<std::string> list_plugins(const std::string& dir);

// Opens a plugin of this build, for good. The failure's message says what is wrong with the file.
const Plugin& open_plugin(const std::string& dir, const std::string& name);

}  // namespace tw
