#include "bench/layer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

namespace tw::cli {
namespace {

constexpr int64_t kPoolSize = 1000003;

std::mt19937_64& generator() {
  static std::mt19937_64 instance(std::random_device{}());
  return instance;
}

template <typename Distribution>
std::vector<uint16_t> random_values(int64_t count, Element type, Distribution distribution) {
  std::vector<uint16_t> values(count);
  for (int64_t i = 0; i < count; ++i) {
    const uint16_t bits = encode(distribution(generator()), type);
    std::memcpy(reinterpret_cast<uint8_t*>(values.data()) + i * size_of(type), &bits, size_of(type));
  }
  return values;
}

// Appends each index below `count` with the given probability.
void draw_indices(int64_t count, double probability, std::vector<int32_t>& indices) {
  std::geometric_distribution<int64_t> gap(probability);
  for (int64_t i = gap(generator()); i < count; i += 1 + gap(generator())) indices.push_back(static_cast<int32_t>(i));
}

int64_t words_for(int64_t nibbles) { return ceil_div(nibbles, 8); }
int nibble(uint32_t word, int64_t index) { return static_cast<int>(word >> (index % 8 * 4)) & 15; }

}  // namespace

std::vector<uint32_t> random_words(int64_t count) {
  std::vector<uint32_t> words(round_up(count, 2));
  std::mt19937_64& random = generator();
  for (size_t i = 0; i < words.size(); i += 2) {
    const uint64_t bits = random();
    std::memcpy(&words[i], &bits, sizeof bits);
  }
  return words;
}

tw_dtype dtype_of(Element type) {
  if (type == Element::kInt8) return tilewright::kInt8;
  if (type == Element::kE4m3) return tilewright::kFloat8E4m3;
  return type == Element::kF16 ? tilewright::kFloat16 : tilewright::kBfloat16;
}

RandomArray::RandomArray(const Station& station, int64_t size, Element type, double deviation)
    : type_(type),
      period_(std::min(size, kPoolSize)),
      memory_(tilewright::allocate(station.context(), size * size_of(type))) {
  pool_ = random_values(period_, type, std::normal_distribution<double>(0, deviation));
  auto* bytes = static_cast<uint8_t*>(memory_.get());
  const int64_t total = size * size_of(type);
  station.copy(bytes, pool_.data(), period_ * size_of(type));
  for (int64_t done = period_ * size_of(type); done < total; done *= 2)
    station.copy(bytes + done, bytes, std::min(done, total - done));
}

RandomCheckpoint::RandomCheckpoint(const Op& op, int64_t n, int64_t k)
    : op_(op), n_(n), k_(k), codes_(random_words(words_for(k) * n)) {
  const auto groups = ceil_div(k, op.group_size);
  const double typical = 0.2 / std::sqrt(k);  // Outputs then have about the size of the inputs.
  scales_ = random_values(groups * n, op.type, std::uniform_real_distribution<double>(typical / 2, typical * 3 / 2));
  if (op.asymmetric) zeros_ = random_words(groups * words_for(n));
}

void RandomCheckpoint::with_source(const UseSource& use) const {
  using tilewright::kCpu;
  const auto groups = ceil_div(k_, op_.group_size);
  const tilewright::Tensor codes(codes_.data(), kCpu, tilewright::kInt32, {words_for(k_), n_});
  const tilewright::Tensor scales(scales_.data(), kCpu, dtype_of(op_.type), {groups, n_});
  const tilewright::Tensor zeros(zeros_.data(), kCpu, tilewright::kInt32, {groups, words_for(n_)});
  use(tilewright::sized<tw_weight_source>({.format = TW_FORMAT_GPTQ_V2,
                                           .n = n_,
                                           .k = k_,
                                           .group_size = op_.group_size,
                                           .codes = codes.get(),
                                           .scales = scales.get(),
                                           .zeros = op_.asymmetric ? zeros.get() : nullptr}));
}

tilewright::Weight RandomCheckpoint::import(const Station& station, uint32_t flags) const {
  tilewright::Weight weight;
  with_source([&](const tw_weight_source& source) {
    const tw_weight_source* sources = &source;
    weight = tilewright::create_weight(
        station.context(),
        tilewright::sized<tw_weight_attrs>({.flags = flags, .sources = &sources, .source_count = 1}));
  });
  return weight;
}

double RandomCheckpoint::at(int64_t row, int64_t column) const {
  const int64_t group = column / op_.group_size;
  const int zero = op_.asymmetric ? nibble(zeros_[group * words_for(n_) + row / 8], row) : 8;
  return scale(row, column) * static_cast<double>(nibble(codes_[column / 8 * n_ + row], column) - zero);
}

double RandomCheckpoint::scale(int64_t row, int64_t column) const {
  return decode(scales_[column / op_.group_size * n_ + row], op_.type);
}

// Skewed, half the entries lie in 2% of the rows, and a quarter in 16 columns, as far as those have room.
RandomOrtho::RandomOrtho(const RandomCheckpoint& base, int64_t n, int64_t k, bool skewed) {
  constexpr double kDensity = 0.005;
  constexpr double kCrowdedRows = 0.02;
  std::vector<int32_t> crowded_columns(skewed ? 16 : 0);
  for (int32_t& column : crowded_columns) column = static_cast<int32_t>(generator()() % k);
  const double in_crowded_column = std::min(kDensity / 4 * static_cast<double>(k) / 16, 1.0);
  const double elsewhere = skewed ? kDensity / 2 - in_crowded_column * 16 / static_cast<double>(k) : kDensity;
  std::uniform_real_distribution<float> steps(skewed ? -50 : -1, skewed ? 50 : 1);
  for (int64_t row = 0; row < n; ++row) {
    std::vector<int32_t> own;
    const bool crowded = skewed && std::bernoulli_distribution(kCrowdedRows)(generator());
    draw_indices(k, elsewhere + (crowded ? kDensity / 2 / kCrowdedRows : 0), own);
    std::ranges::copy_if(crowded_columns, std::back_inserter(own), [&](int32_t /*column*/) {
      return std::bernoulli_distribution(in_crowded_column)(generator());
    });
    std::ranges::sort(own);
    std::ranges::unique_copy(own, std::back_inserter(columns_));
    for (size_t i = values_.size(); i < columns_.size(); ++i)
      values_.push_back(encode(steps(generator()) * base.scale(row, columns_[i]), Element::kF16));
    row_starts_.push_back(std::ssize(columns_));
  }
}

tilewright::Ortho RandomOrtho::import(const tw_weight* weight) const {
  using tilewright::kCpu;
  const tilewright::Tensor row_starts(row_starts_.data(), kCpu, tilewright::kInt64, {std::ssize(row_starts_)});
  const tilewright::Tensor columns(columns_.data(), kCpu, tilewright::kInt32, {std::ssize(columns_)});
  const tilewright::Tensor values(values_.data(), kCpu, tilewright::kFloat16, {std::ssize(values_)});
  return tilewright::create_ortho(
      weight, tilewright::sized<tw_ortho_attrs>(
                  {.row_starts = row_starts.get(), .columns = columns.get(), .values = values.get()}));
}

double RandomOrtho::dot(int64_t row, const RandomArray& x, int64_t first) const {
  double sum = 0;
  for (int64_t i = row_starts_[row]; i < row_starts_[row + 1]; ++i)
    sum += decode(values_[i], Element::kF16) * x.at(first + columns_[i]);
  return sum;
}

}  // namespace tw::cli
