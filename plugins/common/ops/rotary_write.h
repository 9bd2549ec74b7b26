// The heads' norms, the rotary embedding and the cache write in one: its call, and the arithmetic of one head.
#pragma once

#include "common/ops/kv_write.h"
#include "common/ops/rotary.h"
#include "common/ops/row_norm.h"

namespace tw {

inline constexpr int kMaxWrittenHead = 576;

struct RotaryWriteSpec {};

// Of at least one token.
struct RotaryWriteCall {
  RotaryCall rotary;  // Its key is only read.
  KvWriteCall write;
  RowNorm query_norm;
  RowNorm key_norm;
  void* stream = nullptr;
  bool overlap = false;

  // The query's, then the key's, then the value's.
  [[nodiscard]] TW_HOST_DEVICE int heads() const { return rotary.query_heads + 2 * write.heads; }
};

// What two of a head's elements need, on its way from memory.
struct PairOperands {
  PendingFloat values[2];
  PendingFloat gains[2];
  PendingFloat cosine;
  PendingFloat sine;

  [[nodiscard]] TW_HOST_DEVICE float squares() const {
    return multiply_add(values[0].get(), values[0].get(), values[1].get() * values[1].get());
  }
};

// One of a token's heads, as pairs of elements: first those that are turned, then the others with their neighbours.
class WrittenHead {
 public:
  // Reads no tensor.
  TW_HOST_DEVICE WrittenHead(const RotaryWriteCall& call, int token, int index)
      : call_(call), token_(token), leads_(index == 0), is_query_(index < call.rotary.query_heads) {
    const int written = index - call.rotary.query_heads;
    const bool is_value = written >= call.write.heads;
    side_ = &call.write.sides[is_value ? 1 : 0];
    head_ = is_value ? written - call.write.heads : written;
    x_ = is_query_ ? call.rotary.query.of_batch(index)
                   : Matrix{const_cast<void*>(side_->source), side_->token_stride, side_->element_stride,
                            call.rotary.key.type};
    start_ = token * x_.row_stride + (is_query_ ? 0 : head_ * side_->head_stride);
    size_ = side_->cache.head_size;
    turned_ = is_value ? 0 : int{call.rotary.pairs};
    if (!is_value) norm_ = is_query_ ? call.query_norm : call.key_norm;
  }

  [[nodiscard]] TW_HOST_DEVICE int pairs() const { return (size_ + 1) / 2; }
  [[nodiscard]] TW_HOST_DEVICE const RowNorm& norm() const { return norm_; }

  TW_HOST_DEVICE void read_indices() {
    position_ = call_.rotary.positions.at(token_);
    slot_ = call_.write.slots.at(token_);
    if (!is_query_ && call_.write.conversion.to_size == 1) scale_ = side_->cache.scale(head_);
  }

  // A pair past the head is zeros. Only the second of these two waits for the indices.
  [[nodiscard]] TW_HOST_DEVICE PairOperands fetch(int pair) const {
    PairOperands operands;
    TW_UNROLL
    for (int i = 0; i < 2; ++i) {
      const int at = element(pair, i);
      if (at >= size_) continue;
      operands.values[i] = PendingFloat(x_, start_ + at * x_.column_stride);
      if (norm_.exists()) operands.gains[i] = PendingFloat(norm_.weight, at * norm_.weight.column_stride);
    }
    return operands;
  }
  TW_HOST_DEVICE void fetch_angle(int pair, PairOperands& operands) const {
    if (!turns(pair)) return;
    const RotaryCall& rotary = call_.rotary;
    operands.cosine = RotaryCall::entry(rotary.cosines, position_, pair);
    operands.sine = RotaryCall::entry(rotary.sines, position_, pair);
  }

  // Whether the head is stored. Of the callers that share it, one is `first`.
  [[nodiscard]] TW_HOST_DEVICE bool admits(bool first) const {
    if (leads_ && first && position_ >= call_.rotary.position_count) call_.rotary.skipped.increment();
    return call_.write.admits(slot_, leads_ && first) || is_query_;
  }

  // `squares` is the sum of the whole head's.
  TW_HOST_DEVICE void finish(int pair, const PairOperands& operands, float squares) const {
    float values[2] = {operands.values[0].get(), operands.values[1].get()};
    if (norm_.exists()) {
      const float factor = inverse_rms(squares, size_, norm_.epsilon);
      TW_UNROLL
      for (int i = 0; i < 2; ++i) values[i] = values[i] * factor * operands.gains[i].get();
    }
    if (turns(pair)) turn_pair(values, operands.cosine.get(), operands.sine.get());
    TW_UNROLL
    for (int i = 0; i < 2; ++i) {
      if (element(pair, i) < size_) store(element(pair, i), values[i]);
    }
  }

 private:
  [[nodiscard]] TW_HOST_DEVICE int element(int pair, int i) const {
    return pair < turned_ && !call_.rotary.interleaved ? pair + i * turned_ : 2 * pair + i;
  }
  [[nodiscard]] TW_HOST_DEVICE bool turns(int pair) const {
    return pair < turned_ && position_ >= 0 && position_ < call_.rotary.position_count;
  }

  TW_HOST_DEVICE void store(int at, float value) const {
    if (is_query_) {
      store_float(x_.data, start_ + at * x_.column_stride, x_.type, value);
      return;
    }
    const KvWriteCall& write = call_.write;
    const auto block = static_cast<int64_t>(static_cast<uint64_t>(slot_) / static_cast<uint32_t>(write.block_size));
    const int64_t offset = side_->cache.offset(block, static_cast<int>(slot_ - block * write.block_size), head_, at);
    const float rounded = round_to(value, x_.type);
    if (write.conversion.to_size == 1) {
      static_cast<uint8_t*>(side_->cache.data)[offset] =
          write.conversion.apply<uint8_t>(bits_as<uint32_t>(rounded), scale_);
    } else {
      store_float(side_->cache.data, offset, write.conversion.to, rounded);
    }
  }

  const RotaryWriteCall& call_;
  int token_;
  bool leads_;
  bool is_query_;
  const KvSide* side_;  // A query has the size of the keys' side.
  int head_;            // In the cache.
  Matrix x_;
  int64_t start_;
  int size_;
  int turned_;
  RowNorm norm_;
  int64_t position_ = 0;
  int64_t slot_ = 0;
  float scale_ = 1;
};

}  // namespace tw
