// Answers the dispatcher's questions for the GPUs in MOCK_GPUS, such as "75 90", and the CUDA in MOCK_CUDA.
// cuInit returns MOCK_INIT. It runs nothing: a plugin that is chosen then fails to open its device.
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <sstream>
#include <vector>

namespace {

std::vector<int> numbers(const char* variable) {
  const char* value = std::getenv(variable);
  std::istringstream stream(value != nullptr ? value : "");
  return {std::istream_iterator<int>(stream), {}};
}

template <typename T>
int answer(T* out, T value) {
  *out = value;
  return 0;
}

}  // namespace

// NOLINTBEGIN(misc-use-internal-linkage): they are found by name.
extern "C" {
int cuInit(unsigned /*flags*/) { return numbers("MOCK_INIT").empty() ? 0 : numbers("MOCK_INIT").front(); }
int cuGetErrorString(int /*error*/, const char** reason) { return answer(reason, "a mock's failure"); }
int cuDriverGetVersion(int* version) { return answer(version, numbers("MOCK_CUDA").at(0)); }
int cuDeviceGetCount(int* count) { return answer(count, static_cast<int>(numbers("MOCK_GPUS").size())); }
int cuDeviceGet(int* device, int ordinal) { return answer(device, ordinal); }
int cuDeviceTotalMem_v2(size_t* bytes, int /*device*/) { return answer(bytes, size_t{1} << 34); }

int cuDeviceGetName(char* name, int size, int /*device*/) {
  std::strncpy(name, "Mock GPU", size);
  return 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  constexpr int kMajor = 75;
  constexpr int kMinor = 76;
  const int capability = numbers("MOCK_GPUS").at(device);
  if (attribute == kMajor) return answer(value, capability / 10);
  return answer(value, attribute == kMinor ? capability % 10 : 100);
}
}
// NOLINTEND(misc-use-internal-linkage)
