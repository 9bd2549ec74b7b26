/* Checks, and short ways to write tensors and structs, for tests in C99. */
#ifndef TILEWRIGHT_TESTS_ABI_FRAME_H
#define TILEWRIGHT_TESTS_ABI_FRAME_H

#include <stddef.h>
#include <tilewright/tilewright.h>

extern tw_context* context;
extern tw_error error;

void check(int holds, const char* claim, const char* file, int line);
int near(const float* found, const float* expected, size_t count);
/* With a workspace for the plan, which lasts until the next call. */
const tw_launch* launch_for(const tw_plan* plan);
/* Destroys the context, and gives the exit status. */
int finish(void);

#define CHECK(claim) check(claim, #claim, __FILE__, __LINE__)
#define OK(call) check((call) == TW_OK, #call, __FILE__, __LINE__)
#define CHECK_FLOATS(found, ...) \
  CHECK(near(found, (const float[]){__VA_ARGS__}, sizeof((const float[]){__VA_ARGS__}) / sizeof(float)))

#define SIZED(type, ...) (&(type){.struct_size = sizeof(type), __VA_ARGS__})

/* A compact tensor on the CPU, with its extents last. */
#define TENSOR(code, values, ...)                                                 \
  (&(tw_tensor){.data = (values),                                                 \
                .device = {TW_DEVICE_CPU, 0},                                     \
                .ndim = sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t), \
                .dtype = {code, 8 * sizeof *(values), 1},                         \
                .shape = (const int64_t[]){__VA_ARGS__}})
#define FLOATS(values, ...) TENSOR(TW_TYPE_FLOAT, values, __VA_ARGS__)
#define INTS(values, ...) TENSOR(TW_TYPE_INT, values, __VA_ARGS__)
#define BYTES(values, ...) TENSOR(TW_TYPE_UINT, values, __VA_ARGS__)

#define PLAN_AND_RUN(operation, attrs, ...)                                                 \
  do {                                                                                      \
    const tw_##operation##_tensors* tensors = SIZED(tw_##operation##_tensors, __VA_ARGS__); \
    tw_plan* once = NULL;                                                                   \
    OK(tw_##operation##_plan(context, attrs, tensors, &once, &error));                      \
    OK(tw_##operation##_run(once, tensors, launch_for(once), &error));                      \
    tw_plan_destroy(once);                                                                  \
  } while (0)

#endif
