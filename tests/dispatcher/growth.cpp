// Every growable struct at every size that an older or a newer program could give it.
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <set>
#include <typeinfo>

#include "dispatcher/samples.h"

namespace test {
namespace {

using tilewright::call;
using Bytes = std::vector<uint8_t>;

// Memory that ends at a page which faults, so that nothing past a struct can be touched.
class Ledge {
 public:
  Ledge() : pages_(mmap(nullptr, 3 * page_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    REQUIRE(mprotect(end(), page_, PROT_NONE) == 0);
  }
  Ledge(const Ledge&) = delete;
  Ledge& operator=(const Ledge&) = delete;
  ~Ledge() { munmap(pages_, 3 * page_); }

  template <typename Struct>
  Struct* put(const Bytes& bytes, uint32_t struct_size) {
    uint8_t* start = end() - bytes.size();
    std::memcpy(start, bytes.data(), bytes.size());
    std::memcpy(start, &struct_size, sizeof struct_size);
    return reinterpret_cast<Struct*>(start);
  }
  [[nodiscard]] Bytes get(size_t size) const { return {end() - size, end()}; }

 private:
  [[nodiscard]] uint8_t* end() const { return static_cast<uint8_t*>(pages_) + 2 * page_; }

  size_t page_ = sysconf(_SC_PAGESIZE);
  void* pages_;
};

template <typename Struct>
Bytes cut_or_padded(const Struct& value, size_t size) {
  Bytes bytes(size);
  std::memcpy(bytes.data(), &value, std::min(size, sizeof value));
  return bytes;
}

std::string outcome_of(const std::function<void()>& action) {
  try {
    action();
    return "accepted";
  } catch (const tilewright::Error& error) {
    return tw_status_name(error.status()) + std::string(error.what());
  }
}

class Survey {
 public:
  // `use` passes the struct to the library.
  template <typename Struct, typename Use>
  void read(const Struct& valid, const Use& use) {
    const std::string name = visit<Struct>();
    CAPTURE(name);
    check_read(cut_or_padded(valid, sizeof valid),
               [&](const Bytes& bytes, uint32_t size) { use(ledge_.put<Struct>(bytes, size)); });
  }

  template <typename Struct, typename Function, typename... Arguments>
  void filled(Function function, Arguments... arguments) {
    const std::string name = visit<Struct>();
    CAPTURE(name);
    check_filled(sizeof(Struct), [&](const Bytes& bytes, uint32_t size) {
      call(function, arguments..., ledge_.put<Struct>(bytes, size));
    });
  }

  template <typename Attrs, typename Tensors, typename Run>
  void operation(Planner<Attrs, Tensors> make, Run run, const Tensors& tensors) {
    const auto attrs = sized<Attrs>();
    read(attrs, [&](const Attrs* given) { tilewright::plan(make, context(), *given, tensors); });
    read(tensors, [&](const Tensors* given) { tilewright::plan(make, context(), attrs, *given); });
    const tilewright::Plan plan = tilewright::plan(make, context(), attrs, tensors);
    const tw_launch launch = samples.launch(plan.get());
    read(tensors, [&](const Tensors* given) { call(run, plan.get(), given, &launch); });
    read(launch, [&](const tw_launch* given) { call(run, plan.get(), &tensors, given); });
  }

  Samples samples{true};
  std::set<std::string> visited;

 private:
  using Pass = std::function<void(const Bytes&, uint32_t struct_size)>;

  template <typename Struct>
  std::string visit() {
    return *visited.insert(std::strstr(typeid(Struct).name(), "tw_")).first;
  }

  static void check_impossible_sizes(const Bytes& bytes, const Pass& pass) {
    for (const size_t size : {size_t{0}, size_t{4}, bytes.size() - 1, bytes.size() + 4, size_t{1} << 31})
      check_refused(TW_ERROR_INVALID, "struct_size is " + std::to_string(size), [&] { pass(bytes, size); });
  }

  static void check_read(const Bytes& valid, const Pass& pass) {
    for (size_t size = 8; size <= valid.size(); size += 8) {
      Bytes bytes = valid;
      bytes.resize(size);
      const std::string shorter = outcome_of([&] { pass(bytes, size); });
      bytes.resize(valid.size());
      CHECK(shorter == outcome_of([&] { pass(bytes, bytes.size()); }));
    }
    for (const size_t size : {valid.size(), valid.size() + 8, size_t{4096}}) {
      Bytes bytes = valid;
      bytes.resize(size);
      CHECK(outcome_of([&] { pass(bytes, size); }) == "accepted");
      for (const size_t set : {valid.size(), size - 1}) {
        if (size == valid.size()) break;
        bytes[set] = 1;
        check_refused(TW_ERROR_UNSUPPORTED, "byte " + std::to_string(set) + " is set", [&] { pass(bytes, size); });
        bytes[set] = 0;
      }
    }
    check_impossible_sizes(valid, pass);
  }

  void check_filled(size_t own_size, const Pass& pass) {
    pass(Bytes(own_size), own_size);
    const Bytes whole = ledge_.get(own_size);
    for (uint32_t size = 8; size <= own_size + 16; size += 8) {
      Bytes expected = whole;
      expected.resize(size);
      std::memcpy(expected.data(), &size, sizeof size);
      pass(Bytes(size, 0xFF), size);
      CHECK_MESSAGE((ledge_.get(size) == expected), "at a size of ", size);
    }
    check_impossible_sizes(whole, pass);
  }

  Ledge ledge_;
};

void survey_objects(Survey& survey) {
  survey.read(sized<tw_context_attrs>({.device = tilewright::kCpu, .threads = 1}),
              [](const tw_context_attrs* given) { tilewright::create_context(*given); });
  survey.filled<tw_device_info>(tw_device_get_info, &tilewright::kCpu);
  survey.filled<tw_context_info>(tw_context_get_info, context());

  const tw_weight_source source = survey.samples.source(2, 16);
  const tw_weight_source* sources = &source;
  survey.read(source, [](const tw_weight_source* given) { tilewright::create_weight(context(), *given); });
  survey.read(sized<tw_weight_attrs>({.sources = &sources, .source_count = 1}),
              [](const tw_weight_attrs* given) { tilewright::create_weight(context(), *given); });
  const tilewright::Weight weight = tilewright::create_weight(context(), source);
  survey.filled<tw_weight_info>(tw_weight_get_info, weight.get());

  survey.operation(
      tw_gather_plan, tw_gather_run,
      sized<tw_gather_tensors>(
          {.indices = survey.samples.ints({3}), .y = survey.samples.floats({3, 16}), .weight = weight.get()}));

  survey.operation(tw_linear_backward_plan, tw_linear_backward_run,
                   sized<tw_linear_backward_tensors>({.y_gradient = survey.samples.floats({3, 2}),
                                                      .weight = weight.get(),
                                                      .x_gradient = survey.samples.floats({3, 16})}));

  const tw_ortho_attrs csr = survey.samples.ortho(2, 0);
  survey.read(csr, [&](const tw_ortho_attrs* given) { tilewright::create_ortho(weight.get(), *given); });
  const tilewright::Ortho ortho = tilewright::create_ortho(weight.get(), csr);
  survey.filled<tw_ortho_info>(tw_ortho_get_info, ortho.get());
  const tw_tensor* out = survey.samples.floats({2, 16});
  survey.read(sized<tw_dequantize_attrs>({.ortho = ortho.get()}),
              [&](const tw_dequantize_attrs* given) { call(tw_weight_dequantize, weight.get(), given, out); });

  const tw_linear_tensors tensors = survey.samples.linear(1, 2, 2, 2);
  const auto plan_with = [&](const tw_epilogue_attrs* epilogue) {
    return tilewright::plan(tw_linear_plan, context(), sized<tw_linear_attrs>({.epilogue = epilogue}), tensors);
  };
  survey.read(sized<tw_epilogue_attrs>({.bias_kind = TW_BIAS_PER_HEAD, .head_size = 2}), plan_with);
  const tilewright::Plan plan = plan_with(nullptr);
  survey.filled<tw_plan_info>(tw_plan_get_info, plan.get());
  survey.filled<tw_kernel_info>(tw_plan_get_kernel, plan.get(), 1, 0);
}

void survey_operations(Survey& survey) {
  Samples& samples = survey.samples;
  survey.operation(tw_linear_plan, tw_linear_run, samples.linear(1, 2, 3, 4));
  survey.operation(tw_epilogue_plan, tw_epilogue_run, samples.epilogue({2, 3}));
  survey.operation(tw_epilogue_backward_plan, tw_epilogue_backward_run, samples.epilogue_backward({2, 3}));
  survey.operation(tw_quantize_rows_plan, tw_quantize_rows_run, samples.quantize_rows(1, 2, 3));
  survey.operation(tw_copy_plan, tw_copy_run, samples.copy({2, 3}));
  survey.operation(tw_kv_write_plan, tw_kv_write_run, samples.kv_write({}));
  survey.operation(tw_kv_copy_plan, tw_kv_copy_run, samples.kv_copy(1, 3));
  survey.operation(tw_attention_plan, tw_attention_run, samples.attention({}));
  survey.operation(tw_gather_plan, tw_gather_run, samples.gather(2, 3));
  survey.operation(tw_rms_norm_plan, tw_rms_norm_run, samples.rms_norm({2, 3}));
  survey.operation(tw_rotary_plan, tw_rotary_run, samples.rotary(1, 2, 4));
  survey.operation(tw_rotary_write_plan, tw_rotary_write_run, samples.rotary_write({}));
  survey.operation(tw_argmax_plan, tw_argmax_run, samples.argmax(2, 3));
  survey.operation(tw_gate_plan, tw_gate_run, samples.gate({2, 3}));
  survey.operation(tw_sample_plan, tw_sample_run, samples.sample(2, 3));
  survey.operation(tw_causal_conv_plan, tw_causal_conv_run, samples.causal_conv(2, 3));
  survey.operation(tw_delta_rule_plan, tw_delta_rule_run, samples.delta_rule(2, 2, 3, 4));
}

void survey_experts(Survey& survey) {
  Samples& samples = survey.samples;
  const tw_stack_attrs attrs = samples.stack(2, 16, 16);
  survey.read(attrs, [](const tw_stack_attrs* given) { tilewright::create_stack(context(), *given); });
  const tilewright::Stack stack = tilewright::create_stack(context(), attrs);
  survey.filled<tw_stack_info>(tw_stack_get_info, stack.get());
  survey.operation(tw_route_plan, tw_route_run, samples.route(3, 4, 2));
  survey.operation(tw_moe_plan, tw_moe_run, samples.moe(stack.get(), stack.get(), 3, 2));
  survey.operation(tw_grouped_linear_plan, tw_grouped_linear_run, samples.grouped_linear(stack.get(), 3));
}

void survey_quantizer(Survey& survey) {
  Samples& samples = survey.samples;
  const tw_tensor* statistics = samples.statistics(3);
  survey.read(sized<tw_statistics_args>({.matrix = samples.floats({2, 3}), .statistics = statistics}),
              [](const tw_statistics_args* given) { call(tw_statistics_add, context(), given); });
  survey.read(sized<tw_calibrate_args>({.x_statistics = statistics, .x_scale = samples.floats({1})}),
              [](const tw_calibrate_args* given) { call(tw_calibrate, given); });
  const tw_quantize_weight_args args = samples.quantize_weight(2, 16);
  survey.read(args, [](const tw_quantize_weight_args* given) { call(tw_quantize_weight, context(), given, nullptr); });
  survey.filled<tw_quantize_weight_info>(tw_quantize_weight, context(), &args);
}

std::set<std::string> growable_structs() {
  std::set<std::string> names;
  std::ifstream header(TW_HEADER);
  std::string last_struct;
  for (std::string word; header >> word;) {
    if (word == "struct") header >> last_struct;
    if (word == "struct_size;") names.insert(last_struct);
  }
  return names;
}

TEST_SUITE("growth") {
  TEST_CASE("every growable struct may be shorter or longer") {
    Survey survey;
    survey_objects(survey);
    survey_operations(survey);
    survey_experts(survey);
    survey_quantizer(survey);
    const std::set<std::string> in_header = growable_structs();
    for (const std::string& name : in_header) CHECK_MESSAGE(survey.visited.contains(name), name, " needs a test here");
    CHECK(survey.visited.size() == in_header.size());
  }
}

}  // namespace
}  // namespace test
