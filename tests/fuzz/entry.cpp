#include "fuzz/entry.h"

#include "fuzz/scene.h"

// libFuzzer follows the coverage of those modules alone that are loaded when it starts.
int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  fuzz::context();
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  fuzz::Scene scene({data, size});
  fuzz::exercise(scene);
  return 0;
}
