// Sizes past the header's limits are refused before any data is read or any memory is taken. Reading these tensors
// would crash.
#include "dispatcher/allocations.h"
#include "dispatcher/samples.h"

namespace test {
namespace {

using tilewright::call;
constexpr tw_status kInvalid = TW_ERROR_INVALID;
constexpr tw_status kUnsupported = TW_ERROR_UNSUPPORTED;
constexpr uint64_t kRoomForMessages = 8192;

constexpr int64_t two_to(int power) { return int64_t{1} << power; }

uint64_t bytes_requested_by(const std::function<void()>& action) {
  const uint64_t before = bytes_requested();
  action();
  return bytes_requested() - before;
}

void check_refused_at_once(tw_status status, const std::string& words, const std::function<void()>& action) {
  const uint64_t before = bytes_requested();
  try {
    action();
    FAIL_CHECK("not refused: " << words);
  } catch (const tilewright::Error& error) {
    const uint64_t taken = bytes_requested() - before;
    CHECK_MESSAGE(taken < kRoomForMessages, words);
    check_refused(status, words, [&] { throw error; });
  }
}

// `describe(0)` is at a limit, and `describe(1)` past it.
template <typename Attrs, typename Tensors, typename Run, typename Describe>
void check_limit(Planner<Attrs, Tensors> make, Run run, const char* words, const Describe& describe) {
  INFO(std::string(words));
  const auto attrs = sized<Attrs>();
  const Tensors at = describe(0);
  const Tensors past = describe(1);
  tilewright::Plan plan;
  CHECK(bytes_requested_by([&] { plan = tilewright::plan(make, context(), attrs, at); }) < kRoomForMessages);
  check_refused_at_once(kUnsupported, words, [&] { tilewright::plan(make, context(), attrs, past); });

  const tw_launch launch = Samples(false).launch(plan.get());
  tw_error error{};
  tw_status status = TW_OK;
  CHECK(bytes_requested_by([&] { status = run(plan.get(), &past, &launch, &error); }) < kRoomForMessages);
  const std::string message = error.message;
  CHECK_MESSAGE((status == kUnsupported || message.find("the plan's max_") != std::string::npos), message);
}

template <typename Attrs, typename Tensors, typename Run>
void check_row_limits(Planner<Attrs, Tensors> make, Run run, Tensors (Samples::*sample)(const Samples::Shape&)) {
  Samples s(false);
  const char* words = "the limit is 2^30 for N";
  check_limit(make, run, words, [&](int more) { return (s.*sample)({1, two_to(30) + more}); });
  check_limit(make, run, words, [&](int more) { return (s.*sample)({two_to(15), two_to(15) + more, 1}); });
  check_limit(make, run, words, [&](int more) { return (s.*sample)({two_to(19) + more, two_to(19)}); });
  check_limit(make, run, words, [&](int more) { return (s.*sample)({0, two_to(30) + more, 1}); });
}

void import_all(const std::vector<const tw_weight_source*>& sources) {
  tilewright::create_weight(context(),
                            sized<tw_weight_attrs>({.sources = sources.data(), .source_count = std::ssize(sources)}));
}

TEST_SUITE("limits") {
  TEST_CASE("the count of allocations sees those of the library and of a plugin") {
    Samples s(true);
    const tilewright::Weight weight = tilewright::create_weight(context(), s.source(1, 1 << 14));
    const tw_tensor* values = s.floats({1, 1 << 14});
    CHECK(bytes_requested_by([&] { call(tw_weight_dequantize, weight.get(), nullptr, values); }) > 1 << 16);
    CHECK(bytes_requested_by([] { tilewright::allocate(context(), 1 << 20); }) >= 1 << 20);
  }

  TEST_CASE("the linear layer and INT8 rows") {
    Samples s(false);
    const auto linear = [](const char* words, const std::function<tw_linear_tensors(int)>& describe) {
      check_limit(tw_linear_plan, tw_linear_run, words, describe);
    };
    linear("M of x", [&](int more) { return s.linear(1, two_to(30) + more, 1, 1); });
    linear("B of x", [&](int more) { return s.linear(two_to(30) + more, 1, 1, 1); });
    linear("their product", [&](int more) { return s.linear(two_to(15), two_to(15) + more, 1, 1); });
    linear("their product", [&](int more) { return s.linear(two_to(10) + more, two_to(10), two_to(18), 1); });
    linear("N of dense_weight", [&](int more) { return s.linear(1, 1, two_to(24) + more, 1); });
    linear("K of dense_weight", [&](int more) { return s.linear(1, 1, 1, two_to(20) + more); });
    linear("N of dense_weight", [&](int more) { return s.linear(1, 1, two_to(18) + more, two_to(20)); });
    check_limit(tw_quantize_rows_plan, tw_quantize_rows_run, "K of x",
                [&](int more) { return s.quantize_rows(1, 1, two_to(20) + more); });
    check_limit(tw_quantize_rows_plan, tw_quantize_rows_run, "their product",
                [&](int more) { return s.quantize_rows(two_to(15), two_to(15) + more, 1); });

    const tw_linear_tensors small = s.linear(1, 1, 1, 1);
    const auto bounds = sized<tw_linear_attrs>({.max_m = two_to(32), .max_batches = two_to(32)});
    check_refused_at_once(kUnsupported, "attrs.max_m",
                          [&] { tilewright::plan(tw_linear_plan, context(), bounds, small); });
  }

  TEST_CASE("K in mode a8") {
    Samples s(true);
    const auto plan = [&](const tw_weight* weight, const tw_tensor* x) {
      tilewright::plan(tw_linear_plan, context(), sized<tw_linear_attrs>({.compute = TW_COMPUTE_A8}),
                       sized<tw_linear_tensors>({.x = x, .weight = weight, .y = s.floats({1, 1})}));
    };
    plan(tilewright::create_weight(context(), s.source(1, two_to(17))).get(), s.floats({1, two_to(17)}));
    const tilewright::Weight wide = tilewright::create_weight(context(), s.source(1, two_to(17) + 1));
    const tw_tensor* x = s.floats({1, two_to(17) + 1});
    check_refused_at_once(kUnsupported, "K in mode a8", [&] { plan(wide.get(), x); });
  }

  TEST_CASE("a weight of several parts: the workspace, gather, and a dense source") {
    Samples s(true);
    const tw_weight_source packed = s.source(64, 256);
    const auto dense =
        sized<tw_weight_source>({.format = TW_FORMAT_DENSE, .n = 64, .k = 256, .codes = s.floats({64, 256})});
    const tw_weight_source* const sources[] = {&packed, &dense};
    const tilewright::Weight weight =
        tilewright::create_weight(context(), sized<tw_weight_attrs>({.sources = sources, .source_count = 2}));
    const auto tensors =
        sized<tw_linear_tensors>({.x = s.floats({1, 256}), .weight = weight.get(), .y = s.floats({1, 128})});
    const auto bits = sized<tw_epilogue_attrs>({.flags = TW_EPILOGUE_BIT_MASK});
    const tilewright::Plan plan = tilewright::plan(
        tw_linear_plan, context(), sized<tw_linear_attrs>({.max_m = two_to(30), .epilogue = &bits}), tensors);
    CHECK(tilewright::info(plan.get()).workspace_size < 40 << 20);

    Samples far(false);
    check_limit(tw_gather_plan, tw_gather_run, "elements of y", [&](int more) {
      return sized<tw_gather_tensors>({.indices = far.ints({two_to(30) + more}),
                                       .y = far.floats({two_to(30) + more, 256}),
                                       .weight = weight.get()});
    });
    const auto past = sized<tw_weight_source>(
        {.format = TW_FORMAT_DENSE, .n = two_to(19), .k = two_to(20), .codes = far.floats({two_to(19), two_to(20)})});
    check_refused_at_once(kUnsupported, "n x k", [&] { import_all({&past}); });
  }

  TEST_CASE("operations on rows") {
    check_row_limits(tw_epilogue_plan, tw_epilogue_run, &Samples::epilogue);
    check_row_limits(tw_epilogue_backward_plan, tw_epilogue_backward_run, &Samples::epilogue_backward);
    check_row_limits(tw_rms_norm_plan, tw_rms_norm_run, &Samples::rms_norm);
    Samples s(false);
    const char* words = "the limit is 2^30 for N";
    check_limit(tw_argmax_plan, tw_argmax_run, words, [&](int more) { return s.argmax(1, two_to(30) + more); });
    check_limit(tw_argmax_plan, tw_argmax_run, words, [&](int more) { return s.argmax(two_to(30) + more, 1); });
    check_limit(tw_rotary_plan, tw_rotary_run, "T of", [&](int more) { return s.rotary(two_to(30) + more, 1, 2); });
    check_limit(tw_rotary_plan, tw_rotary_run, "2^24", [&](int more) { return s.rotary(1, two_to(23) + more, 2); });
  }

  TEST_CASE("the gate, sampling and the layers with a state") {
    check_row_limits(tw_gate_plan, tw_gate_run, &Samples::gate);
    Samples s(false);
    check_limit(tw_sample_plan, tw_sample_run, "M of", [&](int more) { return s.sample(two_to(30) + more, 1); });
    check_limit(tw_sample_plan, tw_sample_run, "V of", [&](int more) { return s.sample(1, two_to(22) + more); });
    const auto conv = [](const char* words, const auto& describe) {
      check_limit(tw_causal_conv_plan, tw_causal_conv_run, words, describe);
    };
    conv("T of", [&](int more) { return s.causal_conv(two_to(30) + more, 1); });
    conv("C of", [&](int more) { return s.causal_conv(1, two_to(20) + more); });
    conv("S of", [&](int more) { return s.causal_conv(1, 1, two_to(30) + more); });
    const auto delta = [](const char* words, const auto& describe) {
      check_limit(tw_delta_rule_plan, tw_delta_rule_run, words, describe);
    };
    delta("T of", [&](int more) { return s.delta_rule(two_to(30) + more, 1, 1, 1); });
    delta("H of", [&](int more) { return s.delta_rule(1, 4096 + more, 1, 1); });
    delta("K of", [&](int more) { return s.delta_rule(1, 1, 256 + more, 1); });
    delta("V of", [&](int more) { return s.delta_rule(1, 1, 1, 4096 + more); });
  }

  TEST_CASE("experts") {
    Samples s(false);
    check_limit(tw_route_plan, tw_route_run, "T of logits", [&](int more) { return s.route(two_to(30) + more, 2, 1); });
    check_limit(tw_route_plan, tw_route_run, "E of logits", [&](int more) { return s.route(1, 1024 + more, 1); });
    check_limit(tw_route_plan, tw_route_run, "k of ids", [&](int more) { return s.route(1, 32, 16 + more); });

    Samples near(true);
    const tilewright::Stack tall = tilewright::create_stack(context(), near.stack(2, 1024, 16));
    const tilewright::Stack wide = tilewright::create_stack(context(), near.stack(2, 16, 1024));
    check_limit(tw_moe_plan, tw_moe_run, "M of x",
                [&](int more) { return s.moe(tall.get(), wide.get(), two_to(26) + more, 4); });
    check_limit(tw_moe_plan, tw_moe_run, "k of ids",
                [&](int more) { return s.moe(tall.get(), wide.get(), 1, 16 + more); });
    check_limit(tw_grouped_linear_plan, tw_grouped_linear_run, "M of x",
                [&](int more) { return s.grouped_linear(wide.get(), two_to(30) + more); });
    check_limit(tw_grouped_linear_plan, tw_grouped_linear_run, "M of x",
                [&](int more) { return s.grouped_linear(tall.get(), two_to(28) + more); });

    const auto refused = [](const char* words, const tw_stack_attrs& attrs) {
      check_refused_at_once(kUnsupported, words, [&] { tilewright::create_stack(context(), attrs); });
    };
    refused("attrs.experts is 1025", s.stack(1025, 1, 16));
    refused("E x N x K", s.stack(1024, two_to(14), two_to(14) + 1));
  }

  TEST_CASE("copies") {
    Samples s(false);
    check_limit(tw_copy_plan, tw_copy_run, "elements of x", [&](int more) { return s.copy({two_to(38) + more}); });
    check_limit(tw_gather_plan, tw_gather_run, "elements of y",
                [&](int more) { return s.gather(two_to(19) + more, two_to(19)); });
    check_limit(tw_kv_copy_plan, tw_kv_copy_run, "P of pairs",
                [&](int more) { return s.kv_copy(two_to(19) + more, two_to(19)); });
  }

  TEST_CASE("the cache and attention") {
    Samples s(false);
    using Describe = std::function<Samples::Paging(int)>;
    const auto write = [&](const char* words, const Describe& paging) {
      check_limit(tw_kv_write_plan, tw_kv_write_run, words, [&](int more) { return s.kv_write(paging(more)); });
    };
    const auto attend = [&](const char* words, const Describe& paging) {
      check_limit(tw_attention_plan, tw_attention_run, words, [&](int more) { return s.attention(paging(more)); });
    };
    using P = Samples::Paging;
    write("T of slots", [](int more) { return P{.tokens = two_to(30) + more}; });
    write("B up to 2^30", [](int more) { return P{.block_size = two_to(30) + more}; });
    write("H x D up to 2^24", [](int more) { return P{.heads = two_to(22) + more}; });
    attend("D of query", [](int more) { return P{.head_size = 576 + more}; });
    attend("T x Q", [](int more) { return P{.tokens = two_to(15) + more, .query_heads = two_to(15)}; });
    attend("S of", [](int more) { return P{.query_heads = 4, .heads = 4, .sequences = two_to(26) + more}; });
    attend("P of", [](int more) { return P{.pages = two_to(26) + more, .block_size = 16}; });
  }

  TEST_CASE("imports") {
    Samples s(false);
    const auto check = [&](const char* words, const tw_weight_source& source, size_t count) {
      const std::vector sources(count, &source);
      check_refused_at_once(kUnsupported, words, [&] { import_all(sources); });
    };
    check("n is 16777217", s.source(two_to(24) + 1, 1), 1);
    check("k is 1048577", s.source(1, two_to(20) + 1), 1);
    check("n x k", s.source(two_to(18) + 1, two_to(20)), 1);
    check("n is 4294967296", s.source(two_to(32), two_to(32)), 1);
    check("the sum of the sources' rows", s.source(two_to(23) + 1, 1), 2);
    check("the sum of the sources' rows", s.source(two_to(17) + 1, two_to(20)), 2);
    check("source_count is 4097", s.source(1, 1), 4097);

    for (const int32_t format : {TW_FORMAT_CODES, TW_FORMAT_GPTQ_V2}) {
      constexpr int64_t kGroups = two_to(20) + 1;
      tw_weight_source source = s.source(8, 8);
      source.format = format;
      source.scales = s.floats({8, kGroups});
      if (format == TW_FORMAT_GPTQ_V2) {
        source.codes = s.ints({1, 8});
        source.scales = s.floats({kGroups, 8});
        source.zeros = s.ints({kGroups, 1});
      }
      check("the number of groups", source, 1);
    }

    const tilewright::Weight weight = tilewright::create_weight(context(), Samples(true).source(1, two_to(16)));
    const tw_ortho_attrs csr = s.ortho(1, two_to(30) + 1);
    check_refused_at_once(kUnsupported, "the length of columns", [&] { tilewright::create_ortho(weight.get(), csr); });
  }

  TEST_CASE("a row of more entries than columns is refused before they are all read") {
    Samples s(true);
    constexpr int32_t kEntries = 1 << 24;
    const int32_t starts[] = {0, kEntries};
    const tilewright::Tensor row_starts(starts, tilewright::kCpu, tilewright::kInt32, {2});
    const tilewright::Tensor columns(s.memory(4), tilewright::kCpu, tilewright::kInt32, {kEntries}, {0});
    const tilewright::Tensor values(s.memory(4), tilewright::kCpu, tilewright::kFloat32, {kEntries}, {0});
    const auto csr =
        sized<tw_ortho_attrs>({.row_starts = row_starts.get(), .columns = columns.get(), .values = values.get()});
    const tilewright::Weight weight = tilewright::create_weight(context(), s.source(1, 16));
    check_refused_at_once(kInvalid, "add such entries up", [&] { tilewright::create_ortho(weight.get(), csr); });
  }

  TEST_CASE("the quantizer and threads") {
    Samples s(false);
    for (const auto& args : {s.quantize_weight(two_to(24) + 1, 1), s.quantize_weight(1, two_to(20) + 1),
                             s.quantize_weight(two_to(18) + 1, two_to(20))})
      check_refused_at_once(kUnsupported, "of matrix", [&] { call(tw_quantize_weight, context(), &args, nullptr); });
    const auto wide = sized<tw_statistics_args>(
        {.matrix = s.floats({1, two_to(20) + 1}), .statistics = s.statistics(two_to(20) + 1)});
    check_refused_at_once(kUnsupported, "K of matrix", [&] { call(tw_statistics_add, context(), &wide); });
    const auto calibration = sized<tw_calibrate_args>({.x_statistics = wide.statistics, .x_scale = s.floats({1})});
    check_refused_at_once(kUnsupported, "K is", [&] { call(tw_calibrate, &calibration); });
    check_refused_at_once(kUnsupported, "attrs.threads",
                          [] { tilewright::create_context(sized<tw_context_attrs>({.threads = 1025})); });
  }

  TEST_CASE("products and sums that overflow") {
    Samples s(false);
    const tw_tensor* const huge[] = {
        s.floats({two_to(32), two_to(32)}),
        s.floats(Samples::Shape(8, 256)),
        s.floats({INT64_MAX, 2}),
        s.floats({two_to(32), two_to(32), 0}),
        s.floats({0, two_to(32), two_to(32)}),
        s.tensor(tilewright::kFloat32, {3}, {two_to(62)}),
        s.tensor(tilewright::kFloat32, {2}, {INT64_MIN}),
        s.tensor(tilewright::kUint8, Samples::Shape(8, 2), Samples::Shape(8, two_to(60))),
        s.tensor(tilewright::kUint8, Samples::Shape(8, 2), Samples::Shape(8, -two_to(60))),
    };
    for (const tw_tensor* tensor : huge) {
      const auto tensors = sized<tw_copy_tensors>({.x = tensor, .y = tensor});
      check_refused_at_once(kInvalid, "past 2^60",
                            [&] { tilewright::plan(tw_copy_plan, context(), sized<tw_copy_attrs>(), tensors); });
    }
    const tw_copy_tensors deep = s.copy(Samples::Shape(9, 1));
    check_refused_at_once(kInvalid, "ndim is 9",
                          [&] { tilewright::plan(tw_copy_plan, context(), sized<tw_copy_attrs>(), deep); });
  }
}

}  // namespace
}  // namespace test
