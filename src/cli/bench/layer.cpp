#include "bench/layer.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace tw::cli {
namespace {

constexpr int64_t kPoolSize = 1000003;

std::mt19937_64& generator() {
  static std::mt19937_64 instance(std::random_device{}());
  return instance;
}

std::vector<uint32_t> random_words(int64_t count) {
  std::vector<uint32_t> words(round_up<int64_t>(count, 2));
  std::mt19937_64& random = generator();
  for (size_t i = 0; i < words.size(); i += 2) {
    const uint64_t bits = random();
    std::memcpy(&words[i], &bits, sizeof bits);
  }
  return words;
}

template <typename Distribution>
std::vector<uint16_t> random_floats(int64_t count, ValueType type, Distribution distribution) {
  std::vector<uint16_t> values(count);
  for (int64_t i = 0; i < count; ++i)
    store_float(values.data(), i, type, static_cast<float>(distribution(generator())));
  return values;
}

int64_t words_for(int64_t nibbles) { return ceil_div<int64_t>(nibbles, 8); }
int nibble(uint32_t word, int64_t index) { return static_cast<int>(word >> (index % 8 * 4)) & 15; }

}  // namespace

tw_dtype dtype_of(ValueType type) { return type == ValueType::kF16 ? tilewright::kFloat16 : tilewright::kBfloat16; }

RandomArray::RandomArray(const Station& station, int64_t size, ValueType type, double deviation)
    : type_(type), memory_(tilewright::allocate(station.context(), size * sizeof(uint16_t))) {
  pool_ = random_floats(std::min(size, kPoolSize), type, std::normal_distribution<double>(0, deviation));
  auto* elements = static_cast<uint16_t*>(memory_.get());
  station.copy(elements, pool_.data(), pool_.size() * sizeof(uint16_t));
  for (int64_t done = std::ssize(pool_); done < size; done *= 2) {
    station.copy(elements + done, elements, std::min(done, size - done) * sizeof(uint16_t));
  }
}

RandomCheckpoint::RandomCheckpoint(const Op& op, int64_t n, int64_t k)
    : op_(op), n_(n), k_(k), codes_(random_words(words_for(k) * n)) {
  const auto groups = ceil_div<int64_t>(k, op.group_size);
  const double typical = 0.2 / std::sqrt(k);  // Outputs then have about the size of the inputs.
  scales_ = random_floats(groups * n, op.type, std::uniform_real_distribution<double>(typical / 2, typical * 3 / 2));
  if (op.asymmetric) zeros_ = random_words(groups * words_for(n));
}

tilewright::Weight RandomCheckpoint::import(const Station& station) const {
  using tilewright::kCpu;
  const auto groups = ceil_div<int64_t>(k_, op_.group_size);
  const tilewright::Tensor codes(codes_.data(), kCpu, tilewright::kInt32, {words_for(k_), n_});
  const tilewright::Tensor scales(scales_.data(), kCpu, dtype_of(op_.type), {groups, n_});
  const tilewright::Tensor zeros(zeros_.data(), kCpu, tilewright::kInt32, {groups, words_for(n_)});
  return tilewright::create_weight(
      station.context(), tilewright::sized<tw_weight_source>({.format = TW_FORMAT_GPTQ_V2,
                                                              .n = n_,
                                                              .k = k_,
                                                              .group_size = op_.group_size,
                                                              .codes = codes.get(),
                                                              .scales = scales.get(),
                                                              .zeros = op_.asymmetric ? zeros.get() : nullptr}));
}

double RandomCheckpoint::at(int64_t row, int64_t column) const {
  const int64_t group = column / op_.group_size;
  const int zero = op_.asymmetric ? nibble(zeros_[group * words_for(n_) + row / 8], row) : 8;
  return from_16_bits(scales_[group * n_ + row], op_.type) *
         static_cast<double>(nibble(codes_[column / 8 * n_ + row], column) - zero);
}

}  // namespace tw::cli
