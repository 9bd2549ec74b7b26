// The causal convolution with a state: its call, and the arithmetic that every plugin shares.
#pragma once

#include "common/ops/gate.h"
#include "common/ops/sequences.h"

namespace tw {

inline constexpr int kMaxTaps = 4;

struct CausalConvSpec {};

// Of at least one token and one sequence.
struct CausalConvCall {
  Matrix x;
  Matrix y;
  Matrix weight;
  Matrix bias;  // One row, if it has data.
  StatePool states;
  Sequences sequences;
  int32_t channels = 0;
  int32_t taps = 0;
  int32_t activation = TW_ACTIVATION_NONE;
  void* stream = nullptr;
  bool overlap = false;
};

// Slides along the tokens of eight channels. A narrower filter is the widest one without its oldest taps.
class ConvWindow {
 public:
  static constexpr int kPast = kMaxTaps - 1;

  TW_HOST_DEVICE ConvWindow(const CausalConvCall& call, int channel)
      : call_(call), channel_(channel), count_(min_of(kOctet, call.channels - channel)), unused_(kMaxTaps - call.taps) {
    if (call.bias.data != nullptr) bias_ = load_octet(call.bias, 0, channel, count_);
    read_weights();
  }

  TW_HOST_DEVICE void read_state(const Sequence& sequence) {
    if (!sequence.is_fresh) read_past(call_.states.of(sequence), call_.taps - 1);
  }
  // For a token that has all its inputs in x.
  TW_HOST_DEVICE void read_before(int token) { read_past(call_.x, token); }

  TW_HOST_DEVICE void write_state(const Sequence& sequence) const {
    TW_UNROLL
    for (int i = 0; i < kPast; ++i) {
      if (i >= unused_) store_octet(call_.states.of(sequence), i - unused_, channel_, count_, past_[i]);
    }
  }

  // Writes y for the tokens from `first` to before `end`, of which there is one at least.
  TW_HOST_DEVICE void slide(int first, int end) {
    PendingOctet next(call_.x, first, channel_, count_);
    TW_NO_UNROLL
    for (int token = first; token < end; ++token) {
      const Octet input = next.get();
      if (token + 1 < end) next = PendingOctet(call_.x, token + 1, channel_, count_);
      Octet sums = bias_;
      TW_UNROLL
      for (int tap = 0; tap < kMaxTaps; ++tap) {
        const Octet& values = tap < kPast ? past_[tap] : input;
        TW_UNROLL
        for (int i = 0; i < kOctet; ++i) {
          if (tap >= unused_) sums.at[i] = multiply_add(weights_[tap].at[i], values.at[i], sums.at[i]);
        }
        if (tap > 0) past_[tap - 1] = values;
      }
      store_octet(call_.y, token, channel_, count_, activated(call_.activation, sums));
    }
  }

 private:
  TW_HOST_DEVICE void read_weights() {
    const Matrix& weight = call_.weight;
    const int64_t first = channel_ * weight.row_stride;
    PendingFloat pending[kMaxTaps][kOctet];
    TW_UNROLL
    for (int i = 0; i < kMaxTaps * kOctet; ++i) {
      // What is past an edge repeats an element that exists, and is never used.
      const int tap = i / kOctet < unused_ ? 0 : i / kOctet - unused_;
      pending[i / kOctet][i % kOctet] = {
          weight, first + min_of(i % kOctet, count_ - 1) * weight.row_stride + tap * weight.column_stride};
    }
    TW_UNROLL
    for (int i = 0; i < kMaxTaps * kOctet; ++i)
      weights_[i / kOctet].at[i % kOctet] = pending[i / kOctet][i % kOctet].get();
  }

  TW_HOST_DEVICE void read_past(const Matrix& rows, int end) {
    PendingOctet pending[kPast];
    TW_UNROLL
    for (int i = 0; i < kPast; ++i) {
      if (i >= unused_) pending[i] = PendingOctet(rows, end - kPast + i, channel_, count_);
    }
    TW_UNROLL
    for (int i = 0; i < kPast; ++i) past_[i] = pending[i].get();
  }

  const CausalConvCall& call_;
  int channel_;
  int count_;
  int unused_;
  Octet bias_{};
  Octet weights_[kMaxTaps];
  Octet past_[kPast] = {};
};

}  // namespace tw
