#include "check/weights.h"

#include <cstring>

#include "bench/numbers.h"

namespace tw::cli {
namespace {

using tilewright::kBfloat16;
using tilewright::kFloat16;
using tilewright::kFloat32;
using tilewright::kUint8;
using tilewright::sized;

// Each member makes one format. `rms` is that of a random weight whose scale is 1.
struct Matrix {
  Trial& trial;
  int64_t n;
  int64_t k;

  [[nodiscard]] double scale_for(double rms) const { return 1 / (rms * std::sqrt(k)); }
  [[nodiscard]] const tw_tensor* bytes(Shape shape) const { return trial.uniform(kUint8, std::move(shape), 0, 256); }
  [[nodiscard]] const tw_tensor* scales(tw_dtype type, Shape shape, double rms) const {
    return trial.uniform(type, std::move(shape), 0.5 * scale_for(rms), 1.5 * scale_for(rms));
  }

  [[nodiscard]] tw_weight_source int4(int64_t group, bool has_zeros, bool act_order = false) const {
    const auto group_of = [&](int64_t column) { return static_cast<double>(column % (k / group)); };
    return {.format = TW_FORMAT_CODES,
            .codes = trial.uniform(kUint8, {n, k}, 0, 16),
            .scales = scales(kFloat16, {n, k / group}, 5),
            .zeros = has_zeros ? trial.uniform(kUint8, {n, k / group}, 5, 11) : nullptr,
            .group_index = act_order ? trial.generated(tilewright::kInt32, {k}, group_of) : nullptr};
  }

  [[nodiscard]] tw_weight_source int8_by_rows() const {
    return {.format = TW_FORMAT_COMPRESSED_TENSORS,
            .codes = trial.uniform(tilewright::kInt8, {n, k}, -127, 128),
            .scales = scales(kFloat32, {n, 1}, 74),
            .bits = 8};
  }

  [[nodiscard]] tw_weight_source fp8(Shape shape_of_scales) const {
    return {.format = TW_FORMAT_FP8,
            .codes = trial.normal(tilewright::kFloat8E4m3, {n, k}, 32),
            .scales = scales(kFloat32, std::move(shape_of_scales), 32)};
  }

  [[nodiscard]] tw_weight_source nf4() const {
    return {.format = TW_FORMAT_NF4, .codes = bytes({n * k / 2}), .scales = scales(kFloat32, {n * k / 64}, 0.5)};
  }

  [[nodiscard]] tw_weight_source mxfp4() const {
    const double exponent = 127 + std::log2(scale_for(3));
    return {.format = TW_FORMAT_MXFP4,
            .codes = bytes({n, k / 2}),
            .scales = trial.uniform(kUint8, {n, k / 32}, exponent - 1, exponent + 2)};
  }

  [[nodiscard]] tw_weight_source nvfp4() const {
    return {.format = TW_FORMAT_NVFP4,
            .codes = bytes({n, k / 2}),
            .scales = trial.uniform(tilewright::kFloat8E4m3, {n, k / 16}, 0.5, 1.5),
            .global_scale = scales(kFloat32, {1}, 3)};
  }

  [[nodiscard]] tw_weight_source dense(tw_dtype type) const {
    return {.format = TW_FORMAT_DENSE, .codes = trial.normal(type, {n, k}, scale_for(1))};
  }

  // Blocks of random bytes, but for their FP16 fields. Each is given by its offset, and the RMS of what it multiplies.
  [[nodiscard]] tw_weight_source gguf(int32_t format, int64_t columns, int64_t size,
                                      std::initializer_list<std::pair<int, double>> fields) const {
    std::vector<uint8_t> blocks(n * k / columns * size);
    std::ranges::generate(blocks, [&] { return static_cast<uint8_t>(trial.random()()); });
    std::uniform_real_distribution factor(0.5, 1.5);
    for (int64_t block = 0; block < std::ssize(blocks); block += size) {
      for (const auto& [offset, rms] : fields) {
        const uint16_t bits = encode(factor(trial.random()) * scale_for(rms), Element::kF16);
        std::memcpy(&blocks[block + offset], &bits, sizeof bits);
      }
    }
    return {.format = format, .codes = trial.raw(kUint8, {n, k / columns * size}, blocks)};
  }
};

struct Kind {
  std::string_view name;
  tw_weight_source (*make)(const Matrix&);
};

// clang-format off
constexpr Kind kKinds[] = {
    {"int4",           [](const Matrix& m) { return m.int4(128, false); }},
    {"int4_zeros",     [](const Matrix& m) { return m.int4(32, true); }},
    {"int4_act_order", [](const Matrix& m) { return m.int4(128, true, true); }},
    {"int4_offsets",   [](const Matrix& m) { return m.gguf(TW_FORMAT_GGUF_Q4_1, 32, 20, {{0, 5}, {2, -0.67}}); }},
    {"int5",           [](const Matrix& m) { return m.gguf(TW_FORMAT_GGUF_Q5_0, 32, 22, {{0, 9}}); }},
    {"int8",           [](const Matrix& m) { return m.gguf(TW_FORMAT_GGUF_Q8_0, 32, 34, {{0, 74}}); }},
    {"int8_by_rows",   [](const Matrix& m) { return m.int8_by_rows(); }},
    {"q2_k",           [](const Matrix& m) { return m.gguf(TW_FORMAT_GGUF_Q2_K, 256, 84, {{80, 16}, {82, 11}}); }},
    {"q3_k",           [](const Matrix& m) { return m.gguf(TW_FORMAT_GGUF_Q3_K, 256, 110, {{108, 43}}); }},
    {"q4_k",           [](const Matrix& m) { return m.gguf(TW_FORMAT_GGUF_Q4_K, 256, 144, {{0, 260}, {2, 35}}); }},
    {"q5_k",           [](const Matrix& m) { return m.gguf(TW_FORMAT_GGUF_Q5_K, 256, 176, {{0, 530}, {2, 34}}); }},
    {"q6_k",           [](const Matrix& m) { return m.gguf(TW_FORMAT_GGUF_Q6_K, 256, 210, {{208, 1370}}); }},
    {"iq4_nl",         [](const Matrix& m) { return m.gguf(TW_FORMAT_GGUF_IQ4_NL, 32, 18, {{0, 67}}); }},
    {"iq4_xs",         [](const Matrix& m) { return m.gguf(TW_FORMAT_GGUF_IQ4_XS, 256, 136, {{0, 1240}}); }},
    {"nf4",            [](const Matrix& m) { return m.nf4(); }},
    {"mxfp4",          [](const Matrix& m) { return m.mxfp4(); }},
    {"nvfp4",          [](const Matrix& m) { return m.nvfp4(); }},
    {"fp8",            [](const Matrix& m) { return m.fp8({ceil_div(m.n, 128), m.k / 128}); }},
    {"fp8_by_rows",    [](const Matrix& m) { return m.fp8({m.n, 1}); }},
    {"dense_f16",      [](const Matrix& m) { return m.dense(kFloat16); }},
    {"dense_bf16",     [](const Matrix& m) { return m.dense(kBfloat16); }},
    {"dense_f32",      [](const Matrix& m) { return m.dense(kFloat32); }},
};
// clang-format on

std::vector<const tw_weight_source*> random_sources(const Matrix& matrix, const std::vector<std::string_view>& kinds) {
  std::vector<const tw_weight_source*> sources;
  for (const std::string_view name : kinds) {
    const auto* kind = std::ranges::find(kKinds, name, &Kind::name);
    if (kind == std::end(kKinds)) throw std::logic_error("there is no weight of the kind " + std::string(name));
    auto source = std::make_unique<tw_weight_source>(sized(kind->make(matrix)));
    source->n = matrix.n;
    source->k = matrix.k;
    sources.push_back(matrix.trial.keep(std::move(source)));
  }
  return sources;
}

}  // namespace

std::vector<std::string_view> weight_kinds() {
  std::vector<std::string_view> names;
  for (const Kind& kind : kKinds) names.push_back(kind.name);
  return names;
}

const tw_weight* random_weight(Trial& trial, const std::vector<std::string_view>& parts, int64_t n_each, int64_t k,
                               uint32_t flags) {
  const auto sources = random_sources({trial, n_each, k}, parts);
  const auto attrs =
      sized<tw_weight_attrs>({.flags = flags, .sources = sources.data(), .source_count = std::ssize(sources)});
  return trial.keep(tilewright::create_weight(trial.context(), attrs));
}

const tw_stack* random_stack(Trial& trial, std::string_view kind, int64_t experts, int64_t n, int64_t k,
                             uint32_t flags) {
  const auto sources = random_sources({trial, n, k}, std::vector(experts, kind));
  const auto attrs = sized<tw_stack_attrs>({.flags = flags, .experts = experts, .sources = sources.data()});
  return trial.keep(tilewright::create_stack(trial.context(), attrs));
}

const tw_ortho* random_ortho(Trial& trial, const tw_weight* base) {
  constexpr int64_t kEach = 8;  // Entries in a row.
  const tw_weight_info info = tilewright::info(base);
  const auto start = [](int64_t row) { return static_cast<double>(row * kEach); };
  const auto column = [&](int64_t entry) { return static_cast<double>(entry * 97 % info.k); };
  const auto attrs = sized<tw_ortho_attrs>({.row_starts = trial.generated(tilewright::kInt32, {info.n + 1}, start),
                                            .columns = trial.generated(tilewright::kInt32, {info.n * kEach}, column),
                                            .values = trial.normal(kFloat16, {info.n * kEach}, 0.25)});
  return trial.keep(tilewright::create_ortho(base, attrs));
}

}  // namespace tw::cli
