/* The client's use of weights, Ortho streams, the linear layer and the quantizer. */
#include "client.h"

enum { K = 16 };

/* Row 0 is 0.5 x (column - 8), and row 1 is 2 x (15 - column - 3). */
static tw_weight* import_weight(void) {
  uint8_t codes[2 * K];
  for (int column = 0; column < K; ++column) {
    codes[column] = (uint8_t)column;
    codes[K + column] = (uint8_t)(15 - column);
  }
  float scales[] = {0.5F, 2};
  uint8_t zeros[] = {8, 3};
  const tw_weight_source* source =
      SIZED(tw_weight_source, .format = TW_FORMAT_CODES, .n = 2, .k = K, .group_size = K, .codes = BYTES(codes, 2, K),
            .scales = FLOATS(scales, 2, 1), .zeros = BYTES(zeros, 2, 1));
  const tw_weight_attrs* attrs = SIZED(tw_weight_attrs, .sources = &source, .source_count = 1);
  uint64_t size = 0;
  tw_weight* weight = NULL;
  tw_weight_info info = {.struct_size = sizeof info};
  OK(tw_weight_memory_size(context, attrs, &size, &error));
  OK(tw_weight_create(context, attrs, &weight, &error));
  OK(tw_weight_get_info(weight, &info, &error));
  CHECK(info.n == 2 && info.k == K && info.device.type == TW_DEVICE_CPU && size > 0 && info.memory_size == size);
  return weight;
}

/* It adds 10 to [1, 2]. */
static tw_ortho* import_ortho(const tw_weight* weight) {
  int32_t row_starts[] = {0, 0, 1};
  int64_t columns[] = {2};
  float values[] = {10};
  const tw_ortho_attrs* attrs = SIZED(tw_ortho_attrs, .row_starts = INTS(row_starts, 3), .columns = INTS(columns, 1),
                                      .values = FLOATS(values, 1));
  uint64_t size = 0;
  tw_ortho* ortho = NULL;
  tw_ortho_info info = {.struct_size = sizeof info};
  OK(tw_ortho_memory_size(weight, attrs, &size, &error));
  OK(tw_ortho_create(weight, attrs, &ortho, &error));
  OK(tw_ortho_get_info(ortho, &info, &error));
  CHECK(info.entries == 1 && size > 0 && info.memory_size == size);
  return ortho;
}

static void multiply(const tw_weight* weight, const tw_ortho* ortho) {
  float x[K] = {1, 0, 2};
  float bias[] = {1, -4};
  float residual[] = {100, 200};
  float half[] = {0.5F};
  float y[2] = {0};
  const tw_linear_attrs* attrs = SIZED(tw_linear_attrs, .max_m = 8, .compute = TW_COMPUTE_F32,
                                       .epilogue = SIZED(tw_epilogue_attrs, .activation = TW_ACTIVATION_RELU));
  const tw_linear_tensors* tensors =
      SIZED(tw_linear_tensors, .x = FLOATS(x, 1, K), .weight = weight, .y = FLOATS(y, 1, 2), .bias = FLOATS(bias, 2),
            .residual = FLOATS(residual, 1, 2), .ortho = ortho, .ortho_alpha = FLOATS(half, 1));
  tw_plan* plan = NULL;
  OK(tw_linear_plan(context, attrs, tensors, &plan, &error));
  OK(tw_linear_run(plan, tensors, launch_for(plan), &error));
  CHECK_FLOATS(y, 100, 270); /* The products are -10 and 74. */

  tw_plan_info info = {.struct_size = sizeof info};
  tw_kernel_info kernel = {.struct_size = sizeof kernel};
  OK(tw_plan_get_info(plan, &info, &error));
  OK(tw_plan_get_kernel(plan, 8, 0, &kernel, &error));
  CHECK(info.max_m == 8 && info.max_batches == 1);
  CHECK(kernel.family == TW_FAMILY_STANDARD && kernel.candidates > 0 && kernel.name[0] != '\0');
  tw_plan_destroy(plan);
}

static void multiply_dense(void) {
  float x[] = {1, 2};
  float weight[] = {3, 4, 5, 6};
  float y[] = {1, -1};
  float alpha[] = {2};
  float beta[] = {3};
  PLAN_AND_RUN(linear, NULL, .x = FLOATS(x, 1, 2), .dense_weight = FLOATS(weight, 2, 2), .y = FLOATS(y, 1, 2),
               .alpha = FLOATS(alpha, 1), .beta = FLOATS(beta, 1));
  CHECK_FLOATS(y, 25, 31);
}

static void calibrate(void) {
  float x[] = {3, 1, -4, 0};
  double statistics[4] = {0};
  OK(tw_statistics_add(
      context, SIZED(tw_statistics_args, .matrix = FLOATS(x, 2, 2), .statistics = FLOATS(statistics, 2, 2)), &error));
  CHECK(statistics[0] == 25 && statistics[1] == 1 && statistics[2] == 4 && statistics[3] == 1);

  double of_weight[] = {1, 16, 1, 4};
  float smoothing[2] = {0};
  float scale[1] = {0};
  OK(tw_calibrate(
      SIZED(tw_calibrate_args, .x_statistics = FLOATS(statistics, 2, 2), .weight_statistics = FLOATS(of_weight, 2, 2),
            .smoothing = FLOATS(smoothing, 2), .x_scale = FLOATS(scale, 1)),
      &error));
  CHECK_FLOATS(smoothing, 2, 0.5F);
  CHECK_FLOATS(scale, 2.0F / 127);
}

/* The matrix lies on a 4-bit grid, so nothing is lost. */
static void quantize(void) {
  float matrix[K];
  for (int column = 0; column < K; ++column) matrix[column] = 0.25F * (float)(column - 5);
  uint8_t codes[K] = {0};
  float scales[1] = {0};
  uint8_t zeros[1] = {0};
  tw_quantize_weight_info info = {.struct_size = sizeof info, .error = 1, .base_error = 1};
  OK(tw_quantize_weight(context,
                        SIZED(tw_quantize_weight_args, .matrix = FLOATS(matrix, 1, K), .group_size = K,
                              .codes = BYTES(codes, 1, K), .scales = FLOATS(scales, 1, 1), .zeros = BYTES(zeros, 1, 1)),
                        &info, &error));
  float restored[K];
  for (int column = 0; column < K; ++column) restored[column] = scales[0] * (float)(codes[column] - zeros[0]);
  CHECK(near(restored, matrix, K));
  CHECK(info.error < 1e-5 && info.base_error < 1e-5);
}

void use_weights(void) {
  tw_weight* weight = import_weight();
  tw_ortho* ortho = import_ortho(weight);
  float values[2 * K] = {0};
  OK(tw_weight_dequantize(weight, SIZED(tw_dequantize_attrs, .ortho = ortho), FLOATS(values, 2, K), &error));
  CHECK_FLOATS(values, -4, -3.5F, -3, -2.5F);
  CHECK_FLOATS(values + K, 24, 22, 30, 18);
  multiply(weight, ortho);
  tw_ortho_destroy(ortho);
  tw_weight_destroy(weight);
  multiply_dense();
  calibrate();
  quantize();
}
