// An online softmax for a vector of attention's rows. A lane's bits depend on no other lane, nor on the vector's width.
#pragma once

#include <limits>
#include <numbers>

#include "common/ops/attention_variant.h"
#include "cpu/instruction_sets.h"

namespace tw::cpu {

inline constexpr int kKeysAtOnce = 8;  // As many sums as hide a multiply-add's latency.

using Variant = AttentionVariant<false>;
using Tokens = float[kKeysAtOnce][kMaxHeadSize];

// It has seen some of its scores. Its sums are relative to the largest.
template <typename Isa>
struct Band {
  using Lanes = Floats<Isa>;

  Lanes* queries;
  Lanes* sums;  // Of this segment, as is the total.
  Lanes* earlier_sums;
  Lanes largest = all(std::numeric_limits<float>::lowest());
  Lanes total = {};
  Lanes earlier_largest = largest;
  Lanes earlier_total = {};
  Ints<Isa> first_keys;
  Ints<Isa> last_keys;

  void multiply(const Tokens& keys, int size, Lanes (&products)[kKeysAtOnce]) const {
    for (int index = 0; index < size; ++index) {
#pragma GCC unroll 8
      for (int key = 0; key < kKeysAtOnce; ++key)
        Isa::add_products(queries[index], all(keys[key][index]), products[key]);
    }
  }

  // `scores` comes with the products.
  void add(int first, Lanes (&scores)[kKeysAtOnce], const Tokens& values, int size, const Variant& variant) {
    const Lanes before = largest;
    for (int key = 0; key < kKeysAtOnce; ++key) {
      const auto own = repeated<Isa, Ints<Isa>>(first + key);
      scores[key] = where_negative((own - first_keys) | (last_keys - own), all(-INFINITY), variant.score(scores[key]));
      Isa::raise_to(scores[key], largest);
    }
    const Lanes decay = exponential(before - largest);
    total *= decay;
    Lanes weights[kKeysAtOnce];
#pragma GCC unroll 8
    for (int key = 0; key < kKeysAtOnce; ++key) {
      weights[key] = exponential(scores[key] - largest);
      total += weights[key];
    }
    for (int index = 0; index < size; ++index) {
      Lanes sum = weights[0] * all(values[0][index]);
#pragma GCC unroll 8
      for (int key = 1; key < kKeysAtOnce; ++key) Isa::add_products(weights[key], all(values[key][index]), sum);
      Isa::add_products(sums[index], decay, sum);
      sums[index] = sum;
    }
  }

  void end_segment(int size) {
    const Lanes decay = exponential(earlier_largest - largest);
    earlier_largest = largest;
    Isa::add_products(earlier_total, decay, total);
    earlier_total = std::exchange(total, Lanes{});
    for (int index = 0; index < size; ++index) {
      Isa::add_products(earlier_sums[index], decay, sums[index]);
      earlier_sums[index] = std::exchange(sums[index], Lanes{});
    }
  }

 private:
  static Lanes all(float value) { return repeated<Isa, Lanes>(value); }

  // Of what is not above 0, by a series about the nearest power of two.
  static Lanes exponential(Lanes x) {
    Isa::raise_to(all(-88), x);  // Its power is 2^-127, whose bits below are those of 0.
    Lanes shifted = all(kRounder);
    Isa::add_products(x, all(std::numbers::log2e_v<float>), shifted);
    Isa::add_products(shifted - kRounder, all(-std::numbers::ln2_v<float>), x);
    Lanes series = all(1.0F / 5040);
#pragma GCC unroll 8
    for (const float factorial : {720.0F, 120.0F, 24.0F, 6.0F, 2.0F, 1.0F, 1.0F}) {
      Lanes next = all(1 / factorial);
      Isa::add_products(series, x, next);
      series = next;
    }
    return series * bits_as<Lanes>((bits_as<UnsignedInts<Isa>>(shifted) + 127) << 23);
  }
};

}  // namespace tw::cpu
