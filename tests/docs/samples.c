/* Runs the docs' C samples on the CPU. Each function has the names that its page takes for granted. */
#include <math.h>
#include <stdio.h>

#include "abi/frame.h"

enum { K = 16 };

/* One row, whose weights are column - 8. */
static tw_weight* import_weight(void) {
  uint8_t codes[K];
  for (int column = 0; column < K; ++column) codes[column] = (uint8_t)column;
  float scale[] = {1};
  const tw_weight_source* source = SIZED(tw_weight_source, .format = TW_FORMAT_CODES, .n = 1, .k = K,
                                         .codes = BYTES(codes, 1, K), .scales = FLOATS(scale, 1, 1));
  tw_weight* weight = NULL;
  OK(tw_weight_create(context, SIZED(tw_weight_attrs, .sources = &source, .source_count = 1), &weight, &error));
  return weight;
}

static void api_and_ortho(void) {
  static char scratch[1 << 24];
  const uint64_t scratch_size = sizeof scratch;
  void* const stream = NULL;
  tw_weight* const weight = import_weight();
  float row[K] = {[10] = 1};
  float added[] = {-1};
  float result[] = {NAN};
  const tw_tensor x = *FLOATS(row, 1, K);
  const tw_tensor bias = *FLOATS(added, 1);
  const tw_tensor y = *FLOATS(result, 1, 1);
#include "api.inc"
  CHECK_FLOATS(result, 0.8413447F); /* GELU of 1. */

  int32_t starts[] = {0, 1};
  int32_t column[] = {10};
  float value[] = {38};
  float half[] = {0.5F};
  const tw_tensor indptr = *INTS(starts, 2);
  const tw_tensor indices = *INTS(column, 1);
  const tw_tensor values = *FLOATS(value, 1);
  const tw_tensor alpha = *FLOATS(half, 1);
#include "ortho.inc"
  OK(tw_linear_run(plan, &tensors, &launch, &error));
  CHECK_FLOATS(result, 20);
  tw_ortho_destroy(ortho);
  tw_plan_destroy(plan);
  tw_weight_destroy(weight);
}

static void elementwise(void) {
  enum { kCount = 1000 };
  const tw_launch launch = {.struct_size = sizeof launch};
  tw_plan* plan = NULL;
  float column[kCount] = {0};
  float added[] = {9};
  int64_t rng[] = {7, 0};
  const tw_tensor x = *FLOATS(column, kCount, 1);
  const tw_tensor bias = *FLOATS(added, 1);
  const tw_tensor seed_and_offset = *INTS(rng, 2);
#include "elementwise.inc"
  int dropped = 0;
  for (int i = 0; i < kCount; ++i) {
    if (column[i] == 0) {
      ++dropped;
    } else {
      CHECK_FLOATS(&column[i], 10);
    }
  }
  CHECK(dropped > 60 && dropped < 140);
  tw_plan_destroy(plan);
}

static void kv_cache(const tw_tensor keys, const tw_tensor values) {
  const tw_launch launch = {.struct_size = sizeof launch};
  tw_plan* plan = NULL;
  float new_keys[] = {0, 1};
  float new_values[] = {4, 8};
  int32_t places[] = {0, 1};
  const tw_tensor key = *FLOATS(new_keys, 2, 1, 1);
  const tw_tensor value = *FLOATS(new_values, 2, 1, 1);
  const tw_tensor slots = *INTS(places, 2);
#include "kv-cache.inc"
  tw_plan_destroy(plan);
}

static void attention(const tw_tensor keys, const tw_tensor values) {
  const tw_launch launch = {.struct_size = sizeof launch};
  tw_plan* plan = NULL;
  float own[] = {logf(3)}; /* The softmax is 1/4 and 3/4. */
  int32_t block[] = {0};
  int32_t length[] = {2};
  int32_t bounds[] = {0, 1};
  float result[] = {NAN};
  const tw_tensor query = *FLOATS(own, 1, 1, 1);
  const tw_tensor table = *INTS(block, 1, 1);
  const tw_tensor lengths = *INTS(length, 1);
  const tw_tensor starts = *INTS(bounds, 2);
  const tw_tensor y = *FLOATS(result, 1, 1, 1);
#include "attention.inc"
  CHECK_FLOATS(result, 7);
  tw_plan_destroy(plan);
}

/* Two ungated experts of width 1, whose up and down projections are both 1 and 2. */
static void experts(void) {
  static char scratch[1 << 20];
  const uint64_t scratch_size = sizeof scratch;
  void* const stream = NULL;
  float values[] = {1, 2};
  const tw_weight_source* source =
      SIZED(tw_weight_source, .format = TW_FORMAT_DENSE, .n = 1, .k = 1, .codes = FLOATS(values, 2, 1, 1));
  tw_stack* up = NULL;
  CHECK(tw_stack_create(context, SIZED(tw_stack_attrs, .flags = TW_STACK_ONE_SOURCE, .experts = 2, .sources = &source),
                        &up, NULL) == TW_OK);
  const tw_stack* down = up;
  float row[] = {0.5F};
  int32_t chosen[] = {1, -1};
  float shares[] = {0.25F, 1};
  float result[] = {NAN};
  const tw_tensor x = *FLOATS(row, 1, 1);
  const tw_tensor ids = *INTS(chosen, 1, 2);
  const tw_tensor weights = *FLOATS(shares, 1, 2);
  const tw_tensor y = *FLOATS(result, 1, 1);
#include "experts.inc"
  CHECK_FLOATS(result, 0.3655293F); /* Half the SiLU of 1. */
  tw_plan_destroy(plan);
  tw_stack_destroy(up);
}

/* The weights are on a grid, but for one outlier. */
static void quantizer(void) {
  float ones[K];
  float weights[K];
  for (int column = 0; column < K; ++column) {
    ones[column] = 1;
    weights[column] = (float)(column % 15 - 7);
  }
  weights[3] = 100.5F;
  double sums[2 * K] = {0};
  uint8_t found_codes[K];
  float scale[1];
  int32_t starts[2];
  int32_t column[] = {-1};
  float value[1];
  const tw_tensor x = *FLOATS(ones, 1, K);
  const tw_tensor statistics = *FLOATS(sums, 2, K);
  const tw_tensor matrix = *FLOATS(weights, 1, K);
  const tw_tensor codes = *BYTES(found_codes, 1, K);
  const tw_tensor scales = *FLOATS(scale, 1, 1);
  const tw_tensor indptr = *INTS(starts, 2);
  const tw_tensor indices = *INTS(column, 1);
  const tw_tensor values = *FLOATS(value, 1);
#include "quantizer.inc"
  CHECK(sums[0] == 1 && column[0] == 3 && info.error < 0.01 && info.base_error > 0.5);
}

int main(void) {
  OK(tw_context_create(SIZED(tw_context_attrs, .device = {TW_DEVICE_CPU, 0}), &context, &error));
  api_and_ortho();
  elementwise();
  float keys[] = {NAN, NAN};
  float values[] = {NAN, NAN};
  kv_cache(*FLOATS(keys, 1, 2, 1, 1), *FLOATS(values, 1, 2, 1, 1));
  attention(*FLOATS(keys, 1, 2, 1, 1), *FLOATS(values, 1, 2, 1, 1));
  experts();
  quantizer();
  return finish();
}
