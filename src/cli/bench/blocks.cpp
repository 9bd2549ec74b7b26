#include "bench/blocks.h"

#include <bit>
#include <cmath>
#include <cstring>

namespace tw::cli {

// Scales are such that outputs have about the size of the inputs. The divisors are the RMS of a random code.
RandomBlocks::RandomBlocks(const Op& op, int64_t n, int64_t k) : format_(op.format), n_(n), k_(k), scale_rows_(n) {
  const int32_t format = op.format;
  const double size = 1 / std::sqrt(k);
  if (format == TW_FORMAT_GGUF_Q4_K) fill_gguf(256, 144, {{0, size / 260}, {2, size / 35}});
  if (format == TW_FORMAT_GGUF_Q6_K) fill_gguf(256, 210, {{208, size / 1370}});
  if (format == TW_FORMAT_GGUF_Q8_0) fill_gguf(32, 34, {{0, size / 74}});
  if (!codes_.empty()) return;
  row_bytes_ = format == TW_FORMAT_FP8 ? k : k / 2;
  codes_ = random_words(ceil_div(n * row_bytes_, 4));
  if (format == TW_FORMAT_MXFP4)
    fill_scales(1, n * (k / 32), [&](double own) { return std::ilogb(own * size / 2) + 127; });
  const auto fill_floats = [&](int64_t count, double typical) {
    scale_type_ = tilewright::kFloat32;
    fill_scales(4, count, [&](double own) { return std::bit_cast<uint32_t>(static_cast<float>(own * typical)); });
  };
  if (format == TW_FORMAT_NF4) fill_floats(ceil_div(n * k, 64), size * 2);
  if (format == TW_FORMAT_NVFP4) {
    fill_scales(1, n * (k / 16), [](double own) { return 0x30 + static_cast<uint32_t>((own - 0.5) * 12); });
    global_scale_ = static_cast<float>(size / 3);
  }
  if (format != TW_FORMAT_FP8) return;
  for (uint32_t& word : codes_) word &= 0xF7F7F7F7;  // Then none is a NaN.
  if (op.mode == Op::Mode::kFp8Blocks) scale_rows_ = ceil_div(n, kFp8Block);
  fill_floats(scale_rows_ * (op.mode == Op::Mode::kFp8Blocks ? ceil_div(k, kFp8Block) : 1), size / 70);
}

void RandomBlocks::fill_gguf(int64_t columns, int64_t bytes, std::initializer_list<std::pair<int, double>> units) {
  row_bytes_ = k_ / columns * bytes;
  codes_ = random_words(ceil_div(n_ * row_bytes_ + 1, 4));
  for (const auto& [offset, size] : units) {
    fill_scales(2, n_ * (k_ / columns), [&](double own) { return encode(own * size, Element::kF16); });
    for (int64_t block = 0; block < n_ * (k_ / columns); ++block)
      std::memcpy(reinterpret_cast<uint8_t*>(codes_.data()) + block * bytes + offset, &scales_[2 * block], 2);
  }
  scales_.clear();
}

// `bits_for` takes a factor from a half to one and a half.
void RandomBlocks::fill_scales(int64_t bytes_each, int64_t count, const std::function<uint32_t(double)>& bits_for) {
  uint32_t choices[256];
  for (int i = 0; i < 256; ++i) choices[i] = bits_for(0.5 + i / 256.0);
  const std::vector<uint32_t> random = random_words(ceil_div(count, 4));
  scales_.resize(count * bytes_each);
  for (int64_t i = 0; i < count; ++i)
    std::memcpy(&scales_[i * bytes_each], &choices[random[i / 4] >> (i % 4 * 8) & 255], bytes_each);
}

void RandomBlocks::with_source(const UseSource& use) const {
  using tilewright::kCpu;
  using tilewright::Tensor;
  const bool is_flat = format_ == TW_FORMAT_NF4;
  const Tensor codes(codes_.data(), kCpu, tilewright::kUint8,
                     is_flat ? std::vector{n_ * row_bytes_} : std::vector{n_, row_bytes_});
  const int64_t count = std::ssize(scales_) * 8 / scale_type_.bits;
  const Tensor scales(scales_.data(), kCpu, scale_type_,
                      is_flat ? std::vector{count} : std::vector{scale_rows_, count / scale_rows_});
  const Tensor global_scale(&global_scale_, kCpu, tilewright::kFloat32, {1});
  use(tilewright::sized<tw_weight_source>({.format = format_,
                                           .n = n_,
                                           .k = k_,
                                           .codes = codes.get(),
                                           .scales = scales_.empty() ? nullptr : scales.get(),
                                           .global_scale = global_scale_ != 0 ? global_scale.get() : nullptr}));
}

tilewright::Weight RandomBlocks::import(const Station& station, int64_t first, int64_t rows) const {
  tilewright::Weight weight;
  with_source([&](tw_weight_source source) {
    source.n_begin = first;
    source.n_count = rows;
    weight = tilewright::create_weight(station.context(), source);
  });
  return weight;
}

std::vector<float> RandomBlocks::row(const Station& station, int64_t index) const {
  std::vector<float> weights(k_);
  const tilewright::Tensor out(weights.data(), tilewright::kCpu, tilewright::kFloat32, {1, k_});
  tilewright::call(tw_weight_dequantize, import(station, index, 1).get(), nullptr, out.get());
  return weights;
}

}  // namespace tw::cli
