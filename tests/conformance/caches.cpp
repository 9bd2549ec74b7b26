// tw_kv_write and tw_kv_copy, bit for bit, and no byte beside.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <optional>

#include "support/paged_cache.h"

namespace test {
namespace {

using tilewright::kFloat8E4m3;
using tilewright::kFloat8E5m2;

Extents shuffled(int64_t count, int64_t below) {
  Extents all(below);
  std::iota(all.begin(), all.end(), 0);
  std::ranges::shuffle(all, random());
  all.resize(count);
  return all;
}

void fill(Strided& tensor, const Extents& values) {
  tensor.fill([next = values.begin()]() mutable { return *next++; });
}

struct Options {
  Type source = Type::kF16;
  tw_dtype slot_type = tilewright::kInt64;
  bool odd_strides = false;
  int64_t spare_rows = 0;
};

struct Side {
  Side(const CacheShape& shape, int side, int64_t tokens, const Options& options)
      : source(dtype_of(options.source), {tokens + options.spare_rows, shape.heads, shape.head_sizes[side]},
               layout({tokens + options.spare_rows, shape.heads, shape.head_sizes[side]}, options)),
        cache(shape.dtype, shape.extents(side), layout(shape.extents(side), options)),
        scales(shape.heads, 1) {
    source.fill([&] { return encode(random_real(-1, 1) * std::exp2(random_real(-20, 17)), options.source); });
  }

  static Strides layout(const Extents& shape, const Options& options) {
    return options.odd_strides ? Strides::random(shape) : Strides::packed(shape);
  }

  Strided source;
  Strided cache;
  std::vector<float> scales;
  std::optional<Strided> scale_tensor;
};

struct Write {
  Write(const CacheShape& cache, Extents given_slots, const Options& given = {})
      : shape(cache),
        options(given),
        slot_values(std::move(given_slots)),
        slots(options.slot_type, {std::ssize(slot_values)}, Side::layout({std::ssize(slot_values)}, options)),
        skipped(options.slot_type, {1}) {
    fill(slots, slot_values);
    fill(skipped, {1000});
  }

  void set_scales(int side, int64_t count) {
    std::vector<float>& scales = sides[side].scales;
    for (int64_t head = 0; head < shape.heads; ++head)
      scales[head] = head < count ? static_cast<float>(random_real(0.01, 3)) : scales[0];
    Strided& tensor =
        sides[side].scale_tensor.emplace(tilewright::kFloat32, Extents{count}, Strides{{2}, 0, 2 * count});
    tensor.fill([next = scales.begin()]() mutable { return std::bit_cast<uint32_t>(*next++); });
    (side == 0 ? tensors.key_scale : tensors.value_scale) = tensor.tensor.get();
  }

  void run() const { run_once(tw_kv_write_plan, tw_kv_write_run, tw_kv_write_attrs{.layout = shape.layout}, tensors); }

  [[nodiscard]] uint64_t stored(uint64_t bits, float scale) const {
    const double value = decode(bits, options.source);
    if (shape.dtype.bits == 8) return encode_float8(static_cast<float>(value) / scale, shape.dtype);
    if (shape.dtype.code == TW_TYPE_BFLOAT) return encode(value, Type::kBf16);
    return encode(value, shape.dtype.bits == 16 ? Type::kF16 : Type::kF32);
  }

  // Calls `visit(index in the cache, bits)` for all that is to be written.
  template <typename Visit>
  void for_each_written(int side, const Visit& visit) const {
    for_each_index({std::ssize(slot_values), shape.heads, shape.head_sizes[side]}, [&](const Extents& at) {
      const int64_t slot = slot_values[at[0]];
      if (slot < 0 || slot >= shape.slots()) return;
      visit(shape.index(side, slot, at[1], at[2]), stored(sides[side].source.get(at), sides[side].scales[at[1]]));
    });
  }

  void check() {
    run();
    check_written();
  }

  void check_written() {
    INFO("layout ", shape.layout, ", source ", options.source, ", cache ", int{shape.dtype.code}, "/",
         int{shape.dtype.bits});
    for (const int side : {0, 1})
      for_each_written(side, [&](const Extents& at, uint64_t bits) { sides[side].cache.set(at, bits); });
    skipped.set({0}, skipped.get({0}) +
                         std::ranges::count_if(slot_values, [&](int64_t slot) { return slot >= shape.slots(); }));
    check_buffers();
  }

  void check_buffers() const {
    for (const Strided* tensor : {&sides[0].cache, &sides[1].cache, &sides[0].source, &sides[1].source, &skipped})
      tensor->buffer.check();
  }

  CacheShape shape;
  Options options;
  Extents slot_values;
  Side sides[2] = {{shape, 0, std::ssize(slot_values), options}, {shape, 1, std::ssize(slot_values), options}};
  Strided slots;
  Strided skipped;
  tw_kv_write_tensors tensors = sized<tw_kv_write_tensors>({.key = sides[0].source.tensor.get(),
                                                            .value = sides[1].source.tensor.get(),
                                                            .key_cache = sides[0].cache.tensor.get(),
                                                            .value_cache = sides[1].cache.tensor.get(),
                                                            .slots = slots.tensor.get(),
                                                            .skipped = skipped.tensor.get()});
};

void copy_blocks(const tw_kv_copy_tensors& tensors) {
  run_once(tw_kv_copy_plan, tw_kv_copy_run, tw_kv_copy_attrs{}, tensors);
}

void expect_block_copied(Strided& cache, int64_t source, int64_t destination) {
  Extents block = cache.shape;
  block[0] = 1;
  for_each_index(block, [&](Extents at) {
    at[0] = source;
    const uint64_t bits = cache.get(at);
    at[0] = destination;
    cache.set(at, bits);
  });
}

TEST_SUITE("caches") {
  TEST_CASE("values that are a view of the keys are written with them") {
    for (const bool names_views : {false, true}) {
      Strided key(tilewright::kFloat16, {3, 2, 72});
      key.fill([] { return encode(random_real(-9, 9), Type::kF16); });
      Strided cache(tilewright::kFloat16, {4, 8, 2, 72});
      Strided slots(tilewright::kInt32, {3});
      const Extents places{30, 0, 9};
      fill(slots, places);
      const tilewright::Tensor value = key.buffer.view({3, 2, 64}, key.strides);
      const tilewright::Tensor value_cache = cache.buffer.view({4, 8, 2, 64}, cache.strides);
      tw_kv_write_tensors tensors{.key = key.tensor.get(),
                                  .value = names_views ? value.get() : nullptr,
                                  .key_cache = cache.tensor.get(),
                                  .value_cache = names_views ? value_cache.get() : nullptr,
                                  .slots = slots.tensor.get()};
      const auto write = [&] { run_once(tw_kv_write_plan, tw_kv_write_run, tw_kv_write_attrs{}, tensors); };
      write();
      for_each_index(key.shape, [&](const Extents& at) {
        cache.set({places[at[0]] / 8, places[at[0]] % 8, at[1], at[2]}, key.get(at));
      });
      cache.buffer.check();

      const Strided other(tilewright::kFloat16, {4, 8, 2, 64});
      tensors.value = names_views ? nullptr : value.get();
      tensors.value_cache = names_views ? other.tensor.get() : nullptr;
      check_refused(TW_ERROR_INVALID, names_views ? "value is NULL" : "value_cache is NULL", write);
    }
  }

  TEST_CASE("every layout, source type and cache type, with usual strides and odd ones") {
    for (const int64_t layout : kLayouts) {
      for (const tw_dtype dtype :
           {tilewright::kFloat16, tilewright::kBfloat16, tilewright::kFloat32, kFloat8E4m3, kFloat8E5m2}) {
        for (const Type source : kTypes) {
          const CacheShape shape{.layout = layout, .dtype = dtype};
          Write(shape, shuffled(37, shape.slots()), {.source = source}).check();
          Write(shape, shuffled(5, shape.slots()),
                {.source = source, .slot_type = tilewright::kInt32, .odd_strides = true})
              .check();
        }
      }
    }
  }

  TEST_CASE("any block size, heads, head sizes and tokens") {
    for (const int64_t layout : kLayouts) {
      for (const int64_t block_size : {1, 5, 256}) {
        for (const int64_t heads : {1, 7}) {
          const CacheShape shape{
              layout, tilewright::kBfloat16, 40, block_size, heads, {layout == TW_KV_SPLIT ? 80 : 19, 33}};
          for (const int64_t tokens : {0, 1, 3, 40})
            Write(shape, shuffled(tokens, shape.slots()), {.spare_rows = 2}).check();
        }
      }
      const CacheShape prompt{.layout = layout, .blocks = 40, .heads = 4, .head_sizes = {128, 128}};
      Extents in_order(600);
      std::iota(in_order.begin(), in_order.end(), 11);
      Write(prompt, in_order).check();
    }
    const CacheShape many{.blocks = 5000, .heads = 1, .head_sizes = {2, 1}};
    Write(many, shuffled(70000, many.slots())).check();
  }

  TEST_CASE("a negative slot writes nothing, and one past the cache is counted too") {
    for (const int64_t layout : kLayouts) {
      const CacheShape shape{.layout = layout};
      const int64_t end = shape.slots();
      Write(shape, {3, -1, end, end - 1, INT32_MIN, INT32_MAX}, {.slot_type = tilewright::kInt32}).check();
      Write write(shape, {-1, int64_t{1} << 32, INT64_MIN, INT64_MAX, 0, end + 5});
      write.check();
      write.check();
      write.tensors.skipped = nullptr;
      write.run();
      write.check_buffers();
    }
    Write({.blocks = 0}, {0, -1}).check();
  }

  TEST_CASE("FP8 scales: one, one a head, or one on the host; infinity saturates and NaN stays") {
    for (const int64_t layout : kLayouts) {
      for (const tw_dtype dtype : {kFloat8E4m3, kFloat8E5m2}) {
        const CacheShape shape{.layout = layout, .dtype = dtype};
        Write write(shape, shuffled(50, shape.slots()), {.source = Type::kF32});
        write.sides[1].source.set({0, 0, 0}, encode(-HUGE_VAL, Type::kF32));
        write.sides[1].source.set({0, 0, 1}, encode(NAN, Type::kF32));
        write.sides[1].source.buffer.upload();
        write.set_scales(0, shape.heads);
        write.set_scales(1, 1);
        write.check();
        std::ranges::fill(write.sides[0].scales, 0.25F);
        const tilewright::Tensor on_host(write.sides[0].scales.data(), tilewright::kCpu, tilewright::kFloat32, {});
        write.tensors.key_scale = on_host.get();
        write.check();
      }
    }
  }

  TEST_CASE("the caches may be interleaved in one allocation, and the sources slices of one") {
    for (const int64_t layout : kLayouts) {
      const CacheShape shape{.layout = layout};
      Write write(shape, shuffled(20, shape.slots()));
      const int64_t row = shape.heads * 64;
      Buffer both(shape.dtype, 2 * shape.slots() * row);
      Buffer qkv(tilewright::kFloat16, row * 20 * 4);
      std::vector<tilewright::Tensor> views;
      for (const int side : {0, 1}) {
        const Strided& source = write.sides[side].source;
        const Strides slice{{4 * row, 64, 1}, (2 + side) * row};
        for_each_index(source.shape, [&](const Extents& at) { qkv.set(slice.at(at), source.get(at)); });
        views.push_back(qkv.view(source.shape, slice));
        Strides strides = Strides::packed(shape.extents(side));
        strides.first = side * strides.steps[0];
        strides.steps[0] *= 2;
        views.push_back(both.view(shape.extents(side), strides));
        write.for_each_written(side, [&](const Extents& at, uint64_t bits) { both.set(strides.at(at), bits); });
      }
      qkv.upload();
      write.tensors.key = views[0].get();
      write.tensors.key_cache = views[1].get();
      write.tensors.value = views[2].get();
      write.tensors.value_cache = views[3].get();
      write.run();
      both.check();
    }
  }

  TEST_CASE("a replayed graph sees new slots") {
    const CacheShape shape;
    Write write(shape, shuffled(9, shape.slots()));
    const tilewright::Plan plan =
        tilewright::plan(tw_kv_write_plan, context(), sized<tw_kv_write_attrs>(), write.tensors);
    const auto launch = sized<tw_launch>({.flags = TW_LAUNCH_OVERLAP, .stream = stream()});
    const auto replay = recorded([&] { tilewright::call(tw_kv_write_run, plan.get(), &write.tensors, &launch); });
    for (int i = 0; i < 3; ++i) {
      fill(write.slots, write.slot_values = shuffled(9, shape.slots()));
      replay();
      write.check_written();
    }
  }

  TEST_CASE("whole blocks are copied, and pairs outside the cache are passed over") {
    for (const int64_t layout : kLayouts) {
      for (const bool odd : {false, true}) {
        const CacheShape shape{.layout = layout, .dtype = odd ? kFloat8E4m3 : tilewright::kFloat16};
        Write caches(shape, {}, {.slot_type = odd ? tilewright::kInt32 : tilewright::kInt64, .odd_strides = odd});
        Strided pairs(caches.options.slot_type, {9, 2}, Side::layout({9, 2}, caches.options));
        fill(pairs, {6, 0, 6, 3, 1, 5, 2, 2, -1, 4, 4, -1, 7, 4, 4, 1000, -1, 7});
        copy_blocks({.key_cache = caches.tensors.key_cache,
                     .value_cache = caches.tensors.value_cache,
                     .pairs = pairs.tensor.get(),
                     .skipped = caches.tensors.skipped});
        for (Side& side : caches.sides) {
          for (const auto& [source, destination] : {std::pair{6, 0}, {6, 3}, {1, 5}})
            expect_block_copied(side.cache, source, destination);
        }
        caches.skipped.set({0}, 1002);
        caches.check_buffers();
      }
    }
  }

  TEST_CASE("one view copies the blocks of every layer") {
    const Extents shape{6, 4, 2, 16, 24};
    Strided layers(tilewright::kBfloat16, shape, Strides::packed(shape, {1, 2, 0, 3, 4}));
    Strided pairs(tilewright::kInt64, {1, 2});
    fill(pairs, {5, 1});
    copy_blocks({.key_cache = layers.tensor.get(), .pairs = pairs.tensor.get()});
    expect_block_copied(layers, 5, 1);
    layers.buffer.check();
  }

  TEST_CASE("bad input is refused, and nothing is written") {
    const Write other({.layout = TW_KV_SPLIT, .dtype = kFloat8E5m2, .heads = 2}, {1, 2, 3}, {.source = Type::kF32});
    const Write fewer({.blocks = 6}, {1});
    const Strided one(tilewright::kFloat32, {1});
    const auto refused = [](const char* words, const auto& spoil, const CacheShape& shape = {}) {
      Write write(shape, {4, 5});
      spoil(write.tensors);
      check_refused(TW_ERROR_INVALID, words, [&] { write.run(); });
      write.check_buffers();
    };
    refused("slots is NULL", [](auto& t) { t.slots = nullptr; });
    refused("slots has type float32", [&](auto& t) { t.slots = one.tensor.get(); });
    refused("key has shape [2, 3, 64]; expected [T or more, H, D] = [3, 3, 64]",
            [&](auto& t) { t.slots = other.tensors.slots; });
    refused("expected [blocks, B, H, D]", [&](auto& t) { t.key_cache = other.tensors.key_cache; });
    refused("value_cache has 6 blocks", [&](auto& t) { t.value_cache = fewer.tensors.value_cache; });
    refused("value_cache has type float8_e5m2, but key_cache has float16",
            [&](auto& t) { t.value_cache = other.tensors.value_cache; });
    refused("key_cache overlaps value_cache", [](auto& t) { t.value_cache = t.key_cache; });
    refused("key_scale is set, but key_cache is not FP8", [&](auto& t) { t.key_scale = one.tensor.get(); });
    refused("skipped has shape [2]", [](auto& t) { t.skipped = t.slots; });
    const float zero = 0;
    const tilewright::Tensor on_host(&zero, tilewright::kCpu, tilewright::kFloat32, {});
    refused("value_scale is 0", [&](auto& t) { t.value_scale = on_host.get(); }, {.dtype = kFloat8E4m3});
    const Strided narrow(tilewright::kFloat16, {7, 3, 16, 16, 4});
    refused("with x = 8", [&](auto& t) { t.key_cache = narrow.tensor.get(); }, {.layout = TW_KV_SPLIT});
    check_refused(TW_ERROR_UNSUPPORTED, "attrs.layout is 3", [&] {
      tilewright::plan(tw_kv_write_plan, context(), sized<tw_kv_write_attrs>({.layout = 3}), fewer.tensors);
    });

    const Strided pairs(tilewright::kInt32, {0, 2});
    check_refused(TW_ERROR_INVALID, "pairs has shape [1]",
                  [&] { copy_blocks({.key_cache = fewer.tensors.key_cache, .pairs = fewer.tensors.slots}); });
    check_refused(TW_ERROR_INVALID, "value_cache has 7 blocks, but key_cache has 6", [&] {
      copy_blocks({.key_cache = fewer.tensors.key_cache,
                   .value_cache = other.tensors.value_cache,
                   .pairs = pairs.tensor.get()});
    });
    copy_blocks({.key_cache = fewer.tensors.key_cache, .pairs = pairs.tensor.get()});
    fewer.check_buffers();
  }
}

}  // namespace
}  // namespace test
