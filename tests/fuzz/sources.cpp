#include "fuzz/sources.h"

#include <cmath>
#include <numeric>

namespace fuzz {
namespace {

using tilewright::sized;

Extents flat_or_not(Scene& s, int64_t rows, int64_t columns) {
  return s.one_in(2) ? Extents{times(rows, columns)} : Extents{rows, columns};
}

tw_tensor* words(Scene& s, const Extents& shape) { return s.input(s.word_type(), shape, s.any_bits()); }

// Whole ones are packed as integers.
tw_tensor* float_zeros(Scene& s, const Extents& shape) {
  if (s.one_in(2)) return s.input(kFloat32, shape, [&s](int64_t /*index*/) { return (0x40 + s.noise(2)) << 24; });
  return s.float_input(shape);
}

void describe_codes(Scene& s, tw_weight_source& source, int64_t groups) {
  const Extents shape{source.n, groups};
  source.codes = s.input(kUint8, {source.n, source.k}, s.integers(0, 15));
  source.scales = s.float_input(shape);
  if (s.one_in(2)) {
    const tw_dtype dtype{s.pick<uint8_t>({TW_TYPE_UINT, TW_TYPE_INT}), s.pick<uint8_t>({8, 16, 32, 64}), 1};
    source.zeros = s.input(dtype, shape, s.integers(0, 15));
  } else if (s.one_in(3)) {
    source.offsets = s.float_input(shape);
  } else if (s.one_in(2)) {
    source.zeros = float_zeros(s, shape);
  }
}

void describe_gptq_or_awq(Scene& s, tw_weight_source& source, int64_t groups) {
  const int64_t row_words = pieces(source.n, 8);
  source.codes =
      words(s, source.format == TW_FORMAT_AWQ ? Extents{source.k, row_words} : Extents{pieces(source.k, 8), source.n});
  source.scales = s.float_input({groups, source.n});
  if (source.format != TW_FORMAT_AWQ) source.bits = s.pick({0, 4});
  if (source.format == TW_FORMAT_GPTQ_V1)
    source.gptq_writer = s.pick({TW_GPTQ_WRITER_GPTQMODEL, TW_GPTQ_WRITER_AUTOGPTQ});
  if (s.one_in(2)) {
    source.zeros = words(s, {groups, row_words});
    // Among random words are some that AutoGPTQ has overwritten.
    if (source.gptq_writer == TW_GPTQ_WRITER_AUTOGPTQ) source.flags = s.fault() ? 0 : TW_SOURCE_TRUST_ZEROS;
  } else if (s.one_in(2)) {
    const uint64_t symmetric = s.pick({0x77777777U, 0x88888888U});
    source.zeros = s.input(kInt32, {groups, row_words}, [symmetric](int64_t /*index*/) { return symmetric; });
    source.flags = s.fault() ? 0 : TW_SOURCE_TRUST_ZEROS;
  }
}

void describe_compressed_tensors(Scene& s, tw_weight_source& source, int64_t groups) {
  const Extents shape = groups == 1 && s.one_in(2) ? Extents(s.below(3), 1) : Extents{source.n, groups};
  source.bits = s.pick({0, 4});
  source.codes = words(s, {source.n, pieces(source.k, 8)});
  source.scales = s.float_input(shape);
  if (s.one_in(3)) {
    source.zeros = words(s, {pieces(source.n, 8), groups});
  } else if (s.one_in(2)) {
    source.zeros = s.input(tilewright::kInt8, shape, s.integers(-8, 7));
  }
}

void describe_onnx(Scene& s, tw_weight_source& source, int64_t size) {
  const int64_t groups = pieces(source.k, size);
  source.codes = s.input(kUint8, {source.n, groups, size / 2}, s.any_bits());
  source.scales = s.float_input(flat_or_not(s, source.n, groups));
  if (s.one_in(2)) {
    source.zeros = s.input(kUint8, flat_or_not(s, source.n, pieces(groups, 2)), s.any_bits());
  } else if (s.one_in(2)) {
    source.zeros = float_zeros(s, flat_or_not(s, source.n, groups));
  }
}

void describe_gguf(Scene& s, tw_weight_source& source) {
  const int64_t block = source.format == TW_FORMAT_GGUF_Q4_1 ? 20 : 18;
  source.k = times(pieces(source.k, 32), 32);
  source.group_size = s.pick({0, 32});
  const Extents shape = flat_or_not(s, source.n, times(source.k / 32, block));
  // Without the exponent's top bit, a scale is finite.
  const Contents bytes = [&s, block](int64_t index) { return s.noise() & (index % block < 4 ? 0xBF : 0xFF); };
  source.codes = s.fault() ? s.input(kUint8, shape, bytes) : s.compact_input(kUint8, shape, bytes);
}

tw_tensor* group_index(Scene& s, const tw_weight_source& source, int64_t groups) {
  const tw_dtype dtype = s.index_type();
  const int64_t run = s.between(1, 70);
  const int64_t last = std::max<int64_t>(groups, 1) - 1;
  switch (s.below(4)) {
    case 0: return s.input(dtype, {source.k}, s.integers(0, last));
    case 1: return s.input(dtype, {source.k}, [=](int64_t column) { return std::min(column / run, last); });
    case 2: return s.input(dtype, {source.k}, [=](int64_t column) { return column / run % (last + 1); });
    default:
      if (source.format != TW_FORMAT_COMPRESSED_TENSORS) s.spoil();
      return s.input(dtype, {source.k}, s.integers(-1, -1));
  }
}

}  // namespace

tw_weight_source describe_source(Scene& s, int64_t n, int64_t k) {
  tw_weight_source source{
      .format = static_cast<int32_t>(s.between(TW_FORMAT_CODES, TW_FORMAT_GGUF_Q4_1)), .n = n, .k = k};
  const int64_t size = s.field(s.one_in(2) ? 2 * s.between(8, 100) : 16 << s.below(5));
  const bool whole_rows = source.format != TW_FORMAT_ONNX && s.one_in(8);
  const int64_t groups = whole_rows ? 1 : pieces(k, size);
  source.group_size = whole_rows ? s.pick({-1, 0}) : size;
  switch (source.format) {
    case TW_FORMAT_CODES: describe_codes(s, source, groups); break;
    case TW_FORMAT_COMPRESSED_TENSORS: describe_compressed_tensors(s, source, groups); break;
    case TW_FORMAT_ONNX: describe_onnx(s, source, size); break;
    case TW_FORMAT_GGUF_Q4_0:
    case TW_FORMAT_GGUF_Q4_1: describe_gguf(s, source); return source;
    default: describe_gptq_or_awq(s, source, groups);
  }
  if (s.one_in(3)) source.group_index = group_index(s, source, groups);
  return source;
}

tilewright::Weight some_weight(Scene& s, bool gated) {
  return s.imported([&] {
    const int64_t n = s.extent(1, 70) * (gated ? 2 : 1);
    const int64_t k = s.extent(1, 300);
    const tw_weight_source* source = s.give(describe_source(s, n, k));
    const tw_weight_attrs attrs{.flags = gated ? uint32_t{TW_WEIGHT_GATED} : 0, .sources = &source, .source_count = 1};
    return s.create<tilewright::Weight>(tw_weight_create, context(), s.give(attrs));
  });
}

tilewright::Weight any_weight(Scene& s, bool gated, int32_t compute) {
  return s.imported([&] {
    const int64_t k = s.extent(1, 300);
    std::vector<const tw_weight_source*> sources(s.between(1, 3));
    for (const tw_weight_source*& given : sources) {
      tw_weight_source source = describe_any(s, s.extent(1, 40) * (gated ? 2 : 1), k, compute);
      source.k_count = k;
      given = s.give(source);
    }
    const tw_weight_attrs attrs{
        .flags = gated ? uint32_t{TW_WEIGHT_GATED} : 0, .sources = sources.data(), .source_count = std::ssize(sources)};
    return s.create<tilewright::Weight>(tw_weight_create, context(), s.give(attrs));
  });
}

std::vector<float> dequantized(const tw_weight* weight, const tw_dequantize_attrs& attrs) {
  const tw_weight_info info = tilewright::info(weight);
  std::vector<float> values(info.n * info.k);
  const tilewright::Tensor out(values.data(), tilewright::kCpu, kFloat32, {info.n, info.k});
  const tw_dequantize_attrs given = sized(attrs);
  const tw_status status = tw_weight_dequantize(weight, &given, out.get(), nullptr);
  require(status == TW_OK, "every weight can be dequantized");
  return values;
}

void multiply(Scene& s, const tw_weight* weight, const tw_ortho* ortho, int32_t compute) {
  const tw_weight_info info = tilewright::info(weight);
  const bool gated = (info.flags & TW_WEIGHT_GATED) != 0;
  const std::vector<float> weights = dequantized(weight, {.compute = compute, .ortho = ortho});
  const std::vector<float> base = dequantized(weight);

  std::vector<float> x(info.k);
  for (float& value : x) value = static_cast<float>(s.noise(3) - 1);
  std::vector<float> y(gated ? info.n / 2 : info.n);
  const tilewright::Tensor x_view(x.data(), tilewright::kCpu, kFloat32, {1, info.k});
  const tilewright::Tensor y_view(y.data(), tilewright::kCpu, kFloat32, {1, std::ssize(y)});
  const auto epilogue = sized<tw_epilogue_attrs>({.flags = gated ? uint32_t{TW_EPILOGUE_GATED} : 0});
  const auto tensors =
      sized<tw_linear_tensors>({.x = x_view.get(), .weight = weight, .y = y_view.get(), .ortho = ortho});
  const tilewright::Plan plan = tilewright::plan(
      tw_linear_plan, context(), sized<tw_linear_attrs>({.compute = compute, .epilogue = &epilogue}), tensors);
  const tw_launch* launch = s.without_faults([&] { return s.launch(plan.get()); });
  if (!s.call(tw_linear_run, plan.get(), &tensors, launch) || gated) return;

  for (int64_t row = 0; row < info.n; ++row) {
    double sum = 0;
    double size = 1;
    for (int64_t column = 0; column < info.k; ++column) {
      sum += static_cast<double>(weights[row * info.k + column]) * x[column];
      size += std::abs(weights[row * info.k + column]) + std::abs(base[row * info.k + column]);
    }
    // Huge weights may overflow the sum.
    require(!(size < 1e30) || std::abs(y[row] - sum) <= 1e-4 * size, "a product uses the dequantized weights");
  }
}

void gather_all(const tw_weight* weight, const std::vector<float>& weights) {
  const tw_weight_info info = tilewright::info(weight);
  std::vector<int32_t> rows(info.n);
  std::iota(rows.begin(), rows.end(), 0);
  std::vector<float> y(weights.size(), NAN);
  const tilewright::Tensor indices(rows.data(), tilewright::kCpu, kInt32, {info.n});
  const tilewright::Tensor y_view(y.data(), tilewright::kCpu, kFloat32, {info.n, info.k});
  const auto tensors = sized<tw_gather_tensors>({.indices = indices.get(), .y = y_view.get(), .weight = weight});
  const auto launch = sized<tw_launch>();
  const tilewright::Plan plan = tilewright::plan(tw_gather_plan, context(), sized<tw_gather_attrs>(), tensors);
  tilewright::call(tw_gather_run, plan.get(), &tensors, &launch);
  require(y == weights, "gather gives the dequantized weights");
}

}  // namespace fuzz
