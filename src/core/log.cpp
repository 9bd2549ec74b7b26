#include "core/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <strings.h>

#include <cstdlib>
#include <mutex>

#include "core/structs.h"

namespace tw {
namespace {

static_assert(TW_LOG_DEBUG == SPDLOG_LEVEL_DEBUG && TW_LOG_INFO == SPDLOG_LEVEL_INFO &&
              TW_LOG_WARNING == SPDLOG_LEVEL_WARN);

class CallbackSink final : public spdlog::sinks::base_sink<std::mutex> {
 public:
  CallbackSink(tw_log_callback callback, void* user_data) : callback_(callback), user_data_(user_data) {}

 protected:
  void sink_it_(const spdlog::details::log_msg& entry) override {
    callback_(user_data_, entry.level, std::string(entry.payload.data(), entry.payload.size()).c_str());
  }
  void flush_() override {}

 private:
  tw_log_callback callback_;
  void* user_data_;
};

int32_t least_level(const tw_context_attrs& attrs) {
  expect_enumerator(attrs.log_level, TW_LOG_OFF, "attrs.log_level", "TW_LOG_*");
  if (attrs.log_level != 0) return attrs.log_level;
  const char* wanted = environment("TW_LOG");
  if (wanted == nullptr) return attrs.log_callback != nullptr ? TW_LOG_WARNING : TW_LOG_OFF;
  int32_t level = TW_LOG_DEBUG;
  for (const char* name : {"debug", "info", "warning", "off"}) {
    if (strcasecmp(wanted, name) == 0) return level;
    ++level;
  }
  invalid("TW_LOG is \"", wanted, "\"; expected debug, info, warning or off");
}

}  // namespace

Log::Log(const tw_context_attrs& attrs) : least_(least_level(attrs)) {
  spdlog::sink_ptr sink;
  if (attrs.log_callback != nullptr) {
    sink = std::make_shared<CallbackSink>(attrs.log_callback, attrs.log_user_data);
  } else {
    sink = std::make_shared<spdlog::sinks::stderr_sink_mt>();
  }
  logger_ = std::make_shared<spdlog::logger>("tilewright", std::move(sink));
  logger_->set_level(spdlog::level::debug);
  logger_->set_error_handler([](const std::string& /*message*/) {});  // The default handler prints.
}

void Log::emit(int32_t level, const std::string& message) const {
  logger_->log(static_cast<spdlog::level::level_enum>(level), spdlog::string_view_t(message));
}

const char* environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : nullptr;
}

}  // namespace tw
