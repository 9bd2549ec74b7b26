#include "dispatcher/environment.h"
#include "support/linear.h"

namespace test {
namespace {

// The log of a context that imports a weight whose groups need much padding, and plans with it.
std::string log_at(int32_t level) {
  std::string log;
  const auto append = [](void* user_data, int32_t severity, const char* message) {
    *static_cast<std::string*>(user_data) += std::to_string(severity) + " " + message + "\n";
  };
  const tilewright::Context logged = tilewright::create_context(sized<tw_context_attrs>(
      {.device = tilewright::kCpu, .log_level = level, .log_callback = append, .log_user_data = &log}));
  Quantized q({.n = 8, .k = 256, .group_size = 16, .act_order = true});
  for (int column = 0; column < q.k; ++column) q.group_of[column] = column < 15 ? column + 1 : 0;
  const Layer layer(tilewright::create_weight(logged.get(), Checkpoint(q, TW_FORMAT_CODES).source), q.weights());
  tilewright::plan(tw_linear_plan, logged.get(), sized<tw_linear_attrs>(), Linear(layer, {}).tensors);
  return log;
}

bool has(const std::string& log, const char* words) { return log.find(words) != std::string::npos; }

TEST_SUITE("logging") {
  TEST_CASE("each level lets its own messages through") {
    for (int32_t level = TW_LOG_DEBUG; level <= TW_LOG_OFF; ++level) {
      const std::string log = log_at(level);
      CAPTURE(log);
      CHECK(has(log, "1 linear 1x8x256: ") == (level <= TW_LOG_DEBUG));
      CHECK(has(log, "2 cpu: using the plugin") == (level <= TW_LOG_INFO));
      CHECK(has(log, "3 the groups of the 8x256 weight pad it") == (level <= TW_LOG_WARNING));
    }
  }

  TEST_CASE("TW_LOG is the default level") {
    const ScopedVariable unset("TW_LOG", "");
    CHECK(log_at(0) == log_at(TW_LOG_WARNING));
    const ScopedVariable debug("TW_LOG", "debug");
    CHECK(has(log_at(0), "1 linear"));
    CHECK(log_at(TW_LOG_OFF).empty());
    const ScopedVariable wrong("TW_LOG", "loud {}");
    check_refused(TW_ERROR_INVALID, "TW_LOG is \"loud {}\"", [] { log_at(0); });
  }
}

}  // namespace
}  // namespace test
