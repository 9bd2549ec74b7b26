// Rows of a weight, bit for bit.
#include <algorithm>

#include "support/buffer.h"
#include "support/encoded.h"
#include "support/operand.h"
#include "support/random_cases.h"

namespace test {
namespace {

struct Gather {
  Gather(const Layer& from, Extents wanted, Type y_type, const Placement& at = {})
      : layer(from),
        rows(std::move(wanted)),
        type(y_type),
        indices(rows.size() % 2 == 0 ? tilewright::kInt32 : tilewright::kInt64, {std::ssize(rows)},
                Strides::random({std::ssize(rows)})),
        y(dtype_of(type), {std::ssize(rows), layer.values.columns}, at) {
    set_indices();
    skipped.write(Dense(1, 1));
  }

  void set_indices() {
    indices.fill([next = rows.begin()]() mutable { return *next++; });
  }
  void enqueue() const { tilewright::call(tw_gather_run, plan.get(), &tensors, &launch); }

  void check() {
    Dense expected(std::ssize(rows), layer.values.columns);
    for (int64_t i = 0; i < std::ssize(expected.values); ++i) {
      const int64_t row = rows[i / expected.columns];
      if (row >= 0 && row < layer.n) expected.values[i] = rounded(layer.values(row, i % expected.columns), type);
    }
    CHECK((y.read() == expected));
    CHECK(skipped.read().values[0] == std::ranges::count_if(rows, [&](int64_t row) { return row >= layer.n; }));
    skipped.write(Dense(1, 1));
    y.poison();
  }
  void run() { enqueue(), check(); }

  const Layer& layer;
  Extents rows;
  Type type;
  Strided indices;
  Array y;
  Array skipped{tilewright::kInt32, {1}};
  tw_gather_tensors tensors = sized<tw_gather_tensors>(
      {.indices = indices.tensor.get(), .y = y.tensor(), .skipped = skipped.tensor(), .weight = layer.weight.get()});
  tw_launch launch = sized<tw_launch>({.stream = stream()});
  tilewright::Plan plan = tilewright::plan(tw_gather_plan, context(), sized<tw_gather_attrs>(), tensors);
};

// Every row, some twice, and indices outside.
Extents all_rows(const Layer& layer) {
  Extents rows{-1, layer.n, INT32_MAX, INT32_MIN, 0, layer.n - 1};
  for (int64_t row = 0; row < layer.n; ++row) rows.push_back(row);
  std::ranges::shuffle(rows, random());
  return rows;
}

void check_any_gather() {
  const int64_t n = any_extent(7);
  const int64_t k = any_extent(11);
  const Layer layer = one_in(4) ? Layer(any_int4_spec(n, k)) : any_encoded_layer(n, k, one_in(4));
  Extents rows(any_extent(7));
  std::ranges::generate(rows, [&] { return random_between(-1, layer.n); });
  Gather(layer, rows, any_type(), any_placement(coin())).run();
}

TEST_SUITE("gather") {
  TEST_CASE("a random weight gives its rows") { for_random_cases(check_any_gather, 2); }

  TEST_CASE("every weight type, to every float type") {
    for (const std::string kind : kAllKinds) {
      INFO(kind);
      const Layer layer = Encoded(kind, random_between(65, 140), 1280).layer();
      for (const Type type : kTypes) Gather(layer, all_rows(layer), type).run();
    }
  }

  TEST_CASE("shards that start anywhere, gated weights, and any strides") {
    for (const std::string kind : kAllKinds) {
      for (const int64_t unit : {1, 8}) {
        INFO(kind);
        Encoded encoded(kind, 90, 512);
        encoded.source.n_begin = random_between(0, 20);
        encoded.source.n_count = 70;
        encoded.source.k_begin = random_between(0, 300) / unit * unit;
        encoded.source.k_count = random_between(1, 212);
        const Layer layer = encoded.layer(random_between(0, 1) == 0 ? TW_WEIGHT_GATED : 0);
        Gather(layer, all_rows(layer), kTypes[random_between(0, 2)]).run();
        Gather(layer, all_rows(layer), kTypes[random_between(0, 2)], kOddPlacements[random_between(0, 5)]).run();
      }
    }
  }

  TEST_CASE("a weight of every type at once") {
    std::deque<Encoded> sources;
    std::vector<const Encoded*> parts;
    for (const char* kind : kAllKinds) parts.push_back(&sources.emplace_back(kind, 2 * random_between(1, 20), 256));
    for (const uint32_t flags : {0U, uint32_t{TW_WEIGHT_GATED}}) {
      std::ranges::shuffle(parts, random());
      const Layer layer = concatenated(parts, flags);
      Gather(layer, all_rows(layer), Type::kF32).run();
    }
  }

  TEST_CASE("no indices, very many, and scales at the ends of FP32's range") {
    const Layer narrow = Encoded("q8_0", 3, 32).layer();
    Gather(narrow, {}, Type::kF16).run();
    Gather(narrow, {int64_t{1} << 32, INT64_MIN, INT64_MAX}, Type::kF16).run();
    Extents many(70000);
    std::ranges::generate(many, [] { return random_between(-1, 3); });
    Gather(narrow, many, Type::kF16).run();
    for (const double gain : {1e-37, 1e30}) {
      const Layer layer = Encoded("fp8_blocks", 9, 256, [&](int64_t) { return gain; }).layer();
      for (const Type type : kTypes) Gather(layer, all_rows(layer), type).run();
    }
  }

  TEST_CASE("an embedding and its tied head share a weight, in a graph whose indices change") {
    const Encoded first("q6_k", 100, 256);
    const Encoded second("bf16", 28, 256);
    const Layer layer = concatenated({&first, &second});
    Gather embedding(layer, Extents(12), Type::kF16);
    Linear head(layer, {.m = 12});
    head.tensors.x = embedding.y.tensor();
    embedding.launch.flags = head.launch.flags = TW_LAUNCH_OVERLAP;
    const auto replay = recorded([&] { embedding.enqueue(), head.enqueue(); });
    for (int round = 0; round < 3; ++round) {
      std::ranges::generate(embedding.rows, [] { return random_between(0, 130); });
      embedding.set_indices();
      replay();
      head.set_x(embedding.y.read());
      head.check();
      embedding.check();
    }
  }

  TEST_CASE("a plan serves tensors and weights alike, and bad input writes nothing") {
    const Layer layer = Encoded("q4_k", 8, 256).layer();
    Gather own(layer, {1, 9, 2}, Type::kF32);
    const Array table(Type::kF32, layer.values);
    own.tensors.x = table.tensor();
    check_refused(TW_ERROR_INVALID, "x and weight are both set", [&] { own.enqueue(); });
    own.tensors.weight = nullptr;
    own.run();
    own.plan = tilewright::plan(tw_gather_plan, context(), sized<tw_gather_attrs>(), own.tensors);
    own.tensors.x = nullptr;
    check_refused(TW_ERROR_INVALID, "x and weight are both NULL", [&] { own.enqueue(); });
    own.tensors.weight = layer.weight.get();
    own.run();

    const auto refused = [&](const char* words, const auto& spoil) {
      tw_gather_tensors tensors = own.tensors;
      spoil(tensors);
      check_refused(TW_ERROR_INVALID, words,
                    [&] { tilewright::call(tw_gather_run, own.plan.get(), &tensors, &own.launch); });
      CHECK(own.y.untouched());
      CHECK(own.skipped.untouched());
    };
    const Array bytes(tilewright::kInt8, {3, 256});
    refused("y has type int8", [&](auto& t) { t.y = bytes.tensor(); });
    refused("expected [T, K of the weight] = [3, 256]", [&](auto& t) { t.y = table.tensor(); });
    refused("does not point to a tw_weight",
            [&](auto& t) { t.weight = reinterpret_cast<const tw_weight*>(own.plan.get()); });
  }
}

}  // namespace
}  // namespace test
