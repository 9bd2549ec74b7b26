#include "core/plugin_file.h"

#include <dlfcn.h>
#include <link.h>

#include <climits>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "common/util/error.h"

namespace tw {
namespace {

// Resolved when the library is loaded: a relative path means something else once the program changes directory.
struct OwnPath {
  char value[PATH_MAX] = {};
  OwnPath() noexcept {
    Dl_info info;
    if (dladdr(kBuildId, &info) == 0 || realpath(info.dli_fname, value) == nullptr) value[0] = '\0';
  }
};
const OwnPath own_path;

// dlopen maps a file without checking its length, and then dies of SIGBUS in a truncated one.
void expect_whole_file(const std::string& path) {
  std::error_code problem;
  const uint64_t size = std::filesystem::file_size(path, problem);
  if (problem) fail(TW_ERROR_NO_PLUGIN, "cannot be read: ", problem.message());
  std::ifstream file(path, std::ios::binary);
  if (!file) fail(TW_ERROR_NO_PLUGIN, "cannot be opened for reading");

  const auto expect_within = [&](uint64_t offset, uint64_t length) {
    if (offset > size || length > size - offset) {
      fail(TW_ERROR_NO_PLUGIN, "is truncated: it has ", size, " bytes, but needs ", offset + length);
    }
  };
  const auto read_at = [&](uint64_t offset, auto& record) {
    expect_within(offset, sizeof record);
    file.seekg(static_cast<std::streamoff>(offset)).read(reinterpret_cast<char*>(&record), sizeof record);
  };
  ElfW(Ehdr) header{};
  read_at(0, header);
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) fail(TW_ERROR_NO_PLUGIN, "is not a shared library");
  for (uint64_t i = 0; i < header.e_phnum; ++i) {
    ElfW(Phdr) segment{};
    read_at(header.e_phoff + i * header.e_phentsize, segment);
    expect_within(segment.p_offset, segment.p_filesz);
  }
}

}  // namespace

std::string default_plugin_dir() {
  if (own_path.value[0] == '\0') fail(TW_ERROR_NO_PLUGIN, "the library cannot find its own file; set attrs.plugin_dir");
  return std::filesystem::path(own_path.value).parent_path() / "tilewright";
}

std::vector<std::string> list_plugins(const std::string& dir) {
  std::vector<std::string> names;
  std::error_code problem;
  for (std::filesystem::directory_iterator entry(dir, problem), end; !problem && entry != end;
       entry.increment(problem)) {
    if (entry->path().extension() == ".so") names.push_back(entry->path().stem());
  }
  if (problem) fail(TW_ERROR_NO_PLUGIN, "the plugin folder ", dir, " cannot be read: ", problem.message());
  return names;
}

const Plugin& open_plugin(const std::string& dir, const std::string& name) {
  const std::string path = text(dir, "/", name, ".so");
  expect_whole_file(path);
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (library == nullptr) fail(TW_ERROR_NO_PLUGIN, "cannot be loaded: ", dlerror());
  const auto entry = reinterpret_cast<decltype(&tw_plugin)>(dlsym(library, "tw_plugin"));
  if (entry == nullptr) fail(TW_ERROR_NO_PLUGIN, "is not a Tilewright plugin: it does not export tw_plugin");
  const Plugin& plugin = *entry();
  if (std::strcmp(plugin.build_id, kBuildId) != 0) {
    fail(TW_ERROR_NO_PLUGIN, "is from build ", plugin.build_id, ", but the library is from build ", kBuildId,
         "; install them together");
  }
  if (name != plugin.name) fail(TW_ERROR_NO_PLUGIN, "holds the plugin ", plugin.name, " under another name");
  return plugin;
}

}  // namespace tw
