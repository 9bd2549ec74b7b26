// The import of stacks, seen through the grouped product.
#include "support/expert_cases.h"

namespace test {
namespace {

// Every expert gets rows, and FP32 would show a weight that is slightly off.
void check_values(const Experts& experts, Type type = Type::kF32) {
  Grouped grouped(experts, {.m = 2 * experts.count(), .x_type = type});
  std::vector<int64_t> offsets;
  for (int64_t row = 0; row <= 2 * experts.count(); row += 2) offsets.push_back(row);
  grouped.set_offsets(offsets);
  grouped.run();
}

void import(const std::vector<const tw_weight_source*>& sources, tw_stack_attrs attrs = {}) {
  if (attrs.experts == 0) attrs.experts = std::ssize(sources);
  attrs.sources = sources.data();
  tilewright::create_stack(context(), sized(attrs));
}

TEST_SUITE("stacks") {
  TEST_CASE("every weight type in every form, from a source each or from one") {
    for (const std::string kind : kAllKinds) {
      for (const Form form : kForms) {
        INFO(kind, ", form ", static_cast<int>(form));
        StackSpec spec{.kind = kind, .experts = 3, .outputs = random_between(20, 70), .k = 256, .form = form};
        check_values(Experts(spec));
        if (kind == "nested_nf4") spec.kind = "nf4";
        spec.one_source = true;
        check_values(Experts(spec));
      }
    }
  }

  TEST_CASE("shards of the width, which start anywhere") {
    for (const std::string kind : kAllKinds) {
      for (const Form form : kForms) {
        INFO(kind, ", form ", static_cast<int>(form));
        StackSpec spec{.kind = kind, .experts = 2, .outputs = 60, .k = 256, .form = form};
        if (form == Form::kUngated) {
          spec.columns = {random_between(1, 150), random_between(30, 106)};
        } else {
          spec.rows = {random_between(1, 20), random_between(17, 40)};
        }
        check_values(Experts(spec));
      }
    }
  }

  TEST_CASE("the layout serves experts whose groups, scales and zeros differ") {
    const std::vector<QuantizedSpec> specs{{70, 320, 128, Type::kF16},
                                           {70, 320, 32, Type::kBf16, Zeros::kInteger},
                                           {70, 320, -1, Type::kF32, Zeros::kOffset},
                                           {70, 320, 48, Type::kF16}};
    for (const bool gated : {false, true}) {
      for (const Type type : kTypes) check_values(Experts(specs, gated), type);
    }
  }

  TEST_CASE("each expert has its own act-order or none, at about the size of a single weight") {
    const QuantizedSpec shuffled{.n = 64, .k = 512, .act_order = true};
    const QuantizedSpec uneven{.n = 64, .k = 512, .group_size = 100, .act_order = true};
    const Experts experts({{.n = 64, .k = 512}, shuffled, uneven, shuffled}, true);
    for (const Type type : kTypes) check_values(experts, type);
    Grouped(experts, {.m = 40, .attrs = {.compute = TW_COMPUTE_A8}}).run();
    const uint64_t widest = tilewright::info(Layer(uneven).weight.get()).memory_size;
    CHECK(tilewright::info(experts.stack.get()).memory_size <= 4 * (widest + 127));
  }

  TEST_CASE("an expert keeps its precision beside one whose weights FP16 cannot hold") {
    const Experts experts({{.n = 64, .k = 256, .scale_type = Type::kF32, .gain = 1e-6},
                           {.n = 64, .k = 256, .scale_type = Type::kF32, .gain = 1e7}},
                          false);
    for (const int32_t compute : {TW_COMPUTE_A16_F16, TW_COMPUTE_A8}) {
      Grouped grouped(experts, {.attrs = {.compute = compute}, .y_type = Type::kF32});
      for (const int64_t middle : {0, 9}) {
        grouped.set_offsets({0, middle, 9});
        grouped.run();
      }
    }
  }

  TEST_CASE("rows that share their scales in some experts only") {
    const Encoded own("fp8_blocks", 64, 256);
    Encoded odd("fp8_blocks", 200, 256);
    odd.source.n_begin = 101;  // A block of scales ends inside a band.
    odd.source.n_count = 64;
    Experts experts({.kind = "fp8_blocks", .experts = 2, .outputs = 64, .k = 256});
    const tw_weight_source* const sources[] = {&own.source, &odd.source};
    experts.attrs.sources = sources;
    experts.stack = tilewright::create_stack(context(), experts.attrs);
    experts.values = {own.weights, odd.shard_of(odd.weights)};
    check_values(experts);
  }

  TEST_CASE("one expert, and 1024") {
    check_values(Experts({.experts = 1, .outputs = 200, .k = 128, .form = Form::kApart, .one_source = true}));
    check_values(Experts({.kind = "q8_0", .experts = 1024, .outputs = 3, .k = 32, .form = Form::kHalved}));
  }

  TEST_CASE("the caller's memory, a source on the device, and the info") {
    Experts experts({.kind = "bf16", .experts = 3, .outputs = 24, .k = 50, .form = Form::kHalved});
    // Transposed, as Llama 4 stores it.
    Array values(tilewright::kBfloat16, {3, 48, 50}, {.transposed = true});
    values.write(experts.values[0].above(experts.values[1]).above(experts.values[2]));
    const auto source =
        sized<tw_weight_source>({.format = TW_FORMAT_DENSE, .n = 48, .k = 50, .codes = values.tensor()});
    const tw_weight_source* const sources = &source;
    tw_stack_attrs attrs = experts.attrs;
    attrs.flags |= TW_STACK_ONE_SOURCE;
    attrs.sources = &sources;
    tilewright::call(tw_stack_memory_size, context(), &attrs, &attrs.memory_size);
    const Array memory(tilewright::kUint8, {static_cast<int64_t>(attrs.memory_size)}, {.offset = 16});

    const auto refused = [&](const char* words, void* address, uint64_t size) {
      tw_stack_attrs bad = attrs;
      bad.memory = address;
      bad.memory_size = size;
      check_refused(TW_ERROR_INVALID, words, [&] { tilewright::create_stack(context(), bad); });
      CHECK(memory.untouched());
      CHECK(values.untouched());
    };
    refused("this import needs", memory.data(), attrs.memory_size - 1);
    refused("not aligned", static_cast<uint8_t*>(memory.data()) + 8, attrs.memory_size);
    refused("attrs.memory overlaps a source's tensor", values.data(), attrs.memory_size);

    attrs.memory = memory.data();
    experts.stack = tilewright::create_stack(context(), attrs);
    values.poison();
    check_values(experts);
    memory.check_guards();
    CHECK_FALSE(memory.untouched());
    const tw_stack_info info = tilewright::info(experts.stack.get());
    CHECK(std::tuple(info.flags, info.device.type, info.experts, info.n, info.k, info.memory_size) ==
          std::tuple(TW_STACK_GATED, backend().device.type, 3, 48, 50, attrs.memory_size));
    experts.stack.reset();
  }

  TEST_CASE("what cannot share a layout is refused by name") {
    const auto refused = [](const char* words, const char* first_kind, const char* second_kind) {
      const Encoded first(first_kind, 8, 256);
      const Encoded second(second_kind, 8, 256);
      check_refused(TW_ERROR_UNSUPPORTED, words, [&] { import({&first.source, &first.source, &second.source}); });
    };
    refused("sources[2] has type q6_k, but sources[0] has q4_k", "q4_k", "q6_k");
    refused("sources[2] has type bfloat16, but sources[0] has float16", "f16", "bf16");

    const Encoded gate("w8a16", 8, 256);
    const Encoded up("gptq8", 8, 256);
    const tw_weight_source* const up_sources = &up.source;
    check_refused(TW_ERROR_UNSUPPORTED, "up_sources[0] and sources[0] differ in their act-order",
                  [&] { import({&gate.source}, {.flags = TW_STACK_GATED, .up_sources = &up_sources}); });
    const Checkpoint offsets(Quantized({.n = 8, .k = 256, .zeros = Zeros::kOffset}), TW_FORMAT_CODES);
    const Checkpoint zeros(Quantized({.n = 8, .k = 256, .zeros = Zeros::kFloat}), TW_FORMAT_CODES);
    check_refused(TW_ERROR_UNSUPPORTED, "one has offsets", [&] { import({&offsets.source, &zeros.source}); });
    Encoded blocks("q4_k", 8, 256);
    blocks.source.k_count = 64;
    tw_weight_source shifted = blocks.source;
    shifted.k_begin = 32;
    check_refused(TW_ERROR_UNSUPPORTED, "differ in k_begin", [&] { import({&blocks.source, &shifted}); });
  }

  TEST_CASE("bad sources and attrs") {
    const Encoded even("f32", 8, 32);
    const Encoded odd("f32", 7, 32);
    const tw_weight_source* const up[] = {&even.source, &odd.source};
    const auto refused = [](const char* words, const std::vector<const tw_weight_source*>& sources,
                            const tw_stack_attrs& attrs = {}) {
      check_refused(TW_ERROR_INVALID, words, [&] { import(sources, attrs); });
    };
    refused("attrs.experts is 0", {});
    refused("sources[1]: source is NULL", {&even.source, nullptr});
    refused("sources[1]: its shard has shape [7, 32], but that of sources[0] has [8, 32]", {up[0], up[1]});
    refused("up_sources[1]: its shard has shape [7, 32]", {up[0], up[0]}, {.flags = TW_STACK_GATED, .up_sources = up});
    refused("lacks TW_STACK_GATED", {up[0]}, {.up_sources = up});
    refused("needs TW_STACK_GATED", {up[0]}, {.flags = TW_STACK_INTERLEAVED});
    refused("sources[0]: n is 7", {up[1]}, {.flags = TW_STACK_GATED});
    refused("codes has shape [8, 32]; with TW_STACK_ONE_SOURCE its first extent is E = 3", {up[0]},
            {.flags = TW_STACK_ONE_SOURCE, .experts = 3});
    tw_weight_source wide = even.source;
    wide.n_count = 5;
    refused("n_count is 5; expected 0 to 4", {&wide}, {.flags = TW_STACK_GATED});
    Encoded spoilt("f32", 8, 32);
    std::fill_n(spoilt.arrays[0].begin(), 4, 0xFF);
    refused("sources[2]: codes[0, 0] is", {up[0], up[0], &spoilt.source, &spoilt.source});
  }
}

}  // namespace
}  // namespace test
