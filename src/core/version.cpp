#include <tilewright/tilewright.h>

uint32_t tw_version() { return TW_VERSION; }

const char* tw_status_name(tw_status status) {
  switch (status) {
    case TW_OK: return "TW_OK";
    case TW_ERROR_INVALID: return "TW_ERROR_INVALID";
    case TW_ERROR_UNSUPPORTED: return "TW_ERROR_UNSUPPORTED";
    case TW_ERROR_OUT_OF_MEMORY: return "TW_ERROR_OUT_OF_MEMORY";
    case TW_ERROR_DEVICE: return "TW_ERROR_DEVICE";
    case TW_ERROR_NO_DEVICE: return "TW_ERROR_NO_DEVICE";
    case TW_ERROR_NO_PLUGIN: return "TW_ERROR_NO_PLUGIN";
    case TW_ERROR_INTERNAL: return "TW_ERROR_INTERNAL";
    default: return "unknown status";
  }
}
