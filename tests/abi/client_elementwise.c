/* The client's use of the epilogue, its gradients, copies and INT8 rows. */
#include "client.h"

static void epilogue_and_gradients(void) {
  const tw_epilogue_attrs* attrs =
      SIZED(tw_epilogue_attrs, .activation = TW_ACTIVATION_LEAKY_RELU, .leaky_slope = 0.5F);
  float x[] = {1, -4, -3, 6};
  float bias[] = {1, 2};
  float y[4] = {0};
  PLAN_AND_RUN(epilogue, attrs, .x = FLOATS(x, 2, 2), .y = FLOATS(y, 2, 2), .bias = FLOATS(bias, 2));
  CHECK_FLOATS(y, 2, -1, -1, 8);

  float y_gradient[] = {1, 2, 4, 8};
  float x_gradient[4] = {0};
  float bias_gradient[2] = {0};
  PLAN_AND_RUN(epilogue_backward, attrs, .y_gradient = FLOATS(y_gradient, 2, 2), .x = FLOATS(x, 2, 2),
               .bias = FLOATS(bias, 2), .x_gradient = FLOATS(x_gradient, 2, 2),
               .bias_gradient = FLOATS(bias_gradient, 2));
  CHECK_FLOATS(x_gradient, 1, 1, 2, 8);
  CHECK_FLOATS(bias_gradient, 3, 9);
}

/* Philox4x32-10 of zeros is 6627e8d5 e169c58d bc57ac4c 9b00dbd8, and lanes from c000 on are kept. */
static void dropout(void) {
  float x[] = {1, 1, 1, 1, 1, 1, 1, 1};
  int64_t rng[] = {0, 0};
  uint8_t mask[1] = {0};
  PLAN_AND_RUN(epilogue, SIZED(tw_epilogue_attrs, .flags = TW_EPILOGUE_BIT_MASK, .dropout = 0.75F),
               .x = FLOATS(x, 1, 8), .y = FLOATS(x, 1, 8), .rng = INTS(rng, 2), .mask = BYTES(mask, 1, 1));
  CHECK_FLOATS(x, 4, 0, 4, 4, 0, 0, 4, 0);
  CHECK(mask[0] == 0x4D);
}

static void transpose_to_bfloat(void) {
  float x[] = {0, 1, 2, -1, -2};
  uint16_t y[4] = {0};
  tw_tensor* transposed = FLOATS(x, 2, 2);
  transposed->strides = (const int64_t[]){1, 2};
  transposed->byte_offset = sizeof(float);
  PLAN_AND_RUN(copy, SIZED(tw_copy_attrs, .flags = 0), .x = transposed, .y = TENSOR(TW_TYPE_BFLOAT, y, 2, 2));
  CHECK(y[0] == 0x3F80 && y[1] == 0xBF80 && y[2] == 0x4000 && y[3] == 0xC000);
}

static void quantize_rows(void) {
  float x[] = {254, -40, 5};
  float smoothing[] = {1, 4, 1};
  int8_t y[3] = {0};
  float scales[1] = {0};
  PLAN_AND_RUN(quantize_rows, SIZED(tw_quantize_rows_attrs, .max_m = 4), .x = FLOATS(x, 1, 3),
               .smoothing = FLOATS(smoothing, 3), .y = INTS(y, 1, 3), .y_scales = FLOATS(scales, 1));
  CHECK(y[0] == 127 && y[1] == -5 && y[2] == 2);
  CHECK_FLOATS(scales, 2);
}

void use_elementwise(void) {
  epilogue_and_gradients();
  dropout();
  transpose_to_bfloat();
  quantize_rows();
}
