// Plans, streams, threads, graphs and overlapped launches.
#include <future>
#include <list>

#include "support/attention_case.h"
#include "support/driver.h"
#include "support/linear.h"

namespace test {
namespace {

// A chain in which each layer reads its predecessor's output, and overwrites its predecessor's input.
Dense run_chain(const std::vector<Layer>& layers, const Dense& x, uint32_t flags, const Placement& at) {
  const Array buffers[2] = {{Type::kF16, x, at}, {Type::kF16, x, at}};
  Linear linear(layers.front(), {.m = x.rows});
  linear.launch.flags = flags;
  const auto enqueue_all = [&] {
    for (size_t i = 0; i < 4 * layers.size(); ++i) {
      const Layer& layer = layers[i % layers.size()];
      linear.tensors.weight = layer.weight.get();
      if (layer.dense) linear.tensors.dense_weight = layer.dense->tensor();
      linear.tensors.x = buffers[i % 2].tensor();
      linear.tensors.y = buffers[1 - i % 2].tensor();
      linear.enqueue();
    }
  };
  const auto replay = recorded(enqueue_all);  // Only a graph starts kernels closely enough for them to overlap.
  replay();
  return buffers[0].read();
}

// This suite has a process to itself, so its first run is the library's first.
TEST_SUITE("graphs") {
  TEST_CASE("the first run is captured, and replays see new inputs and scalars") {
    for (const bool act_order : {true, false}) {
      const Layer layer({.n = 200, .k = 1024, .act_order = act_order});
      Linear linear(layer, {.m = 24, .epilogue = {.dropout = 0.5F}, .alpha = 2, .mask = true});
      const tilewright::Graph graph = tilewright::capture(context(), stream(), [&] { linear.enqueue(); });
      CHECK(linear.y.untouched());
      for (int replay = 1; replay <= 3; ++replay) {
        linear.set_x(random_dense(24, 1024, Type::kF16));
        linear.set_scalars(static_cast<float>(replay), replay);
        linear.reset_outputs();
        tilewright::call(tw_graph_launch, graph.get(), stream());
        linear.check();
      }
      const Checkpoint checkpoint(Quantized({.n = 8, .k = 32}), TW_FORMAT_CODES);
      const tw_weight_source* source = &checkpoint.source;
      const auto attrs = sized<tw_weight_attrs>({.sources = &source, .source_count = 1, .stream = stream()});
      check_refused(TW_ERROR_INVALID, "capturing", [&] {
        tilewright::capture(context(), stream(), [&] { tilewright::create_weight(context(), attrs); });
      });
      if (on_gpu()) CHECK(current_cuda_context() == nullptr);  // As it was when the process began.
    }
  }
}

// Other users of a GPU.
TEST_SUITE("neighbours") {
  TEST_CASE("overlapped launches wait for other people's kernels, and those for them") {
    constexpr int64_t kWidth = 1024;
    const ForeignCopy foreign;
    const Layer layer({.n = kWidth, .k = kWidth});
    for (const int64_t m : {1, 16, 130}) {
      Linear linear(layer, {.m = m});
      const auto chain = [&](uint32_t flags) {
        linear.set_x(linear.x_values);
        linear.launch.flags = flags;
        recorded([&] {
          for (int i = 0; i < 6; ++i) {
            linear.enqueue();
            foreign.enqueue(linear.x.data(), linear.y.data(), m * kWidth);
          }
        })();
        return linear.x.read();
      };
      Dense expected = linear.x_values;
      for (int i = 0; i < 6; ++i) expected = multiply(expected, layer.values);
      const Dense plain = chain(0);
      check_close(plain, expected, 3e-3);
      for (int i = 0; i < 3; ++i) CHECK((chain(TW_LAUNCH_OVERLAP) == plain));
    }
  }

  TEST_CASE("a part of the SMs gives the same bits as all") {
    void* narrow = stream_on_few_processors(16);
    const Layer layer({.n = 2048, .k = 4096});
    for (const int64_t m : {1, 16, 130}) {
      Linear linear(layer, {.m = m});
      const Dense whole = linear.run();
      linear.reset_outputs();
      linear.launch.stream = narrow;
      linear.enqueue();
      synchronize(narrow);
      CHECK((linear.check() == whole));
    }
  }

  TEST_CASE("SMs that allow only small clusters run what would take large ones, captured or not") {
    void* narrow = stream_on_few_processors(4, true);
    const auto run_both_ways = [&](const auto& enqueue, const auto& check_and_reset) {
      synchronize();
      enqueue();
      synchronize(narrow);
      check_and_reset();
      synchronize();
      const tilewright::Graph graph = tilewright::capture(context(), narrow, enqueue);
      tilewright::call(tw_graph_launch, graph.get(), narrow);
      synchronize(narrow);
      check_and_reset();
    };
    const Layer layer({.n = 256, .k = 16384});  // Few tiles and a long K call for split-K.
    for (const int64_t m : {1, 16, 130}) {
      Linear linear(layer, {.m = m});
      linear.launch.stream = narrow;
      run_both_ways([&] { linear.enqueue(); }, [&] { linear.check(), linear.reset_outputs(); });
    }
    for (const int64_t length : {500, 1000, 4000}) {
      AttentionCase own({.sequences = {{1, length}}, .head_size = 128, .heads = 8, .group = 4});
      own.launch.stream = narrow;
      run_both_ways([&] { own.enqueue(); }, [&] { own.check(), own.draw(own.problem.sequences); });
    }
  }

  TEST_CASE("objects may be destroyed while a graph is being captured") {
    const Layer kept({.n = 64, .k = 256});
    Linear linear(kept, {.m = 3});
    auto dropped = std::make_unique<Layer>(QuantizedSpec{.n = 64, .k = 256});
    dropped->correct(Sparse(64, 256, 0.02, 0.01));
    tilewright::Memory memory = tilewright::allocate(context(), 1 << 20);
    const auto replay = recorded([&] {
      dropped.reset();
      linear.enqueue();
      memory.reset();
    });
    replay();
    linear.check();
  }
}

TEST_SUITE("launches") {
  TEST_CASE("one plan serves every M up to its bound, and other weights of its shape") {
    const Layer planned({.n = 136, .k = 512});
    const Layer other(
        {.n = 136, .k = 512, .group_size = 16, .scale_type = Type::kF32, .zeros = Zeros::kFloat, .act_order = true});
    Linear owner(planned, {.m = 0, .attrs = {.max_m = 1300}});
    for (const Layer* layer : {&planned, &other}) {
      for (const int64_t m : {0, 1, 32, 33, 500, 1300}) {
        Linear linear(*layer, {.m = m});
        tilewright::call(tw_linear_run, owner.plan.get(), &linear.tensors, &owner.launch);
        linear.check();
      }
    }
    owner.check();
  }

  TEST_CASE("a plan and a stream serve any weight with the same groups, whatever its scales and zeros") {
    // Such shards have several ways to pad that take about the same memory.
    for (const auto& [begin, count, group_size] :
         {std::array<int64_t, 3>{96, 3424, 128}, {8, 1376, 64}, {0, 896, 112}}) {
      const auto shard = [&](Type scale_type, Zeros zeros) {
        const Quantized q({.n = 16, .k = 4096, .group_size = group_size, .scale_type = scale_type, .zeros = zeros});
        Checkpoint checkpoint(q, TW_FORMAT_CODES);
        checkpoint.source.k_begin = begin;
        checkpoint.source.k_count = count;
        return Layer(checkpoint.import(), q.weights().slice(0, 16, begin, count));
      };
      Layer first = shard(Type::kF16, Zeros::kSymmetric);
      first.correct(Sparse(16, count, 0.01, 0.003, Type::kF16));
      Linear owner(first, {.m = 9});
      for (const Zeros zeros : kAllZeros) {
        Layer layer = shard(Type::kF32, zeros);
        layer.correction = first.correction;
        std::swap(layer.ortho, first.ortho);
        Linear linear(layer, {.m = 9});
        tilewright::call(tw_linear_run, owner.plan.get(), &linear.tensors, &owner.launch);
        linear.check();
        std::swap(layer.ortho, first.ortho);
      }
    }
  }

  TEST_CASE("any plan serves groups of a power of two") {
    for (int i = 0; i < 40; ++i) {
      const int64_t k = random_between(1, i % 2 == 0 ? 300 : 3000);
      const Layer planned({.n = 16, .k = k, .group_size = -1});
      const Layer layer({.n = 16,
                         .k = k,
                         .group_size = int64_t{16} << random_between(0, 7),
                         .scale_type = Type::kF32,
                         .zeros = kAllZeros[i % 4],
                         .act_order = i % 3 == 0});
      const Linear owner(planned, {.m = 3});
      Linear linear(layer, {.m = 3});
      tilewright::call(tw_linear_run, owner.plan.get(), &linear.tensors, &owner.launch);
      linear.check();
    }
  }

  TEST_CASE("a plan for one act-order shard serves the other layers'") {
    const auto shard = [] {
      const Quantized q({.n = 16, .k = 4096, .act_order = true});
      Checkpoint checkpoint(q, TW_FORMAT_GPTQ_V2);
      checkpoint.source.k_count = 512;
      return Layer(checkpoint.import(), q.weights().slice(0, 16, 0, 512));
    };
    const Layer first = shard();
    Linear owner(first, {.m = 9});
    for (int i = 0; i < 30; ++i) {
      const Layer layer = shard();
      Linear linear(layer, {.m = 9});
      tilewright::call(tw_linear_run, owner.plan.get(), &linear.tensors, &owner.launch);
      linear.check();
    }
    owner.run();

    Quantized ragged({.n = 16, .k = 512, .group_size = 16, .act_order = true});
    ragged.group_of.front() = (ragged.group_of.front() + 1) % 32;
    const Layer padded(ragged);
    const Layer even({.n = 16, .k = 512});
    Linear narrow(even, {.m = 9});
    narrow.tensors.weight = padded.weight.get();
    check_refused(TW_ERROR_INVALID, "plan with this weight", [&] { narrow.enqueue(); });
  }

  TEST_CASE("eight threads share one plan and one weight, each on its own stream, and get the bits that one gets") {
    const Layer layer({.n = 1024, .k = 2048});
    std::list<Linear> runs;
    std::vector<Dense> alone;
    for (const int64_t m : {64, 1, 16, 40, 1, 2, 7, 16}) {
      Linear& run = runs.emplace_back(layer, Problem{.m = m, .attrs = {.max_m = 64}});
      alone.push_back(run.run());
      run.reset_outputs();
    }
    std::vector<std::future<void>> threads;
    for (Linear& run : runs) {
      threads.push_back(std::async(std::launch::async, [&run, plan = runs.front().plan.get()] {
        const tilewright::Stream own = tilewright::create_stream(context());
        run.launch.stream = own.get();
        for (int i = 0; i < 30; ++i) tilewright::call(tw_linear_run, plan, &run.tensors, &run.launch);
        synchronize(own.get());
      }));
    }
    for (std::future<void>& thread : threads) thread.get();
    for (auto wanted = alone.begin(); Linear& run : runs) CHECK((run.check() == *wanted++));
  }

  TEST_CASE("the default stream") {
    const Layer layer({.n = 64, .k = 256});
    Linear linear(layer, {.m = 3});
    linear.launch.stream = nullptr;
    linear.enqueue();
    synchronize(nullptr);
    linear.check();
  }

  TEST_CASE("overlapped launches keep a chain's dependencies") {
    constexpr int64_t kWidth = 1024;
    std::vector<Layer> layers;
    layers.reserve(3);
    SUBCASE("4-bit") {
      for (const bool act_order : {false, false, true})
        layers.emplace_back(QuantizedSpec{.n = kWidth, .k = kWidth, .act_order = act_order});
    }
    SUBCASE("dense") {
      for (const int64_t offset : {0, 0, 1})
        layers.push_back(dense_layer({.n = kWidth, .k = kWidth, .at = {.offset = offset}}));
    }
    for (const int64_t m : {1, 16, 130}) {
      const Dense x = random_dense(m, kWidth, Type::kF16);
      Dense expected = x;
      for (size_t i = 0; i < 4 * layers.size(); ++i) expected = multiply(expected, layers[i % layers.size()].values);
      for (const Placement& at : {Placement{}, Placement{.offset = 1}}) {
        const Dense plain = run_chain(layers, x, 0, at);
        check_close(plain, expected, 4e-3);  // Twelve layers' errors, added in quadrature.
        for (int i = 0; i < 3; ++i) CHECK((run_chain(layers, x, TW_LAUNCH_OVERLAP, at) == plain));
      }
    }
  }

  TEST_CASE("a plan and a weight outlive their context") {
    const Quantized q({.n = 64, .k = 256});
    const tw_context_info own = tilewright::info(context());
    tilewright::Context passing =
        tilewright::create_context(sized<tw_context_attrs>({.device = own.device, .plugin = own.plugin, .threads = 3}));
    const Layer layer(tilewright::create_weight(passing.get(), Checkpoint(q, TW_FORMAT_CODES).source), q.weights());
    Linear linear(layer, {.m = 70});
    linear.plan = tilewright::plan(tw_linear_plan, passing.get(), sized<tw_linear_attrs>({.family = backend().family}),
                                   linear.tensors);
    passing.reset();
    linear.run();
  }
}

}  // namespace
}  // namespace test
