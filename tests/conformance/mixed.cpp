// Weights from sources of different types, and from dense ones.
#include <algorithm>

#include "support/a8_model.h"
#include "support/encoded.h"
#include "support/random_cases.h"

namespace test {
namespace {

constexpr tw_epilogue_attrs kGated{.flags = TW_EPILOGUE_GATED, .activation = TW_ACTIVATION_SILU};
// Of y. A gate multiplies one sum's error by the other sum, which FP16's bound has no room for.
constexpr Type kGatedType = Type::kBf16;

// The wmma family multiplies only INT4 and dense weights, so for it those stand in.
const char* served(const char* kind, const char* for_wmma) {
  return backend().family == TW_FAMILY_WMMA ? for_wmma : kind;
}

Layer mixed(std::initializer_list<std::pair<const char*, int64_t>> kinds_and_rows, int64_t k, uint32_t flags = 0) {
  std::deque<Encoded> sources;
  std::vector<const Encoded*> parts;
  for (const auto& [kind, rows] : kinds_and_rows) parts.push_back(&sources.emplace_back(kind, rows, k));
  return concatenated(parts, flags);
}

Layer qkv(int64_t q, int64_t k, int64_t v, uint32_t flags = 0) {
  return mixed({{served("q4_k", "int4"), q}, {"bf16", k}, {served("q6_k", "int4_offsets"), v}}, 256, flags);
}

Problem random_problem(int64_t n, bool gated) {
  const auto any_place = [] { return coin() ? Placement{} : kOddPlacements[random_between(0, 5)]; };
  Problem problem{.m = random_between(8, 70),
                  .x_type = kHalfTypes[random_between(0, 1)],
                  .y_type = any_type(),
                  .epilogue = any_activation(gated),
                  .bias = any_type(),
                  .bias_per_batch = coin(),
                  .mask = coin(),
                  .scalars_on_host = coin(),
                  .x_at = any_place(),
                  .y_at = any_place(),
                  .others_at = any_place()};
  problem.epilogue.bias_kind = static_cast<int32_t>(random_between(0, TW_BIAS_PER_HEAD));
  if (one_in(4)) problem.epilogue.dropout = 0.3F;
  if (coin()) problem.batches = random_between(1, 3);
  if (coin()) problem.residual = any_type();
  if (coin()) problem.alpha = 0.5F, problem.beta = -1;
  if (problem.mask && coin()) problem.epilogue.flags |= TW_EPILOGUE_BIT_MASK;
  if (problem.epilogue.bias_kind == TW_BIAS_PER_HEAD) problem.epilogue.head_size = n % 8 == 0 && coin() ? 8 : 2;
  return problem;
}

TEST_SUITE("mixed") {
  TEST_CASE("any types together, in shards, with random epilogues") {
    for (int round = 0; round < 100; ++round) {
      const int64_t k = coin() ? 512 : random_between(100, 512);
      const int64_t unit = coin() ? 8 : 1;
      std::deque<Encoded> sources;
      std::vector<const Encoded*> parts;
      std::string kinds;
      int64_t n = 0;
      for (int64_t left = random_between(2, 4); left > 0; --left) {
        const char* kind = served(any_kind(), kAllKinds[random_between(0, 5)]);
        tw_weight_source& source = sources.emplace_back(kind, 100, 512).source;
        source.n_begin = random_between(0, 9);
        source.n_count = random_between(16, 90) / unit * unit;
        source.n_count += left == 1 ? (n + source.n_count) % 2 : 0;
        source.k_begin = random_between(0, 512 - k) / unit * unit;
        source.k_count = k;
        n += source.n_count;
        parts.push_back(&sources.back());
        kinds += std::string(kind) + " ";
      }
      INFO(kinds);
      const bool gated = round % 4 == 0;
      const Layer layer = concatenated(parts, gated ? TW_WEIGHT_GATED : 0);
      CHECK((dequantize(layer.weight.get()) == layer.values));
      Problem problem = random_problem(n, gated);
      if (gated) problem.y_type = kGatedType, problem.x_type = Type::kF16;
      check_linear(layer, problem);
    }
  }

  TEST_CASE("every M, and every kernel of the largest part") {
    const Layer layer = qkv(72, 136, 200);
    for (const int64_t m : {0, 1, 16, 17, 300}) check_linear(layer, {.m = m, .bias = Type::kF16});
    check_kernels(layer, {.m = 21, .residual = Type::kF16}, 3);
    check_kernels(layer, {.m = 21, .epilogue = {.dropout = 0.5F}, .mask = true}, 3);
    if (backend().family != TW_FAMILY_WMMA)
      check_linear(layer, {.m = 9, .x_type = Type::kF32, .smoothing = Type::kF16});
  }

  TEST_CASE("a gate and an up projection of different types or global scales") {
    for (const auto& [gate, up] :
         {std::pair{"q4_k", "q5_k"}, {"f16", "iq4_xs"}, {"nvfp4", "modelopt"}, {"f32", "f32"}}) {
      const Layer layer = mixed({{served(gate, "bf16"), 100}, {served(up, "int4"), 100}}, 512, TW_WEIGHT_GATED);
      CHECK((dequantize(layer.weight.get()) == layer.values));
      for (const int64_t m : {3, 150})
        check_linear(layer, {.m = m, .y_type = kGatedType, .epilogue = kGated, .bias = Type::kF16});
    }
  }

  TEST_CASE("more rows than the workspace holds at once") {
    // So many columns leave room for 256 rows of sums.
    const Layer layer = mixed({{"int4", 16400}, {"f16", 24}}, 32);
    Problem problem{.m = 260,
                    .epilogue = {.flags = TW_EPILOGUE_BIT_MASK, .bias_kind = TW_BIAS_PER_ROW, .dropout = 0.5F},
                    .bias = Type::kF16,
                    .bias_per_batch = true,
                    .residual = Type::kF16,
                    .mask = true};
    check_linear(layer, problem);
    problem.batches = 3;
    problem.m = 90;
    problem.x_at = {.batch_padding = 8};
    check_linear(layer, problem);
    const auto workspace = [&](int64_t max_m) {
      return Linear(layer, {.attrs = {.max_m = max_m}, .epilogue = {.dropout = 0.5F}}).launch.workspace_size;
    };
    CHECK(workspace(1 << 20) == workspace(256));
  }

  TEST_CASE("mode a8, if every part has it") {
    const Quantized q({.n = 70, .k = 256});
    const Checkpoint int4(q, TW_FORMAT_CODES);
    const Encoded int8("q8_0", 16330, 256);
    Layer layer(concatenate({&int4.source, &int8.source}, TW_WEIGHT_MEASURE_A8), q.weights().above(int8.weights));
    layer.a8_values = a8_weights(q).above(int8.layer().a8_values);
    check_close(dequantize(layer.weight.get(), TW_COMPUTE_A8), layer.a8_values, 1e-6);
    CHECK(tilewright::info(layer.weight.get()).a8_error ==
          doctest::Approx(relative_error(layer.a8_values, layer.values)).epsilon(1e-4).scale(0));
    if (!has_byte_kernels(TW_COMPUTE_A8)) return;
    check_linear(layer, {.m = 5, .attrs = {.compute = TW_COMPUTE_A8}});
    // Each piece of the rows has its own scales.
    check_linear(layer, {.m = 260, .epilogue = {.dropout = 0.5F}, .quantized_x = TW_COMPUTE_A8});
  }

  TEST_CASE("dequantize gives what a 16-bit mode makes of dense parts") {
    const Encoded tiny("f32", 30, 200, [](int64_t) { return 1e-9; });
    const Encoded others[] = {{"bf16", 30, 200}, {"f16", 30, 200}};
    const Layer layer = concatenated({&tiny, &others[0], &others[1]});
    Dense identity(200, 200);
    for (int64_t i = 0; i < 200; ++i) identity(i, i) = 1;
    for (const Type type : kHalfTypes) {
      Linear linear(layer, {.m = 200, .x_type = type, .y_type = Type::kF32});
      linear.set_x(identity);
      const int32_t compute = type == Type::kF16 ? TW_COMPUTE_A16_F16 : TW_COMPUTE_A16_BF16;
      CHECK((transposed(linear.run()) == dequantize(layer.weight.get(), compute)));
    }
  }

  TEST_CASE("in the caller's memory, with a dense source that is on the device and then gone") {
    Encoded sources[] = {{"int4", 64, 252}, {"f16", 33, 252}};
    Array values(Type::kF16, sources[1].weights, {.offset = 1, .transposed = true});
    sources[1].source.codes = values.tensor();
    const tw_weight_source* const both[] = {&sources[0].source, &sources[1].source};
    auto attrs = sized<tw_weight_attrs>({.sources = both, .source_count = 2, .stream = stream()});
    tilewright::call(tw_weight_memory_size, context(), &attrs, &attrs.memory_size);
    const uint64_t apart = tilewright::info(sources[0].layer().weight.get()).memory_size + 33 * 256 * 2;
    CHECK(attrs.memory_size - apart < 128);

    const Array memory(tilewright::kUint8, {static_cast<int64_t>(attrs.memory_size)}, {.offset = 16});
    attrs.memory = memory.data();
    --attrs.memory_size;
    check_refused(TW_ERROR_INVALID, "attrs.memory_size", [&] { tilewright::create_weight(context(), attrs); });
    CHECK(memory.untouched());
    ++attrs.memory_size;
    const Layer layer(tilewright::create_weight(context(), attrs), sources[0].weights.above(sources[1].weights));
    values.poison();
    CHECK(tilewright::info(layer.weight.get()).memory_size == attrs.memory_size);
    check_linear(layer, {.m = 5});
    memory.check_guards();
  }

  TEST_CASE("a graph of overlapped runs keeps their order, and replays see new inputs") {
    for (const bool gated : {false, true}) {
      const Layer layer = gated ? qkv(256, 64, 192, TW_WEIGHT_GATED) : qkv(128, 64, 64);
      Linear linear(layer, {.m = 24, .epilogue = gated ? kGated : tw_epilogue_attrs{}, .alpha = 0.5F});
      Array buffers[2] = {{Type::kF16, linear.x_values}, {Type::kF16, linear.x_values}};
      const auto replay = recorded([&] {
        tw_linear_tensors tensors = linear.tensors;
        tw_launch launch = linear.launch;
        launch.flags = TW_LAUNCH_OVERLAP;
        for (int i = 0; i < 2; ++i) {
          tensors.x = buffers[i].tensor();
          tensors.y = buffers[1 - i].tensor();
          tilewright::call(tw_linear_run, linear.plan.get(), &tensors, &launch);
        }
      });
      for (int round = 0; round < 3; ++round) {
        linear.set_x(random_dense(24, 256, Type::kF16));
        buffers[0].write(linear.x_values);
        replay();
        for (int i = 0; i < 2; ++i) linear.enqueue(), linear.set_x(linear.y.read());
        CHECK((buffers[0].read() == linear.x_values));
      }
    }
  }

  TEST_CASE("batch_invariant: a row's bits do not depend on the batch") {
    const Layer layer = qkv(100, 40, 60, TW_WEIGHT_GATED);
    Problem problem{.m = 300, .y_type = kGatedType, .attrs = {.flags = TW_LINEAR_BATCH_INVARIANT}, .epilogue = kGated};
    Linear whole(layer, problem);
    const Dense all = whole.run();
    problem.m = 3;
    Linear part(layer, problem);
    part.set_x(whole.x_values.slice(200, 3, 0, 256));
    CHECK((part.run() == all.slice(200, 3, 0, 100)));
  }

  TEST_CASE("a plan serves weights of the same parts, and what a part lacks is refused by name") {
    const Layer planned = qkv(64, 32, 32);
    Layer layer = qkv(64, 32, 32);
    const Linear owner(planned, {.m = 4});
    Linear linear(layer, {.m = 4});
    const auto run = [&] { tilewright::call(tw_linear_run, owner.plan.get(), &linear.tensors, &owner.launch); };
    run();
    linear.check();
    linear.reset_outputs();
    const Layer shifted = qkv(32, 64, 32);
    linear.tensors.weight = shifted.weight.get();
    check_refused(TW_ERROR_INVALID, "(32 rows) + bfloat16 (64 rows)", run);
    const Layer gated = qkv(64, 32, 32, TW_WEIGHT_GATED);
    linear.tensors.weight = gated.weight.get();
    check_refused(TW_ERROR_INVALID, "TW_WEIGHT_GATED", run);
    CHECK(linear.y.untouched());

    check_refused(TW_ERROR_UNSUPPORTED, "rows) takes no Ortho", [&] { layer.correct(Sparse(128, 256, 0.02, 0.01)); });
    const Layer half_dense = mixed({{"int4", 8}, {"f16", 8}}, 256);
    check_refused(TW_ERROR_UNSUPPORTED, "type dense has no mode a8",
                  [&] { check_linear(half_dense, {.attrs = {.compute = TW_COMPUTE_A8}}); });
    check_refused(TW_ERROR_UNSUPPORTED, "type q4_k has no mode a8",
                  [] { mixed({{"int4", 8}, {"q4_k", 8}}, 256, TW_WEIGHT_MEASURE_A8); });
    check_refused(TW_ERROR_UNSUPPORTED, "type int8 takes no FP8", [] {
      check_linear(mixed({{"fp8_rows", 8}, {"q8_0", 8}}, 256), {.attrs = {.compute = TW_COMPUTE_FP8}});
    });
    if (backend().family == TW_FAMILY_WMMA)
      check_refused(TW_ERROR_UNSUPPORTED, "q4_k", [] { check_linear(mixed({{"int4", 8}, {"q4_k", 8}}, 256), {}); });
  }
}

}  // namespace
}  // namespace test
