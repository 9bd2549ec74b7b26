// The heads' norms, the rotary embedding and the cache write in one, against FP64.
#include <algorithm>
#include <numeric>

#include "support/operand.h"
#include "support/paged_cache.h"
#include "support/random_cases.h"

namespace test {
namespace {

constexpr int64_t kPositions = 11;

struct Options {
  CacheShape cache;
  int64_t tokens = 6;
  int64_t query_heads = 5;
  int64_t pairs = cache.head_sizes[0] / 2;
  Type type = Type::kF16;
  tw_rotary_write_attrs attrs{};
  bool norms[2] = {false, false};  // Of the query, then of the key.
  bool odd = false;
  bool keys_only = false;
};

struct Step {
  explicit Step(const Options& given) : o(given) {
    o.attrs.layout = o.cache.layout;
    position_values.resize(o.tokens);
    std::ranges::generate(position_values, [] { return random_between(-1, kPositions); });
    slot_values.resize(o.cache.slots() + 4);
    std::iota(slot_values.begin(), slot_values.end(), -2);
    std::ranges::shuffle(slot_values, random());
    slot_values.resize(o.tokens);
    positions.fill([next = position_values.begin()]() mutable { return *next++; });
    slots.fill([next = slot_values.begin()]() mutable { return *next++; });
    skipped.write(Dense(1, 1));
    for (const Strided& cache : caches) cache.buffer.upload();
    if (o.cache.dtype.bits != 8) return;
    std::ranges::generate(scales.values.values, [] { return rounded(random_real(0.01, 3), Type::kF32); });
    scales.write(scales.values);
    tensors.key_scale = tensors.value_scale = scales.tensor();
  }

  void run() const { run_once(tw_rotary_write_plan, tw_rotary_write_run, o.attrs, tensors); }

  // Of the query or the key.
  [[nodiscard]] Dense expected(int which) const {
    Dense x = (which == 0 ? query : key).values;
    for (int64_t row = 0; row < x.rows; ++row) {
      double squares = 0;
      for (int64_t i = 0; i < size; ++i) squares += x(row, i) * x(row, i);
      const double epsilon = o.attrs.norm_epsilon != 0 ? o.attrs.norm_epsilon : 1e-6;
      for (int64_t i = 0; o.norms[which] && i < size; ++i)
        x(row, i) *= gains[which].values(0, i) / std::sqrt(squares / static_cast<double>(size) + epsilon);
      const int64_t position = position_values[row / (x.rows / o.tokens)];
      for (int64_t i = 0; position >= 0 && position < kPositions && i < o.pairs; ++i) {
        double& a = x(row, o.attrs.flags != 0 ? 2 * i : i);
        double& b = x(row, o.attrs.flags != 0 ? 2 * i + 1 : o.pairs + i);
        const double cosine = cosines.values(position, i);
        const double sine = sines.values(position, i);
        std::tie(a, b) = std::pair(a * cosine - b * sine, b * cosine + a * sine);
      }
    }
    return x;
  }

  [[nodiscard]] uint64_t stored(double exact, int64_t head) const {
    const double token = rounded(exact, o.type);
    const tw_dtype dtype = o.cache.dtype;
    if (dtype.bits == 8) return encode_float8(rounded(token / scales.values(0, head), Type::kF32), dtype);
    if (dtype.code == TW_TYPE_BFLOAT) return encode(token, Type::kBf16);
    return encode(token, dtype.bits == 16 ? Type::kF16 : Type::kF32);
  }

  // The library's own results may be any that FP32 can give, so they are read back and then held against the bounds.
  void check_cache(int side, const Dense& wanted, double slack) {
    Strided& cache = caches[side];
    const int64_t width = o.cache.dtype.bits / 8;
    std::vector<uint8_t> found(cache.strides.size * width);
    copy(found.data(), static_cast<uint8_t*>(cache.tensor.get()->data) - cache.strides.first * width, found.size());
    const auto ordered = [sign = uint64_t{1} << (8 * width - 1)](uint64_t bits) {
      const auto magnitude = static_cast<int64_t>(bits & (sign - 1));
      return (bits & sign) != 0 ? -magnitude : magnitude;
    };
    int64_t wrong = 0;
    for_each_index({o.tokens, o.cache.heads, o.cache.head_sizes[side]}, [&](const Extents& at) {
      if (slot_values[at[0]] < 0 || slot_values[at[0]] >= o.cache.slots()) return;
      const Extents index = o.cache.index(side, slot_values[at[0]], at[1], at[2]);
      uint64_t bits = 0;
      std::copy_n(&found[cache.strides.at(index) * width], width, reinterpret_cast<uint8_t*>(&bits));
      const double exact = wanted(at[0] * o.cache.heads + at[1], at[2]);
      const double margin = slack * (1 + std::abs(exact));
      const int64_t got = ordered(bits);
      if (got < ordered(stored(exact - margin, at[1])) || got > ordered(stored(exact + margin, at[1]))) ++wrong;
      cache.set(index, bits);
    });
    CHECK(wrong == 0);
    cache.buffer.check();
  }

  void check() {
    INFO("layout ", o.cache.layout, ", D ", size, ", pairs ", o.pairs, ", type ", o.type);
    constexpr double kSlack = 1e-5;
    query.check_close(expected(0), kSlack);
    check_cache(0, expected(1), kSlack);
    if (tensors.value_cache != nullptr) check_cache(1, value.values, 0);
    CHECK(key.untouched());
    CHECK(value.untouched());
    CHECK(skipped.read().values[0] ==
          std::ranges::count(position_values, kPositions) +
              std::ranges::count_if(slot_values, [&](int64_t slot) { return slot >= o.cache.slots(); }));
  }

  [[nodiscard]] Strided cache(int side) const {
    const Extents shape = o.cache.extents(side);
    return {o.cache.dtype, shape, o.odd ? Strides::random(shape) : Strides::packed(shape)};
  }

  Options o;
  int64_t size = o.cache.head_sizes[0];
  Operand query{o.type, {o.tokens, o.query_heads, size}, any_placement(o.odd)};
  Operand key{o.type, {o.tokens, o.cache.heads, size}, any_placement(o.odd)};
  Operand value{o.type, {o.tokens, o.cache.heads, o.cache.head_sizes[1]}, any_placement(o.odd)};
  Operand cosines{any_type(), {kPositions, o.pairs}, any_placement(o.odd)};
  Operand sines{any_type(), {kPositions, o.pairs}, any_placement(o.odd)};
  Operand gains[2] = {{any_type(), {size}, any_placement(o.odd)}, {any_type(), {size}}};
  Operand scales{Type::kF32, {o.cache.heads}};
  Strided caches[2] = {cache(0), cache(1)};
  Extents position_values;
  Extents slot_values;
  Strided positions{coin() ? tilewright::kInt32 : tilewright::kInt64, {o.tokens}, Strides::random({o.tokens})};
  Strided slots{coin() ? tilewright::kInt32 : tilewright::kInt64, {o.tokens}, Strides::random({o.tokens})};
  Array skipped{tilewright::kInt32, {1}};
  tw_rotary_write_tensors tensors{.query = query.tensor(),
                                  .key = key.tensor(),
                                  .value = value.tensor(),
                                  .positions = positions.tensor.get(),
                                  .cosines = cosines.tensor(),
                                  .sines = sines.tensor(),
                                  .key_cache = caches[0].tensor.get(),
                                  .value_cache = caches[1].tensor.get(),
                                  .slots = slots.tensor.get(),
                                  .query_norm_weight = o.norms[0] ? gains[0].tensor() : nullptr,
                                  .key_norm_weight = o.norms[1] ? gains[1].tensor() : nullptr,
                                  .skipped = skipped.tensor()};
};

void check_step(Options o) {
  o.type = any_type();
  o.attrs.flags = coin() ? TW_ROTARY_INTERLEAVED : 0;
  o.pairs = coin() ? o.pairs : random_between(1, o.pairs);
  for (bool& norm : o.norms) norm = coin();
  o.attrs.norm_epsilon = o.norms[0] && coin() ? 0.5 : 0;
  o.odd = coin();
  Step step(o);
  if (o.keys_only) step.tensors.value = step.tensors.value_cache = step.tensors.value_scale = nullptr;
  step.run();
  step.check();
}

void check_any_step() {
  CacheShape cache{
      .layout = kLayouts[random_between(0, 2)],
      .dtype = one_of({dtype_of(any_type()), dtype_of(any_type()), tilewright::kFloat8E4m3, tilewright::kFloat8E5m2}),
      .blocks = any_count(4),
      .block_size = any_count(20),
      .heads = any_count(4)};
  const int64_t unit = cache.layout == TW_KV_SPLIT || coin() ? 128 / cache.dtype.bits : 1;
  cache.head_sizes[0] = std::max<int64_t>(unit * any_count(576 / unit), 2);
  cache.head_sizes[1] = coin() ? cache.head_sizes[0] : any_count(576);
  check_step(
      {.cache = cache, .tokens = any_count(cache.slots() + 4), .query_heads = any_count(9), .keys_only = one_in(4)});
}

TEST_SUITE("rotary_write") {
  TEST_CASE("turned heads go into every layout and type of cache") {
    for (const int64_t layout : kLayouts) {
      for (const tw_dtype dtype : {tilewright::kFloat16, tilewright::kBfloat16, tilewright::kFloat32,
                                   tilewright::kFloat8E4m3, tilewright::kFloat8E5m2}) {
        for (int round = 0; round < 3; ++round) check_step({.cache = {.layout = layout, .dtype = dtype, .blocks = 1}});
      }
    }
  }

  TEST_CASE("heads of any size, and no tokens or many") {
    for (const int64_t size : {2, 3, 65, 128, 129, 256, 257, 576}) {
      for (const int64_t value_size : {size, random_between(1, 576)})
        check_step({.cache = {.blocks = 2, .block_size = 3, .head_sizes = {size, value_size}}});
    }
    for (const int64_t tokens : {0, 1, 300})
      check_step({.cache = {.blocks = 19, .heads = 1}, .tokens = tokens, .query_heads = 1});
  }

  TEST_CASE("a random rotary write matches FP64") { for_random_cases(check_any_step); }

  TEST_CASE("values that are a part of the keys, and a graph") {
    Step step({.norms = {true, true}});
    step.tensors.value = step.tensors.value_cache = nullptr;
    const auto tensors = sized(step.tensors);
    const tilewright::Plan plan = tilewright::plan(tw_rotary_write_plan, context(), sized(step.o.attrs), tensors);
    const auto launch = sized<tw_launch>({.flags = TW_LAUNCH_OVERLAP, .stream = stream()});
    recorded([&] { tilewright::call(tw_rotary_write_run, plan.get(), &tensors, &launch); })();
    step.check();
    step.caches[1].buffer.check();
  }

  TEST_CASE("a plan with an epsilon serves a run without norms") {
    const Step planned({.attrs = {.norm_epsilon = 0.5}, .norms = {true, true}});
    const tilewright::Plan plan =
        tilewright::plan(tw_rotary_write_plan, context(), sized(planned.o.attrs), sized(planned.tensors));
    Step step({.norms = {false, false}});
    const auto tensors = sized(step.tensors);
    const auto launch = sized<tw_launch>({.stream = stream()});
    tilewright::call(tw_rotary_write_run, plan.get(), &tensors, &launch);
    synchronize();
    step.check();
  }

  TEST_CASE("bad input writes nothing") {
    check_refused(TW_ERROR_UNSUPPORTED, "D of key is 578", [] { Step({.cache = {.head_sizes = {578, 8}}}).run(); });
    check_refused(TW_ERROR_UNSUPPORTED, "D of value_cache", [] { Step({.cache = {.head_sizes = {8, 577}}}).run(); });
    check_refused(TW_ERROR_INVALID, "norm_epsilon is set", [] { Step({.attrs = {.norm_epsilon = 1}}).run(); });
    const Step other({.cache = {.head_sizes = {96, 96}}});
    const Step longer({.tokens = 7});
    const auto refused = [](const char* words, const auto& spoil) {
      Step step({.query_heads = 3, .norms = {true, true}});
      spoil(step.tensors);
      check_refused(TW_ERROR_INVALID, words, [&] { step.run(); });
      CHECK(step.query.untouched());
      for (const Strided& cache : step.caches) cache.buffer.check();
    };
    refused("key is NULL", [](auto& t) { t.key = nullptr; });
    refused("expected the key's D", [&](auto& t) { t.query = other.query.tensor(), t.query_norm_weight = nullptr; });
    refused("key_norm_weight has shape [96]", [&](auto& t) { t.key_norm_weight = other.gains[0].tensor(); });
    refused("key has shape [6, 3, 64]", [&](auto& t) { t.slots = longer.tensors.slots; });
    refused("query overlaps value", [](auto& t) { t.value = t.query; });
    refused("query overlaps key", [](auto& t) { t.key = t.query; });
    tilewright::Tensor inside(nullptr, backend().device, tilewright::kFloat16, {64});
    refused("value_cache overlaps key_norm_weight", [&](auto& t) {
      inside = tilewright::Tensor(t.value_cache->data, backend().device, tilewright::kFloat16, {64});
      t.key_norm_weight = inside.get();
    });
  }
}

}  // namespace
}  // namespace test
