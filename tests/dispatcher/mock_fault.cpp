// Preloaded into `tw check gate`, it spoils the runs after the first, which is the reference's. MOCK_FAULT says how.
#include <dlfcn.h>
#include <tilewright/tilewright.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

tw_status tw_gate_run(const tw_plan* plan, const tw_gate_tensors* tensors, const tw_launch* launch, tw_error* error) {
  static int runs = 0;
  const char* chosen = std::getenv("MOCK_FAULT");
  const std::string_view fault = runs++ > 0 && chosen != nullptr ? chosen : "";
  if (fault == "idle") return TW_OK;
  if (fault == "refusal") {
    std::snprintf(error->message, sizeof error->message, "cannot read /home/some one/lib/cpu.so: K/128");
    return TW_ERROR_UNSUPPORTED;
  }
  if (fault == "element" || (fault == "overlap" && launch->flags == TW_LAUNCH_OVERLAP)) {
    constexpr uint16_t kFour = 0x4400;
    static_cast<uint16_t*>(tensors->x->data)[tensors->x->shape[0] * tensors->x->shape[1] - 1] = kFour;
  }
  return reinterpret_cast<decltype(&tw_gate_run)>(dlsym(RTLD_NEXT, "tw_gate_run"))(plan, tensors, launch, error);
}
