// Finding and refusing plugins, on copies in a temporary folder.
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "dispatcher/environment.h"
#include "support/backend.h"

namespace test {
namespace {

namespace fs = std::filesystem;

std::string read_file(const fs::path& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return content.str();
}

fs::path built(const char* name) { return fs::read_symlink("/proc/self/exe").parent_path() / "../lib" / name; }

// Its name would upset anything that took it for a format string.
class Folder {
 public:
  Folder() : path_(fs::temp_directory_path() / "tw {} %s %n XXXXXX") { REQUIRE(mkdtemp(path_.data()) != nullptr); }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::string& path() const { return path_; }
  void put(const char* name, const std::string& content) const {
    std::ofstream(fs::path(path_) / name, std::ios::binary) << content;
  }
  void open() const {
    tilewright::create_context(sized<tw_context_attrs>({.device = tilewright::kCpu, .plugin_dir = path_.c_str()}));
  }

 private:
  std::string path_;
};

void check_plugin_refused(const std::string& content, const std::string& words) {
  const Folder folder;
  folder.put("cpu.so", content);
  check_refused(TW_ERROR_NO_PLUGIN, words, [&] { folder.open(); });
}

std::string plugin_of(const tw_context_attrs& attrs) {
  return tilewright::info(tilewright::create_context(sized(attrs)).get()).plugin;
}

TEST_SUITE("loader") {
  TEST_CASE("a plugin loads from a folder that the caller names") {
    const Folder folder;
    check_refused(TW_ERROR_NO_PLUGIN, folder.path() + " serves cpu", [&] { folder.open(); });
    folder.put("cpu.so", read_file(built("tilewright/cpu.so")));
    CHECK_NOTHROW(folder.open());
  }

  TEST_CASE("a damaged or foreign plugin is refused with its cause") {
    std::string plugin = read_file(built("tilewright/cpu.so"));
    check_plugin_refused("", "cpu is truncated");
    check_plugin_refused(plugin.substr(0, 100000), "cpu is truncated");  // In its code, whatever follows that.
    check_plugin_refused(std::string(1000, 'x'), "cpu is not a shared library");
    check_plugin_refused(read_file(built("libtilewright.so")), "does not export tw_plugin");

    const std::string version = std::to_string(TW_VERSION_MAJOR) + "." + std::to_string(TW_VERSION_MINOR) + "." +
                                std::to_string(TW_VERSION_PATCH) + "+";
    plugin.replace(plugin.find(version) + version.size(), 5, "other");
    check_plugin_refused(plugin, "is from build " + version + "other");
  }

  TEST_CASE("a failure lists every candidate") {
    const Folder folder;
    folder.put("sm_90.so", "");
    folder.put("notes.so", "");
    check_refused(TW_ERROR_NO_PLUGIN, "sm_90 needs a GPU of compute capability 9.0", [&] { folder.open(); });
    check_refused(TW_ERROR_NO_PLUGIN, "notes is not named like a plugin", [&] { folder.open(); });
  }

  TEST_CASE("nothing is loaded by a relative path") {
    check_refused(TW_ERROR_INVALID, "absolute path", [] { plugin_of({.plugin_dir = "."}); });
    check_refused(TW_ERROR_NO_PLUGIN, "not named like a plugin",
                  [] { plugin_of({.device = tilewright::kCpu, .plugin = "../tilewright/cpu"}); });
    const Folder folder;
    const std::string missing = folder.path() + "/missing";
    check_refused(TW_ERROR_NO_PLUGIN, "cannot be read",
                  [&] { plugin_of({.device = tilewright::kCpu, .plugin_dir = missing.c_str()}); });
  }

  TEST_CASE("the CPU is the default only where no GPU is served, and a GPU is never replaced by it") {
    int32_t gpus = 0;
    tilewright::call(tw_device_count, TW_DEVICE_CUDA, &gpus);
    const ScopedVariable unset("TW_PLUGIN", "");
    if (gpus == 0) CHECK(plugin_of({}) == "cpu");
    check_refused(TW_ERROR_NO_DEVICE, "cuda:" + std::to_string(gpus),
                  [&] { plugin_of({.device = {TW_DEVICE_CUDA, gpus}}); });
    check_refused(TW_ERROR_UNSUPPORTED, "device type is 5", [] { plugin_of({.device = {5, 0}}); });
  }

  TEST_CASE("TW_PLUGIN forces a plugin, unless the caller does") {
    const ScopedVariable cpu("TW_PLUGIN", "cpu");
    CHECK(plugin_of({}) == "cpu");
    const ScopedVariable absent("TW_PLUGIN", "sm_999");
    CHECK_THROWS_WITH_AS(plugin_of({}), doctest::Contains("sm_999"), tilewright::Error);
    CHECK(plugin_of({.plugin = "cpu"}) == "cpu");
    CHECK(plugin_of({.device = tilewright::kCpu}) == "cpu");
  }
}

}  // namespace
}  // namespace test
