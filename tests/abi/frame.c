#include "frame.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

tw_context* context;
tw_error error;
static tw_launch launch = {.struct_size = sizeof launch};
static int checks;

void check(int holds, const char* claim, const char* file, int line) {
  ++checks;
  if (holds) return;
  printf("%s:%d: failed: %s\n%s\n", file, line, claim, error.message);
  exit(EXIT_FAILURE);
}

int near(const float* found, const float* expected, size_t count) {
  size_t good = 0;
  while (good < count && fabsf(found[good] - expected[good]) <= 1e-5F * (1 + fabsf(expected[good]))) ++good;
  if (good < count) printf("element %zu is %g, not %g\n", good, found[good], expected[good]);
  return good == count;
}

const tw_launch* launch_for(const tw_plan* plan) {
  tw_plan_info info = {.struct_size = sizeof info};
  OK(tw_plan_get_info(plan, &info, &error));
  OK(tw_memory_free(context, launch.workspace, &error));
  OK(tw_memory_allocate(context, info.workspace_size, &launch.workspace, &error));
  launch.workspace_size = info.workspace_size;
  return &launch;
}

int finish(void) {
  OK(tw_memory_free(context, launch.workspace, &error));
  tw_context_destroy(context);
  printf("%d checks passed\n", checks);
  return EXIT_SUCCESS;
}
