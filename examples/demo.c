/* Opens the library with dlopen, runs a Llama-sized 4-bit layer on the best device, and checks it:
 *   y = gelu(x . weight^T + bias) + residual, in BF16.
 * Usage: demo [path to libtilewright.so] */
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tilewright/tilewright.h>
#include <time.h>

enum { M = 16, N = 14336, K = 4096, GROUP = 128, GROUPS = K / GROUP, RUNS = 20 };

static void* library;
static tw_error error;

static void stop(const char* message) {
  fprintf(stderr, "demo: %s\n", message);
  exit(EXIT_FAILURE);
}

static void* find(const char* name) {
  void* function = dlsym(library, name);
  if (function == NULL) stop(dlerror());
  return function;
}

static void check(tw_status status) {
  if (status != TW_OK) stop(error.message);
}

/* The header gives each function's type; the program does not link it. */
#define API(name) (__extension__(__typeof__(&(name))) find(#name))

static uint16_t to_bf16(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return (uint16_t)(bits >> 16);
}

static double from_bf16(uint16_t half) {
  const uint32_t bits = (uint32_t)half << 16;
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static void fill(uint16_t* values, size_t count, double low, double high) {
  for (size_t i = 0; i < count; ++i) values[i] = to_bf16((float)(low + (high - low) * drand48()));
}

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static uint8_t codes[N][K];
static uint16_t scales[N][GROUPS], x[M][K], bias[N], residual[M][N], y[M][N];

static double relative_error(void) {
  double squared_error = 0;
  double squared_size = 0;
  for (int n = 0; n < N; ++n) {
    double weights[K];
    for (int k = 0; k < K; ++k) weights[k] = from_bf16(scales[n][k / GROUP]) * (codes[n][k] - 8);
    for (int m = 0; m < M; ++m) {
      double v = from_bf16(bias[n]);
      for (int k = 0; k < K; ++k) v += from_bf16(x[m][k]) * weights[k];
      const double expected = v / 2 * (1 + erf(v / sqrt(2))) + from_bf16(residual[m][n]);
      squared_error += pow(from_bf16(y[m][n]) - expected, 2);
      squared_size += expected * expected;
    }
  }
  return sqrt(squared_error / squared_size);
}

static const tw_dtype kBf16 = {TW_TYPE_BFLOAT, 16, 1};

static tw_weight* import_weight(const tw_context* context) {
  const tw_device host = {TW_DEVICE_CPU, 0};
  const tw_tensor code_tensor = {codes, host, 2, {TW_TYPE_UINT, 8, 1}, (int64_t[]){N, K}};
  const tw_tensor scale_tensor = {scales, host, 2, kBf16, (int64_t[]){N, GROUPS}};
  const tw_weight_source source = {sizeof source, .format = TW_FORMAT_CODES, .n = N,
                                   .k = K,        .codes = &code_tensor,     .scales = &scale_tensor};
  const tw_weight_source* sources[] = {&source};
  const tw_weight_attrs attrs = {sizeof attrs, .sources = sources, .source_count = 1};
  tw_weight* weight = NULL;
  check(API(tw_weight_create)(context, &attrs, &weight, &error));
  return weight;
}

static void* upload(const tw_context* context, const void* values, size_t size) {
  void* memory = NULL;
  check(API(tw_memory_allocate)(context, size, &memory, &error));
  check(API(tw_memory_copy)(context, memory, values, size, NULL, &error));
  return memory;
}

/* Returns the seconds that a run takes, and leaves its result in y. */
static double run_layer(const tw_context* context, tw_device device, const tw_weight* weight, tw_kernel_info* kernel) {
  const int64_t y_shape[] = {M, N};
  const tw_tensor x_tensor = {upload(context, x, sizeof x), device, 2, kBf16, (int64_t[]){M, K}};
  const tw_tensor y_tensor = {upload(context, y, sizeof y), device, 2, kBf16, y_shape};
  const tw_tensor bias_tensor = {upload(context, bias, sizeof bias), device, 1, kBf16, &y_shape[1]};
  const tw_tensor residual_tensor = {upload(context, residual, sizeof residual), device, 2, kBf16, y_shape};
  const tw_linear_tensors tensors = {sizeof tensors, .x = &x_tensor,       .weight = weight,
                                     .y = &y_tensor, .bias = &bias_tensor, .residual = &residual_tensor};
  const tw_epilogue_attrs epilogue = {sizeof epilogue, .activation = TW_ACTIVATION_GELU};
  const tw_linear_attrs attrs = {sizeof attrs, .epilogue = &epilogue};

  tw_plan* plan = NULL;
  tw_plan_info needs = {sizeof needs};
  check(API(tw_linear_plan)(context, &attrs, &tensors, &plan, &error));
  check(API(tw_plan_get_info)(plan, &needs, &error));
  check(API(tw_plan_get_kernel)(plan, M, 0, kernel, &error));
  tw_launch launch = {sizeof launch, .workspace_size = needs.workspace_size};
  check(API(tw_memory_allocate)(context, launch.workspace_size, &launch.workspace, &error));

  double elapsed = 0;
  for (int round = 0; round < 2; ++round) { /* The first warms up. */
    const double start = seconds();
    for (int i = 0; i < RUNS; ++i) check(API(tw_linear_run)(plan, &tensors, &launch, &error));
    check(API(tw_stream_synchronize)(context, NULL, &error));
    elapsed = seconds() - start;
  }
  check(API(tw_memory_copy)(context, y, y_tensor.data, sizeof y, NULL, &error));
  check(API(tw_stream_synchronize)(context, NULL, &error));

  API(tw_plan_destroy)(plan);
  void* allocations[] = {x_tensor.data, y_tensor.data, bias_tensor.data, residual_tensor.data, launch.workspace};
  for (size_t i = 0; i < sizeof allocations / sizeof *allocations; ++i) {
    check(API(tw_memory_free)(context, allocations[i], &error));
  }
  return elapsed / RUNS;
}

int main(int argc, char** argv) {
  library = dlopen(argc > 1 ? argv[1] : "libtilewright.so", RTLD_NOW);
  if (library == NULL) stop(dlerror());

  srand48(time(NULL));
  for (int n = 0; n < N; ++n) {
    for (int k = 0; k < K; ++k) codes[n][k] = (uint8_t)(lrand48() % 16);
  }
  fill(&scales[0][0], sizeof scales / 2, 0.003, 0.009);
  fill(&x[0][0], sizeof x / 2, -1, 1);
  fill(bias, N, -1, 1);
  fill(&residual[0][0], sizeof residual / 2, -1, 1);

  /* Warnings say why a GPU was passed over, if one was. */
  const tw_context_attrs attrs = {sizeof attrs, .log_level = getenv("TW_LOG") == NULL ? TW_LOG_WARNING : 0};
  tw_context* context = NULL;
  tw_context_info chosen = {sizeof chosen};
  tw_device_info device = {sizeof device};
  tw_kernel_info kernel = {sizeof kernel};
  check(API(tw_context_create)(&attrs, &context, &error));
  check(API(tw_context_get_info)(context, &chosen, &error));
  check(API(tw_device_get_info)(&chosen.device, &device, &error));
  tw_weight* weight = import_weight(context);
  const double duration = run_layer(context, chosen.device, weight, &kernel);
  API(tw_weight_destroy)(weight);
  API(tw_context_destroy)(context);

  const double deviation = relative_error();
  const int correct = deviation <= 6e-3;
  printf("layer   %d x %d x %d (M x N x K), INT4 x BF16, with bias, GELU and residual\n", M, N, K);
  printf("device  %s\nplugin  %s\nkernel  %s\n", device.name, chosen.plugin, kernel.name);
  printf("error   %.1e relative to FP64: %s\n", deviation, correct ? "ok" : "WRONG");
  printf("time    %.1f us a run, with warm caches\n", duration * 1e6);
  return correct ? EXIT_SUCCESS : EXIT_FAILURE;
}
