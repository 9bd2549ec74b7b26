#include "core/context.h"

#include "core/devices.h"
#include "core/plugin_choice.h"
#include "core/plugin_file.h"
#include "core/tensor.h"

namespace tw {
namespace {

constexpr int32_t kMaxThreads = 1024;
constexpr tw_device kCpu{TW_DEVICE_CPU, 0};

struct Choice {
  tw_device device;
  const Plugin* plugin;
};

std::string plugin_dir(const tw_context_attrs& attrs) {
  if (attrs.plugin_dir == nullptr) return default_plugin_dir();
  if (attrs.plugin_dir[0] != '/') {
    invalid("attrs.plugin_dir is \"", attrs.plugin_dir,
            "\"; expected an absolute path, since code is never loaded from the working directory");
  }
  return attrs.plugin_dir;
}

std::string forced_plugin(const tw_context_attrs& attrs) {
  if (attrs.plugin != nullptr) return attrs.plugin;
  const char* name = attrs.device.type == TW_DEVICE_CPU ? nullptr : environment("TW_PLUGIN");
  return name != nullptr ? name : "";
}

Choice choose(const tw_context_attrs& attrs, const Log& log) {
  const std::string dir = plugin_dir(attrs);
  const std::string forced = forced_plugin(attrs);
  const auto serve = [&](tw_device device) {
    return Choice{device, &choose_plugin(dir, forced, device, describe_device(device), log)};
  };
  if (attrs.device.type != 0) return serve(attrs.device);
  if (attrs.device.id != 0) invalid("attrs.device.id is ", attrs.device.id, ", but attrs.device.type is not set");
  if (forced == "cpu") return serve(kCpu);

  const GpuCensus gpus = count_gpus();
  if (gpus.count == 0) {
    if (!forced.empty()) {
      fail(TW_ERROR_NO_DEVICE, "attrs.plugin or TW_PLUGIN forces \"", forced,
           "\", but only the cpu plugin can run here: ", gpus.why_none);
    }
    log.write(TW_LOG_INFO, "no GPU: ", gpus.why_none);
    return serve(kCpu);
  }
  if (forced.empty() && list_plugins(dir) == std::vector<std::string>{"cpu"}) {
    log.write(TW_LOG_WARNING, "this machine has a GPU, but the library was built for the CPU alone");
    return serve(kCpu);
  }
  for (int32_t id = 0;; ++id) {
    try {
      return serve({TW_DEVICE_CUDA, id});
    } catch (const Error& failure) {
      if (id + 1 == gpus.count)
        fail(failure.status(), failure.what(), "\nTo run on the CPU, name that device or set TW_PLUGIN=cpu.");
      log.write(TW_LOG_WARNING, failure.what());
    }
  }
}

std::shared_ptr<const Context> make_context(const tw_context_attrs& attrs) {
  expect_flags(attrs.flags, TW_CONTEXT_CPU_STREAMS, "attrs.flags");
  expect_size(attrs.threads, 0, kMaxThreads, "attrs.threads");
  Log log(attrs);
  const Choice choice = choose(attrs, log);
  const int32_t threads = attrs.threads != 0 ? attrs.threads : describe_device(kCpu).processors;
  Device* backend = nullptr;
  checked([&](tw_error* error) { return choice.plugin->open(choice.device.id, threads, &backend, error); });
  const bool cpu_streams = choice.device.type == TW_DEVICE_CPU && (attrs.flags & TW_CONTEXT_CPU_STREAMS) != 0;
  return std::make_shared<const Context>(
      Context{std::move(log), choice.device, threads, choice.plugin, std::unique_ptr<Device>(backend), cpu_streams});
}

}  // namespace

void Context::expect_stream(const void* stream, const char* name) const {
  if (stream != nullptr && !backend->may_be_stream(stream))
    invalid(name, " is set, but on the CPU it must be NULL or a live stream from tw_stream_create");
}

bool Context::is_capturing(void* stream, const char* name) const {
  expect_stream(stream, name);
  bool capturing = false;
  checked([&](tw_error* error) { return backend->is_capturing(stream, &capturing, error); });
  return capturing;
}

void Context::expect_no_capture(void* stream, const char* name) const {
  if (is_capturing(stream, name)) invalid(name, " is capturing a graph; make this call before the capture begins");
}

void Context::copy_now(void* to, const void* from, uint64_t size, void* stream) const {
  checked([&](tw_error* error) { return backend->copy(to, from, size, stream, error); });
  checked([&](tw_error* error) { return backend->synchronize(stream, error); });
}

PrivateStream::PrivateStream(const Context& context) : backend_(*context.backend) {
  checked([&](tw_error* error) { return backend_.create_stream(&stream_, error); });
}

}  // namespace tw

tw_status tw_context_create(const tw_context_attrs* attrs, tw_context** context, tw_error* error) {
  return tw::guarded(error, [&] {
    tw_context*& result = tw::required(context, "context");
    result = new tw_context{.shared = tw::make_context(tw::read_optional_struct(attrs, "attrs"))};
  });
}

tw_status tw_context_get_info(const tw_context* context, tw_context_info* info, tw_error* error) {
  return tw::guarded(error, [&] {
    const tw::Context& self = *tw::read_handle(context, "context").shared;
    tw_context_info value{};
    value.threads = self.threads;
    value.device = self.device;
    tw::copy_text(value.plugin, self.plugin->name);
    tw::write_info(info, value);
  });
}

void tw_context_destroy(tw_context* context) { delete context; }
