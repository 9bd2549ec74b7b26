/* The client's use of the KV cache, attention and the rest of a decoder. */
#include <math.h>

#include "client.h"

/* Two tokens go into block 0, which is copied to block 1, where a query attends to them. */
static void cache_and_attend(void) {
  float keys[8] = {0};
  float values[8] = {0};
  const tw_tensor* key_cache = FLOATS(keys, 2, 1, 2, 2);
  const tw_tensor* value_cache = FLOATS(values, 2, 1, 2, 2);
  float key[] = {1, 0, 0, 1, 9, 9};
  float value[] = {4, 8, 0, 4, 9, 9};
  int64_t slots[] = {1, 0, 4};
  int32_t skipped[] = {0};
  PLAN_AND_RUN(kv_write, SIZED(tw_kv_write_attrs, .layout = TW_KV_HND), .key = FLOATS(key, 3, 1, 2),
               .value = FLOATS(value, 3, 1, 2), .key_cache = key_cache, .value_cache = value_cache,
               .slots = INTS(slots, 3), .skipped = INTS(skipped, 1));
  CHECK_FLOATS(keys, 0, 1, 1, 0, 0, 0, 0, 0);
  CHECK(skipped[0] == 1);

  int32_t pairs[] = {0, 1};
  PLAN_AND_RUN(kv_copy, SIZED(tw_kv_copy_attrs, .flags = 0), .key_cache = key_cache, .value_cache = value_cache,
               .pairs = INTS(pairs, 1, 2));
  CHECK_FLOATS(values, 0, 4, 4, 8, 0, 4, 4, 8);

  float query[] = {2 * logf(3), 0}; /* The softmax is 1/4 and 3/4. */
  int32_t table[] = {1};
  int32_t lengths[] = {2};
  int32_t starts[] = {0, 1};
  float y[2] = {0};
  float log_sum[1] = {0};
  PLAN_AND_RUN(attention, SIZED(tw_attention_attrs, .layout = TW_KV_HND, .scale = 0.5), .query = FLOATS(query, 1, 1, 2),
               .key_cache = key_cache, .value_cache = value_cache, .block_table = INTS(table, 1, 1),
               .seq_lens = INTS(lengths, 1), .query_starts = INTS(starts, 2), .y = FLOATS(y, 1, 1, 2),
               .log_sum_exp = FLOATS(log_sum, 1, 1));
  CHECK_FLOATS(y, 3, 7);
  CHECK_FLOATS(log_sum, logf(4));
}

static void gather_and_argmax(void) {
  float table[] = {1, 2, 4, 3};
  int32_t indices[] = {1, 0};
  float y[4] = {0};
  PLAN_AND_RUN(gather, SIZED(tw_gather_attrs, .flags = 0), .x = FLOATS(table, 2, 2), .indices = INTS(indices, 2),
               .y = FLOATS(y, 2, 2));
  CHECK_FLOATS(y, 4, 3, 1, 2);
  PLAN_AND_RUN(argmax, SIZED(tw_argmax_attrs, .flags = 0), .x = FLOATS(y, 2, 2), .indices = INTS(indices, 2));
  CHECK(indices[0] == 0 && indices[1] == 1);
}

static void normalise(void) {
  float x[] = {1, 0};
  float residual[] = {1, -2};
  float weight[] = {3, 6};
  float y[2] = {0};
  PLAN_AND_RUN(rms_norm, SIZED(tw_rms_norm_attrs, .epsilon = 0.84), .x = FLOATS(x, 1, 2), .y = FLOATS(y, 1, 2),
               .weight = FLOATS(weight, 2), .residual = FLOATS(residual, 1, 2), .sum = FLOATS(residual, 1, 2));
  CHECK_FLOATS(residual, 2, -2);
  CHECK_FLOATS(y, 6 / 2.2F, -12 / 2.2F);
}

/* A quarter turn, then a half. */
static void rotate(void) {
  float query[] = {1, 2, 3, 4};
  int32_t positions[] = {1};
  float cosines[] = {1, 1, 0, -1};
  float sines[] = {0, 0, 1, 0};
  PLAN_AND_RUN(rotary, SIZED(tw_rotary_attrs, .flags = TW_ROTARY_INTERLEAVED), .query = FLOATS(query, 1, 1, 4),
               .positions = INTS(positions, 1), .cosines = FLOATS(cosines, 2, 2), .sines = FLOATS(sines, 2, 2));
  CHECK_FLOATS(query, -2, 1, -3, -4);
}

void use_decoder(void) {
  cache_and_attend();
  gather_and_argmax();
  normalise();
  rotate();
}
