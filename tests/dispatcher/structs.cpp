// The rules that let structs grow.
#include <cstddef>
#include <cstring>

#include "support/backend.h"

namespace test {
namespace {

using tilewright::call;

template <typename Struct>
struct Newer {
  Struct known;
  uint64_t added;
};

TEST_SUITE("structs") {
  TEST_CASE("a shorter struct is zero-extended, and nothing past it is read") {
    tw_context_attrs attrs;
    std::memset(&attrs, 0xFF, sizeof attrs);
    attrs.struct_size = offsetof(tw_context_attrs, plugin_dir);
    attrs.flags = 0;
    attrs.device = tilewright::kCpu;
    CHECK(tilewright::info(tilewright::create_context(attrs).get()).threads ==
          tilewright::info(tilewright::kCpu).processors);
  }

  TEST_CASE("a longer struct passes only if its tail is zero") {
    Newer<tw_context_attrs> attrs{{.struct_size = sizeof attrs, .device = tilewright::kCpu, .threads = 3}, 0};
    CHECK(tilewright::info(tilewright::create_context(attrs.known).get()).threads == 3);
    attrs.added = uint64_t{1} << 63;
    check_refused(TW_ERROR_UNSUPPORTED, "attrs.struct_size", [&] { tilewright::create_context(attrs.known); });
  }

  TEST_CASE("an info struct is filled as far as the caller's goes") {
    tw_context_info shorter{.struct_size = offsetof(tw_context_info, plugin), .plugin = "kept"};
    call(tw_context_get_info, context(), &shorter);
    CHECK(shorter.device.type == TW_DEVICE_CPU);
    CHECK(std::string(shorter.plugin) == "kept");

    Newer<tw_context_info> longer{{.struct_size = sizeof longer}, 7};
    call(tw_context_get_info, context(), &longer.known);
    CHECK(longer.known.struct_size == sizeof longer);
    CHECK(longer.added == 0);
  }

  TEST_CASE("tw_tensor is laid out as DLTensor") {
    CHECK(offsetof(tw_tensor, device) == 8);
    CHECK(offsetof(tw_tensor, ndim) == 16);
    CHECK(offsetof(tw_tensor, dtype) == 20);
    CHECK(offsetof(tw_tensor, shape) == 24);
    CHECK(offsetof(tw_tensor, strides) == 32);
    CHECK(offsetof(tw_tensor, byte_offset) == 40);
    CHECK(sizeof(tw_tensor) == 48);
  }

  TEST_CASE("a message is written only on failure, and always ends") {
    tw_error error{"kept"};
    int32_t count = 0;
    CHECK(tw_device_count(TW_DEVICE_CPU, &count, &error) == TW_OK);
    CHECK(std::string(error.message) == "kept");

    const std::string relative(5000, 'x');
    const auto attrs = sized<tw_context_attrs>({.plugin_dir = relative.c_str()});
    tw_context* untouched = nullptr;
    CHECK(tw_context_create(&attrs, &untouched, &error) == TW_ERROR_INVALID);
    CHECK(std::strlen(error.message) == sizeof error.message - 1);
    CHECK(untouched == nullptr);
  }

  TEST_CASE("the version and the statuses' names") {
    CHECK(tw_version() == TW_VERSION);
    CHECK(std::string(tw_status_name(TW_ERROR_NO_PLUGIN)) == "TW_ERROR_NO_PLUGIN");
    CHECK(tw_status_name(-1) != nullptr);
    CHECK(tw_status_name(1000) != nullptr);
  }
}

}  // namespace
}  // namespace test
