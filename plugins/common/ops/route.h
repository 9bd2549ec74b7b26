// Routing: its call, and the pieces of one token's arithmetic that every plugin shares.
#pragma once

#include <cfloat>
#include <cmath>

#include "common/util/indices.h"
#include "common/util/pending_octet.h"

namespace tw {

inline constexpr int kMaxExperts = 1024;
inline constexpr int kMaxTopK = 16;

// [tokens, k] experts.
struct ExpertIds {
  Indices all;  // With a stride of 1, so that it takes an element's offset.
  int64_t token_stride = 0;
  int64_t choice_stride = 0;

  [[nodiscard]] TW_HOST_DEVICE int64_t at(int64_t token, int choice) const {
    return all.at(token * token_stride + choice * choice_stride);
  }
  TW_HOST_DEVICE void store(int64_t token, int choice, int id) const {
    const int64_t offset = token * token_stride + choice * choice_stride;
    if (all.wide) {
      static_cast<int64_t*>(const_cast<void*>(all.data))[offset] = id;
    } else {
      static_cast<int32_t*>(const_cast<void*>(all.data))[offset] = id;
    }
  }
};

// fmaxf passes over a NaN, which so becomes the lowest value.
TW_HOST_DEVICE float made_finite(float value) { return fminf(fmaxf(value, -FLT_MAX), FLT_MAX); }

// An expert or a group. Keys are finite, so any of them beats the default.
struct Candidate {
  float key = -INFINITY;
  int id = 0;

  [[nodiscard]] TW_HOST_DEVICE bool beats(const Candidate& other) const {
    return key > other.key || (key == other.key && id < other.id);
  }
};

// The two largest keys of a group.
struct GroupKeys {
  float first = -INFINITY;
  float second = -INFINITY;

  TW_HOST_DEVICE void add(float key) {
    second = fmaxf(second, fminf(first, key));
    first = fmaxf(first, key);
  }
};

// What turns a logit into its share of some logits: all of a token's, or the chosen ones.
struct ScoreTotal {
  float largest = -FLT_MAX;  // Of those logits.
  float sum = 0;             // Of their `RouteSpec::term`s.
};

struct RouteSpec {
  int32_t experts = 0;
  int32_t top_k = 0;
  int32_t groups = 0;  // 0 for none.
  int32_t kept_groups = 0;
  float scale = 1;
  bool sigmoid = false;
  bool normalizes = true;
  bool groups_by_best = false;

  // A score before any division. `largest` keeps the softmax's sum between 1 and the number of its terms.
  [[nodiscard]] TW_HOST_DEVICE float term(float logit, float largest) const {
    return sigmoid ? 1 / (1 + expf(-logit)) : expf(logit - largest);
  }
  [[nodiscard]] TW_HOST_DEVICE float score(float logit, const ScoreTotal& all) const {
    return sigmoid ? term(logit, 0) : term(logit, all.largest) / all.sum;
  }
  [[nodiscard]] TW_HOST_DEVICE float group_key(const GroupKeys& keys) const {
    return groups_by_best || groups == experts ? keys.first : made_finite(keys.first + keys.second);
  }
  [[nodiscard]] TW_HOST_DEVICE float weight(float logit, const ScoreTotal& all, const ScoreTotal& chosen) const {
    return scale * (normalizes ? term(logit, chosen.largest) / (chosen.sum + 1e-20F) : score(logit, all));
  }
};

// Of at least one token.
struct RouteCall {
  RouteSpec rule;
  Matrix logits;
  Matrix bias;    // One row, if it has data.
  ExpertIds ids;  // Written.
  Matrix weights;
  int32_t tokens = 0;
  void* stream = nullptr;
  bool overlap = false;

  // Logits order as their scores do, and do not run into ties where those saturate.
  [[nodiscard]] TW_HOST_DEVICE bool ranks_logits() const { return bias.data == nullptr && rule.groups == 0; }
  // Whether `key` or `RouteSpec::weight` looks at the total of all the token's logits.
  [[nodiscard]] TW_HOST_DEVICE bool needs_total() const {
    return !rule.sigmoid && !(rule.normalizes && ranks_logits());
  }

  [[nodiscard]] TW_HOST_DEVICE float logit(int64_t token, int expert) const {
    return made_finite(PendingFloat(logits, token * logits.row_stride + expert * logits.column_stride).get());
  }
  [[nodiscard]] TW_HOST_DEVICE float key(int expert, float own_logit, const ScoreTotal& all) const {
    if (ranks_logits()) return own_logit;
    const float sway = bias.data == nullptr ? 0 : load_float(bias.data, expert * bias.column_stride, bias.type);
    return made_finite(rule.score(own_logit, all) + sway);
  }
  TW_HOST_DEVICE void store(int64_t token, int choice, int expert, float weight) const {
    ids.store(token, choice, expert);
    store_float(weights.data, token * weights.row_stride + choice * weights.column_stride, weights.type, weight);
  }
};

}  // namespace tw
