// Shows what each kernel of a replayed graph adds to its time, with overlapped launches as they really run. The driver
// loads it into any program:
//
//   CUDA_INJECTION64_PATH=build/tests/libtimeline.so build/bin/tw bench --op decoder --shape 16x1024
//
// A line stands for all launches of one kernel and grid behind the same two kernels. It has the medians, in
// microseconds, of their start and their end, both counted from the end of the kernel before.
#include <cupti.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace {

struct Launch {
  uint64_t start;
  uint64_t end;
  std::string name;
};

struct Record {
  std::mutex mutex;
  std::vector<Launch> launches;
};

// It is never destroyed, since CUPTI's thread may outlive the statics.
Record& record() {
  static auto* const instance = new Record;
  return *instance;
}

void give_buffer(uint8_t** buffer, size_t* size, size_t* most_records) {
  *size = 8 << 20;
  *buffer = new uint8_t[*size];
  *most_records = 0;
}

void read_buffer(CUcontext /*context*/, uint32_t /*stream*/, uint8_t* buffer, size_t /*size*/, size_t filled) {
  const std::scoped_lock lock(record().mutex);
  for (CUpti_Activity* next = nullptr; cuptiActivityGetNextRecord(buffer, filled, &next) == CUPTI_SUCCESS;) {
    const auto& kernel = *reinterpret_cast<const CUpti_ActivityKernel9*>(next);
    if (kernel.graphId == 0) continue;
    record().launches.push_back({kernel.start, kernel.end,
                                 std::to_string(kernel.gridX) + "x" + std::to_string(kernel.gridY) + " blocks of " +
                                     std::to_string(kernel.blockX) + ", " +
                                     std::to_string(kernel.dynamicSharedMemory >> 10) + " KB: " + kernel.name});
  }
  delete[] buffer;
}

double median(std::vector<int64_t> nanoseconds) {
  std::ranges::sort(nanoseconds);
  return static_cast<double>(nanoseconds[nanoseconds.size() / 2]) / 1000;
}

void report() {
  struct Line {
    std::string name;
    std::vector<int64_t> starts;
    std::vector<int64_t> ends;
  };
  cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  const std::scoped_lock lock(record().mutex);
  std::vector<Launch>& launches = record().launches;
  std::ranges::sort(launches, {}, &Launch::end);
  std::vector<Line> lines;
  std::map<std::string, size_t> places;
  for (size_t i = 2; i < launches.size(); ++i) {
    const Launch& own = launches[i];
    const auto [place, is_new] = places.emplace(launches[i - 2].name + launches[i - 1].name + own.name, lines.size());
    if (is_new) lines.push_back({own.name, {}, {}});
    lines[place->second].starts.push_back(static_cast<int64_t>(own.start - launches[i - 1].end));
    lines[place->second].ends.push_back(static_cast<int64_t>(own.end - launches[i - 1].end));
  }
  std::puts("launches   start     end");
  for (const Line& line : lines)
    std::printf("%8zu %7.2f %7.2f  %s\n", line.ends.size(), median(line.starts), median(line.ends), line.name.c_str());
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): the driver looks for this name.
extern "C" [[gnu::visibility("default")]] int InitializeInjection() {
  return static_cast<int>(cuptiActivityRegisterCallbacks(give_buffer, read_buffer) == CUPTI_SUCCESS &&
                          cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) == CUPTI_SUCCESS &&
                          std::atexit(report) == 0);
}
