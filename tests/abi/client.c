/* The client's use of devices, contexts and the helpers. */
#include "client.h"

#include <string.h>

static void count_message(void* count, int32_t level, const char* message) {
  CHECK(level >= TW_LOG_DEBUG && level < TW_LOG_OFF && message[0] != '\0');
  ++*(int*)count;
}

static void open_cpu(int* messages) {
  const tw_device cpu = {TW_DEVICE_CPU, 0};
  int32_t count = 0;
  OK(tw_device_count(TW_DEVICE_CPU, &count, &error));
  CHECK(count == 1);
  tw_device_info device = {.struct_size = sizeof device};
  OK(tw_device_get_info(&cpu, &device, &error));
  CHECK(device.compute_capability == 0 && device.processors > 0 && device.memory_size > 0 && device.name[0] != '\0');

  OK(tw_context_create(SIZED(tw_context_attrs, .device = cpu, .threads = 3, .log_level = TW_LOG_DEBUG,
                             .log_callback = count_message, .log_user_data = messages),
                       &context, &error));
  tw_context_info info = {.struct_size = sizeof info};
  OK(tw_context_get_info(context, &info, &error));
  CHECK(info.threads == 3 && info.device.type == TW_DEVICE_CPU && strcmp(info.plugin, "cpu") == 0);
}

static void use_helpers(void) {
  void* stream = &error;
  OK(tw_stream_create(context, &stream, &error));
  CHECK(stream == NULL);
  void* memory = NULL;
  OK(tw_memory_allocate(context, 5, &memory, &error));
  CHECK((uintptr_t)memory % 256 == 0);
  OK(tw_memory_copy(context, memory, "tile", 5, stream, &error));
  OK(tw_stream_synchronize(context, stream, &error));
  CHECK(strcmp(memory, "tile") == 0);
  OK(tw_memory_free(context, memory, &error));

  tw_graph* graph = NULL;
  CHECK(tw_graph_begin(context, stream, &error) == TW_ERROR_UNSUPPORTED);
  CHECK(tw_graph_end(context, stream, &graph, &error) == TW_ERROR_UNSUPPORTED);
  CHECK(tw_graph_launch(graph, stream, &error) == TW_ERROR_INVALID && strstr(error.message, "graph") != NULL);
  tw_graph_destroy(graph);
  OK(tw_stream_destroy(context, stream, &error));
}

int main(void) {
  static int messages;
  CHECK(tw_version() >= TW_VERSION);
  CHECK(strcmp(tw_status_name(TW_ERROR_UNSUPPORTED), "TW_ERROR_UNSUPPORTED") == 0);
  open_cpu(&messages);
  use_weights();
  use_elementwise();
  use_decoder();
  use_helpers();
  CHECK(messages > 0);
  return finish();
}
