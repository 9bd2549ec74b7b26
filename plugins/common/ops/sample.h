// Sampling: its call, and how a row's operands are read and its results written.
#pragma once

#include "common/ops/sample_rule.h"
#include "common/util/indices.h"

namespace tw {

inline constexpr int kMaxVocabulary = 1 << 22;
inline constexpr int kMaskWordBits = 32;

struct SampleSpec {
  int32_t max_rows = 0;
  int32_t vocabulary = 0;
};

// A value that came with the call, or one for each row in device memory.
struct FloatSetting {
  float value = 0;
  const float* data = nullptr;
  int64_t stride = 0;

  [[nodiscard]] TW_HOST_DEVICE float at(int row) const { return data != nullptr ? data[row * stride] : value; }
};

struct IntegerSetting {
  int64_t value = 0;
  Indices rows;

  [[nodiscard]] TW_HOST_DEVICE int64_t at(int row) const { return rows.data != nullptr ? rows.at(row) : value; }
};

struct IndexRows {
  Indices first;  // The first row. Without data, there is no such tensor.
  int64_t row_bytes = 0;

  [[nodiscard]] TW_HOST_DEVICE int64_t at(int row, int column) const {
    return Indices{static_cast<const uint8_t*>(first.data) + row * row_bytes, first.stride, first.wide}.at(column);
  }
};

// Of at least one row.
struct SampleCall {
  Matrix logits;
  int32_t rows = 0;
  int32_t vocabulary = 0;
  FloatSetting temperature;
  IntegerSetting top_k;
  FloatSetting top_p;
  FloatSetting min_p;
  FloatSetting penalty;
  IntegerSetting seed;
  IntegerSetting offset;
  bool shares_seed = false;
  IndexRows history;
  int32_t history_length = 0;
  IndexRows allowed;
  Indices tokens;            // Written.
  Matrix log_probabilities;  // One column, if it has data.
  Counter skipped;
  void* workspace = nullptr;
  void* stream = nullptr;
  bool overlap = false;

  [[nodiscard]] TW_HOST_DEVICE SampleRule rule(int row) const {
    const int64_t k = top_k.at(row);
    return {.temperature = temperature.at(row),
            .top_p = top_p.at(row),
            .min_p = min_p.at(row),
            .penalty = penalty.at(row),
            .top_k = k > 0 && k < vocabulary ? static_cast<int32_t>(k) : 0,
            .stream = shares_seed ? static_cast<uint32_t>(row) : 0,
            .seed = static_cast<uint64_t>(seed.at(row)),
            .offset = static_cast<uint64_t>(offset.at(row))};
  }

  [[nodiscard]] TW_HOST_DEVICE float logit(int row, int token) const {
    return load_float(logits.data, row * logits.row_stride + token * logits.column_stride, logits.type);
  }

  // Bit i tells whether `token` + i is allowed, up to the end of its word.
  [[nodiscard]] TW_HOST_DEVICE uint32_t allowed_from(int row, int token) const {
    if (allowed.first.data == nullptr) return ~0U;
    return static_cast<uint32_t>(allowed.at(row, quotient(token, kMaskWordBits))) >> (token & (kMaskWordBits - 1));
  }

  [[nodiscard]] bool is_all_greedy() const { return temperature.data == nullptr && temperature.value == 0; }
  [[nodiscard]] TW_HOST_DEVICE bool wants_probabilities() const { return log_probabilities.data != nullptr; }

  // `plain_total` is the sum of the row's plain weights against its largest logit.
  TW_HOST_DEVICE void store(int row, int token, float plain_largest, uint64_t plain_total) const {
    tokens.store(row, token);
    if (!wants_probabilities()) return;
    const float others = static_cast<float>(plain_total - kPlainUnit) / static_cast<float>(kPlainUnit);
    store_probability(row, candidate_of(logit(row, token)) - plain_largest - log1pf(others));
  }

  TW_HOST_DEVICE void report(int row) const {
    tokens.store(row, -1);
    if (wants_probabilities()) store_probability(row, NAN);
    skipped.increment();
  }

 private:
  TW_HOST_DEVICE void store_probability(int row, float value) const {
    static_cast<float*>(log_probabilities.data)[row * log_probabilities.row_stride] = value;
  }
};

}  // namespace tw
